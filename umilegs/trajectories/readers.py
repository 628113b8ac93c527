"""The one way in for recordings: find the format, read it, and apply what the user said about it."""

import importlib
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import METRES, Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, Episode, rotation, with_continuous_sign, wxyz
from umilegs.trajectories.findings import faults, findings_in
from umilegs.trajectories.formats.archive import Archive
from umilegs.trajectories.formats.phone import Y_UP_TO_WORLD
from umilegs.trajectories.recording import Recording, blaming, require_frames

TEXT_SUFFIXES, PICKLE_SUFFIXES, ARCHIVE_SUFFIXES = {".csv", ".tsv", ".txt", ".tum"}, {".pkl", ".pickle"}, {".zip", ".r3d"}
UP_TO_WORLD = {"x": Rotation.from_euler("y", -90, degrees=True), "y": Y_UP_TO_WORLD}
REACHABLE_HEIGHTS_M, LOWERED_TO_M = (-0.5, 1.3), 0.1
AS_STORED = Reading()


def format_of(path: Path) -> str | None:
    """The module under `formats` that reads it, or None for a folder of recordings."""
    if path.is_dir():
        marks = {".zgroup": "replay_buffer", "zarr.json": "replay_buffer", "meta/info.json": "lerobot"}
        marks |= {"meta_data/info.json": "lerobot", "labels.json": "stick", "metadata": "stick"}
        return next((module for mark, module in marks.items() if (path / mark).is_file()), None)
    with path.open("rb") as file:
        start = file.read(2)
    if start == b"\x89M" or path.suffix.lower() == ".mcap":
        return "run_log"
    if start == b"PK" or path.suffix.lower() in ARCHIVE_SUFFIXES:
        return "replay_buffer" if Archive(path).folder_of("meta/episode_ends/") is not None else "stick"
    return "pickles" if start[:1] == b"\x80" or path.suffix.lower() in PICKLE_SUFFIXES else "text"


def recordings_under(folder: Path) -> list[Path]:
    if (folder / "dataset_plan.pkl").is_file():  # A UMI session, whose other files are what the plan was made from
        return [folder / "dataset_plan.pkl"]
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__MACOSX")) or path.name == "r3d_files.txt":
            continue
        if path.is_dir():
            found += [path] if format_of(path) else [] if path.is_symlink() else recordings_under(path)
        elif path.suffix.lower() in TEXT_SUFFIXES | PICKLE_SUFFIXES | ARCHIVE_SUFFIXES | {".mcap"}:
            # The Stick's pipeline leaves each archive beside the folder that it made from it.
            found += [] if (path.with_suffix("") / "labels.json").is_file() else [path]
    return found


def read_one(path: Path, reading: Reading) -> Recording:
    try:
        recording: Recording = importlib.import_module(f"umilegs.trajectories.formats.{format_of(path)}").read(path, reading)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, FileNotFoundError) as problem:
        if isinstance(problem, UserError):
            raise
        raise UserError(f"is cut short or damaged ({type(problem).__name__}: {str(problem)[:200]}). Copy it again") from None
    if not recording.episodes:
        raise UserError("holds no episodes. Check the path")
    return recording


def read_folder(folder: Path, reading: Reading) -> Recording:
    parts: list[Recording] = []
    sources: list[str] = []
    for path in recordings_under(folder):
        with blaming(f"{path.relative_to(folder)}:"):
            parts.append(read_one(path, reading))
        sources += [str(path.relative_to(folder))] * len(parts[-1].episodes)
    if not parts:
        raise UserError("holds no recordings. `umilegs data info --help` lists the formats")
    formats, notes = (dict.fromkeys(texts) for texts in ([p.format for p in parts], [n for p in parts for n in p.notes]))
    episodes = list(itertools.chain(*(part.episodes for part in parts)))
    return Recording(" and ".join(formats), episodes, list(notes), parts[0].forward, sources)


def corrected(episode: Episode, reading: Reading) -> Episode:
    """With the rate, unit, up axis and tool that the user gave."""
    times_s = np.arange(len(episode.times_s)) / reading.rate if reading.rate else episode.times_s
    scale = METRES[reading.length_unit or "m"]
    pos_w, quat_w = scale * episode.tool_pos_w, episode.tool_quat_w
    if reading.tool_axes == "x-forward" or reading.tool_offset:
        length = np.linalg.norm(quat_w, axis=1, keepdims=True)  # Kept, so that a bad quaternion is still found
        turn = rotation(np.where(length > 0, quat_w, 1)) * rotation(
            LEVEL_TOOL_WXYZ if reading.tool_axes == "x-forward" else (1, 0, 0, 0)
        )
        pos_w = pos_w + turn.apply(reading.tool_offset or (0, 0, 0))
        quat_w = with_continuous_sign(wxyz(turn) * length)
    width_m = None if episode.width_m is None else scale * episode.width_m
    take_ends = episode.take_ends and corrected(episode.take_ends, replace(reading, up="z"))
    episode = replace(episode, times_s=times_s, tool_pos_w=pos_w, tool_quat_w=quat_w, width_m=width_m, take_ends=take_ends)
    return episode.moved(UP_TO_WORLD[str(reading.up)]) if reading.up not in (None, "z") else episode


def read_recording(path: Path, reading: Reading = AS_STORED) -> Recording:
    """Faults and all. No picture is decoded."""
    if not (path.is_file() or path.is_dir()):
        raise UserError(f"{path} {'is not a file or a folder' if path.exists() else 'does not exist'}. Check the path.")
    try:
        recording = read_one(path, reading) if format_of(path) else read_folder(path, reading)
        require_frames(sum(len(episode.times_s) for episode in recording.episodes))
    except UserError as problem:
        raise UserError(f"{path}: {str(problem).removeprefix(str(path)).strip().rstrip('.')}.") from None
    if replace(reading, columns=None, quaternion=None, time_unit=None, skip_faulty=False) != AS_STORED:
        recording.episodes = [corrected(episode, reading) for episode in recording.episodes]
    return recording


def faulty_episodes(path: Path, recording: Recording, reading: Reading) -> set[int]:
    """Those to leave out, if the user allows it."""
    errors = [finding for finding in findings_in(recording) if finding.severity == "error"]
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
    """Episodes to train on, and a fifth to hold out. A lone episode is trained on."""
    count = max(1, len(episodes) // 5) if len(episodes) > 1 else 0
    held_out = set(np.random.default_rng(seed).permutation(len(episodes))[:count])
    return [e for i, e in enumerate(episodes) if i not in held_out], [e for i, e in enumerate(episodes) if i in held_out]


def read_episode(path: Path, reading: Reading = AS_STORED, number: int = 0) -> tuple[Episode, Recording]:
    """One episode, which must have no errors whatever the others have, and the recording that it is from."""
    recording = read_recording(path, reading)
    if number >= len(recording.episodes):
        raise UserError(f"{path} has episodes 0 to {len(recording.episodes) - 1}. Pass one of those as --episode.")
    for _, severity, _, message in faults(recording.episodes[number]):
        if severity == "error":
            raise UserError(f"{path}: {recording.name(number)} {message}.")
    return recording.episodes[number], recording
