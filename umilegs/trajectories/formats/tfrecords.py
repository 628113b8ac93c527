"""TensorFlow Datasets' files: records of `Example` messages, and the features.json that says what is in them."""

import functools
import importlib.util
import math
import runpy
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from crc32c import crc32c

from umilegs.errors import UserError
from umilegs.trajectories.formats.archive import require_within
from umilegs.trajectories.formats.states import MAX_PICTURE_VALUES
from umilegs.trajectories.images import decode_array, decode_picture

MAX_RECORD_BYTES = 2**31  # Protobuf's own limit
PREFIX, CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")


class Feature(NamedTuple):
    kind: str
    """tensor, image or text. Any other is not read."""
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    encoding: str = "none"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_colour(self) -> bool:
        return self.kind == "image" and self.dtype == "uint8" and self.shape[-1:] == (3,)


def features_in(described: dict[str, Any], name: str = "") -> Iterator[tuple[str, Feature]]:
    """Each leaf under its key in a record, such as steps/observation/state."""
    if "featuresDict" in described:
        for key, inner in sorted(described["featuresDict"]["features"].items()):
            yield from features_in(inner, f"{name}/{key}".lstrip("/"))
    elif "sequence" in described and name == "steps":
        yield from features_in(described["sequence"]["feature"], name)
    elif kind := next((kind for kind in ("tensor", "image", "text") if kind in described), None):
        own = described[kind]
        shape, dtype = tuple(map(int, own.get("shape", {}).get("dimensions", ()))), own.get("dtype", "float32")
        kind = "text" if dtype in ("string", "object") and not shape else kind
        is_readable = dtype not in ("string", "object") and (kind == "image" or min(shape, default=1) > 0)
        is_readable = kind == "text" or (is_readable and math.prod(shape) <= MAX_PICTURE_VALUES)
        yield name, Feature(kind if is_readable else "other", shape, dtype, own.get("encoding", "none").lower())
    else:
        yield name, Feature("other")


@functools.cache
def example_type() -> Any:
    """Importing the tfrecord package would import torch, which takes seconds, and its reader checks no checksum."""
    if (spec := importlib.util.find_spec("tfrecord")) is None:
        raise ModuleNotFoundError(name="tfrecord")
    return runpy.run_path(str(Path(str(spec.origin)).with_name("example_pb2.py")))["Example"]


def masked_checksum(content: bytes) -> int:
    checksum = crc32c(content)
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def next_record(file: IO[bytes]) -> Any:
    """Its features by key."""
    prefix = file.read(PREFIX.size)
    if len(prefix) == PREFIX.size and (unpacked := PREFIX.unpack(prefix))[1] == masked_checksum(prefix[:8]):
        require_within(unpacked[0], MAX_RECORD_BYTES, "has a record of")
        content = file.read(unpacked[0])
        if file.read(CHECKSUM.size) == CHECKSUM.pack(masked_checksum(content)):
            return example_type().FromString(content).features.feature
    raise UserError("is cut short or damaged. Copy it again")


def records_in(path: Path) -> Iterator[tuple[int, Any]]:
    """Each with its offset."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while (offset := file.tell()) < size:
            yield offset, next_record(file)


@functools.lru_cache(1)
def record_at(path: Path, offset: int, modified_ns: int) -> Any:
    with path.open("rb") as file:
        file.seek(offset)
        return next_record(file)


def listed(stored: Any) -> Any:
    kind = stored.WhichOneof("kind")
    return getattr(stored, kind).value if kind else []


def decoded(content: bytes, feature: Feature) -> np.ndarray:
    """One step of a picture, or of a tensor that is stored as bytes."""
    if feature.is_colour:
        return decode_picture(content)
    if feature.kind == "image":  # A float picture is stored as the four bytes of each pixel
        pixels = decode_array(content)
        return np.ascontiguousarray(pixels).view(np.float32)[..., 0] if feature.dtype == "float32" else pixels
    dtype = np.dtype(feature.dtype)
    content = zlib.decompressobj().decompress(content, feature.size * dtype.itemsize) if feature.encoding == "zlib" else content
    return np.frombuffer(content, dtype).reshape(feature.shape)


def values_of(stored: Any, feature: Feature) -> np.ndarray:
    """Every step of a tensor or a text. Shape (steps, ...)."""
    values = listed(stored)
    if feature.kind == "text":
        texts = {content: content.decode(errors="replace") for content in set(values)}
        return np.array([texts[content] for content in values], object)
    if feature.encoding != "none":
        return np.array([decoded(content, feature) for content in values]).reshape(-1, *feature.shape)
    return np.array(values[:]).astype(feature.dtype).reshape(-1, *feature.shape)


def step_of(path: Path, offset: int, key: str, feature: Feature, step: int) -> np.ndarray:
    values = listed(record_at(path, offset, path.stat().st_mtime_ns)[key])
    if feature.kind == "image" or feature.encoding != "none":
        return decoded(values[step], feature)
    return np.array(values[step * feature.size : (step + 1) * feature.size], feature.dtype).reshape(feature.shape)
