"""Named members of a folder or a zip.

A replay buffer's zip has a member for every picture, and `zipfile` takes 5 s and 0.5 GB to list 700,000 of them.
Here the zip's directory is only searched for the names that are wanted.
"""

import itertools
import mmap
import os
import re
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from umilegs.errors import UserError
from umilegs.files import read_limited

MOST_ARCHIVE_BYTES, MOST_MEMBER_BYTES = 256 * 2**30, 512 * 2**20
ENTRY_MARK, ENTRY = b"PK\x01\x02", struct.Struct("<10xH4xIIIHH10xI")
CHUNK_NAME, MAX_DEPTH = re.compile(r"(c\.)?\d+(\.\d+)*"), 4
IN_ZIP64_FIELD = 2**32 - 1
DAMAGED = "is cut short, or is not a zip file. Copy it again"


def require_within(size: int, most: int, what: str) -> None:
    if size > most:
        raise UserError(f"{what} {size >> 20:,} MB, over the limit of {most >> 20:,} MB. Split it")


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def folder_of(self, name: str) -> str | None:
        return "" if (self.path / name).exists() else None

    def read(self, name: str) -> bytes | None:
        return read_limited(self.path / name, MOST_MEMBER_BYTES) if (self.path / name).exists() else None

    def named(self, file_name: str, folder: str = "") -> list[str]:
        """The members of this name, at any depth. A folder of numbered chunks is not listed to its end."""
        found = [folder + file_name] if (self.path / folder / file_name).is_file() else []
        with os.scandir(self.path / folder) as entries:
            for entry in itertools.takewhile(lambda entry: not CHUNK_NAME.fullmatch(entry.name), entries):
                found += (
                    self.named(file_name, f"{folder}{entry.name}/") if entry.is_dir() and folder.count("/") < MAX_DEPTH else []
                )
        return found

    def numbers_after(self, start: str) -> NDArray[np.int64]:
        """The number that follows `start` in each member's name."""
        folder, _, start = start.rpartition("/")
        names = os.listdir(self.path / folder) if (self.path / folder).is_dir() else []
        return np.array(re.findall(rf"/{re.escape(start)}(\d{{1,18}})", "/" + "/".join(names)), np.int64)


class Archive:
    def __init__(self, path: Path) -> None:
        require_within(path.stat().st_size, MOST_ARCHIVE_BYTES, "is")
        try:
            with path.open("rb") as file:
                self.content = content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            end = content.rfind(b"PK\x05\x06", max(len(content) - 2**17, 0))
            size, start = struct.unpack("<II", content[end + 12 : end + 20])
            if content[end - 20 : end - 16] == b"PK\x06\x07":
                size, start = struct.unpack_from("<QQ", content, struct.unpack_from("<Q", content, end - 12)[0] + 40)
        except ValueError, OverflowError, struct.error:
            raise UserError(DAMAGED) from None
        if end < 0 or start + size > end:
            raise UserError(DAMAGED)
        self.directory = (start, start + size)
        self._searches: dict[str, dict[str, int]] = {}

    def _entries(self, part: str) -> dict[str, int]:
        """Where each member whose name holds `part` is described."""
        entries, (start, end), wanted = {}, self.directory, part.encode()
        while (found := self.content.find(wanted, start, end)) >= 0:
            at = self.content.rfind(ENTRY_MARK, self.directory[0], found - ENTRY.size + len(ENTRY_MARK))
            name_end = at + ENTRY.size + ENTRY.unpack_from(self.content, at)[4]
            entries[self.content[at + ENTRY.size : name_end].decode(errors="replace")] = at
            start = max(name_end, found + 1)
        return entries

    def folder_of(self, name: str) -> str | None:
        """What comes before `name`, since people zip a folder as often as its contents."""
        return min((entry[: entry.index(name)] for entry in self._entries(name) if name in entry), key=len, default=None)

    def _search(self, part: str) -> dict[str, int]:
        if part not in self._searches:
            self._searches[part] = self._entries(part)
        return self._searches[part]

    def named(self, file_name: str) -> list[str]:
        return [name for name in self._search(f"/{file_name}") if name.endswith(f"/{file_name}")]

    def numbers_after(self, start: str) -> NDArray[np.int64]:
        found = re.compile(re.escape(start.encode()) + rb"(\d{1,18})").finditer(self.content, *self.directory)
        return np.fromiter((int(match[1]) for match in found), np.int64)

    def read(self, name: str) -> bytes | None:
        folder, slash, file_name = name.rpartition("/")
        part = slash + file_name if slash + file_name in self._searches else folder + slash or name
        if (at := self._search(part).get(name)) is None:
            return None
        try:
            return self._unpacked(at, name)
        except struct.error, zlib.error, OverflowError:
            raise UserError(f"has a damaged member {name}. Copy it again") from None

    def _unpacked(self, at: int, name: str) -> bytes:
        method, crc, packed, size, name_bytes, extra_bytes, header = ENTRY.unpack_from(self.content, at)
        sizes = [size, packed, header]
        extra = self.content[at + ENTRY.size + name_bytes : at + ENTRY.size + name_bytes + extra_bytes]
        while IN_ZIP64_FIELD in sizes and extra[:2] != b"\x01\x00":
            extra = extra[4 + struct.unpack_from("<H", extra, 2)[0] :]
        wide = iter(range(4, 28, 8))
        size, packed, header = (struct.unpack_from("<Q", extra, next(wide))[0] if x == IN_ZIP64_FIELD else x for x in sizes)
        require_within(max(size, packed), MOST_MEMBER_BYTES, f"has a member {name} of")
        start = header + 30 + sum(struct.unpack_from("<HH", self.content, header + 26))
        content = self.content[start : start + packed]
        content = zlib.decompressobj(-15).decompress(content, size + 1) if method else content
        if zlib.crc32(content) != crc:
            raise zlib.error
        return content


def members(path: Path) -> Folder | Archive:
    return Folder(path) if path.is_dir() else Archive(path)
