"""The one way in for recordings: find the format, read it, and apply what the user said about it."""

import importlib
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import Reading
from umilegs.errors import NotARecording, UserError
from umilegs.trajectories.corrections import with_poses_corrected, with_widths_in_metres
from umilegs.trajectories.duplicates import originals
from umilegs.trajectories.episode import PICTURES, Episode
from umilegs.trajectories.findings import faults, findings_in
from umilegs.trajectories.formats import phone
from umilegs.trajectories.formats.recognise import format_of, recordings_under
from umilegs.trajectories.recording import Recording, require_episodes, require_frames
from umilegs.trajectories.streams import following

Y_AHEAD_TO_X_AHEAD = Rotation.from_euler("z", -90, degrees=True)
REACHABLE_HEIGHTS_M, LOWERED_TO_M = (-0.5, 1.3), 0.1
AS_STORED = Reading()


def read_one(path: Path, reading: Reading) -> Recording:
    """With everything corrected but the widths."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # A damaged number becomes a dropped row
            recording: Recording = importlib.import_module(f"umilegs.trajectories.formats.{format_of(path)}").read(path, reading)
    except RecursionError:
        raise UserError("is nested too deeply to be a recording. Check the path") from None
    except MemoryError:
        raise UserError("does not fit in this computer's memory. Split it") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, FileNotFoundError) as problem:
        if isinstance(problem, UserError):
            raise
        raise UserError(f"is cut short or damaged ({type(problem).__name__}: {str(problem)[:200]}). Copy it again") from None
    if not recording.episodes:
        raise UserError("holds no episodes. Check the path")
    require_frames(count_frames(recording))
    return with_poses_corrected(recording, reading, is_phone=recording.format in phone.FORMATS)


def count_frames(recording: Recording) -> int:
    return sum(len(episode.times_s) for episode in recording.episodes)


def merged(parts: list[Recording], names: list[str]) -> Recording:
    """One recording of them all. If people face different axes in them, all are turned to face x."""
    faces_both = len({part.forward for part in parts}) > 1
    episodes, sources, notes = [], [], [note for part in parts for note in part.notes]
    for part, name in zip(parts, names, strict=True):
        is_turned = faces_both and part.forward == "y"
        episodes += [episode.moved(Y_AHEAD_TO_X_AHEAD) for episode in part.episodes] if is_turned else part.episodes
        sources += [f"{name}/{source}" for source in part.sources] if part.sources else [name] * len(part.episodes)
        notes += [f"The {part.format} faces y, so it is turned by -90 deg to face x, as the others do."] * is_turned
    formats = " and ".join(dict.fromkeys(part.format for part in parts))
    ignored = list(dict.fromkeys(name for part in parts for name in part.ignored))
    return Recording(formats, episodes, list(dict.fromkeys(notes)), "x" if faces_both else parts[0].forward, sources, ignored)


def read_folder(folder: Path, reading: Reading) -> Recording:
    parts: dict[str, Recording] = {}
    ignored, notes, episodes, frames = [], [], 0, 0
    for path in recordings_under(folder, other_suffixes := Counter[str]()):
        name = os.path.relpath(path, folder)
        try:
            parts[name] = read_one(path, reading)
        except NotARecording:
            ignored.append(name)
            continue
        except UserError as problem:
            if not reading.skip_faulty:
                raise UserError(f"{name}: {problem}") from None
            notes.append(f"{name} is left out: {str(problem).rstrip('.')}.")
            continue
        require_episodes(episodes := episodes + len(parts[name].episodes))
        require_frames(frames := frames + count_frames(parts[name]))
    if not parts:
        raise UserError(f"holds no recordings. {notes[0] if notes else '`umilegs data info --help` lists the formats'}")
    notes += [f"{len(ignored):,} file(s) hold no poses and are left out, such as {name}." for name in ignored[:1]]
    ignored += [f"{count:,} file(s) named *{suffix}" for suffix, count in sorted(other_suffixes.items())]
    if reading.rate and len({part.format for part in parts.values()}) > 1:
        notes.append("--rate replaces the times of every file here, even of those that have their own.")
    recording = merged(with_widths_in_metres(list(parts.values()), reading), list(parts))
    return replace(recording, notes=recording.notes + notes, ignored=recording.ignored + ignored)


def read_recording(path: Path, reading: Reading = AS_STORED) -> Recording:
    """Faults and all. No picture is decoded."""
    if not (path.is_file() or path.is_dir()):
        raise UserError(f"{path} {'is not a file or a folder' if path.exists() else 'does not exist'}. Check the path.")
    try:
        recording = (
            with_widths_in_metres([read_one(path, reading)], reading)[0] if format_of(path) else read_folder(path, reading)
        )
        return following(recording, reading.arm, reading.camera)
    except UserError as problem:
        raise UserError(f"{path}: {str(problem).removeprefix(str(path)).strip().rstrip('.')}.") from None


def faulty_episodes(path: Path, recording: Recording, reading: Reading) -> set[int]:
    """Those to leave out, if the user allows it."""
    errors = [finding for finding in findings_in(recording) if finding.severity == "error" and finding.kind != PICTURES]
    faulty = {finding.episode for finding in errors if finding.episode is not None}
    if faulty and not (reading.skip_faulty and len(faulty) < len(recording.episodes)):
        way_round = f", or pass --skip-faulty to leave out {len(faulty)}" if len(faulty) < len(recording.episodes) else ""
        raise UserError(f"{path}: {recording.name(min(faulty))} {errors[0].message}{way_round}.")
    if faulty:
        recording.notes.append(f"{len(faulty)} faulty episode(s) are left out. `umilegs data info` lists them.")
    return faulty


def read_sound(path: Path, reading: Reading = AS_STORED) -> Recording:
    """Only episodes without errors."""
    recording = read_recording(path, reading)
    faulty = faulty_episodes(path, recording, reading)
    return replace(recording, episodes=[e for number, e in enumerate(recording.episodes) if number not in faulty], sources=None)


def within_reach(recording: Recording) -> Recording:
    """For training and checking, which choose the surface's height anyway."""
    lowest, highest = REACHABLE_HEIGHTS_M
    episodes, moved = [], 0
    for episode in recording.episodes:
        heights_m = episode.tool_pos_w[:, 2]
        is_off = not lowest < heights_m.min() <= heights_m.max() < highest
        episodes.append(episode.moved(None, (0, 0, LOWERED_TO_M - heights_m.min())) if is_off else episode)
        moved += is_off
    note = (
        f"{moved} episode(s) lie far from z = 0, so they are played with their lowest point {LOWERED_TO_M} m above the surface."
    )
    return replace(recording, episodes=episodes, notes=recording.notes + [note] * bool(moved))


def split_held_out(episodes: list[Episode], seed: int) -> tuple[list[Episode], list[Episode]]:
    """Episodes to train on, and a fifth to hold out. A lone episode is trained on, and copies stay on one side."""
    first_of = originals(episodes)
    distinct = sorted(set(first_of))
    count = max(1, len(distinct) // 5) if len(distinct) > 1 else 0
    chosen = {distinct[index] for index in np.random.default_rng(seed).permutation(len(distinct))[:count]}
    held_out = {number for number, first in enumerate(first_of) if first in chosen}
    return [e for i, e in enumerate(episodes) if i not in held_out], [e for i, e in enumerate(episodes) if i in held_out]


def read_episode(path: Path, reading: Reading = AS_STORED, number: int = 0) -> tuple[Episode, Recording]:
    """One episode, which must have no errors whatever the others have, and the recording that it is from."""
    recording = read_recording(path, reading)
    if number >= len(recording.episodes):
        raise UserError(f"{path} has episodes 0 to {len(recording.episodes) - 1}. Pass one of those as --episode.")
    for kind, severity, _, message in faults(recording.episodes[number]):
        if severity == "error" and kind != PICTURES:
            raise UserError(f"{path}: {recording.name(number)} {message}.")
    return recording.episodes[number], recording
