"""The command line. Training's options are made from the typed settings."""

import argparse
import contextlib
import difflib
import sys
from collections.abc import Callable
from typing import Any, NoReturn, get_args

import msgspec.inspect as inspect

from umilegs.configs.reading import METRES, RADIANS, SECONDS, Angles, Axis
from umilegs.errors import UserError

SETTING = "setting:"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words: list[str] = []
        for word in sys.argv[1:] if args is None else args:
            # argparse would take the -y of `--up -y` for an option.
            words.append(f"{words.pop()}={word}" if words[-1:] in (["--up"], ["--tool-axes"]) else word)
        options, unknown = super().parse_known_args(words, namespace)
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


def add_command(
    commands: Any,
    name: str,
    summary: str,
    module: str | None = None,
    extra: str = "train",
    fails: str | None = None,
    **other_extras: str,
) -> Parser:
    """`module` under cli/ runs it, with the packages of `extra`. Some options need a package of one of `other_extras`."""
    summary += f" Exits with 1 {fails}." if fails else ""
    added: Parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    added.set_defaults(module=module or name, extra=extra, other_extras=other_extras, exits_by_verdict=bool(fails))
    added.add_argument("--json", action="store_true", help="Print one JSON object, and nothing else, on standard output.")
    return added


def add_reading(parser: Parser) -> None:
    add = parser.add_argument_group("what the recording's file does not say").add_argument
    add("--rate", type=number(1, 5000), metavar="HZ", help="The true frame rate, in place of any that the file gives.")
    add("--columns", nargs="+", metavar="NAME", help="What each column holds, with _ to skip one: time x y z qx qy qz qw width.")
    add("--quaternion", choices=("wxyz", "xyzw"), help="The order of an unnamed quaternion.")
    add(
        "--angles",
        choices=get_args(Angles),
        metavar="KIND",
        help="Of three angles: rotvec, rpy, or the order of the turns about fixed (xyz) or moving (ZYX) axes.",
    )
    add("--angle-unit", choices=RADIANS, help="Of three angles.")
    add("--length-unit", choices=METRES, help="Of positions, and of widths too large for metres. [m]")
    add("--width-unit", choices=METRES, help="Of the gripper's widths.")
    add("--time-unit", choices=SECONDS, help="Of the times in a text file, a zarr or an HDF5 file. [s]")
    add("--up", choices=get_args(Axis), help="The axis that points up.")
    add(
        "--tool-axes",
        metavar="AHEAD,DOWN",
        help="The tool's axes along the fingers and down: umi (z,y), x-forward (x,-z), z-back (-z,-y), or any two. [umi]",
    )
    add("--tool-offset", nargs=3, type=number(-2, 2), metavar=("RIGHT", "DOWN", "AHEAD"), help="Metres to the fingertips.")
    add("--camera-tilt", type=number(-90, 90), metavar="DEG", help="How far a tracked camera looks down at the fingers.")
    add(
        "--gripper-range",
        nargs=2,
        type=number(-1e9, 1e9),
        metavar=("CLOSED", "OPEN"),
        help="The stored values of a closed and an open gripper, where they are not lengths.",
    )
    add("--open-width", type=number(0.005, 0.29), metavar="M", help="Between the fingers at OPEN. [0.085]")
    add = parser.add_argument_group("which part of the recording the robot follows").add_argument
    add("--arm", "--data-arm", metavar="NAME", help="Of a recording with several arms, by name or number.")
    add("--camera", "--data-camera", metavar="NAME", help="Of a recording with several cameras.")
    add("--body", metavar="NAME", help="The rigid body, in Motive's CSV.")
    add("--topic", metavar="NAME", help="The poses' topic or tf frame in a ROS bag, or their field in LeRobot, RLDS or HDF5.")
    add("--gripper", metavar="NAME", help="The column, topic, joint or field that holds the gripper's opening.")
    add("--skip-faulty", action="store_true", help="Leave out episodes with errors, instead of stopping.")


def add_settings(parser: Parser, section: type, title: str, prefix: str = "") -> None:
    """Values stay text here. Converting them to Settings checks their types and ranges."""
    # A robot's --arm and --camera take those names from a recording's, which keep --data-arm and --data-camera.
    group = parser.add_argument_group(title, section.__doc__, conflict_handler="resolve")
    for field in inspect.type_info(section).fields:  # type: ignore[attr-defined]
        if isinstance(field.type, inspect.StructType):
            add_settings(parser, field.type.cls, field.name, f"{field.name}.")
            continue
        kind = field.type.type
        about = field.type.extra_json_schema
        is_several = isinstance(field.default, tuple)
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
            else about.get("title", "N"),
            help=about["description"] + (f" [{default}]" if default not in ("", "none") else ""),
        )


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for key, value in vars(options).items():
        if key.startswith(SETTING):
            section, _, name = key.removeprefix(SETTING).rpartition(".")
            (changes.setdefault(section, {}) if section else changes)[name] = value
    return changes
