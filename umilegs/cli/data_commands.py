"""The `umilegs data` commands and their options."""

from pathlib import Path
from typing import Any

from umilegs.cli.options import add_command, add_reading, number
from umilegs.cli.shared_options import DATA_HELP, add_controller, add_group, add_seed


def add_data_commands(commands: Any) -> None:
    summary = "Inspect recordings, convert them, and see what the robot can do with them."
    group = add_group(commands, "data", summary)
    info = add_command(group, "info", "Summarise a recording and list its faults.", "data_info", "data")
    convert = add_command(group, "convert", "Write a recording in another format.", "data_convert", "data")
    feasible = add_command(
        group, "feasible", "Play each episode, and say whether, when and why the robot fails.", "data_feasible"
    )
    for each in (info, convert, feasible):
        each.add_argument("path", type=Path, metavar="PATH", help=DATA_HELP)
        add_reading(each)
    convert.add_argument("out", type=Path, metavar="OUT", help="NAME.zarr.zip, NAME.zarr, NAME.pkl, or a folder for LeRobot v3.")
    convert.add_argument("--to", choices=("lerobot", "zarr", "pickle"), help="[from OUT's name]")
    convert.add_argument("--surface-height", type=number(-10, 10), metavar="M", help="Add this to every height.")
    convert.add_argument(
        "--heading", type=number(-360, 360), metavar="DEG", help="Turn each episode to start this far left of ahead."
    )
    convert.add_argument(
        "--trim", nargs=2, type=number(0, 1e5), default=(0, 0), metavar=("START", "END"), help="Seconds to cut from each episode."
    )
    convert.add_argument("--resample", type=number(1, 1000), metavar="HZ", help="The rate to write. [the recording's]")
    feasible.add_argument(
        "--scene", type=Path, metavar="FILE", help="Boxes and a table (.toml, .json), or points (.ply, .npy, .xyz)."
    )
    feasible.add_argument(
        "--surface-height",
        type=number(-10, 10),
        metavar="M",
        help="Of the recording's z = 0 above the floor. [the table's, or 0]",
    )
    add_controller(feasible)
    feasible.add_argument("--out", type=Path, metavar="DIR", help="Where the report and the errors go. [beside PATH]")
    add_seed(feasible, "the robots' physics and noise")
