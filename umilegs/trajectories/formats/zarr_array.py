"""An array in zarr format 2 or 3, in a zip or a folder.

The `zarr` package is not used, since it runs whatever codec a file names (one is pickle), and reads a lost chunk as zeros.
"""

import functools
import itertools
import math
import zlib
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from umilegs.errors import UserError
from umilegs.trajectories.formats.archive import MOST_MEMBER_BYTES, Archive, Folder, require_within
from umilegs.trajectories.recording import MOST_BYTES, require_frames

JPEG_XL, TEXT = "imagecodecs_jpegxl", "vlen-utf8"
# Each of these decodes into a buffer of our size, so a small file cannot fill the memory.
PICTURE_CODECS, BYTE_CODECS, DEFLATE_CODECS = (JPEG_XL, "imagecodecs_jpeg2k"), ("blosc", "zstd", "lz4"), ("zlib", "gzip")
MAX_CHUNKS_READ_AT_ONCE, MAX_TEXT_BYTES = 2_000_000, 2**24
DESCRIPTIONS = (".zarray", "zarr.json")
FIRST_CHUNKS = ("0.0", "0.0.0", "0.0.0.0")


class Layout(NamedTuple):
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype
    order: Any
    codecs: list[str]
    """Those after the values are made bytes, in the order of encoding."""
    separator: str
    key_start: str


def layout_in(meta: dict[str, Any]) -> Layout:
    if "data_type" not in meta:
        names = [codec["id"] for codec in (*(meta["filters"] or ()), meta["compressor"]) if codec]
        separator = meta.get("dimension_separator") or "."
        return Layout(tuple(meta["shape"]), tuple(meta["chunks"]), np.dtype(meta["dtype"]), meta["order"], names, separator, "")
    codecs = {codec["name"]: codec.get("configuration", {}) for codec in meta["codecs"]}
    dtype = np.dtype(object if TEXT in codecs else meta["data_type"])
    dtype = dtype.newbyteorder(">") if codecs.pop("bytes", {}).get("endian") == "big" else dtype
    keys = meta["chunk_key_encoding"]
    separator = keys.get("configuration", {}).get("separator", "/" if keys["name"] == "default" else ".")
    chunks, key_start = tuple(meta["chunk_grid"]["configuration"]["chunk_shape"]), f"c{separator}" * (keys["name"] == "default")
    return Layout(tuple(meta["shape"]), chunks, dtype, "C", list(codecs), separator, key_start)


def array_names(store: Folder | Archive, group: str) -> list[str]:
    """Of the arrays in a group, and in the groups below it."""
    paths = [path for description in DESCRIPTIONS for path in store.named(description) if path.startswith(f"{group}/")]
    arrays = [path for path in paths if path.endswith(".zarray") or b'"data_type"' in (store.read(path) or b"")]
    return sorted(path.removeprefix(f"{group}/").rpartition("/")[0] for path in arrays)


def names_with_chunks(store: Folder | Archive, group: str) -> set[str]:
    """Of the arrays whose first chunk is there, whether or not their description is."""
    paths = (path for chunk in FIRST_CHUNKS for path in store.named(chunk) if path.startswith(f"{group}/"))
    return {path.removeprefix(f"{group}/").rpartition("/")[0] for path in paths}


def decompressed(content: bytes, codec: str, size: int) -> Any:
    if codec in DEFLATE_CODECS:
        return zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(content, size)
    import numcodecs

    return numcodecs.get_codec({"id": codec}).decode(content, np.zeros(size, np.uint8))


class Array:
    def __init__(self, store: Folder | Archive, name: str) -> None:
        self.store, self.name = store, name
        meta = msgspec.json.decode(store.read(f"{name}/.zarray") or store.read(f"{name}/zarr.json") or b"")
        self.layout = layout_in(meta)
        self.shape, self.chunks, self.dtype = self.layout[:3]
        self.is_text = self.dtype.kind in "OSU"
        self.fill = "" if self.is_text else float(meta["fill_value"] or 0)
        codecs = self.layout.codecs[self.layout.codecs[:1] == [TEXT] :]
        self.codec = next(iter(codecs), None)
        is_plain = self.dtype.kind in "bfiuSU" or self.layout.codecs[:1] == [TEXT]
        if len(codecs) > 1 or self.codec not in (None, *PICTURE_CODECS, *BYTE_CODECS, *DEFLATE_CODECS) or not is_plain:
            stored_as = f"{self.dtype} with codec {' and '.join(self.layout.codecs) or 'none'}"
            raise UserError(f"stores {name} as {stored_as}. Save plain numbers, with Blosc, Zstd or no codec, and no filters")
        require_frames(self.shape[0])
        band = (self.chunks[0], *map(max, self.shape[1:], self.chunks[1:], strict=True))
        require_within(math.prod(band) * self.dtype.itemsize, MOST_MEMBER_BYTES, f"has in {name} chunks of")
        self.counts = [math.ceil(size / chunk) for size, chunk in zip(self.shape, self.chunks, strict=True)]
        self.lost_bands: set[int] = set()
        """Of those read so far. Zarr also leaves out a chunk that holds only the fill value, and nothing tells the two apart."""
        self.band = functools.lru_cache(1)(self._band)

    def _decoded(self, content: bytes) -> NDArray[Any]:
        count = math.prod(self.chunks)
        if self.codec in PICTURE_CODECS:
            import imagecodecs

            decode = getattr(imagecodecs, f"{self.codec.removeprefix('imagecodecs_')}_decode")
            return np.reshape(decode(content, out=np.empty(self.chunks, self.dtype).squeeze(0)), self.chunks)
        if self.codec is not None:
            content = decompressed(content, self.codec, MAX_TEXT_BYTES if self.dtype.hasobject else count * self.dtype.itemsize)
        if not self.dtype.hasobject:
            return np.frombuffer(content, self.dtype).reshape(self.chunks, order=self.layout.order)
        import numcodecs

        return np.reshape(numcodecs.VLenUTF8().decode(content, np.empty(count, object)), self.chunks)

    def _chunk(self, index: tuple[int, ...]) -> NDArray[Any]:
        key = f"{self.name}/{self.layout.key_start}{self.layout.separator.join(map(str, index))}"
        if (content := self.store.read(key)) is None:
            self.lost_bands.add(index[0])
            return np.full(self.chunks, self.fill, self.dtype)
        try:
            return self._decoded(content)
        except RuntimeError, ValueError, zlib.error:
            raise UserError(f"has a damaged chunk {key}, or one that is cut short. Copy it again") from None

    def _band(self, number: int) -> NDArray[Any]:
        """The rows that share a chunk number."""
        band = np.empty((self.chunks[0], *np.multiply(self.counts[1:], self.chunks[1:]).astype(int)), self.dtype)
        for index in itertools.product(*map(range, self.counts[1:])):
            place = (slice(i * size, (i + 1) * size) for i, size in zip(index, self.chunks[1:], strict=True))
            band[:, *place] = self._chunk((number, *index))
        return band[:, *map(slice, self.shape[1:])]

    def row(self, number: int) -> NDArray[Any]:
        return np.asarray(self.band(number // self.chunks[0])[number % self.chunks[0]])

    def whole(self) -> NDArray[Any]:
        require_within(math.prod(self.shape) * self.dtype.itemsize, MOST_BYTES, f"has in {self.name}")
        if math.prod(self.counts) > MAX_CHUNKS_READ_AT_ONCE:
            raise UserError(f"has {self.name} in over {MAX_CHUNKS_READ_AT_ONCE:,} chunks, the limit. Save it with larger ones")
        values = np.empty(self.shape, self.dtype)
        for number, start in enumerate(range(0, len(values), self.chunks[0])):
            values[start : start + self.chunks[0]] = self._band(number)[: len(values) - start]
        return values.astype(str) if self.is_text else values

    def lost_rows(self) -> NDArray[np.bool]:
        """Flags those whose chunk is absent. It decodes nothing."""
        lost = np.ones(self.counts[0], bool)
        present = self.store.numbers_after(f"{self.name}/{self.layout.key_start}")
        lost[present[present < len(lost)]] = False
        lost[list(self.lost_bands)] = True
        return lost[np.arange(self.shape[0]) // self.chunks[0]]
