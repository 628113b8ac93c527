"""`umilegs data info`."""

import argparse
from collections import Counter
from typing import Any

import numpy as np

from umilegs.cli.recordings import reading_of
from umilegs.errors import printable
from umilegs.trajectories.findings import findings_in
from umilegs.trajectories.readers import read_recording
from umilegs.trajectories.recording import Recording, typical_rate_hz

MOST_PRINTED = 40
SPEED_SAMPLES = 10**6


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
        "tasks": Counter(episode.task for episode in episodes if episode.task),
    }


def run(options: argparse.Namespace) -> dict[str, Any]:
    recording = read_recording(options.path, reading_of(options))
    facts, findings = summary(recording), findings_in(recording)
    findings.sort(key=lambda finding: ("error", "warning", "note").index(finding.severity))
    faulty = {finding.episode for finding in findings if finding.severity == "error"}
    extent = zip("xyz", *facts["extent_m"].values(), strict=True)
    lines = [
        f"{options.path}: {recording.format}",
        "Episodes  {episodes:,}, with {frames:,} frames; {episodes_with_images:,} with pictures".format_map(facts),
        "Duration  {seconds:,.2f} s at {rate_hz:g} Hz".format_map(facts),
        "Path      {path_length_m:,.2f} m, within ".format_map(facts)
        + ", ".join("{} {:.2f} to {:.2f}".format(*axis) for axis in extent),
        "Speed     median {median:.2f}, 95th percentile {p95:.2f}, peak {max:.2f} m/s".format_map(facts["speed_m_s"]),
        "Spin      median {median:.0f}, 95th percentile {p95:.0f}, peak {max:.0f} deg/s".format_map(facts["spin_deg_s"]),
        *(f"Task      {task} ({count})" for task, count in facts["tasks"].most_common(5)),
        *(f"note: {note}" for note in recording.notes),
        *(
            f"{f.severity}: {'it' if f.episode is None else recording.name(f.episode)} {f.message}."
            for f in findings[:MOST_PRINTED]
        ),
        *[f"{len(findings) - MOST_PRINTED:,} more findings are in --json."] * (len(findings) > MOST_PRINTED),
        f"{len(faulty):,} episode(s) have errors." if faulty else "No errors.",
    ]
    if not options.json:
        print("\n".join(map(printable, lines)))
    return facts | {"faulty_episodes": len(faulty), "notes": recording.notes, "findings": findings, "sources": recording.sources}
