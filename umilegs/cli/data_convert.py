"""`umilegs data convert`, and the writing that it shares with the curating commands."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from umilegs.cli.progress import progress
from umilegs.cli.recordings import reading_of, tell_notes
from umilegs.errors import UserError
from umilegs.files import require_free
from umilegs.trajectories.curating import without_pictures
from umilegs.trajectories.readers import read_recording
from umilegs.trajectories.recording import Recording
from umilegs.trajectories.umi_pictures import PictureSteps, with_picture_steps
from umilegs.trajectories.writers import NO_EDITS, Edits, format_for, writable, write_recording


def read_source(path: Path, options: argparse.Namespace) -> Recording:
    """Once it is plain that the output can go where it should."""
    format_for(options.out, options.to)
    require_free(options.out)
    if options.out.resolve().is_relative_to(path.resolve()):
        raise UserError(f"{options.out} is inside {path}, and inputs are never changed. Write it elsewhere.")
    with progress("Reading"):
        recording = read_recording(path, reading_of(options))
    return without_pictures(recording) if options.no_pictures else recording


def write_output(
    source: Path, recording: Recording, options: argparse.Namespace, edits: Edits = NO_EDITS, allow_jumps: bool = True
) -> dict[str, Any]:
    to = format_for(options.out, options.to)
    try:
        recording = writable(recording, to, options.skip_faulty, allow_jumps)
    except UserError as problem:
        raise UserError(f"{source}: {problem}") from None
    recording = with_picture_steps(
        recording, PictureSteps(options.pixels, options.mask, options.inpaint_tags, options.swap_mirrors)
    )
    tell_notes(source, recording)
    edits = replace(edits, rate_hz=options.resample, replace_action=options.replace_action)
    with progress("Writing") as show:
        written, rate_hz = write_recording(recording, options.out, to, edits, show)
    tell_notes(options.out, written)
    counts = {"episodes": len(written.episodes), "frames": sum(len(episode.times_s) for episode in written.episodes)}
    print(f"Wrote {options.out}: {counts['episodes']:,} episode(s), {counts['frames']:,} frames at {rate_hz:g} Hz.")
    notes = recording.notes + written.notes
    return {"out": str(options.out), "format": to, **counts, "rate_hz": rate_hz, "notes": notes, "sources": written.sources}


def run(options: argparse.Namespace) -> dict[str, Any]:
    edits = Edits(options.surface_height, options.heading, options.trim)
    return write_output(options.path, read_source(options.path, options), options, edits, allow_jumps=False)
