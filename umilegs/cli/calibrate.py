"""`umilegs calibrate`."""

import argparse
from typing import Any

from umilegs.cli.output import print_table
from umilegs.sim2real.calibration.update import measure, update_calibration


def run(options: argparse.Namespace) -> dict[str, Any]:
    found = measure(options.path, options.gains)
    rows = [(name, fit.delay_ms, f"{fit.residual:g} {fit.unit}") for name, fit in found.fits.items()]
    print_table([("What", "Delay, ms", "Residual"), *rows, *((name, "-", why) for name, why in found.unmeasured.items())])
    if zeros_rad := found.changes.get("joint_zero_rad"):
        print_table([("Joint", "Encoder's zero, rad"), *((name, f"{zero_rad:+.3f}") for name, zero_rad in zeros_rad.items())])
    update = update_calibration(options.out, found)
    print(f"Wrote {options.out}. Pass it to `run` and `train` as --calibration.")
    if update.earlier:
        print(f"What it held before is kept as {update.earlier}.")
    if found.is_simulated:
        print("The log is of a simulated robot, so a real one will refuse this file.")
    return {
        "out": str(options.out),
        "earlier": str(update.earlier) if update.earlier else None,
        "fits": found.fits,
        "unmeasured": found.unmeasured,
        "calibration": update.calibration,
    }
