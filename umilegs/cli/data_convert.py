"""`umilegs data convert`."""

import argparse
from typing import Any

from umilegs.cli.recordings import reading_of, tell_notes
from umilegs.errors import UserError
from umilegs.files import require_free
from umilegs.trajectories.readers import read_sound
from umilegs.trajectories.writers import Edits, write_recording

FORMAT_OF_SUFFIX = {".zip": "zarr", ".zarr": "zarr", ".pkl": "pickle", ".pickle": "pickle", "": "lerobot"}


def run(options: argparse.Namespace) -> dict[str, Any]:
    by_name = FORMAT_OF_SUFFIX.get(options.out.suffix.lower())
    to = options.to or by_name
    if to is None or (options.out.suffix and by_name not in (None, to)):
        raise UserError(f"{options.out} does not fit a format. End it in .zarr.zip, .zarr or .pkl, or pass --to lerobot.")
    require_free(options.out)
    if options.out.resolve().is_relative_to(options.path.resolve()):
        raise UserError(f"{options.out} is inside {options.path}, and inputs are never changed. Write it elsewhere.")
    recording = read_sound(options.path, reading_of(options))
    tell_notes(options.path, recording)
    edits = Edits(options.surface_height or 0, options.heading, options.trim, options.resample)
    written, rate_hz = write_recording(recording, options.out, to, edits)
    tell_notes(options.out, written)
    counts = {"episodes": len(written.episodes), "frames": sum(len(episode.times_s) for episode in written.episodes)}
    print(f"Wrote {options.out}: {counts['episodes']:,} episode(s), {counts['frames']:,} frames at {rate_hz:g} Hz.")
    return {"out": str(options.out), "format": to, **counts, "rate_hz": rate_hz, "notes": recording.notes + written.notes}
