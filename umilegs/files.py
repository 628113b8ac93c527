"""Reading no more than a limit, and writing all or nothing, even if the power is cut."""

import contextlib
import errno
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from umilegs.errors import UserError

RUN_LOCK = ".lock"
LFS_POINTER = b"version https://git-lfs"


def require_file(path: Path, most_bytes: int) -> None:
    if not path.is_file():
        raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    if path.stat().st_size > most_bytes:
        raise UserError(
            f"{path} is over the limit of {most_bytes >> 20} MB for this kind of file. Check the path, or split the file."
        )


def require_content(path: Path) -> None:
    """The caller puts the file's name in front of the complaint."""
    if not path.is_file():
        raise UserError("is missing. Check that the whole data set was downloaded")
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise UserError("is a Git LFS pointer, and not the file itself. Run `git lfs pull` in its repository")


def read_limited(path: Path, most_bytes: int) -> bytes:
    require_file(path, most_bytes)
    return path.read_bytes()


def sync_descriptor(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as problem:
        if problem.errno not in (errno.EINVAL, errno.ENOTSUP):  # Pipes, and folders on some network mounts, have no such call
            raise


def sync(path: Path) -> None:
    """Waits until a file's content, or the names in a folder, are on the disk."""
    with contextlib.suppress(PermissionError):  # A folder may allow writing and not reading
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def sync_name(path: Path) -> None:
    """A new file is lost with its folder's entry, and that folder may be new too."""
    for folder in path.resolve().parents[:2]:
        sync(folder)


@contextlib.contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """SIGTERM and SIGHUP would end the process on the spot. Here they raise SystemExit, so that clean-ups run."""

    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [number for number in (signal.SIGTERM, signal.SIGHUP) if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with unwinding_on_termination():
        try:
            partial.write_bytes(content)
            sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    sync_name(path)


@contextlib.contextmanager
def whole_or_not_at_all(path: Path) -> Iterator[Path]:
    """Yields where to write a new file or folder, which then appears at `path` in one step."""
    require_free(path)
    with unwinding_on_termination(), tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        yield partial
        for written in Path(scratch).rglob("*"):
            sync(written)
        require_free(path)
        partial.rename(path)
    sync_name(path)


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
