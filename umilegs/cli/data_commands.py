"""The `umilegs data` commands and their options."""

import argparse
import re
from pathlib import Path
from typing import Any

from umilegs.cli.challenge import add_challenge
from umilegs.cli.options import Parser, add_command, add_reading, number, whole_number
from umilegs.cli.shared_options import DATA_HELP, add_controller, add_group, add_seed


def episode_range(text: str) -> range:
    match = re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", text)
    if not match or not (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise argparse.ArgumentTypeError(f"{text!r} is not an episode's number, or a range such as 3-7")
    return numbers


def add_source(parser: Parser, count: str | None = None) -> None:
    parser.add_argument("path", type=Path, nargs=count, metavar="PATH", help=DATA_HELP)
    add_reading(parser)


def add_output(parser: Parser) -> None:
    add = parser.add_argument
    add("out", type=Path, metavar="OUT", help="NAME.zarr.zip, NAME.zarr, NAME.pkl, NAME.csv, or a folder for LeRobot v3.")
    add("--to", choices=("lerobot", "zarr", "pickle", "csv"), help="[from OUT's name]")
    add("--resample", type=number(1, 1000), metavar="HZ", help="The rate to write. [the recording's]")
    add("--replace-action", action="store_true", help="Give LeRobot the next frame's state as `action`, and not the source's.")
    add = parser.add_argument_group("pictures. A plan's are made by UMI's steps, and others are left as they are").add_argument
    add("--no-pictures", action="store_true", help="Leave them all out.")
    add("--pixels", type=whole_number(16, 4096), metavar="N", help="Keep the centre square, at this size. [a plan's: 224]")
    add("--mask", choices=("none", "gripper", "gripper-and-mirrors"), help="What to black out. [a plan's: gripper]")
    add("--swap-mirrors", action="store_true", help="Flip what the two mirrors show, as UMI's --mirror_swap does.")
    add("--inpaint-tags", action=argparse.BooleanOptionalAction, help="Paint over ArUco tags. [where a plan has detections]")


def add_choice(parser: Parser, default: str) -> None:
    add = parser.add_argument_group(f"which episodes: those that any of these names. {default}").add_argument
    add("--episodes", nargs="+", type=episode_range, metavar="N", help="By number, from 0, as in 0 4 7-9.")
    add(
        "--finding",
        nargs="+",
        type=lambda kind: kind.replace("-", " "),
        metavar="KIND",
        help="By a kind or severity that `data info` reports: error, warning, duplicate, jump, failed-attempt and so on.",
    )
    add("--feasible", type=Path, metavar="FILE", help="Those that the robot can do, by a .feasibility.npz.")
    add("--infeasible", type=Path, metavar="FILE", help="Those that it cannot.")


def add_convert(group: Any) -> None:
    convert = add_command(group, "convert", "Write a recording in another format.", "data_convert", "data")
    add_source(convert)
    add_output(convert)
    add = convert.add_argument
    add("--surface-height", type=number(-10, 10), default=0, metavar="M", help="Add this to every height.")
    add("--heading", type=number(-360, 360), metavar="DEG", help="Turn each episode to start this far left of ahead.")
    add(
        "--trim", nargs=2, type=number(0, 1e5), default=(0, 0), metavar=("START", "END"), help="Seconds to cut from each episode."
    )


def add_curating(group: Any) -> None:
    summaries = {
        "select": "Write a copy with only some episodes.",
        "drop": "Write a copy without some episodes.",
        "split": "Write a copy with episodes cut at given frames, or at each jump, gap or step back in time.",
        "trim": "Write a copy with time cut from the ends of episodes.",
        "relabel": "Write a copy with other task texts or success labels.",
        "merge": "Write several recordings as one.",
    }
    parsers = {name: add_command(group, name, summary, "data_curate", "data") for name, summary in summaries.items()}
    for name, parser in parsers.items():
        add_source(parser, "+" if name == "merge" else None)
        add_output(parser)
        if name != "merge":
            add_choice(parser, "One is needed" if name in ("select", "drop") else "By default, all")
    add = parsers["split"].add_mutually_exclusive_group().add_argument
    add("--at-frame", nargs="+", type=whole_number(1, 10**8), metavar="N", help="Start a new episode at each of these frames.")
    add("--at-time", nargs="+", type=number(0, 1e9), metavar="S", help="Or at each of these times from the episode's start.")
    add = parsers["trim"].add_argument
    add("--start", type=number(0, 1e9), default=0, metavar="S", help="Seconds to cut from the start. [0]")
    add("--end", type=number(0, 1e9), default=0, metavar="S", help="Seconds to cut from the end. [0]")
    add = parsers["relabel"].add_argument
    add("--task", metavar="TEXT", help="An empty text removes the task.")
    add("--success", choices=("true", "false"))
    add("--width", type=number(0, 0.29), metavar="M", help="Of a gripper that never moved, where no widths were recorded.")


def add_feasible(group: Any) -> None:
    feasible = add_command(
        group, "feasible", "Play each episode, and say whether, when and why the robot fails.", "data_feasible"
    )
    add_source(feasible)
    feasible.add_argument(
        "--scene", type=Path, metavar="FILE", help="Boxes and a table (.toml, .json), or points (.ply, .npy, .xyz)."
    )
    feasible.add_argument(
        "--surface-height",
        type=number(-10, 10),
        metavar="M",
        help="Of the recording's z = 0 above the floor. [the table's, or 0]",
    )
    add_challenge(feasible)
    add_controller(feasible)
    feasible.add_argument("--out", type=Path, metavar="DIR", help="Where the report and the errors go. [beside PATH]")
    add_seed(feasible, "the robots' physics and noise")


def add_data_commands(commands: Any) -> None:
    group = add_group(commands, "data", "Inspect, convert and curate recordings, and see what the robot can do with them.")
    add_source(add_command(group, "info", "Summarise a recording and list its faults.", "data_info", "data"))
    add_convert(group)
    add_feasible(group)
    add_curating(group)
