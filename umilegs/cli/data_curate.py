"""`umilegs data select`, `drop`, `split`, `trim`, `relabel` and `merge`."""

import argparse
import itertools
from typing import Any

import numpy as np

from umilegs.cli.data_convert import read_source, write_output
from umilegs.errors import UserError
from umilegs.trajectories import curating
from umilegs.trajectories.findings import SPLIT_KINDS
from umilegs.trajectories.recording import Recording

CHOOSING = "--episodes, --finding, --feasible or --infeasible"


def chosen(recording: Recording, options: argparse.Namespace, by_finding: bool = True) -> list[int] | None:
    """None if no option names any."""
    named: list[list[int]] = []
    if options.episodes:
        named.append(curating.checked(recording, itertools.chain(*options.episodes)))
    if options.finding and by_finding:
        named.append(curating.with_findings(recording, options.finding))
    if options.feasible:
        named.append(curating.by_feasibility(recording, options.feasible, feasible=True))
    if options.infeasible:
        named.append(curating.by_feasibility(recording, options.infeasible, feasible=False))
    return list(dict.fromkeys(itertools.chain(*named))) if named else None


def split(recording: Recording, options: argparse.Namespace) -> Recording:
    if not (options.at_frame or options.at_time):
        return curating.split_at_findings(recording, options.finding or SPLIT_KINDS, chosen(recording, options, by_finding=False))
    frames = {
        number: options.at_frame or np.searchsorted(times_s + curating.TIME_SLACK_S, options.at_time).tolist()
        for number in curating.checked(recording, chosen(recording, options))
        for times_s in [recording.episodes[number].times_s]
    }
    return curating.split(recording, frames)


def curated(recording: Recording, options: argparse.Namespace) -> Recording:
    if options.action == "split":
        return split(recording, options)
    numbers = chosen(recording, options)
    if numbers == []:
        recording.notes.append("No episode matches.")
    if options.action == "trim":
        if not (options.start or options.end):
            raise UserError("there is nothing to cut. Pass --start or --end.")
        return curating.trim(recording, options.start, options.end, numbers)
    if options.action == "relabel":
        if (options.task, options.success, options.width) == (None, None, None):
            raise UserError("there is nothing to change. Pass --task, --success or --width.")
        success = None if options.success is None else options.success == "true"
        return curating.relabel(recording, numbers, task=options.task, success=success, width_m=options.width)
    if numbers is None:
        raise UserError(f"say which episodes to {options.action}, with {CHOOSING}.")
    return curating.select(recording, numbers) if options.action == "select" else curating.drop(recording, numbers)


def run(options: argparse.Namespace) -> dict[str, Any]:
    if options.action == "merge":
        parts = [read_source(path, options) for path in options.path]
        return write_output(options.out, curating.merge(parts, list(map(str, options.path))), options)
    recording = read_source(options.path, options)
    return write_output(options.path, curated(recording, options), options) | {"episodes_read": len(recording.episodes)}
