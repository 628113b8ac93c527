"""`umilegs keys`."""

import argparse

from umilegs.sim2real.bridge.keys import write_keys


def run(options: argparse.Namespace) -> dict[str, str]:
    write_keys(options.folder)
    robot, policy = (str(options.folder / f"{side}.key") for side in ("robot", "policy"))
    print(f"Copy {robot} to the robot and {policy} to the policy's machine, and pass each as --key. Keep both secret.")
    return {"robot": robot, "policy": policy}
