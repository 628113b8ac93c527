"""`umilegs import`."""

import argparse
from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np

from umilegs.cli.options import given_settings
from umilegs.cli.progress import progress
from umilegs.errors import printable
from umilegs.sim2real.first_try import MAX_ERROR_CM, FirstTry, first_try
from umilegs.wbc.importing import import_controller


def in_words(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else " ".join(f"{number:g}" for number in np.ravel(value))


def verdict(tried: FirstTry) -> str:
    if tried.passed:
        return f"It works: in MuJoCo, it follows an easy motion to {tried.position_cm:.1f} cm. Run `umilegs check` next."
    problem = f"it is {tried.position_cm} cm off an easy motion, over {MAX_ERROR_CM:g}"
    if tried.failures:
        problem = (
            f"{len(tried.failures)} of {tried.robots} robots fail at an easy motion ({', '.join(dict.fromkeys(tried.failures))})"
        )
    return (
        f"It does NOT work: in MuJoCo, {problem}. Do not run it on a robot. Check that the values above are those that it was "
        "trained with: the released checkpoints need --position-scale 2 to 4, and the body-space ones --from-base true."
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    with progress("Importing"):
        imported = import_controller(options.path, options.out, given_settings(options))
    for name, value in msgspec.structs.asdict(imported.settings).items():
        print(printable(f"{name:18}{imported.origins[name]:12}{in_words(value)}"))
    print(*imported.notes, f"Wrote {options.out}.", sep="\n")
    with progress("Trying it"):
        tried = first_try(options.out)
    print(verdict(tried))
    facts = {"settings": imported.settings, "origins": imported.origins, "notes": imported.notes}
    return {"out": str(options.out), **facts, "trial": asdict(tried), "passed": tried.passed}
