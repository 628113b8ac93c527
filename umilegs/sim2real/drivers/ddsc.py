"""Cyclone DDS 0.10's C library, which is what the Go2 runs."""

import os
from pathlib import Path


def find_library() -> Path | None:
    """By its full version, so that no other is ever loaded: 11 crashes a 0.10 peer as soon as they meet."""
    homes = [Path(home) for home in (os.environ.get("CYCLONEDDS_HOME"), "/usr/local", "/usr") if home]
    found = (
        path for home in homes for folder in ("lib*", "lib/*-linux-gnu") for path in home.glob(f"{folder}/libddsc.so.0.10.*")
    )
    return next(found, None)
