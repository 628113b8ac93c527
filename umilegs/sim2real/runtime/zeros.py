"""Takes the errors in the encoders' zeros out of all that passes between the loop and the motors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from umilegs.configs.robot import ARM, LEGS
from umilegs.configs.runtime import Calibration
from umilegs.sim2real.runtime.rig import Limb, Rig
from umilegs.sim2real.samples import Command, Samples
from umilegs.trajectories.episode import Floats


def zeros_rad(calibration: Calibration, joint_names: Sequence[str]) -> Floats:
    return np.array([calibration.joint_zero_rad.get(name, 0.0) for name in joint_names])


@dataclass
class ZeroedLimb:
    limb: Limb
    zeros_rad: Floats
    """What each encoder reads when its joint is truly at zero."""

    @property
    def problem(self) -> str:
        return self.limb.problem

    def read(self) -> Samples:
        samples = self.limb.read().copy()
        samples["joint_pos"] -= self.zeros_rad
        return samples

    def write(self, command: Command) -> None:
        self.limb.write(replace(command, targets=command.targets + self.zeros_rad))


def zeroed(rig: Rig, zeros_rad: Floats) -> Rig:
    if not zeros_rad.any():
        return rig
    return replace(rig, legs=ZeroedLimb(rig.legs, zeros_rad[LEGS]), arm=ZeroedLimb(rig.arm, zeros_rad[ARM]))
