"""`umilegs data info`."""

import argparse
from collections.abc import Iterator
from typing import Any

from umilegs.cli.progress import progress
from umilegs.cli.recordings import reading_of
from umilegs.errors import printable
from umilegs.trajectories.episode import PICTURES
from umilegs.trajectories.findings import Finding, findings_in
from umilegs.trajectories.formats.units import MAX_WIDTH_M
from umilegs.trajectories.readers import read_recording
from umilegs.trajectories.recording import Recording
from umilegs.trajectories.summary import summary

MAX_FINDINGS_PRINTED, MAX_TASKS_PRINTED = 40, 5


def widths_in_words(span: dict[str, float] | None) -> str:
    if span is None:
        return "not recorded"
    if span["max"] >= MAX_WIDTH_M:
        return "{min:.4g} to {max:.4g}, in no known unit".format_map(span)
    return f"{1000 * span['min']:.1f} to {1000 * span['max']:.1f} mm"


def fact_lines(facts: dict[str, Any]) -> Iterator[str]:
    extent = ", ".join("{} {:.2f} to {:.2f}".format(*axis) for axis in zip("xyz", *facts["extent_m"].values(), strict=True))
    yield "Episodes  {episodes:,}, with {frames:,} frames; {episodes_with_images:,} with pictures".format_map(facts)
    yield "Duration  {seconds:,.2f} s at {rate_hz:g} Hz".format_map(facts)
    yield f"Path      {facts['path_length_m']:,.2f} m, within {extent}"
    yield "Speed     median {median:.2f}, 95th percentile {p95:.2f}, peak {max:.2f} m/s".format_map(facts["speed_m_s"])
    yield "Spin      median {median:.0f}, 95th percentile {p95:.0f}, peak {max:.0f} deg/s".format_map(facts["spin_deg_s"])
    yield f"Width     {widths_in_words(facts['width_m'])}"
    if len(facts["arms"]) > 1:
        yield f"Arms      {', '.join(facts['arms'])}"
    for name, stream in facts["pictures"].items():
        shape = "unreadable" if stream["shape"] is None else " by ".join(map(str, stream["shape"])) + f" {stream['dtype']}"
        yield f"Pictures  {name}: {shape}, in {stream['episodes']:,} episode(s)" + "; a policy sees these" * stream["followed"]
    for label, names in (("Fields", facts["fields"]), ("Ignored", facts["ignored"])):
        if names:
            yield f"{label:10}{', '.join(names)}"
    yield from (f"Task      {' '.join(task.split())} ({count})" for task, count in facts["tasks"].most_common(MAX_TASKS_PRINTED))


def finding_lines(recording: Recording, findings: list[Finding], faulty: int) -> Iterator[str]:
    for finding in findings[:MAX_FINDINGS_PRINTED]:
        subject = "it" if finding.episode is None else recording.name(finding.episode)
        yield f"{finding.severity}: {subject} {finding.message}." + f" [{finding.kind.replace(' ', '-')}]" * (subject != "it")
    if len(findings) > MAX_FINDINGS_PRINTED:
        yield f"{len(findings) - MAX_FINDINGS_PRINTED:,} more findings are in --json."
    warnings = sum(finding.severity == "warning" for finding in findings)
    yield (
        f"{faulty:,} episode(s) have errors." if faulty else f"{warnings:,} warning(s) to look at." if warnings else "No errors."
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    with progress("Reading"):
        recording = read_recording(options.path, reading_of(options))
        facts, findings = summary(recording), findings_in(recording)
    findings += [
        Finding(stream["first_episode"], PICTURES, "error", 0, f"has a picture that cannot be read: {stream['problem']}")
        for stream in facts["pictures"].values()
        if stream["problem"]
    ]
    findings.sort(key=lambda finding: ("error", "warning", "note").index(finding.severity))
    faulty_count = len({finding.episode for finding in findings if finding.severity == "error"})
    lines = [
        f"{options.path}: {recording.format}",
        *fact_lines(facts),
        *(f"Assumed   {note}" for note in recording.notes),
        *finding_lines(recording, findings, faulty_count),
    ]
    if not options.json:
        print("\n".join(map(printable, lines)))
    return facts | {"faulty_episodes": faulty_count, "notes": recording.notes, "findings": findings, "sources": recording.sources}
