"""`umilegs check`."""

import argparse
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console
from rich.table import Table

from umilegs.cli.recordings import motions_in
from umilegs.cli.report import FOOTNOTE, figure_rows, headline, sweep_rows, write_report
from umilegs.errors import UserError
from umilegs.sim2real.check import check
from umilegs.trajectories.episode import Episode
from umilegs.wbc.loading import Controller, named_controller


def check_and_report(
    controller: Controller,
    recorded: list[Episode],
    report: Path,
    options: argparse.Namespace,
    seed: int = 0,
    localiser: str = "mocap",
) -> dict[str, Any]:
    with Console(stderr=True).status("Checking in MuJoCo"):
        verdict, trials = check(controller, recorded, options.episodes, seed, localiser, options.compare)
    write_report(report, verdict, trials)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{verdict.controller} on {verdict.motions}, localised by {localiser}", soft_wrap=True)
    for header, *rows in (figure_rows(verdict), sweep_rows(verdict)):
        table = Table(*header)
        for row in rows:
            table.add_row(*row)
        console.print(table)
    console.print(FOOTNOTE)
    for failure, count in verdict.failures.items():
        console.print(f"{count} ended when {failure}")
    console.print(f"Report: {report}", soft_wrap=True)
    console.print(headline(verdict), style="bold green" if verdict.passed else "bold red", soft_wrap=True)
    return {**msgspec.to_builtins(verdict), "report": str(report)}


def run(options: argparse.Namespace) -> dict[str, Any]:
    controller = named_controller(options.controller)
    report = options.report or Path(f"{controller.path.stem}-check.html")
    if report.suffix.lower() not in (".html", ".htm") or not report.parent.is_dir():
        raise UserError(f"the report cannot go to {report}. Pass --report a name that ends in .html, in a folder that exists.")
    recorded = motions_in(options)
    return check_and_report(controller, recorded, report, options, options.seed, options.localiser)
