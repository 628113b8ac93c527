"""The command line. Training's options are made from the typed settings."""

import argparse
import contextlib
import difflib
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec.inspect as inspect

from umilegs.configs.reading import METRES, SECONDS
from umilegs.errors import UserError

SETTING = "setting:"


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
    add("--length-unit", choices=METRES, help="Of positions and widths. [m]")
    add("--time-unit", choices=SECONDS, help="Of a text file's time column. [s]")
    add("--up", choices=("x", "y", "z"), default="z", help="The axis that points up. [z]")
    add("--tool-axes", choices=("umi", "x-forward"), default="umi", help="z forward and y down, or x forward and z up. [umi]")
    add("--tool-offset", nargs=3, type=number(-2, 2), metavar=("RIGHT", "DOWN", "AHEAD"), help="Metres to the fingertips.")
    add("--skip-faulty", action="store_true", help="Leave out episodes with errors, instead of stopping.")


def add_settings(parser: Parser, section: type, title: str, prefix: str = "") -> None:
    """Values stay text here. Converting them to Settings checks their types and ranges."""
    group = parser.add_argument_group(title, section.__doc__)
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
