"""From a log to the calibration file, losing nothing that the file held."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from umilegs.configs.layers import SETTINGS_FORMAT, overridden, read_changes
from umilegs.configs.runtime import Calibration
from umilegs.errors import UserError
from umilegs.files import whole_or_not_at_all, write_atomically
from umilegs.sim2real.calibration import joint_log, wiggle
from umilegs.sim2real.calibration.wiggle import Findings
from umilegs.trajectories.formats.run_log import read_log
from umilegs.trajectories.recording import blaming

JOINT_LOG_SUFFIXES = (".pt", ".npz")


@dataclass
class Update:
    calibration: Calibration
    """As a run will see it, with defaults for what the file does not hold."""
    earlier: Path | None
    """Where the file's previous content is kept, if it had any other."""


def measure(path: Path, gains: tuple[float, float] | None = None) -> Findings:
    """From the log of a wiggle, or from a real robot's joint log and the stiffness and damping that it was made with."""
    if path.suffix.lower() not in JOINT_LOG_SUFFIXES:
        log = read_log(path)
        with blaming(str(path)):
            return wiggle.calibrated(log)
    if not gains:
        raise UserError(f"{path} does not say how stiff its motors were, and the delay depends on it. Pass --gains KP KD.")
    return joint_log.calibrated(path, *gains)


def keep_copy(path: Path) -> Path:
    """As calibration.1.toml, then calibration.2.toml, and so on."""
    names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(1))
    copy = next(name for name in names if not os.path.lexists(name))
    with whole_or_not_at_all(copy) as partial:
        partial.write_bytes(path.read_bytes())
    return copy


def update_calibration(path: Path, found: Findings) -> Update:
    """The file gets no defaults, since a run takes a value in it to have been measured."""
    if not found.fits:
        raise UserError(f"nothing could be measured, so {path} is unchanged.")
    path = path.resolve() if path.is_symlink() else path  # Or the link would be replaced, and its target left out of date
    held = read_changes(path) if path.exists() else {}
    was_simulated = overridden(Calibration(), held, str(path)).is_simulated
    if held and was_simulated != found.is_simulated:
        of_file, of_log = ("simulated", "real") if was_simulated else ("real", "simulated")
        raise UserError(f"{path} is of a {of_file} robot and this log of a {of_log} one, so it is unchanged. Pass another --out.")

    values: dict[str, Any] = ({"is_simulated": True} if found.is_simulated else {}) | held
    for name, value in msgspec.to_builtins(found.changes).items():
        values[name] = held.get(name, {}) | value if isinstance(value, dict) else value
    calibration = overridden(Calibration(), values, "what was measured")
    content = msgspec.toml.encode({"format": SETTINGS_FORMAT, **values})
    earlier = keep_copy(path) if path.exists() and path.read_bytes() != content else None
    write_atomically(path, content)
    return Update(calibration, earlier)
