"""Recordings from Python: read, inspect, curate and write them. The `umilegs data` commands call these functions."""

from os import PathLike
from pathlib import Path
from typing import Any

from umilegs.configs.reading import Reading
from umilegs.trajectories.curating import (
    by_feasibility,
    drop,
    merge,
    relabel,
    select,
    split,
    split_at_findings,
    trim,
    with_findings,
    without_pictures,
)
from umilegs.trajectories.episode import Episode
from umilegs.trajectories.findings import Finding
from umilegs.trajectories.findings import findings_in as findings
from umilegs.trajectories.readers import read_recording
from umilegs.trajectories.recording import Recording
from umilegs.trajectories.summary import summary
from umilegs.trajectories.umi_pictures import PictureSteps, with_picture_steps
from umilegs.trajectories.writers import Edits, write_recording

__all__ = [
    "Episode",
    "Finding",
    "PictureSteps",
    "Recording",
    "by_feasibility",
    "drop",
    "findings",
    "merge",
    "read",
    "relabel",
    "select",
    "split",
    "split_at_findings",
    "summary",
    "trim",
    "with_findings",
    "with_picture_steps",
    "without_pictures",
    "write",
]


def read(path: str | PathLike[str], **options: Any) -> Recording:
    """Every episode, faults and all. `options` are the command line's, such as `rate=30` or `gripper_range=(0, 100)`."""
    return read_recording(Path(path), Reading(**options))


def write(recording: Recording, path: str | PathLike[str], to: str | None = None, **edits: Any) -> list[str]:
    """In the format that the name suggests. `edits` are the fields of Edits. Returns what was changed or left out."""
    return write_recording(recording, path, to, Edits(**edits))[0].notes
