"""Write a LeRobot v3 data set that LeRobot trains on and edits as if it were its own."""

import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import PIL.Image
import pyarrow as arrow
import pyarrow.parquet as parquet
from numpy.typing import NDArray

from umilegs.trajectories.episode import Episode, Field
from umilegs.trajectories.formats.lerobot import INDICES, NEXT_STATE, SUCCESS, StateLabel, next_rows, take_end_keys
from umilegs.trajectories.formats.lerobot_cameras import CAMERA_PREFIX, LONE_CAMERA
from umilegs.trajectories.formats.lerobot_state import STATE, UMI_STATE, WIDTH
from umilegs.trajectories.recording import Recording, umi_take_ends
from umilegs.trajectories.storing import ACTION, arms_of, distinct_name, state_of, widths_or_nan

FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
FILES_PER_CHUNK, FRAMES_PER_VIDEO = 1000, 6000
MAX_GROUP_BYTES, MAX_GROUP_ROWS = 2**25, 2**17
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
SAMPLED_FRAMES, SAMPLED_PIXELS = 8, 256  # Of each episode and of each of those frames, for the statistics
# Nothing is quantised or subsampled, so only the rounding to YUV is lost. LeRobot cannot re-encode H.264 in RGB.
ENCODING = {"codec": "h264", "pix_fmt": "yuv444p", "g": 4, "crf": 0, "preset": "ultrafast"}
OUR_ACTION = {
    "convention": NEXT_STATE,
    "description": f"The next frame's {STATE}: absolute position, rotation vector and width. An episode's last frame repeats.",
}
THEIR_ACTION = {"convention": "source", "description": "As the source recorded it, in its own units and frame."}
# LeRobot reads the task texts as a pandas index.
PANDAS_TASKS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": stored, "metadata": None}
        for name, kind, stored in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def statistics(rows: NDArray[Any], frames: int) -> dict[str, Any]:
    """Over the first axis, of the values that are known. A column with none gets zeros."""
    rows = rows.astype(float)
    rows = np.where(np.isfinite(rows).any(0), rows, 0)
    if not np.isfinite(rows).all():
        rows = np.where(np.isfinite(rows), rows, np.nan)
        return summary(np.nanquantile(rows, (0, 1, *QUANTILES.values()), axis=0), np.nanmean(rows, 0), np.nanstd(rows, 0), frames)
    return summary(np.quantile(rows, (0, 1, *QUANTILES.values()), axis=0), rows.mean(0), rows.std(0), frames)


def summary(quantiles: NDArray[Any], mean: NDArray[Any], std: NDArray[Any], frames: int) -> dict[str, Any]:
    named = dict(zip(("min", "max", *QUANTILES), quantiles.tolist(), strict=True))
    return named | {"mean": mean.tolist(), "std": std.tolist(), "count": [frames]}


def as_lists(rows: NDArray[Any]) -> arrow.Array:
    """LeRobot stores one value as it is, and several in a list of fixed size."""
    values = arrow.array(rows.ravel())
    return arrow.FixedSizeListArray.from_arrays(values, size) if (size := rows[:1].size) > 1 else values


def flat_feature(first: NDArray[Any], names: tuple[str, ...] | None = None) -> dict[str, Any]:
    """`first` holds one frame. A grid is flattened, since LeRobot 0.7 cannot edit a set that holds one."""
    dtype = "string" if first.dtype.kind == "U" else first.dtype.name.replace("float16", "float32")
    feature = {"dtype": dtype, "shape": (first.size,), "names": names}
    return feature | {"info": {"umilegs": {"shape": first.shape[1:]}}} if first.ndim > 2 else feature


def as_tiff(depth: NDArray[Any]) -> dict[str, Any]:
    plane = depth.reshape(depth.shape[:2])
    PIL.Image.fromarray(plane if plane.dtype == np.uint16 else plane.astype(np.float32)).save(content := io.BytesIO(), "TIFF")
    return {"bytes": content.getvalue(), "path": None}


def is_depth_map(name: str, first: NDArray[Any]) -> bool:
    return (
        "depth" in name.lower()
        and first.ndim > 1
        and first.shape[2:] in ((), (1,))
        and first.dtype.name in ("uint16", "float16", "float32")
    )


def state_columns(episodes: list[Episode]) -> dict[str, Field]:
    """An arm's widths are in the state only if every episode has them, since a policy would learn from the gaps."""
    arms, parts, names, others = list(arms_of(episodes[0])), [], [], {}
    for arm in arms:
        own, prefix = [arms_of(episode)[arm] for episode in episodes], f"{arm}." * (len(arms) > 1)
        with_width = [episode.width_m is not None for episode in own]
        parts.append(np.concatenate([state_of(episode, all(with_width)) for episode in own], dtype=np.float32))
        names += [prefix + name for name in UMI_STATE[: parts[-1].shape[1]]]
        if any(with_width) and not all(with_width):
            others[prefix + WIDTH] = Field(np.concatenate(list(map(widths_or_nan, own)), dtype=np.float32))
        take_ends = np.array(list(map(umi_take_ends, own)), np.float32).repeat([len(e.times_s) for e in own], 0)
        for end, key in enumerate(take_end_keys(arm, arm == arms[0])):
            others[key] = Field(take_ends[:, end], tuple(UMI_STATE[:6]))
    return {STATE: Field(np.hstack(parts), tuple(names))} | others


def texts_of(episode: Episode) -> list[str]:
    """Of each frame."""
    return [episode.task or ""] * len(episode.times_s) if episode.frame_tasks is None else [t or "" for t in episode.frame_tasks]


@dataclass
class Writer:
    recording: Recording
    root: Path
    rate_hz: float
    features: dict[str, dict[str, Any]] = field(default_factory=dict)
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    streams: dict[str, Iterator[Any]] = field(default_factory=dict)
    """The rows of the columns that are too large to hold."""
    samples: dict[str, list[NDArray[Any]]] = field(default_factory=dict)
    """What each episode's statistics are taken from."""
    listed: dict[str, Any] = field(default_factory=dict)
    """Columns of the table of episodes."""

    def __post_init__(self) -> None:
        self.lengths = np.array([len(episode.times_s) for episode in self.recording.episodes])
        self.ends = np.cumsum(self.lengths)
        self.taken = {*INDICES, *SUCCESS, WIDTH, "task"}

    def add_column(self, key: str, values: NDArray[Any], names: tuple[str, ...] | None = None) -> None:
        values = values.astype(np.float32) if values.dtype == np.float16 else values
        self.features[key], self.columns[key] = flat_feature(values[:1], names), values.reshape(len(values), -1)
        self.taken.add(key)
        if values.dtype.kind != "U":
            self.samples[key] = np.split(self.columns[key], self.ends[:-1])

    def describe(self, key: str, **entries: Any) -> None:
        self.features[key].setdefault("info", {}).setdefault("umilegs", {}).update(entries)

    def key_for(self, name: str) -> str:
        """Of numbers. LeRobot takes any key with the word "image" for a picture's."""
        return distinct_name(name.replace("image", "img"), self.taken)

    def sampled(self, key: str, name: str, shape: tuple[int, ...], full_scale: int = 1) -> Iterator[NDArray[Any]]:
        """Each frame of a stream in turn. On the way, pixels of this shape are sampled for the statistics."""
        frames, rng, self.samples[key] = self.recording.pictures(name), np.random.default_rng(0), []
        for length in self.lengths.tolist():
            own = []
            for number, frame in enumerate(itertools.islice(frames, length)):
                if number % max(length // SAMPLED_FRAMES, 1) == 0:
                    pixels = frame.reshape(-1, *shape)
                    own.append(pixels[rng.integers(len(pixels), size=SAMPLED_PIXELS)] / np.float32(full_scale))
                if number == length - 1:
                    self.samples[key].append(np.concatenate(own))
                yield frame

    def add_stream(self, name: str) -> None:
        images = self.recording.episodes[0].all_images[name]
        first = images[0]
        as_camera = LONE_CAMERA if name == "camera" else name if name.startswith("observation.") else CAMERA_PREFIX + name
        axes = ["height", "width", "channels"]
        if images.is_colour:
            key = distinct_name(as_camera, self.taken)
            about = ENCODING | {"height": first.shape[0], "width": first.shape[1], "channels": 3, "fps": self.rate_hz}
            info = {f"video.{part}": value for part, value in about.items()} | {"is_depth_map": False, "has_audio": False}
            self.features[key] = {"dtype": "video", "shape": first.shape, "names": axes, "info": info}
            self.write_videos(key, self.sampled(key, name, (3, 1, 1), full_scale=255))
        elif is_depth_map(name, first):
            key = distinct_name(as_camera, self.taken)
            self.features[key] = {"dtype": "image", "shape": (*first.shape[:2], 1), "names": axes, "info": {"is_depth_map": True}}
            self.streams[key] = self.sampled(key, name, (1, 1, 1))
            self.recording.notes.append(
                f"{key} is a depth map, which LeRobot's ACT cannot take. Name the other inputs in its --policy.input_features."
            )
        else:
            key = self.key_for(name)
            self.features[key] = flat_feature(first[None])
            self.streams[key] = self.sampled(key, name, (1,))
            self.describe(key, name=name)

    def write_videos(self, key: str, pictures: Iterator[NDArray[Any]]) -> None:
        starts = self.ends - self.lengths
        _, firsts, videos = np.unique(starts // FRAMES_PER_VIDEO, return_index=True, return_inverse=True)
        for video in range(len(firsts)):
            name = FILE.format(chunk_index=video // FILES_PER_CHUNK, file_index=video % FILES_PER_CHUNK)
            self.write_video(made(self.root / f"videos/{key}/{name}.mp4"), key, pictures, self.lengths[videos == video].tolist())
        offsets = starts - starts[firsts][videos]
        places: dict[str, Any] = {"chunk_index": videos // FILES_PER_CHUNK, "file_index": videos % FILES_PER_CHUNK}
        places |= {"from_timestamp": offsets / self.rate_hz, "to_timestamp": (offsets + self.lengths) / self.rate_hz}
        self.listed |= {f"videos/{key}/{name}": values for name, values in places.items()}

    def write_video(self, path: Path, key: str, pictures: Iterator[NDArray[Any]], lengths: list[int]) -> None:
        """Each episode starts on a key frame, so LeRobot cuts it out without encoding it again."""
        import av

        height, width, _ = self.features[key]["shape"]
        options = {name: str(ENCODING[name]) for name in ("g", "crf", "preset")} | {"forced-idr": "1"}
        with av.open(str(path), "w", format="mp4") as container:
            rate = Fraction(self.rate_hz).limit_denominator(1001)
            stream: Any = container.add_stream("libx264", rate, options, width=width, height=height, pix_fmt=ENCODING["pix_fmt"])
            for length in lengths:
                for number, picture in enumerate(itertools.islice(pictures, length)):
                    frame = av.VideoFrame.from_ndarray(picture, format="rgb24").reformat(format=str(ENCODING["pix_fmt"]))
                    frame.pict_type = av.video.frame.PictureType.I if number == 0 else av.video.frame.PictureType.NONE
                    container.mux(stream.encode(frame))
            container.mux(stream.encode())

    def stream_column(self, key: str, rows: int) -> arrow.Array:
        frames = list(itertools.islice(self.streams[key], rows))
        if self.features[key]["dtype"] == "image":
            return arrow.array(list(map(as_tiff, frames)), arrow.struct({"bytes": arrow.binary(), "path": arrow.string()}))
        return as_lists(np.array(frames, self.features[key]["dtype"]))

    def write_frames(self, path: Path) -> None:
        row_bytes = sum(8 * int(np.prod(self.features[key]["shape"])) for key in (*self.columns, *self.streams))
        step = min(max(MAX_GROUP_BYTES // row_bytes, 1), MAX_GROUP_ROWS)
        groups = (
            arrow.table(
                {key: as_lists(values[start : start + step]) for key, values in self.columns.items()}
                | {key: self.stream_column(key, step) for key in self.streams}
            )
            for start in range(0, self.ends[-1], step)
        )
        first = next(groups)
        with parquet.ParquetWriter(path, first.schema) as file:
            for group in itertools.chain([first], groups):
                file.write_table(group)

    def statistics(self) -> dict[str, Any]:
        """Of the whole set. Each episode's go into `listed`, from which LeRobot works out those of a part."""
        for key, samples in self.samples.items():
            own = list(map(statistics, samples, self.lengths.tolist(), strict=True))
            self.listed |= {f"stats/{key}/{name}": [each[name] for each in own] for name in own[0]}
        return {key: statistics(np.concatenate(samples), int(self.ends[-1])) for key, samples in self.samples.items()}


def write(recording: Recording, path: Path, rate_hz: float) -> None:
    episodes, first, writer = recording.episodes, recording.episodes[0], Writer(recording, path, rate_hz)
    lengths, ends = writer.lengths, writer.ends
    episode_index = np.arange(len(episodes)).repeat(lengths)
    for key, (values, names) in state_columns(episodes).items():
        writer.add_column(key, values, names)
    arms = tuple(arms_of(first)) if first.other_arms else ()
    label = StateLabel(forward=recording.forward, arms=arms, camera=first.images.name if first.images else None)
    writer.features[STATE]["info"] = {"umilegs": label}
    for name, (_, names) in first.fields.items():
        values = np.concatenate([episode.fields[name].values for episode in episodes])
        values = values.astype(np.float32) if name == ACTION else values
        writer.add_column(key := writer.key_for(name), values, names)
        if key != name:
            writer.describe(key, name=name)
    if ACTION in first.fields:
        recording.notes.append("`action` is the source's own. Pass --replace-action for the next frame's pose and width instead.")
    else:
        writer.add_column(ACTION, writer.columns[STATE][next_rows(episode_index)], writer.features[STATE]["names"])
    writer.describe(ACTION, **THEIR_ACTION if ACTION in first.fields else OUR_ACTION)
    successes = np.array([episode.success for episode in episodes], np.float32).repeat(lengths)
    if not np.isnan(successes).all():
        writer.add_column(*((SUCCESS[1], successes) if np.isnan(successes).any() else (SUCCESS[0], successes.astype(bool))))

    texts = list(map(texts_of, episodes))
    tasks = {task: index for index, task in enumerate(dict.fromkeys(itertools.chain(*texts)))}
    frame_index = np.arange(ends[-1]) - (ends - lengths)[episode_index]
    task_index = np.fromiter(map(tasks.__getitem__, itertools.chain(*texts)), np.int64)
    indices = ((frame_index / rate_hz).astype(np.float32), frame_index, episode_index, np.arange(ends[-1]), task_index)
    for key, index in zip(INDICES, indices, strict=True):
        writer.add_column(key, np.asarray(index))
    writer.listed = {
        "episode_index": np.arange(len(episodes)),
        "tasks": [list(dict.fromkeys(own)) for own in texts],
        "length": lengths,
        "dataset_from_index": ends - lengths,
        "dataset_to_index": ends,
        **{f"{part}/{kind}_index": 0 * lengths for part in ("data", "meta/episodes") for kind in ("chunk", "file")},
    }
    for name in first.all_images:
        writer.add_stream(name)

    first_file = FILE.format(chunk_index=0, file_index=0)
    writer.write_frames(made(path / f"data/{first_file}.parquet"))
    stats = writer.statistics()
    parquet.write_table(arrow.table(writer.listed), made(path / f"meta/episodes/{first_file}.parquet"))
    pandas = {"pandas": msgspec.json.encode(PANDAS_TASKS)}
    parquet.write_table(
        arrow.table({"task_index": list(tasks.values()), "task": list(tasks)}, metadata=pandas), path / "meta/tasks.parquet"
    )
    info = {
        "codebase_version": "v3.0",
        "robot_type": "umi",
        "total_episodes": len(episodes),
        "total_frames": int(ends[-1]),
        "total_tasks": len(tasks),
        "chunks_size": FILES_PER_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 500,
        "fps": int(rate_hz) if rate_hz == int(rate_hz) else rate_hz,
        "splits": {"train": f"0:{len(episodes)}"},
        "data_path": f"data/{FILE}.parquet",
        "video_path": f"videos/{{video_key}}/{FILE}.mp4" if (path / "videos").exists() else None,
        "features": writer.features,
    }
    for name, content in (("meta/info.json", info), ("meta/stats.json", stats)):
        (path / name).write_bytes(msgspec.json.format(msgspec.json.encode(content)))
