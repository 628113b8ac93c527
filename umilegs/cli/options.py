"""The command line. Training's options are made from the typed settings."""

import argparse
import contextlib
import difflib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import msgspec.inspect as inspect

from umilegs import __version__
from umilegs.configs.reading import METRES, SECONDS
from umilegs.configs.recipes import RECIPES
from umilegs.configs.settings import Settings
from umilegs.errors import UserError

SETTING = "setting:"
DATA_HELP = (
    "A UMI plan or zarr, a UMI-on-Legs pickle, a LeRobot folder, a Stick recording, an ARKit log, TUM text, CSV, "
    "or a folder of them."
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        options, unknown = super().parse_known_args(*args, **kwargs)
        if unknown:
            close = difflib.get_close_matches(unknown[0].split("=")[0], self._option_string_actions, 1)
            self.error(f"unknown option {unknown[0]}" + (f" (did you mean {close[0]}?)" if close else ""))
        return options, unknown


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)

    return parse


SEED = whole_number(0, 2**32 - 1)


def number(least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if least <= float(text) <= most:
                return float(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least:g} to {most:g}")

    return parse


def add_command(commands: Any, name: str, summary: str, module: str | None = None, extra: str = "train") -> Parser:
    """`module` under cli/ runs it, and needs the packages of `extra`."""
    added: Parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    added.set_defaults(module=module or name, extra=extra)
    added.add_argument("--json", action="store_true", help="Print one JSON object, and nothing else, on standard output.")
    return added


def add_reading(parser: Parser) -> None:
    add = parser.add_argument_group("what the recording's file does not say").add_argument
    add("--rate", type=number(1, 5000), metavar="HZ", help="The true frame rate, in place of any that the file gives.")
    add("--columns", nargs="+", metavar="NAME", help="What each column holds, with _ to skip one: time x y z qx qy qz qw width.")
    add("--quaternion", choices=("wxyz", "xyzw"), help="The order of an unnamed quaternion.")
    add("--length-unit", choices=METRES, help="Of positions and widths. [m]")
    add("--time-unit", choices=SECONDS, help="Of a text file's time column. [s]")
    add("--up", choices=("x", "y", "z"), default="z", help="The axis that points up. [z]")
    add("--tool-axes", choices=("umi", "x-forward"), default="umi", help="z forward and y down, or x forward and z up. [umi]")
    add("--tool-offset", nargs=3, type=number(-2, 2), metavar=("RIGHT", "DOWN", "AHEAD"), help="Metres to the fingertips.")
    add("--skip-faulty", action="store_true", help="Leave out episodes with errors, instead of stopping.")


def add_data_commands(commands: Any) -> None:
    summary = "Inspect recordings, convert them, and see what the robot can do with them."
    group = commands.add_parser("data", help=summary, description=summary).add_subparsers(dest="action", required=True)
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
    feasible.add_argument("--controller", metavar="FILE", help="A controller.onnx. [bundled]")
    feasible.add_argument("--out", type=Path, metavar="DIR", help="Where the report and the errors go. [beside PATH]")
    feasible.add_argument("--seed", type=SEED, default=0, metavar="N", help="Picks the robots' physics and noise. [0]")


def add_settings(parser: Parser, section: type, title: str, prefix: str = "") -> None:
    """Values stay text here. Converting them to Settings checks their types and ranges."""
    group = parser.add_argument_group(title, section.__doc__)
    for field in inspect.type_info(section).fields:  # type: ignore[attr-defined]
        if isinstance(field.type, inspect.StructType):
            add_settings(parser, field.type.cls, field.name, f"{field.name}.")
            continue
        kind, is_several = field.type.type, isinstance(field.default, tuple)
        default = " ".join(map(str, field.default)) if is_several else str(field.default).lower()
        group.add_argument(
            f"--{prefix}{field.name}".replace("_", "-"),
            dest=SETTING + prefix + field.name,
            default=argparse.SUPPRESS,
            nargs="+" if is_several else None,
            type=float if isinstance(kind, inspect.FloatType | inspect.TupleType) else str,
            choices=getattr(kind, "values", None),
            metavar=None
            if isinstance(kind, inspect.LiteralType)
            else "true|false"
            if isinstance(kind, inspect.BoolType)
            else "N",
            help=f"{field.type.extra_json_schema['description']} [{default}]",
        )


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for key, value in vars(options).items():
        if key.startswith(SETTING):
            section, _, name = key.removeprefix(SETTING).rpartition(".")
            (changes.setdefault(section, {}) if section else changes)[name] = value
    return changes


def build_parser() -> Parser:
    parser = Parser("umilegs", description="Manipulation policies on a robot dog.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    add_data_commands(commands)

    train = add_command(commands, "train", "Train a whole-body controller, export it and check it.")
    train.usage = "%(prog)s [options]"
    train.add_argument("--data", type=Path, metavar="PATH", help=f"{DATA_HELP} A fifth is held out for the check.")
    train.add_argument("--out", type=Path, metavar="DIR", help="The run's folder. [runs/DATE-TIME; with --resume, the latest]")
    train.add_argument("--resume", action="store_true", help="Go on from the last checkpoint. --minutes is then the new total.")
    train.add_argument("--from", dest="start", metavar="CONTROLLER", help="Fine-tune this controller.onnx, or `bundled`.")
    train.add_argument("--recipe", choices=RECIPES, help="The settings to start from. [quick on a CPU, full on a GPU]")
    train.add_argument(
        "--config", type=Path, metavar="FILE", help="TOML settings. They override the recipe; options override both."
    )

    check = add_command(commands, "check", "Replay a controller in MuJoCo and say whether it passes. Exits with 1 if not.")
    check.add_argument("controller", nargs="?", metavar="CONTROLLER", help="A controller.onnx. [bundled]")
    check.add_argument("--data", type=Path, metavar="PATH", help=f"{DATA_HELP} [generated motions]")
    check.add_argument("--report", type=Path, metavar="FILE", help="Where the HTML report goes. [./NAME-check.html]")
    check.add_argument("--localiser", choices=("mocap", "iphone"), default="mocap", help="10 or 140 ms late. [mocap]")
    check.add_argument("--seed", type=SEED, default=0, metavar="N", help="Picks motions and robots. [0]")
    for either in (train, check):
        either.add_argument(
            "--episodes", type=whole_number(1, 10_000), default=40, metavar="N", help="Episodes in the check. [40]"
        )
        either.add_argument("--compare", action="store_true", help="Show the bundled controller's figures beside the check's.")
        add_reading(either)
    add_settings(train, Settings, "settings, with the quick recipe's values")

    bench = add_command(commands, "bench", "Measure speed beside the best peer, in one run.")
    bench.add_argument("what", choices=("physics", "training", "controller"))
    bench.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    bench.add_argument("--robots", type=whole_number(16, 2**18), metavar="N", help="[the recipe's]")
    bench.add_argument("--seconds", type=whole_number(1, 3600), default=10, metavar="N", help="Time given to each side. [10]")
    return parser
