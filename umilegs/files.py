"""Reading no more than a limit, and writing all or nothing."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from umilegs.errors import UserError

RUN_LOCK = ".lock"


def require_file(path: Path, most_bytes: int) -> None:
    if not path.is_file():
        raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    if path.stat().st_size > most_bytes:
        raise UserError(
            f"{path} is over the limit of {most_bytes >> 20} MB for this kind of file. Check the path, or split the file."
        )


def read_limited(path: Path, most_bytes: int) -> bytes:
    require_file(path, most_bytes)
    return path.read_bytes()


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


@contextlib.contextmanager
def whole_or_not_at_all(path: Path) -> Iterator[Path]:
    """Yields where to write a new file or folder, which then appears at `path` in one step."""
    require_free(path)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        yield Path(scratch, path.name)
        require_free(path)
        Path(scratch, path.name).rename(path)


def require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise UserError(f"{path} already exists and is never overwritten. Remove it, or choose another name.")
    if not path.parent.is_dir():
        raise UserError(f"there is no folder {path.parent} to write {path.name} in. Make it, or choose another.")


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(entry.name != RUN_LOCK for entry in folder.iterdir())):
        raise UserError(f"{folder} already exists and is never overwritten. Pass --resume to go on with it, or another --out.")


def inside(folder: Path, name: str) -> Path:
    """The path that a file names, which may not lead out of its folder."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise UserError(f"names {name!r}, which is outside its folder. Make that path relative")
    return folder / name
