"""Tells a live arm's readings from a dead one's. The ARX5's SDK stamps its cached values anew, so a stamp proves nothing."""

import numpy as np

from umilegs.sim2real.samples import Command, Samples

NO_POWER = "has no power, or its CAN cable is out"
RESTING_RAD_S = 0.1  # Several steps of the coarsest motor's speed, which are 0.022 rad/s
RESTING_N_M = 1.0  # Under what holds the arm up, and 30 steps of the coarsest motor's torque
NAMED_AFTER_S = 0.1  # A motor answers a new command well within this


class Liveness:
    """Show it every command, and pass every sample through `fresh`.

    A motor that turns or bears a load never reports the same numbers for long. One at rest may, since they are quantised.
    So repeats are believed only for as long as the arm is still, and nothing is asked of it.
    """

    def __init__(self) -> None:
        self.problem = ""
        """It follows "the arm"."""
        self._command: Command | None = None
        self._last_values = b""
        self._doubted_since_s: float | None = None

    def commanded(self, command: Command) -> None:
        self._command = command

    def fresh(self, samples: Samples) -> Samples:
        """Those that the motors can be taken to have sent."""
        rows = np.concatenate([samples[name] for name in ("joint_pos", "joint_vel", "torque")], 1)
        is_fresh = [self._is_fresh(sample, row.tobytes()) for sample, row in zip(samples, rows, strict=True)]
        return samples if all(is_fresh) else samples[is_fresh]

    def _is_fresh(self, sample: np.void, values: bytes) -> bool:
        if values != self._last_values:
            self._last_values, self._doubted_since_s, self.problem = values, None, ""
            return True
        if self._doubted_since_s is None:
            if self._is_resting(sample):
                return True
            self._doubted_since_s = float(sample["time_s"])
        if sample["time_s"] - self._doubted_since_s > NAMED_AFTER_S:
            self.problem = NO_POWER
        return False

    def _is_resting(self, sample: np.void) -> bool:
        command = self._command
        asked_n_m = abs(command.kp * (command.targets - sample["joint_pos"])).max() if command else 0.0
        return bool(asked_n_m < RESTING_N_M and abs(sample["joint_vel"]).max() < RESTING_RAD_S)
