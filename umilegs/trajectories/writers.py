"""Place, trim and resample a recording, and write it in another format."""

import importlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.errors import UserError
from umilegs.files import whole_or_not_at_all
from umilegs.trajectories.episode import Episode
from umilegs.trajectories.formats.pickles import UMI_ON_LEGS_HZ
from umilegs.trajectories.poses import tool_heading_of
from umilegs.trajectories.recording import Recording, blaming, require_frames, typical_rate_hz

MODULES = {"lerobot": "lerobot_writer", "zarr": "replay_buffer", "pickle": "pickles"}
EVEN_WITHIN_FRAMES = 0.02


@dataclass
class Edits:
    surface_height_m: float = 0.0
    heading_deg: float | None = None
    trim_s: tuple[float, float] = (0, 0)
    rate_hz: float | None = None


def edited(episode: Episode, edits: Edits, forward_rad: float) -> Episode:
    kept = (episode.times_s >= edits.trim_s[0] - 1e-6) & (episode.times_s <= episode.duration_s - edits.trim_s[1] + 1e-6)
    if kept.sum() < 2:
        raise UserError(f"lasts {episode.duration_s:.2f} s, so trimming leaves nothing. Trim less.")
    episode = episode.frames(kept)
    if edits.heading_deg is not None:
        turn = Rotation.from_euler("z", forward_rad + np.radians(edits.heading_deg) - tool_heading_of(episode.tool_quat_w[0]))
        episode = episode.moved(turn, episode.tool_pos_w[0] - turn.apply(episode.tool_pos_w[0].copy()))
    return episode.moved(None, (0, 0, edits.surface_height_m))


def is_even(episode: Episode, rate_hz: float) -> bool:
    return bool(abs(episode.times_s * rate_hz - np.arange(len(episode.times_s))).max() < EVEN_WITHIN_FRAMES)


def write_recording(recording: Recording, path: Path, to: str, edits: Edits) -> tuple[Recording, float]:
    """What was written, with notes on anything changed or left out, and its rate."""
    if to == "pickle" and edits.rate_hz not in (None, UMI_ON_LEGS_HZ):
        raise UserError(f"a UMI-on-Legs pickle is always read at {UMI_ON_LEGS_HZ} Hz. Leave out --resample.")
    episodes, notes = [], []
    for number, episode in enumerate(recording.episodes):
        with blaming(recording.name(number)):
            episodes.append(edited(episode, edits, np.pi / 2 * (recording.forward == "y")))
    rate_hz = UMI_ON_LEGS_HZ if to == "pickle" else edits.rate_hz
    if rate_hz is None:
        rate_hz = typical_rate_hz(episodes)
        tidy = (round(rate_hz), round(rate_hz, 2), rate_hz)
        rate_hz = next((rate for rate in tidy if all(is_even(e, rate) for e in episodes)), round(rate_hz))
    with blaming(f"at {rate_hz:g} Hz it"):
        require_frames(int(rate_hz * sum(episode.duration_s for episode in episodes)))
    if uneven := [number for number, episode in enumerate(episodes) if not is_even(episode, rate_hz)]:
        notes.append(f"{len(uneven)} episode(s) are resampled to {rate_hz:g} Hz, by interpolation and the nearest picture.")
    for number in uneven:
        episodes[number] = episodes[number].resampled(rate_hz)
    if any(e.images for e in episodes) and (to == "pickle" or not all(e.images for e in episodes)):
        notes.append(f"Pictures are left out, since {'a pickle holds none' if to == 'pickle' else 'some episodes have none'}.")
        episodes = [replace(episode, images=None) for episode in episodes]
    written = Recording(to, episodes, notes, recording.forward)
    with whole_or_not_at_all(path) as partial:
        importlib.import_module(f"umilegs.trajectories.formats.{MODULES[to]}").write(written, partial, rate_hz)
    return written, rate_hz
