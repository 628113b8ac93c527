"""`umilegs export-robot`."""

import argparse

from umilegs.configs.robot import DEFAULT_ROBOT
from umilegs.envs.urdf import as_urdf
from umilegs.files import require_free, write_atomically


def run(options: argparse.Namespace) -> dict[str, str]:
    require_free(options.out)
    write_atomically(options.out, as_urdf(DEFAULT_ROBOT))
    print(f"Wrote {options.out}. Load it with replace_cylinder_with_capsule on, and an armature of 0.01.")
    return {"out": str(options.out)}
