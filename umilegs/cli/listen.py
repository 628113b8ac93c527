"""`umilegs listen`."""

import argparse
from typing import Any

from rich.console import Console
from rich.live import Live

from umilegs.cli.options import given_settings
from umilegs.cli.output import as_table, print_table
from umilegs.configs.layers import overridden, with_file
from umilegs.configs.runtime import RunSettings
from umilegs.sim2real.runtime.listening import DeviceCheck, listen
from umilegs.wbc.loading import named_controller


def rows_of(checks: list[DeviceCheck]) -> list[tuple[str, str, str]]:
    return [("Check", "Reading", "Problem"), *((each.check, each.reading, each.problem) for each in checks)]


def run(options: argparse.Namespace) -> dict[str, Any]:
    settings = overridden(with_file(RunSettings(), options.config), given_settings(options), "on the command line")
    with Live(console=Console(stderr=True, markup=False, highlight=False, emoji=False), transient=True) as live:
        checks = listen(
            settings, named_controller(options.controller), options.seconds, lambda now: live.update(as_table(rows_of(now)))
        )
    print_table(rows_of(checks))
    return {"passed": not any(each.problem for each in checks), "checks": checks}
