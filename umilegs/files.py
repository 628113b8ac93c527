"""Reading no more than a limit, and writing all or nothing."""

import os
from pathlib import Path

from umilegs.errors import UserError


def read_limited(path: Path, most_bytes: int) -> bytes:
    if not path.is_file():
        raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    if path.stat().st_size > most_bytes:
        raise UserError(
            f"{path} is over the limit of {most_bytes >> 20} MB for this kind of file. Check the path, or split the file."
        )
    return path.read_bytes()


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
