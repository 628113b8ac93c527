"""Delays from a log that another program made: commanded and measured angles of legs held in the air."""

import io
from pathlib import Path

import numpy as np

from umilegs.errors import UserError
from umilegs.files import read_limited
from umilegs.sim2real.calibration.delays import free_joint_delay
from umilegs.sim2real.calibration.wiggle import Findings

ARRAYS = ("time", "des_dof_pos", "dof_pos")


def calibrated(path: Path, kp: float, kd: float) -> Findings:
    content = io.BytesIO(read_limited(path, 2**28))
    if path.suffix.lower() == ".pt":
        import torch
    try:
        stored = torch.load(content, weights_only=True) if path.suffix.lower() == ".pt" else np.load(content)
        times_s, commands, joint_pos = (np.asarray(stored[name]).astype(float) for name in ARRAYS)
        is_sound = joint_pos.shape == commands.shape == (len(times_s), commands.shape[1]) and len(times_s) >= 200
    except Exception:  # Neither loader's errors share a narrower base
        is_sound = False
    if not (is_sound and np.isfinite(np.array([commands, joint_pos])).all() and (np.diff(times_s) > 0).all()):
        raise UserError(
            f"{path} is not a joint log. It needs 200 or more finite rows of {', '.join(ARRAYS)}, with time increasing."
        )
    found = Findings()
    for number in range(commands.shape[1]):
        found.attempt(f"column {number}", free_joint_delay, times_s, commands[:, number], joint_pos[:, number], kp, kd)
    found.changes["joint_delay_ms"] = {name: fit.delay_ms for name, fit in found.fits.items()}
    return found
