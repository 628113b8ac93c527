"""A localiser's poses, on our clock."""

import itertools
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address

import numpy as np

from umilegs.configs.runtime import LocaliserSettings
from umilegs.errors import UserError
from umilegs.trajectories.episode import Floats

USUAL_PORTS = {"iphone": 5555, "mocap": 1510}
WINDOW_S = 4.0  # Short enough that 100 ppm of drift is under half a millisecond
LONGEST_STEP_S = 0.1  # Of a silence, only this much counts towards the window, so that a backlog is still known to be old
RESTARTED_S = 1.0
ABSENT_S = 1.0  # The peer's silence, after which a stranger is worth naming
KEPT_FIXES = 512


class ClockMap:
    """Maps a sender's stamps to our clock. Queues only ever add delay, so the quickest recent message gives the offset."""

    def __init__(self) -> None:
        self._quickest: deque[tuple[float, float]] = deque()
        self._last_stamp_s, self._last_arrival_s = -np.inf, -np.inf
        self._streamed_s = 0.0

    def __call__(self, stamp_s: float, arrival_s: float) -> float | None:
        """When the message would have arrived at the least delay, or None if it is a repeat or out of order."""
        silence_s = arrival_s - self._last_arrival_s
        if stamp_s <= self._last_stamp_s:
            if silence_s < RESTARTED_S:
                return None
            self._quickest.clear()
        self._last_stamp_s, self._last_arrival_s, offset_s = stamp_s, arrival_s, arrival_s - stamp_s
        self._streamed_s += min(silence_s, LONGEST_STEP_S)
        while self._quickest and self._quickest[-1][1] >= offset_s:
            self._quickest.pop()
        self._quickest.append((self._streamed_s, offset_s))
        while self._quickest[0][0] < self._streamed_s - WINDOW_S:
            self._quickest.popleft()
        return stamp_s + self._quickest[0][1]


@dataclass
class Fix:
    time_s: float
    """Before the localiser's latency is taken off."""
    pose: Floats
    """Of the phone's camera or the rigid body, in the localiser's own world: position and wxyz quaternion."""


class PoseFeed:
    """One thread puts, another takes."""

    def __init__(self) -> None:
        self.problem = ""
        """Why no poses come, if that is known. It follows "the localiser"."""
        self._clock, self._last_pose = ClockMap(), np.zeros(7)
        self._heard_s = -np.inf
        self._stamped: deque[tuple[float, Fix]] = deque(maxlen=KEPT_FIXES)

    def put(self, stamp_s: float, pose: Floats, arrival_s: float) -> None:
        self.put_batch([(stamp_s, pose)], arrival_s)

    def put_batch(self, poses: Iterable[tuple[float, Floats]], arrival_s: float) -> None:
        """Stamps and poses that came together, oldest first. They are taken together too."""
        self._stamped.extend([(stamp_s, fix) for stamp_s, pose in poses if (fix := self._fix(stamp_s, pose, arrival_s))])

    def refuse(self, problem: str, arrival_s: float) -> None:
        """The peer has sent something that gives no pose."""
        self.problem, self._heard_s = problem, arrival_s

    def note_stranger(self, sender: str, peer: str, arrival_s: float) -> None:
        if arrival_s - self._heard_s > ABSENT_S:
            self.problem = f"is not heard at {peer}, but {sender} is sending. Check --localiser.peer"

    def take(self) -> list[Fix]:
        """Oldest first. Poses that were held up are dated by those that came after them."""
        stamped = [self._stamped.popleft() for _ in range(len(self._stamped))]
        for (later_stamp_s, later), (stamp_s, fix) in itertools.pairwise(reversed(stamped)):
            if stamp_s < later_stamp_s:
                fix.time_s = min(fix.time_s, later.time_s - (later_stamp_s - stamp_s))
        return [fix for _, fix in stamped]

    def _fix(self, stamp_s: float, pose: Floats, arrival_s: float) -> Fix | None:
        is_repeat, self._last_pose, self._heard_s = (pose == self._last_pose).all(), pose, arrival_s
        if not (abs(stamp_s) < 1e12 and (abs(pose) < 1e4).all() and abs(np.linalg.norm(pose[3:]) - 1) < 0.01):
            self.problem = "sends poses that cannot be real"
            return None
        if (time_s := self._clock(stamp_s, arrival_s)) is None:
            return None
        if is_repeat:  # A real tracker always has noise
            self.problem = "repeats one pose, so it has lost its tracking"
            return None
        self.problem = ""
        return Fix(time_s, pose)


def endpoints(settings: LocaliserSettings) -> tuple[str, str, int]:
    """Our address, the peer's, and the port."""
    for name, what in (("address", "this computer's address on the localiser's network"), ("peer", "the localiser's address")):
        try:
            address = IPv4Address(getattr(settings, name))
        except ValueError:
            address = IPv4Address(0)
        if address.is_unspecified or address.is_multicast:
            raise UserError(f"--localiser.{name} must be one IPv4 address: {what}. Nothing is listened to by default.")
    return settings.address, settings.peer, settings.port or USUAL_PORTS[settings.kind]
