"""LeRobot data sets: v3, v2, and the layout of May 2024."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow.parquet as parquet
from numpy.typing import NDArray

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.files import read_limited, require_content
from umilegs.trajectories.axes import in_usual_axes
from umilegs.trajectories.episode import OPEN_WIDTH_M, Episode, Field, Floats
from umilegs.trajectories.formats.columns import episode_of_arms
from umilegs.trajectories.formats.lerobot_cameras import Cameras
from umilegs.trajectories.formats.lerobot_state import (
    LIBERO_STATE,
    STATE,
    UMI_STATE,
    WIDTH,
    State,
    ends_in_two_fingers,
    is_bare,
    names_in,
    state_in,
)
from umilegs.trajectories.formats.lerobot_table import FrameTable, own_entry
from umilegs.trajectories.labels import Frames, Label
from umilegs.trajectories.recording import (
    MOST_BYTES,
    UMI_HZ,
    Recording,
    Track,
    as_take_ends,
    blaming,
    require_episodes,
    task_labels,
)
from umilegs.trajectories.storing import ACTION
from umilegs.trajectories.streams import camera_labels, meant

TAKE_ENDS, SUCCESS = ("start_pos", "end_pose"), ("next.success", "success", "is_success")
INDICES = ("timestamp", "frame_index", "episode_index", "index", "task_index")
EARLY_INDICES = ("episode_data_index_from", "episode_data_index_to")
REST_OF_STATE, SUCCESS_BY_FRAME = "observation.other_state", "success_by_frame"
NEXT_STATE = "next_state"
OPENPI_STATE, LIBEROS_ROBOT = "state", re.compile("panda|franka|libero", re.IGNORECASE)
SIDECAR = "meta/umilegs.json"  # umilegs 0.1 wrote it. LeRobot's tools drop it, or leave it stale
MISLABELLED_HZ = 10
ANGLES_ADVICE = "Pass --angles rotvec for a rotation vector, or --angles rpy with --angle-unit rad or deg for roll, pitch and yaw"
MAX_META_BYTES = MOST_BYTES // 8


class StateLabel(Frames, kw_only=True):
    """Under the state's `info`, since the features are all that LeRobot's tools carry over when they edit a set."""

    rotation: str = "rotation vector"
    arms: tuple[str, ...] = ()
    """If there are several. The robot follows the first."""
    camera: str | None = None


def take_end_keys(arm: str, is_followed: bool) -> list[str]:
    return [key if is_followed else f"{arm}.{key}" for key in TAKE_ENDS]


def next_rows(episode_index: NDArray[np.integer]) -> NDArray[np.integer]:
    """Each row's successor. An episode's last row is its own."""
    return np.arange(len(episode_index)) + np.r_[episode_index[1:] == episode_index[:-1], False]


def meta_file(root: Path, name: str) -> bytes:
    with blaming(name):
        require_content(root / name)
    return read_limited(root / name, MAX_META_BYTES)


def meta_table(root: Path, path: Path) -> Any:
    with blaming(str(path.relative_to(root))):
        require_content(path)
        with parquet.ParquetFile(path) as file:
            require_episodes(file.metadata.num_rows)
            return file.read([name for name in file.schema_arrow.names if not name.startswith("stats/")])


def catalogue(root: Path) -> tuple[dict[int, str], dict[int, dict[str, Any]]]:
    """Task texts, and what is known of each episode, by index."""
    if (root / "meta/tasks.parquet").exists():
        tasks = meta_table(root, root / "meta/tasks.parquet").to_pydict()
        indices = tasks.pop("task_index")
        episodes = [row for path in sorted(root.glob("meta/episodes/*/*.parquet")) for row in meta_table(root, path).to_pylist()]
        return dict(zip(indices, next(iter(tasks.values())), strict=True)), {e["episode_index"]: e for e in episodes}
    task_lines, episode_lines = (
        msgspec.json.Decoder().decode_lines(meta_file(root, name)) if (root / name).exists() else []
        for name in ("meta/tasks.jsonl", "meta/episodes.jsonl")
    )
    return {task["task_index"]: task["task"] for task in task_lines}, {e["episode_index"]: e for e in episode_lines}


def stamps_on_grid(stamps_s: Floats, rate_hz: float) -> Floats:
    """They are stored as float32, which is coarse late in a long episode."""
    on_grid = np.round(stamps_s * rate_hz) / rate_hz
    return np.where(abs(on_grid - stamps_s) < 1e-6 + 2e-7 * abs(stamps_s), on_grid, stamps_s)


def other_fields(arrays: dict[str, NDArray[Any]], features: dict[str, Any], state: State) -> dict[str, Field]:
    """Whatever is not a pose or a width, down to the spare columns of a feature that holds one."""
    fields = {}
    for key, values in arrays.items():
        names = names_in(features.get(key, {}))
        spare = [place for place in range(values[:1].size) if (key, place) not in state.used]
        names = names if len(names) == values[:1].size else []
        if len(spare) == values[:1].size or key == ACTION:
            own = own_entry(features, key)
            shape = own.get("shape", values.shape[1:])
            fields[own.get("name", key)] = Field(values.reshape(len(values), *shape), tuple(names) or None)
        elif spare:
            rest = values.reshape(len(values), -1)[:, spare]
            fields[REST_OF_STATE if key == STATE else key] = Field(
                rest, tuple(names[place] for place in spare) if names else None
            )
    return fields


def tasks_of(task_index: NDArray[np.integer], texts: dict[int, str]) -> dict[str, Any]:
    changes = (task_index != task_index[0]).any()
    return task_labels([texts.get(index) for index in (task_index if changes else task_index[:1]).tolist()])


def success_of(values: NDArray[Any]) -> bool | None:
    known = values[~np.isnan(values)]
    return bool(known.any()) if known.size else None


def with_sidecar(episodes: list[Episode], sidecar: Label, has_success: bool) -> list[Episode]:
    """It supplies only what the set has no place for, and only while the episodes are still those that it describes."""
    if len(sidecar.episodes) != len(episodes):
        return episodes
    return [
        replace(
            episode,
            width_m=None
            if not own.has_width and np.allclose(episode.width_at(episode.times_s), OPEN_WIDTH_M)
            else episode.width_m,
            success=episode.success if has_success else own.success,
        )
        for episode, own in zip(episodes, sidecar.episodes, strict=True)
    ]


def info_and_table(root: Path) -> tuple[dict[str, Any], str, FrameTable]:
    """And between them, the version."""
    is_early = not (root / "meta/info.json").exists()
    info = msgspec.json.decode(meta_file(root, "meta_data/info.json" if is_early else "meta/info.json"))
    version = "of May 2024" if is_early else str(info["codebase_version"])
    if not version.startswith(("of", "v2", "v3")):
        raise UserError(f"is LeRobot {version}, and this umilegs reads v2 and v3. Convert it, or upgrade umilegs")
    require_episodes(info.get("total_episodes", 0))
    table = FrameTable(root, sorted(root.glob("train/*.arrow" if is_early else "data/**/*.parquet")), {STATE, ACTION})
    if table.rows < max(stated := info.get("total_frames", 0), 1):
        raise UserError(f"has {table.rows:,} of its {stated:,} frames. Check that the whole data set was downloaded")
    return info, version, table


class DataSet:
    """Each step takes its own columns out of `arrays`, and those that are left become fields."""

    def __init__(self, root: Path, reading: Reading) -> None:
        self.info, self.version, self.table = info_and_table(root)
        self.features, self.arrays = self.info.get("features", {}), self.table.arrays
        self.tasks, self.known = catalogue(root)
        self.cameras = Cameras(root, self.info, self.table)
        self.label = StateLabel.parse(stored) if (stored := own_entry(self.features, STATE)) else None
        has_sidecar = (root / SIDECAR).exists() and not self.label
        self.sidecar = Label.parse(msgspec.json.decode(meta_file(root, SIDECAR))) if has_sidecar else None
        # LeRobot's own converter for UMI's zarr adds these columns, and leaves the state's values unnamed.
        self.is_from_umis_zarr = is_bare(self.arrays, self.features) and set(TAKE_ENDS) <= set(self.arrays)
        self.is_umi = self.is_from_umis_zarr or "umi" in re.findall("[a-z]+", str(self.info.get("robot_type")).lower())
        self.notes: list[str] = []

        self.indices = {name: self.arrays.pop(name).ravel() for name in INDICES + EARLY_INDICES if name in self.arrays}
        self.stamps_s = stamps_on_grid(self.indices["timestamp"].astype(float), self.info["fps"])
        self.success = next((self.arrays.pop(name).reshape(self.table.rows, -1) for name in SUCCESS if name in self.arrays), None)
        ends = [key for key, values in self.arrays.items() if key.endswith(TAKE_ENDS) and values.shape[1:] == (6,)]
        self.take_ends = {key: self.arrays.pop(key) for key in ends}
        self._choose_state(reading.topic)
        self.state = self._state(self._with_known_columns(reading))
        self.fields = self._fields()
        self.slowness = self._slowness(reading)

    def _choose_state(self, topic: str | None) -> None:
        """The chosen feature takes the state's place, and the set's own state is kept beside it."""
        key = meant(topic, list(self.arrays), "--topic") if topic else STATE if STATE in self.arrays else OPENPI_STATE
        if key == STATE or key not in self.arrays:
            return
        self.features = dict(self.features)
        for old, new in ((STATE, f"source.{STATE}"), (key, STATE)):
            if old in self.arrays:
                self.arrays[new], self.features[new] = self.arrays.pop(old), self.features.pop(old, {})
        self.notes.append(f"The tool's poses are read from {key}.")

    def _with_known_columns(self, reading: Reading) -> Reading:
        """For layouts whose order is known. Converters differ in the kind of angles, and some misname LIBERO's."""
        if reading.columns or self.is_from_umis_zarr:
            return reading
        if self.is_umi and is_bare(self.arrays, self.features):
            if reading.angles is None:
                raise UserError(f"does not name the values of {STATE}, so its kind of angles is unknown. {ANGLES_ADVICE}")
            return replace(reading, columns=UMI_STATE)
        if not ends_in_two_fingers(self.arrays):
            return reading
        is_unnamed = is_bare(self.arrays, self.features, len(LIBERO_STATE))
        if is_unnamed and reading.angles is None and LIBEROS_ROBOT.search(str(self.info.get("robot_type"))):
            self.notes.append("The state is read as LIBERO's, whose angles are a rotation vector. Pass --angles if not.")
            reading = replace(reading, angles="rotvec")
        if reading.angles is None and (is_unnamed or "roll" in names_in(self.features.get(STATE, {}))):
            raise UserError(f"has a state like LIBERO's, which has a rotation vector whatever its names say. {ANGLES_ADVICE}")
        return replace(reading, columns=LIBERO_STATE) if is_unnamed else reading

    def _state(self, reading: Reading) -> State:
        is_umis = bool(self.label or self.sidecar or self.is_from_umis_zarr)
        state = state_in(self.arrays, self.features, reading, list(self.label.arms) if self.label else None, is_umis)
        self.notes += dict.fromkeys(state.notes)
        return state

    def _fields(self) -> dict[str, Field]:
        fields, following = other_fields(self.arrays, self.features, self.state), next_rows(self.indices["episode_index"])
        if self.is_from_umis_zarr:
            fields.pop(WIDTH, None)  # A copy of the state's last value
        is_ours = own_entry(self.features, ACTION).get("convention") == NEXT_STATE and {ACTION, STATE} <= set(self.arrays)
        if is_ours and np.array_equal(self.arrays[ACTION], self.arrays[STATE][following]):
            del fields[ACTION], self.arrays[ACTION]  # It holds nothing new, and is made afresh after any edit
        if self.success is not None and (self.success[following] > self.success).any():
            fields[SUCCESS_BY_FRAME] = Field(self.success[:, 0])
        return fields

    def _slowness(self, reading: Reading) -> float:
        """Of its stamps, against the true times."""
        if not self.is_from_umis_zarr or self.info["fps"] != MISLABELLED_HZ or reading.rate:
            return 1.0
        self.notes.append(
            f"LeRobot labels UMI's {UMI_HZ} Hz data as 10 Hz, so {UMI_HZ} is assumed. Pass --rate 10 if that is right."
        )
        return UMI_HZ / MISLABELLED_HZ

    def rows_by_episode(self) -> dict[int, NDArray[np.integer]]:
        order = np.argsort(self.indices["episode_index"], kind="stable")
        numbers, starts = np.unique(self.indices["episode_index"][order], return_index=True)
        require_episodes(len(numbers))
        if empty := set(self.known) - set(numbers.tolist()):
            raise UserError(f"episode {min(empty)} is empty. Remove it, or download the whole data set")
        return dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=True))

    def episode(self, number: int, rows: NDArray[np.integer]) -> Episode:
        tracks: dict[str | None, Track] = {}
        for arm, track in self.state.tracks.items():
            ends = [self.take_ends[key][rows[0]] for key in take_end_keys(arm, not tracks) if key in self.take_ends]
            tracks[arm or None] = track.rows(rows, as_take_ends(*ends) if len(ends) == 2 else None)
        followed, stamps_s = next(iter(tracks)), self.stamps_s[rows]
        streams, flaws = self.cameras.of_episode(number, self.known.get(number, {}), rows, np.nan_to_num(stamps_s))
        return episode_of_arms(
            stamps_s / self.slowness,
            tracks,
            take_ends=tracks[followed].take_ends,
            flaws=(*self.state.flaws, *flaws),
            success=None if self.success is None else success_of(self.success[rows]),
            fields={name: Field(values[rows], names) for name, (values, names) in self.fields.items()},
            **camera_labels(streams, followed if len(tracks) > 1 else None, self.label.camera if self.label else None),
            **(tasks_of(self.indices["task_index"][rows], self.tasks) if "task_index" in self.indices else {}),
        )

    def ignored(self) -> list[str]:
        used = [key for place, arm in enumerate(self.state.tracks) for key in take_end_keys(arm, place == 0)]
        spare = [key for key in (*self.table.irregular, *self.take_ends) if key not in (*self.cameras.video_keys, *used)]
        return spare + self.cameras.ignored


def read(path: Path, reading: Reading) -> Recording:
    stored, episodes = DataSet(path, reading), []
    for number, rows in stored.rows_by_episode().items():
        with blaming(f"episode {number}"):
            episodes.append(stored.episode(number, rows))
    if stored.sidecar:
        episodes = with_sidecar(episodes, stored.sidecar, stored.success is not None)
    forward = ours.forward if (ours := stored.label or stored.sidecar) else "y" if stored.is_umi else "x"
    recording = Recording(
        f"LeRobot {stored.version}", episodes, stored.notes + stored.cameras.notes, forward, ignored=stored.ignored()
    )
    return in_usual_axes(recording, stored.state.tool_axes, reading) if stored.state.tool_axes else recording
