"""Holds a localiser's poses against the robot's own motion while it bows and rises.

Standing still, a mount that is turned about the vertical looks right. It would send the robot off sideways.
"""

from collections import deque

import numpy as np

from umilegs.errors import UserError
from umilegs.trajectories.episode import Floats

REMEMBERED = 1500
MIN_POSES = 40
MIN_BOW_RAD = 0.015
LATENCIES_S = np.arange(0, 0.5, 0.01)
MIN_CORRELATION = 0.85
MAX_TURN_DEG = 10
MAX_LATENCY_ERROR_S = 0.04
MAX_HEIGHT_ERROR_SHARE = 0.35
REMEDY = "Run with --wiggle, then `umilegs calibrate` on that log"


def centred(values: Floats) -> Floats:
    return np.asarray(values - values.mean(-1, keepdims=True))


class MountCheck:
    """A row is a time, the base's height, and the forward and leftward parts of the vertical in the base frame."""

    def __init__(self) -> None:
        self.felt: deque[tuple[float, ...]] = deque(maxlen=REMEMBERED)
        self.seen: deque[tuple[float, ...]] = deque(maxlen=REMEMBERED)

    def clear(self) -> None:
        self.felt.clear()
        self.seen.clear()

    def has_passed(self, latency_s: float) -> bool:
        """False if there is too little to go by. A mismatch raises UserError."""
        if len(self.felt) < MIN_POSES or len(self.seen) < MIN_POSES:
            return False
        felt, seen = np.array(self.felt), np.array(self.seen)
        seen = seen[(felt[0, 0] < seen[:, 0] - latency_s) & (seen[:, 0] - latency_s < felt[-1, 0])]
        if len(seen) < MIN_POSES:
            return False
        # As complex numbers, a mount's turn about the vertical is the phase between the two tilts.
        felt_tilts = centred(np.interp(seen[:, 0] - LATENCIES_S[:, None], felt[:, 0], felt[:, 2] + 1j * felt[:, 3]))
        seen_tilts = centred(seen[:, 2] + 1j * seen[:, 3])
        if felt_tilts.std(1).min() < MIN_BOW_RAD:
            return False
        correlations = (felt_tilts.conj() * seen_tilts).mean(1) / (felt_tilts.std(1) * seen_tilts.std() + 1e-9)
        best = abs(correlations).argmax()
        heights_m = np.interp(seen[:, 0] - LATENCIES_S[best], felt[:, 0], felt[:, 1])
        if abs(correlations[best]) < MIN_CORRELATION:
            raise UserError("the localiser does not move with the robot. Check its holder and its body, and that it is live")
        if (turn_deg := abs(np.degrees(np.angle(correlations[best])))) > MAX_TURN_DEG:
            raise UserError(f"the localiser's mount is turned by {turn_deg:.0f} deg from its calibration. {REMEDY}")
        if (seen[:, 1] - heights_m).std() > MAX_HEIGHT_ERROR_SHARE * heights_m.std():
            raise UserError(
                f"the localiser and the legs disagree on how far the body rose. Check that it streams metres. {REMEDY}"
            )
        if abs(LATENCIES_S[best] - latency_s) > MAX_LATENCY_ERROR_S + 1e-6:
            raise UserError(f"the localiser is {1000 * LATENCIES_S[best]:.0f} ms late, not {1000 * latency_s:.0f}. {REMEDY}")
        return True
