"""Write a UMI replay buffer, in zarr format 2."""

import contextlib
import math
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from umilegs.trajectories.episode import Episode
from umilegs.trajectories.formats.replay_buffer import TAKE_END_ARRAYS
from umilegs.trajectories.formats.zarr_array import JPEG_XL
from umilegs.trajectories.labels import Label
from umilegs.trajectories.recording import Recording, umi_poses, umi_take_ends
from umilegs.trajectories.storing import ACTION, SOURCE_ACTION, arms_of, distinct_name, state_of, widths_or_nan

MAX_CHUNK_ROWS, MAX_CHUNK_BYTES = 4096, 2**22
MAX_ACTION_GAP = (0.1, 0.1, 0.1, 0.5, 0.5, 0.5, 0.1)  # From the pose and width, for an action to be a target in their units
Put = Callable[[str, bytes], object]


@contextlib.contextmanager
def putting(path: Path) -> Iterator[Put]:
    """Writes members into a zip or a folder, as the name says."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            yield archive.writestr
        return

    def put(name: str, content: bytes) -> None:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)

    yield put


def put_chunks(put: Put, name: str, rows: int, first: NDArray[Any], chunks: Iterable[Any], codec: object = None) -> None:
    meta = {"zarr_format": 2, "shape": (rows, *first.shape[1:]), "chunks": first.shape, "dtype": first.dtype.str, "order": "C"}
    fill = "" if first.dtype.kind == "U" else 0
    put(f"{name}/.zarray", msgspec.json.encode(meta | {"compressor": codec, "filters": None, "fill_value": fill}))
    for number, content in enumerate(chunks):
        put(f"{name}/{number}{'.0' * (first.ndim - 1)}", bytes(content))


def put_array(put: Put, name: str, values: NDArray[Any]) -> None:
    rows = max(1, min(len(values), MAX_CHUNK_ROWS, MAX_CHUNK_BYTES // max(values[:1].nbytes, 1)))
    chunks = np.resize(values, (math.ceil(len(values) / rows), rows, *values.shape[1:]))
    put_chunks(put, name, len(values), chunks[0], (chunk.tobytes() for chunk in chunks))


def put_stream(put: Put, name: str, recording: Recording, stream: str) -> None:
    import imagecodecs
    import numcodecs

    images, pictures = recording.episodes[0].all_images[stream], recording.pictures(stream)
    frames = sum(len(episode.times_s) for episode in recording.episodes)
    if images.is_colour:
        encoded = (imagecodecs.jpegxl_encode(picture, lossless=True, effort=1) for picture in pictures)
        put_chunks(put, name, frames, images[0][None], encoded, {"id": JPEG_XL, "lossless": True})
    else:
        codec = numcodecs.Blosc("zstd", 1)
        put_chunks(put, name, frames, images[0][None], map(codec.encode, map(np.ascontiguousarray, pictures)), codec.get_config())


def numbered(names: list[str], template: str) -> dict[str, str]:
    """UMI's code finds arms and cameras by names such as robot0 and camera0_rgb. Those that are so named stay so."""
    is_numbered = re.compile(template.format(r"\d+")).fullmatch
    free = (name for number in range(len(names)) if (name := template.format(number)) not in names)
    return {name: name if is_numbered(name) and len(names) > 1 else next(free, name) for name in names}


def arm_arrays(name: str, arms: list[Episode]) -> dict[str, NDArray[Any]]:
    poses, take_ends = np.concatenate([umi_poses(arm) for arm in arms]), np.array([umi_take_ends(arm) for arm in arms])
    lengths = [len(arm.times_s) for arm in arms]
    arrays = {"eef_pos": poses[:, :3].astype("<f4"), "eef_rot_axis_angle": poses[:, 3:].astype("<f4")}
    if any(arm.width_m is not None for arm in arms):
        arrays["gripper_width"] = np.concatenate([widths_or_nan(arm) for arm in arms])[:, None].astype("<f4")
    arrays |= {part: take_ends[:, end].repeat(lengths, 0) for end, part in enumerate(TAKE_END_ARRAYS)}
    return {f"{name}_{part}": values for part, values in arrays.items()}


def is_umis_action(episodes: list[Episode], arms: list[str]) -> bool:
    """UMI's loader trains on an array named `action` as each arm's absolute pose and width, whatever it holds."""
    states = np.concatenate([np.hstack([state_of(arms_of(episode)[arm], True) for arm in arms]) for episode in episodes])
    actions = np.concatenate([episode.fields[ACTION].values for episode in episodes])
    if actions.shape != states.shape or actions.dtype.kind != "f":
        return False
    return bool((np.quantile(abs(actions - states), 0.9, axis=0) < np.tile(MAX_ACTION_GAP, len(arms))).all())


def write(recording: Recording, path: Path, rate_hz: float) -> None:
    episodes, first = recording.episodes, recording.episodes[0]
    arms = numbered(list(arms_of(first)), "robot{}")
    cameras = numbered([name for name, images in first.all_images.items() if images.is_colour], "camera{}_rgb")
    arrays: dict[str, NDArray[Any]] = {}
    for arm, stored in arms.items():
        arrays |= arm_arrays(stored, [arms_of(episode)[arm] for episode in episodes])
    taken = {*arrays, *cameras.values(), *(f"{arm}_gripper_width" for arm in arms.values())}
    others = {}
    for name in (*first.fields, *(name for name in first.all_images if name not in cameras)):
        is_foreign = name == ACTION and not (
            name in first.fields and is_umis_action(episodes, sorted(arms, key=arms.__getitem__))
        )
        others[name] = distinct_name(SOURCE_ACTION if is_foreign else re.sub("(_eef_pose?)$", r"\1_", name), taken)
        if is_foreign:
            recording.notes.append(f"`action` is stored as `{others[name]}`, since UMI would take it for absolute poses.")
    for name in first.fields:
        arrays[others[name]] = np.concatenate([episode.fields[name].values for episode in episodes])
    label = Label.of(
        episodes,
        rate_hz,
        recording.forward,
        names={stored: own for own, stored in (*arms.items(), *cameras.items(), *others.items()) if stored != own},
        columns={others[name]: names for name, (_, names) in first.fields.items() if names},
        arm=next(iter(arms.values())),
        camera=first.images.name if first.images else None,
    )
    if failed := sum(episode.success is False for episode in episodes):
        recording.notes.append(
            f"{failed:,} episode(s) are labelled as failed, and UMI's own training does not read that label. "
            "To leave them out, use `umilegs data drop --finding failed-attempt`."
        )
    with putting(path) as put:
        for group in ("", "meta/", "data/"):
            put(f"{group}.zgroup", b'{"zarr_format": 2}')
        put(".zattrs", msgspec.json.encode({"umilegs": label}))
        put_array(put, "meta/episode_ends", np.cumsum([len(episode.times_s) for episode in episodes], dtype="<i8"))
        for name, values in arrays.items():
            put_array(put, f"data/{name}", values)
        for name in first.all_images:
            put_stream(put, f"data/{(cameras | others)[name]}", recording, name)
