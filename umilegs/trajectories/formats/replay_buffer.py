"""UMI's replay buffer: zarr format 2, as a zip or a folder.

Chunks are read here because the `zarr` package runs whatever codec a file names, and one of those is pickle.
"""

import contextlib
import functools
import itertools
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import Images
from umilegs.trajectories.formats.archive import MOST_MEMBER_BYTES, Archive, Folder, members, require_within
from umilegs.trajectories.recording import (
    UMI_HZ,
    Label,
    Recording,
    as_episode,
    as_take_ends,
    blaming,
    floats,
    require_frames,
    umi_poses,
    umi_take_ends,
)

JPEG_XL = "imagecodecs_jpegxl"
BOUNDED_CODECS = ("blosc", "zstd", "lz4")  # These decode into a buffer of our size, so a small file cannot fill the memory
CHUNK_ROWS = 4096
TAKE_END_ARRAYS = ("robot0_demo_start_pose", "robot0_demo_end_pose")


class Array:
    def __init__(self, store: Folder | Archive, name: str) -> None:
        if (description := store.read(f"{name}/.zarray")) is None:
            raise UserError(f"has no array {name} in zarr format 2. Pass a UMI replay buffer, saved with zarr_format=2")
        meta = msgspec.json.decode(description)
        self.store, self.name, self.order, self.codec = store, name, meta["order"], meta["compressor"]
        self.shape = tuple(meta["shape"])
        self.chunks = tuple(meta["chunks"])
        self.dtype = np.dtype(meta["dtype"])
        self.fill = float(meta["fill_value"] or 0)
        self.separator = meta.get("dimension_separator") or "."
        codec = self.codec and self.codec["id"]
        if meta["filters"] or codec not in (None, JPEG_XL, *BOUNDED_CODECS) or self.dtype.kind not in "fiu":
            raise UserError(
                f"stores {name} as {self.dtype} with codec {codec} or filters. Save plain numbers, with Blosc or no codec"
            )
        require_frames(self.shape[0])
        self.band = functools.lru_cache(1)(self._band)
        for what, shape in (("chunks", self.chunks), ("rows", self.shape[1:])):
            require_within(math.prod(shape) * self.dtype.itemsize, MOST_MEMBER_BYTES, f"has in {name} {what} of")

    def chunk(self, index: tuple[int, ...]) -> NDArray[Any]:
        key = f"{self.name}/{self.separator.join(map(str, index))}"
        if (content := self.store.read(key)) is None:
            # Zarr leaves out a chunk that holds only the fill value. For a position, that is a lost file.
            if self.name.endswith(("eef_pos", "episode_ends", "rgb")):
                raise UserError(f"lacks the chunk {key}, so it is cut short. Copy it again")
            return np.full(self.chunks, self.fill, self.dtype)
        if self.codec is None:
            return np.frombuffer(content, self.dtype).reshape(self.chunks, order=self.order)
        try:
            if self.codec["id"] == JPEG_XL:
                import imagecodecs

                return np.reshape(
                    imagecodecs.jpegxl_decode(content, out=np.empty(self.chunks, self.dtype).squeeze(0)), self.chunks
                )
            import numcodecs

            decoded = np.empty(math.prod(self.chunks), self.dtype)
            numcodecs.get_codec({"id": self.codec["id"]}).decode(content, decoded)
            return decoded.reshape(self.chunks, order=self.order)
        except RuntimeError, ValueError:
            raise UserError(f"has a damaged chunk {key}. Copy it again") from None

    def _band(self, number: int) -> NDArray[Any]:
        """The rows that share a chunk number."""
        counts = [math.ceil(size / chunk) for size, chunk in zip(self.shape[1:], self.chunks[1:], strict=True)]
        band = np.empty((self.chunks[0], *np.multiply(counts, self.chunks[1:]).astype(int)), self.dtype)
        for index in itertools.product(*map(range, counts)):
            place = (slice(i * size, (i + 1) * size) for i, size in zip(index, self.chunks[1:], strict=True))
            band[:, *place] = self.chunk((number, *index))
        return band[:, *map(slice, self.shape[1:])]

    def row(self, number: int) -> NDArray[Any]:
        return np.asarray(self.band(number // self.chunks[0])[number % self.chunks[0]])

    def whole(self, shape: tuple[int, ...]) -> NDArray[Any]:
        if self.shape not in (shape, (*shape, 1)):
            raise UserError(f"has {self.name} of shape {self.shape}, where its episode_ends call for {shape}. Save it again")
        bands = [self.band(number) for number in range(math.ceil(shape[0] / self.chunks[0]))]
        return np.concatenate(bands or [np.empty(shape)])[: shape[0]].reshape(shape)


def read(path: Path, reading: Reading) -> Recording:
    store = members(path)
    root = store.folder_of("meta/episode_ends/") or ""

    def optional(name: str) -> Array | None:
        return Array(store, f"{root}data/{name}") if store.read(f"{root}data/{name}/.zarray") else None

    ends_array = Array(store, f"{root}meta/episode_ends")
    ends = ends_array.whole(ends_array.shape[:1]).astype(int).tolist()
    frames = max(ends, default=0)
    require_frames(frames)
    pos_w, rotvec = (
        floats(Array(store, f"{root}data/robot0_eef_{part}").whole((frames, 3))) for part in ("pos", "rot_axis_angle")
    )
    widths, camera, first, last = map(optional, ("robot0_gripper_width", "camera0_rgb", *TAKE_END_ARRAYS))
    width_m = floats(widths.whole((frames,))) if widths else None
    stored = msgspec.json.decode(store.read(f"{root}.zattrs") or b"{}").get("umilegs")
    label = stored and Label.parse(stored)
    notes = (
        [] if label or reading.rate else [f"A UMI zarr stores no rate, so {UMI_HZ} Hz is assumed. Pass --rate if it is another."]
    )
    notes += ["Only the first gripper and camera are read."] * bool(optional("robot1_eef_pos") or optional("camera1_rgb"))

    def picture(row: int) -> NDArray[np.uint8]:
        assert camera is not None
        with blaming(f"{path}:"):
            return camera.row(row)

    episodes = []
    for number, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        with blaming(f"episode {number}"):
            times_s = np.arange(end - start) / (label.rate_hz if label else UMI_HZ)
            rows = slice(start, end)
            extras = {
                "images": camera and Images(picture, np.arange(start, end)),
                "take_ends": as_take_ends(first.row(start), last.row(start)) if first and last and end > start else None,
            }
            episodes.append(as_episode(times_s, pos_w[rows], rotvec[rows], None if width_m is None else width_m[rows], **extras))
    return Recording("UMI zarr", label.applied(episodes) if label else episodes, notes, label.forward if label else "y")


@contextlib.contextmanager
def putting(path: Path) -> Iterator[Callable[[str, bytes], object]]:
    """Writes members into a zip or a folder, as the name says."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            yield archive.writestr
        return

    def put(name: str, content: bytes) -> None:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)

    yield put


def write(recording: Recording, path: Path, rate_hz: float) -> None:
    episodes = recording.episodes
    lengths = [len(episode.times_s) for episode in episodes]
    poses = np.concatenate([umi_poses(e) for e in episodes])
    take_ends = np.array([umi_take_ends(e) for e in episodes])
    arrays = {
        "meta/episode_ends": np.cumsum(lengths, dtype="<i8"),
        "data/robot0_eef_pos": poses[:, :3].astype("<f4"),
        "data/robot0_eef_rot_axis_angle": poses[:, 3:].astype("<f4"),
        "data/robot0_gripper_width": np.concatenate([e.width_at(e.times_s) for e in episodes])[:, None].astype("<f4"),
        **{f"data/{name}": take_ends[:, end].repeat(lengths, 0) for end, name in enumerate(TAKE_END_ARRAYS)},
    }
    with putting(path) as put:

        def put_array(name: str, rows: int, first: NDArray[Any], chunks: Iterable[bytes], codec: object = None) -> None:
            meta = {"zarr_format": 2, "shape": (rows, *first.shape[1:]), "chunks": first.shape, "dtype": first.dtype.str}
            put(
                f"{name}/.zarray",
                msgspec.json.encode(meta | {"compressor": codec, "filters": None, "fill_value": 0, "order": "C"}),
            )
            for number, content in enumerate(chunks):
                put(f"{name}/{number}{'.0' * (first.ndim - 1)}", content)

        for group in ("", "meta/", "data/"):
            put(f"{group}.zgroup", b'{"zarr_format": 2}')
        put(".zattrs", msgspec.json.encode({"umilegs": Label.of(episodes, rate_hz, recording.forward)}))
        for name, values in arrays.items():
            rows = min(len(values), CHUNK_ROWS)
            chunks = np.resize(values, (math.ceil(len(values) / rows), rows, *values.shape[1:]))
            put_array(name, len(values), chunks[0], (chunk.tobytes() for chunk in chunks))
        if recording.has_pictures:
            import imagecodecs

            encoded = (bytes(imagecodecs.jpegxl_encode(picture, lossless=True, effort=1)) for picture in recording.pictures())
            put_array(
                "data/camera0_rgb", sum(lengths), next(recording.pictures())[None], encoded, {"id": JPEG_XL, "lossless": True}
            )
