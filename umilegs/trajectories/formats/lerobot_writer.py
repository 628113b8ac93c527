"""Write a LeRobot v3 data set, with the features that LeRobot gives UMI data."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as arrow
import pyarrow.parquet as parquet

from umilegs.trajectories.episode import Image
from umilegs.trajectories.formats.lerobot import LABEL, STATE, SUCCESS, TAKE_ENDS, UMI_STATE
from umilegs.trajectories.recording import Label, Recording, umi_poses, umi_take_ends

CAMERA = "observation.image"
FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
FILES_PER_CHUNK, FRAMES_PER_VIDEO = 1000, 6000
SAMPLED_EVERY = 50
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


def statistics(rows: np.ndarray) -> dict[str, Any]:
    rows = rows.astype(float)
    return {name: getattr(rows, name)(0).tolist() for name in ("min", "max", "mean", "std")} | {"count": [len(rows)]}


def write_video(path: Path, pictures: Iterator[Image], rate_hz: float) -> list[Image]:
    """Lossless. Returns a sample of the pixels."""
    import av

    sample = []
    with av.open(str(path), "w", format="mp4") as container:
        stream: Any = container.add_stream(
            "libx264rgb", Fraction(rate_hz).limit_denominator(1001), {"qp": "0", "preset": "ultrafast"}
        )
        stream.codec_context.pix_fmt, stream.codec_context.gop_size = "rgb24", 4
        for number, picture in enumerate(pictures):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
            if number % SAMPLED_EVERY == 0:
                sample.append(picture[::8, ::8].reshape(-1, 3).copy())
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    return sample


def write_videos(recording: Recording, root: Path, rate_hz: float) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The camera's feature, its statistics, and where each episode's pictures are."""
    lengths = np.array([len(episode.times_s) for episode in recording.episodes])
    starts = np.cumsum(lengths) - lengths
    _, firsts, videos = np.unique(starts // FRAMES_PER_VIDEO, return_index=True, return_inverse=True)
    pictures, sample = recording.pictures(), []
    for video in range(len(firsts)):
        name = FILE.format(chunk_index=video // FILES_PER_CHUNK, file_index=video % FILES_PER_CHUNK)
        own = itertools.islice(pictures, int(lengths[videos == video].sum()))
        sample += write_video(made(root / f"videos/{CAMERA}/{name}.mp4"), own, rate_hz)
    offsets = starts - starts[firsts][videos]
    places: dict[str, Any] = {"chunk_index": videos // FILES_PER_CHUNK, "file_index": videos % FILES_PER_CHUNK}
    places |= {"from_timestamp": offsets / rate_hz, "to_timestamp": (offsets + lengths) / rate_hz}
    shape = next(recording.pictures()).shape
    video_info = {"height": shape[0], "width": shape[1], "channels": 3, "codec": "h264", "pix_fmt": "gbrp", "fps": rate_hz}
    feature: dict[str, Any] = {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"]}
    feature["info"] = {f"video.{key}": value for key, value in video_info.items()} | {
        "video.is_depth_map": False,
        "has_audio": False,
    }
    return (
        feature,
        statistics(np.concatenate(sample)[..., None, None] / 255),
        {f"videos/{CAMERA}/{k}": v for k, v in places.items()},
    )


def write(recording: Recording, path: Path, rate_hz: float) -> None:
    episodes = recording.episodes
    lengths = np.array([len(episode.times_s) for episode in episodes])
    ends = np.cumsum(lengths)
    frame_index = np.concatenate([np.arange(length) for length in lengths])
    tasks = {task: index for index, task in enumerate(dict.fromkeys(episode.task or "" for episode in episodes))}
    take_ends = np.array([umi_take_ends(episode) for episode in episodes], np.float32)
    columns = {
        STATE: np.concatenate([np.c_[umi_poses(e), e.width_at(e.times_s)] for e in episodes], dtype=np.float32),
        **{name: take_ends[:, end].repeat(lengths, 0) for end, name in enumerate(TAKE_ENDS)},
        "timestamp": (frame_index / rate_hz).astype(np.float32),
        "frame_index": frame_index,
        "episode_index": np.arange(len(episodes)).repeat(lengths),
        "index": np.arange(ends[-1]),
        "task_index": np.repeat([tasks[episode.task or ""] for episode in episodes], lengths),
    }
    if all(episode.success is not None for episode in episodes):
        columns[SUCCESS[0]] = np.repeat([bool(episode.success) for episode in episodes], lengths)
    names = {STATE: UMI_STATE} | dict.fromkeys(TAKE_ENDS, UMI_STATE[:6])
    features = {k: {"dtype": v.dtype.name, "shape": v.shape[1:] or [1], "names": names.get(k)} for k, v in columns.items()}
    stats = {name: statistics(values.reshape(len(values), -1)) for name, values in columns.items()}
    listed = {
        "episode_index": np.arange(len(episodes)),
        "tasks": [[episode.task or ""] for episode in episodes],
        "length": lengths,
        "dataset_from_index": ends - lengths,
        "dataset_to_index": ends,
        **{f"{part}/{kind}_index": 0 * lengths for part in ("data", "meta/episodes") for kind in ("chunk", "file")},
    }
    if recording.has_pictures:
        features[CAMERA], stats[CAMERA], places = write_videos(recording, path, rate_hz)
        listed |= places

    first = FILE.format(chunk_index=0, file_index=0)
    arrays = {k: arrow.FixedSizeListArray.from_arrays(v.ravel(), v.shape[1]) if v.ndim > 1 else v for k, v in columns.items()}
    parquet.write_table(arrow.table(arrays), made(path / f"data/{first}.parquet"))
    parquet.write_table(arrow.table(listed), made(path / f"meta/episodes/{first}.parquet"))
    task_table = arrow.table(
        {"task_index": list(tasks.values()), "task": list(tasks)}, metadata={"pandas": msgspec.json.encode(PANDAS_TASKS)}
    )
    parquet.write_table(task_table, path / "meta/tasks.parquet")
    info = {
        "codebase_version": "v3.0",
        "robot_type": "umi",
        "total_episodes": len(episodes),
        "total_frames": int(ends[-1]),
        "total_tasks": len(tasks),
        "chunks_size": FILES_PER_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 500,
        "fps": rate_hz,
        "splits": {"train": f"0:{len(episodes)}"},
        "data_path": f"data/{FILE}.parquet",
        "video_path": f"videos/{{video_key}}/{FILE}.mp4" if recording.has_pictures else None,
        "features": features,
    }
    for name, content in (
        ("meta/info.json", info),
        ("meta/stats.json", stats),
        (LABEL, Label.of(episodes, rate_hz, recording.forward)),
    ):
        (path / name).write_bytes(msgspec.json.format(msgspec.json.encode(content)))
