"""`umilegs calibrate`."""

import argparse
from typing import Any

import msgspec

from umilegs.cli.output import print_table
from umilegs.configs.layers import as_toml, overridden, with_file
from umilegs.configs.runtime import Calibration
from umilegs.errors import UserError
from umilegs.files import write_atomically
from umilegs.sim2real.calibration import joint_log, wiggle
from umilegs.trajectories.formats.run_log import read_log
from umilegs.trajectories.recording import blaming


def run(options: argparse.Namespace) -> dict[str, Any]:
    before = with_file(Calibration(), options.out if options.out.exists() else None)
    if options.path.suffix.lower() not in (".pt", ".npz"):
        log = read_log(options.path)
        with blaming(str(options.path)):
            found = wiggle.calibrated(log)
    elif options.gains:
        found = joint_log.calibrated(options.path, *options.gains)
    else:
        raise UserError(
            f"{options.path} does not say how stiff its motors were, and the delay depends on it. Pass --gains KP KD."
        )
    rows = [(name, fit.delay_ms, f"{fit.residual:g} {fit.unit}") for name, fit in found.fits.items()]
    print_table([("What", "Delay, ms", "Residual"), *rows, *((name, "-", why) for name, why in found.unmeasured.items())])
    if not found.fits:
        raise UserError(f"nothing could be measured from {options.path}, so {options.out} is unchanged.")
    calibration = overridden(before, msgspec.to_builtins(found.changes), str(options.path))
    write_atomically(options.out, as_toml(calibration))
    print(f"Wrote {options.out}. Pass it to `run` and `train` as --calibration.")
    return {"out": str(options.out), "fits": found.fits, "unmeasured": found.unmeasured, "calibration": calibration}
