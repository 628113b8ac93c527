"""The `umilegs` command. Each subcommand's module is imported only when it runs."""

import argparse
import contextlib
import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Any

import msgspec

from umilegs.cli.commands import build_parser
from umilegs.errors import UserError, printable

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def explained(missing: ModuleNotFoundError, options: argparse.Namespace) -> str:
    """An extra is to blame only for a package that umilegs imports itself."""
    modules = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_tb(missing.__traceback__)]
    importer, package = [name for name in modules if name != "importlib"][-1], str(missing.name).partition(".")[0]
    if importer != "umilegs" or package == "umilegs":
        return f"{importer} cannot find {missing.name}, so its installation is broken. Install {importer} again."
    extra = options.other_extras.get(package, options.extra)
    install = f"pip install '.[{extra}]' in a clone of umilegs"
    return f"`{options.command}` needs {missing.name}, which is in the extra `{extra}`. Run: {install}."


def run(arguments: Sequence[str]) -> tuple[Any, int]:
    """The command's result, and the exit status."""
    options: argparse.Namespace = build_parser().parse_args(arguments)
    if rank := os.environ.get("LOCAL_RANK"):  # Under torchrun. Dr.Jit takes the first GPU that it sees when imported
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = rank if visible is None else "".join(visible.split(",")[int(rank) :][:1])
    try:
        with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
            result = importlib.import_module(f"umilegs.cli.{options.module}").run(options)
    except ModuleNotFoundError as missing:
        raise UserError(explained(missing, options)) from None
    except RecursionError:
        raise UserError("one of the files is nested too deeply to be read. Check the paths.") from None
    except OSError as error:
        raise UserError(f"{error}. Check the path, its permissions and the free space.") from None
    return result, FAILED if options.exits_by_verdict and not result["passed"] else 0


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        result, status = run(arguments)
    except (UserError, KeyboardInterrupt) as problem:
        message = printable(" ".join(str(problem).splitlines())) or "interrupted."
        print(f"umilegs: {message}", file=sys.stderr)
        result = {"error": message}
        status = BAD_INPUT if isinstance(problem, UserError) else INTERRUPTED
    if "--json" in arguments and result is not None:
        print(msgspec.json.encode(result).decode())
    return status
