"""Write a table with a row for each frame, which spreadsheets and our own reader open."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umilegs.trajectories.episode import Episode
from umilegs.trajectories.recording import Recording
from umilegs.trajectories.storing import widths_or_nan

STARTS_OF_A_FORMULA = ("=", "+", "-", "@", "'", "\t", "\r")
CSV_FORMAT = 1
DECIMALS = 9
POSE_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")


def as_cell(text: str | None) -> str:
    """An apostrophe in front keeps a spreadsheet from running it."""
    return f"'{text}" if text and text.startswith(STARTS_OF_A_FORMULA) else text or ""


def cells(values: NDArray[Any]) -> list[Any]:
    if values.dtype.kind in "OSU":
        return [as_cell(text) for text in values.tolist()]
    return list(np.where(np.isnan(values), "", values.astype(str)).tolist() if np.isnan(values).any() else values.tolist())


def arm_columns(arm: Episode, prefix: str) -> list[tuple[str, NDArray[Any]]]:
    rows = np.c_[arm.tool_pos_w, arm.tool_quat_w[:, [1, 2, 3, 0]], widths_or_nan(arm)].round(DECIMALS)
    return [(prefix + name, values) for name, values in zip((*POSE_COLUMNS, "width"), rows.T, strict=True)]


def columns_of(episode: Episode, number: int) -> list[tuple[str, NDArray[Any]]]:
    frames = len(episode.times_s)
    success = {True: "true", False: "false", None: None}[episode.success]
    columns = [("episode", np.full(frames, number)), ("time", episode.times_s.round(DECIMALS)), *arm_columns(episode, "")]
    columns.append(("task", np.full(frames, episode.task, object) if episode.frame_tasks is None else episode.frame_tasks))
    columns.append(("success", np.full(frames, success, object)))
    for name, arm in episode.other_arms.items():
        columns += arm_columns(arm, f"{name}.")
    for name, (values, names) in episode.fields.items():
        flat = values.reshape(frames, -1).T
        parts = (
            [""]
            if len(flat) == 1
            else [f".{part}" for part in (names if names and len(names) == len(flat) else range(len(flat)))]
        )
        columns += [(name + part, own) for part, own in zip(parts, flat, strict=True)]
    return columns


def write(recording: Recording, path: Path, rate_hz: float) -> None:
    episodes = recording.episodes
    labels = {"width": "width_m", "task": "task", "success": "success"}
    absent = {column for column, label in labels.items() if all(getattr(episode, label) is None for episode in episodes)}
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel takes a file without the mark for a legacy encoding
        file.write(f"# umilegs CSV format {CSV_FORMAT}, forward {recording.forward}\r\n")
        table = csv.writer(file)
        for number, episode in enumerate(episodes):
            columns = [(name, values) for name, values in columns_of(episode, number) if name not in absent]
            if number == 0:
                table.writerow(as_cell(name) for name, _ in columns)
            table.writerows(zip(*(cells(values) for _, values in columns), strict=True))
