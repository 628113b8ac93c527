"""The command line. Training's options are made from the typed settings."""

import argparse
import difflib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import msgspec.inspect as inspect

from umilegs import __version__
from umilegs.configs.recipes import RECIPES
from umilegs.configs.settings import Settings
from umilegs.errors import UserError

SETTING = "setting:"
DATA_HELP = "A UMI dataset_plan.pkl, or a UMI-on-Legs trajectory pickle."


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

    def command(name: str, summary: str) -> Parser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False, usage="%(prog)s [options]")
        added.add_argument("--json", action="store_true", help="Print one JSON object, and nothing else, on standard output.")
        return added

    train = command("train", "Train a whole-body controller, export it and check it.")
    train.add_argument("--data", type=Path, metavar="PATH", help=f"{DATA_HELP} A fifth is held out for the check.")
    train.add_argument("--out", type=Path, metavar="DIR", help="The run's folder. [runs/DATE-TIME; with --resume, the latest]")
    train.add_argument("--resume", action="store_true", help="Go on from the last checkpoint. --minutes is then the new total.")
    train.add_argument("--from", dest="start", metavar="CONTROLLER", help="Fine-tune this controller.onnx, or `bundled`.")
    train.add_argument("--recipe", choices=RECIPES, help="The settings to start from. [quick on a CPU, full on a GPU]")
    train.add_argument(
        "--config", type=Path, metavar="FILE", help="TOML settings. They override the recipe; options override both."
    )

    check = command("check", "Replay a controller in MuJoCo and say whether it passes. Exits with 1 if not.")
    check.add_argument("controller", nargs="?", metavar="CONTROLLER", help="A controller.onnx. [bundled]")
    check.add_argument("--data", type=Path, metavar="PATH", help=f"{DATA_HELP} [generated motions]")
    check.add_argument("--report", type=Path, metavar="FILE", help="Where the HTML report goes. [./NAME-check.html]")
    check.add_argument("--localiser", choices=("mocap", "iphone"), default="mocap", help="10 or 140 ms late. [mocap]")
    check.add_argument("--seed", type=whole_number(0, 2**32 - 1), default=0, metavar="N", help="Picks motions and robots. [0]")
    for either in (train, check):
        either.add_argument(
            "--episodes", type=whole_number(1, 10_000), default=40, metavar="N", help="Episodes in the check. [40]"
        )
        either.add_argument("--compare", action="store_true", help="Show the bundled controller's figures beside the check's.")
    add_settings(train, Settings, "settings, with the quick recipe's values")

    bench = command("bench", "Measure speed beside the best peer, in one run.")
    bench.add_argument("what", choices=("physics", "training", "controller"))
    bench.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    bench.add_argument("--robots", type=whole_number(16, 2**18), metavar="N", help="[the recipe's]")
    bench.add_argument("--seconds", type=whole_number(1, 3600), default=10, metavar="N", help="Time given to each side. [10]")
    return parser
