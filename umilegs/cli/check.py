"""`umilegs check`."""

import argparse
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console

from umilegs.cli.challenge import challenge_of
from umilegs.cli.output import print_table, report_path
from umilegs.cli.recordings import motions_in
from umilegs.cli.report import FOOTNOTE, about, failure_lines, headline, tables, write_report
from umilegs.configs.challenge import NO_CHALLENGE, Challenge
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
    backend: str = "mujoco",
    challenge: Challenge = NO_CHALLENGE,
    known_as: Path | None = None,
) -> dict[str, Any]:
    """`known_as` is where the controller's file is about to go."""
    with Console(stderr=True).status("Checking in MuJoCo"):
        verdict, trials = check(
            controller, recorded, options.episodes, seed, localiser, options.compare, backend == "physx", challenge
        )
    verdict.controller = str(known_as or verdict.controller)
    write_report(report, verdict, trials)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(about(verdict), soft_wrap=True)
    for rows in tables(verdict):
        print_table(rows)
    console.print(FOOTNOTE, *failure_lines(verdict), sep="\n")
    console.print(f"Report: {report}", soft_wrap=True)
    console.print(headline(verdict), style="bold green" if verdict.passed else "bold red", soft_wrap=True)
    return {**msgspec.to_builtins(verdict), "report": str(report)}


def run(options: argparse.Namespace) -> dict[str, Any]:
    controller = named_controller(options.controller)
    report = report_path(options.report, controller.path)
    recorded = motions_in(options)
    return check_and_report(
        controller, recorded, report, options, options.seed, options.localiser, options.backend, challenge_of(options)
    )
