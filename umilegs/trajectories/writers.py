"""Place, trim and resample a recording, and write it in another format."""

import importlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from umilegs.errors import UserError
from umilegs.files import whole_or_not_at_all
from umilegs.trajectories.curating import drop, trim
from umilegs.trajectories.episode import PICTURES, Episode, Images
from umilegs.trajectories.findings import faults, gaps
from umilegs.trajectories.formats.pickles import UMI_ON_LEGS_HZ
from umilegs.trajectories.poses import tool_heading_of
from umilegs.trajectories.recording import Recording, blaming, require_frames, typical_rate_hz
from umilegs.trajectories.storing import (
    ACTION,
    SOURCE_ACTION,
    distinct_name,
    every_name,
    left_out,
    with_same_arms,
    with_same_cameras,
    with_same_fields,
)

MODULES = {"lerobot": "lerobot_writer", "zarr": "replay_buffer_writer", "pickle": "pickles", "csv": "csv_writer"}
FORMAT_OF_SUFFIX = {".zip": "zarr", ".zarr": "zarr", ".pkl": "pickle", ".pickle": "pickle", ".csv": "csv", "": "lerobot"}
HOLD_PICTURES = ("lerobot", "zarr")
EVEN_WITHIN_FRAMES = 0.02
OnProgress = Callable[[int, int], object]
"""Takes the pictures that are written, and how many there are."""


@dataclass(frozen=True)
class Edits:
    surface_height_m: float = 0.0
    heading_deg: float | None = None
    trim_s: tuple[float, float] = (0, 0)
    rate_hz: float | None = None
    replace_action: bool = False
    """Sets the source's own `action` aside, so that a LeRobot set gets the next frame's pose and width."""


NO_EDITS = Edits()


def format_for(path: Path, to: str | None) -> str:
    by_name = FORMAT_OF_SUFFIX.get(path.suffix.lower())
    to = to or by_name
    if to not in MODULES or (path.suffix and by_name not in (None, to)):
        raise UserError(f"{path} does not fit a format. End it in .zarr.zip, .zarr, .pkl or .csv, or pass --to lerobot.")
    return to


def placed(episode: Episode, edits: Edits, forward_rad: float) -> Episode:
    if edits.heading_deg is not None:
        turn = Rotation.from_euler("z", forward_rad + np.radians(edits.heading_deg) - tool_heading_of(episode.tool_quat_w[0]))
        episode = episode.moved(turn, episode.tool_pos_w[0] - turn.apply(episode.tool_pos_w[0].copy()))
    return episode.moved(None, (0, 0, edits.surface_height_m))


def is_even(episode: Episode, rate_hz: float) -> bool:
    return bool(abs(episode.times_s * rate_hz - np.arange(len(episode.times_s))).max() < EVEN_WITHIN_FRAMES)


def own_rate_hz(episodes: list[Episode]) -> float:
    """The tidiest that fits. Lost frames leave holes in the grid, and do not change it."""

    def fits(rate_hz: float) -> bool:
        return all(abs((frames := e.times_s * rate_hz) - frames.round()).max() < EVEN_WITHIN_FRAMES for e in episodes)

    rate_hz = typical_rate_hz(episodes)
    return next(filter(fits, (round(rate_hz), round(rate_hz, 2), rate_hz)), round(rate_hz))


def writable(recording: Recording, to: str, skip_faulty: bool = False, allow_jumps: bool = True) -> Recording:
    """Refuses, or leaves out, episodes whose errors a new file would hide. A jump stays as plain to see as it was."""
    harmless = {"jump"} if allow_jumps else set()
    harmless |= set() if to in HOLD_PICTURES else {PICTURES}
    errors = {
        number: error
        for number, episode in enumerate(recording.episodes)
        if (error := next((fault for fault in faults(episode) if fault[1] == "error" and fault[0] not in harmless), None))
    }
    if not errors:
        return recording
    some_are_sound = len(errors) < len(recording.episodes)
    if skip_faulty and some_are_sound:
        note = f"{len(errors)} faulty episode(s) are left out. `umilegs data info` lists them."
        return drop(replace(recording, notes=[*recording.notes, note]), errors)
    number, (kind, _, _, message) = min(errors.items())
    ways_round = (
        ", or pass --no-pictures" * (kind == PICTURES) + f", or pass --skip-faulty to leave out {len(errors)}" * some_are_sound
    )
    raise UserError(f"{recording.name(number)} {message}{ways_round}.")


def as_the_format_holds(episodes: list[Episode], to: str) -> tuple[list[Episode], list[str]]:
    notes = []
    if to not in HOLD_PICTURES:
        notes += left_out("Pictures", every_name(episodes, lambda e: e.all_images), f"a {to} file holds none")
        episodes = [replace(episode, images=None, other_images={}) for episode in episodes]
    if to == "pickle":
        notes += left_out("These arms", every_name(episodes, lambda e: e.other_arms), "a pickle holds one")
        episodes = [replace(episode, other_arms={}) for episode in episodes]
    if to == "csv" and any(e.take_ends and not np.allclose(e.take_ends.tool_pos_w, e.tool_pos_w[[0, -1]]) for e in episodes):
        notes += left_out("These", ["the first and last pose of each whole take"], "a csv file has no place for them")
    for step in (with_same_fields, with_same_arms, with_same_cameras):
        episodes, own_notes = step(episodes)
        notes += own_notes
    if lacking := sum(episode.width_m is None for episode in episodes):
        notes.append(f"{lacking:,} episode(s) have no gripper widths, and none are made up.")
    return episodes, notes


def action_set_aside(episodes: list[Episode], reason: str) -> tuple[list[Episode], list[str]]:
    if ACTION not in (names := set(every_name(episodes, lambda episode: episode.fields))):
        return episodes, []
    aside = distinct_name(SOURCE_ACTION, names)
    renamed = [replace(e, fields={aside if name == ACTION else name: own for name, own in e.fields.items()}) for e in episodes]
    return renamed, [f"The source's `action` is kept as `{aside}`, since {reason}."]


def gap_notes(episodes: list[Episode]) -> list[str]:
    """For episodes that are about to be resampled."""
    steps_s = (np.diff(episode.times_s) for episode in episodes)
    if not (longest_s := [own.max() for own in steps_s if gaps(own).any()]):
        return []
    return [
        f"{len(longest_s):,} episode(s) have gaps of up to {max(longest_s):.2f} s. They are filled with poses that were never "
        "recorded, and no longer show. To keep only what was, use `umilegs data split --finding gap` instead."
    ]


def counting_pictures(episodes: list[Episode], on_progress: OnProgress) -> list[Episode]:
    total, count = sum(len(images) for episode in episodes for images in episode.all_images.values()), itertools.count(1)

    def counted(images: Images) -> Images:
        def decode(row: int) -> NDArray[Any]:
            on_progress(min(next(count), total), total)
            return images.decode(row)

        return replace(images, decode=decode)

    return [episode.with_each_stream(counted) for episode in episodes]


def write_recording(
    recording: Recording,
    path: str | PathLike[str],
    to: str | None = None,
    edits: Edits = NO_EDITS,
    on_progress: OnProgress | None = None,
) -> tuple[Recording, float]:
    """What was written, with notes on anything changed or left out, and its rate. `to` is a key of MODULES."""
    to = format_for(path := Path(path), to)
    if to == "pickle" and edits.rate_hz not in (None, UMI_ON_LEGS_HZ):
        raise UserError(f"a UMI-on-Legs pickle is always read at {UMI_ON_LEGS_HZ} Hz. Leave out --resample.")
    if not recording.episodes:
        raise UserError("there are no episodes to write.")
    recording = writable(trim(recording, *edits.trim_s), to)
    episodes = [placed(episode, edits, np.pi / 2 * (recording.forward == "y")) for episode in recording.episodes]
    notes = left_out("These", recording.ignored, "they were not read")

    rate_hz = UMI_ON_LEGS_HZ if to == "pickle" else edits.rate_hz or own_rate_hz(episodes)
    with blaming(f"at {rate_hz:g} Hz it"):
        require_frames(int(rate_hz * sum(episode.duration_s for episode in episodes)))
    keeps_times = to == "csv" and not edits.rate_hz
    uneven = [] if keeps_times else [number for number, episode in enumerate(episodes) if not is_even(episode, rate_hz)]
    notes += gap_notes([episodes[number] for number in uneven])
    for number in uneven:
        episodes[number] = episodes[number].resampled(rate_hz)
    if uneven:
        notes.append(f"{len(uneven)} episode(s) are resampled to {rate_hz:g} Hz, by interpolation and the nearest picture.")

    reasons = {
        "another was asked for": edits.replace_action,
        "the poses were moved or resampled": edits.surface_height_m or edits.heading_deg is not None or uneven,
        "some episodes have none": not all(ACTION in episode.fields for episode in episodes),
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        episodes, action_notes = action_set_aside(episodes, reason)
        notes += action_notes
    episodes, format_notes = as_the_format_holds(episodes, to)
    written = Recording(to, episodes, notes + format_notes, recording.forward, recording.sources)
    counted = replace(written, episodes=counting_pictures(episodes, on_progress)) if on_progress else written
    with whole_or_not_at_all(path) as partial:
        importlib.import_module(f"umilegs.trajectories.formats.{MODULES[to]}").write(counted, partial, rate_hz)
    return written, rate_hz
