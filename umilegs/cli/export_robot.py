"""`umilegs export-robot`."""

import argparse

import msgspec

from umilegs.envs.robot_files import read_robot
from umilegs.envs.urdf import as_urdf
from umilegs.errors import UserError
from umilegs.files import require_free, write_atomically


def run(options: argparse.Namespace) -> dict[str, str]:
    out, robot = options.out, read_robot(options.robot)
    if out.suffix.lower() == ".urdf":
        contents = {out: as_urdf(robot)}
        advice = "Load it with replace_cylinder_with_capsule on, and an armature of 0.01"
    elif out.suffix.lower() == ".xml":
        contents = {out: robot.mjcf.encode(), out.with_suffix(".toml"): msgspec.toml.encode(robot.config)}
        advice = "Edit both, and pass the first to `umilegs train --robot`"
    else:
        raise UserError(f"{out} does not say which format to write. Name it NAME.urdf or NAME.xml.")
    for path in contents:
        require_free(path)
    for path, content in contents.items():
        write_atomically(path, content)
    print(f"Wrote {' and '.join(map(str, contents))}. {advice}.")
    return {"out": str(out)}
