"""A localiser's poses, on our clock."""

from collections import deque
from dataclasses import dataclass
from ipaddress import IPv4Address

import numpy as np

from umilegs.configs.runtime import LocaliserSettings
from umilegs.errors import UserError
from umilegs.trajectories.episode import Floats

USUAL_PORTS = {"iphone": 5555, "mocap": 1510}
WINDOW_S = 4.0  # Short enough that 100 ppm of drift is under half a millisecond
RESTARTED_S = 1.0


class ClockMap:
    """Maps a sender's stamps to our clock. Queues only ever add delay, so the quickest recent message gives the offset."""

    def __init__(self) -> None:
        self._quickest: deque[tuple[float, float]] = deque()
        self._last_stamp_s, self._last_arrival_s = -np.inf, -np.inf

    def __call__(self, stamp_s: float, arrival_s: float) -> float | None:
        """When the message would have arrived at the least delay, or None if it is a repeat or out of order."""
        if stamp_s <= self._last_stamp_s:
            if arrival_s - self._last_arrival_s < RESTARTED_S:
                return None
            self._quickest.clear()
        self._last_stamp_s, self._last_arrival_s, offset_s = stamp_s, arrival_s, arrival_s - stamp_s
        while self._quickest and self._quickest[-1][1] >= offset_s:
            self._quickest.pop()
        self._quickest.append((arrival_s, offset_s))
        while self._quickest[0][0] < arrival_s - WINDOW_S:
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
        self._clock, self._last = ClockMap(), np.zeros(7)
        self._fixes: deque[Fix] = deque(maxlen=512)
        self.problem = ""
        """Why no poses come, if that is known. It follows "the localiser"."""

    def put(self, stamp_s: float, pose: Floats, arrival_s: float) -> None:
        # A real tracker always has noise, so a pose that repeats exactly is one that it has lost.
        is_frozen, self._last = (pose == self._last).all(), pose
        if not (abs(stamp_s) < 1e12 and (abs(pose) < 1e4).all() and abs(np.linalg.norm(pose[3:]) - 1) < 0.01):
            return
        if (time_s := self._clock(stamp_s, arrival_s)) is not None and not is_frozen:
            self._fixes.append(Fix(time_s, pose))

    def take(self) -> list[Fix]:
        return [self._fixes.popleft() for _ in range(len(self._fixes))]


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
