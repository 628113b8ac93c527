"""`umilegs task record`."""

import argparse
import functools
from dataclasses import replace
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from umilegs.errors import UserError
from umilegs.files import require_free
from umilegs.manipulation.tasks.recorder import demonstration
from umilegs.trajectories.episode import Image, Images
from umilegs.trajectories.images import decode_picture
from umilegs.trajectories.recording import Recording
from umilegs.trajectories.writers import Edits, write_recording
from umilegs.workers import worker_pool


def picture_of(jpegs: list[bytes], row: int) -> Image:
    return decode_picture(jpegs[row])


def run(options: argparse.Namespace) -> dict[str, Any]:
    if not options.out.name.endswith((".zarr", ".zarr.zip")):
        raise UserError(f"{options.out} will be a UMI replay buffer. End its name in .zarr.zip or .zarr.")
    require_free(options.out)
    with worker_pool() as pool:
        made = pool.map(
            functools.partial(demonstration, options.task, options.seed, pixels=options.pixels), range(options.episodes)
        )
        episodes = [
            replace(episode, images=Images(functools.partial(picture_of, jpegs), np.arange(len(jpegs))))
            for episode, jpegs in track(made, "Demonstrating", options.episodes, console=Console(stderr=True))
        ]
    write_recording(Recording("simulated", episodes), options.out, "zarr", Edits())
    successes = sum(bool(episode.success) for episode in episodes)
    print(f"Wrote {options.out}: {len(episodes)} episode(s), of which {successes} succeeded and the rest are labelled as failed.")
    return {"out": str(options.out), "episodes": len(episodes), "successes": successes}
