"""The folder of a training run, a controller's or a policy's."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from umilegs.errors import UserError
from umilegs.files import RUN_LOCK, require_unused


@contextlib.contextmanager
def owning(folder: Path, is_new: bool) -> Iterator[None]:
    """Keeps a second process out."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / RUN_LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"{folder} is being trained by another process. Stop that one, or pass another --out.") from None
    with lock:
        if is_new:
            require_unused(folder)
        yield
