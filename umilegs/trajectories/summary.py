"""What a recording holds, in figures."""

from collections import Counter
from typing import Any

import numpy as np

from umilegs.errors import UserError
from umilegs.trajectories.episode import Episode
from umilegs.trajectories.recording import Recording, typical_rate_hz
from umilegs.trajectories.storing import every_name
from umilegs.trajectories.streams import arm_names

SPEED_SAMPLES = 10**6


def width_range(episodes: list[Episode]) -> dict[str, float] | None:
    ends = [(episode.width_m.min(), episode.width_m.max()) for episode in episodes if episode.width_m is not None]
    return {"min": round(float(np.min(ends)), 6), "max": round(float(np.max(ends)), 6)} if ends else None


def stream_facts(episodes: list[Episode], name: str) -> dict[str, Any]:
    """Its first picture is decoded."""
    own = [number for number, episode in enumerate(episodes) if name in episode.all_images]
    facts = {"episodes": len(own), "first_episode": own[0], "followed": any(name not in episodes[n].other_images for n in own)}
    try:
        first = episodes[own[0]].all_images[name][0]
    except UserError as problem:
        return facts | {"shape": None, "dtype": None, "problem": str(problem).rstrip(".")}
    return facts | {"shape": first.shape, "dtype": first.dtype.name, "problem": None}


def spread(values: np.ndarray) -> dict[str, float]:
    values = values if len(values) else np.zeros(1)
    median, p95 = np.percentile(values[:: 1 + len(values) // SPEED_SAMPLES], [50, 95])
    return {"median": round(float(median), 4), "p95": round(float(p95), 4), "max": round(float(values.max()), 4)}


def summary(recording: Recording) -> dict[str, Any]:
    episodes, speeds, spins, path_length_m = recording.episodes, [], [], 0.0
    for episode in episodes:
        steps_s, quat = np.diff(episode.times_s), episode.tool_quat_w
        travel_m, turn = (np.linalg.norm(np.diff(rows, axis=0), axis=1) for rows in (episode.tool_pos_w, quat))
        path_length_m, timed = path_length_m + float(travel_m.sum()), steps_s > 0
        speeds.append(travel_m[timed] / steps_s[timed])
        spins.append(np.degrees(4 * np.arcsin((turn[timed] / 2).clip(max=1))) / steps_s[timed])
    corners = np.array([(episode.tool_pos_w.min(0), episode.tool_pos_w.max(0)) for episode in episodes])
    return {
        "format": recording.format,
        "episodes": len(episodes),
        "frames": sum(len(episode.times_s) for episode in episodes),
        "seconds": round(sum(float(np.ptp(episode.times_s)) for episode in episodes), 6),
        "rate_hz": typical_rate_hz(episodes),
        "path_length_m": round(path_length_m, 6),
        "extent_m": {"min": corners[:, 0].min(0).round(4).tolist(), "max": corners[:, 1].max(0).round(4).tolist()},
        "speed_m_s": spread(np.concatenate(speeds)),
        "spin_deg_s": spread(np.concatenate(spins)),
        "episodes_with_images": sum(bool(episode.images) for episode in episodes),
        "tasks": Counter(task for episode in episodes for task in episode.tasks),
        "width_m": width_range(episodes),
        "arms": arm_names(recording),
        "pictures": {name: stream_facts(episodes, name) for name in every_name(episodes, lambda episode: episode.all_images)},
        "fields": every_name(episodes, lambda episode: episode.fields),
        "ignored": recording.ignored,
    }
