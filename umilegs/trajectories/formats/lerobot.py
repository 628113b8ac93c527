"""LeRobot data sets: v3, v2, and the layout of May 2024."""

import functools
import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as arrow
import pyarrow.parquet as parquet

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.files import inside, read_limited
from umilegs.trajectories.episode import Floats, Images
from umilegs.trajectories.formats.columns import by_role, column, names_a_position, poses
from umilegs.trajectories.images import Video, decode_picture
from umilegs.trajectories.recording import MOST_BYTES, UMI_HZ, Label, Recording, as_episode, as_take_ends, blaming, require_frames

STATE, UMI_STATE = "observation.state", ["x", "y", "z", "rx", "ry", "rz", "width"]
TAKE_ENDS, SUCCESS = ("start_pos", "end_pose"), ("next.success", "success", "is_success")
WANTED = {STATE, "timestamp", "episode_index", "frame_index", "task_index", "gripper_width", *TAKE_ENDS, *SUCCESS}
LABEL = "meta/umilegs.json"
MISLABELLED_HZ = 10


def json_in(path: Path) -> Any:
    return msgspec.json.decode(read_limited(path, MOST_BYTES // 8))


def frames_in(files: list[Path], root: Path) -> tuple[arrow.Table, list[int]]:
    """The wanted columns, and each file's number of rows."""
    tables, rows = [], 0
    for path in files:
        try:
            if path.suffix == ".arrow":
                whole = arrow.ipc.open_stream(arrow.memory_map(str(path))).read_all()
                tables.append(whole.select([name for name in whole.column_names if name in WANTED]))
                continue
            with parquet.ParquetFile(path) as file:
                require_frames(rows := rows + file.metadata.num_rows)
                tables.append(file.read([name for name in file.schema_arrow.names if name in WANTED]))
        except arrow.ArrowException, OSError:
            raise UserError(f"{path.relative_to(root)} is cut short or damaged. Copy it again") from None
    if not tables or STATE not in tables[0].column_names:
        raise UserError(f"has no data files with {STATE}. Check that the whole data set was downloaded")
    return arrow.concat_tables(tables, promote_options="permissive"), [len(table) for table in tables]


def numbers(table: arrow.Table, name: str) -> Floats:
    """Shape (rows, values)."""
    values = table[name].combine_chunks()
    if isinstance(values, arrow.ListArray | arrow.LargeListArray | arrow.FixedSizeListArray):
        values = values.flatten()
    return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(len(table), -1)


def state_names(info: dict[str, Any]) -> list[str]:
    names = info.get("features", {}).get(STATE, {}).get("names") or []
    names = next(iter(names.values()), []) if isinstance(names, dict) else names
    return [str(name) for name in np.ravel(names)]


def catalogue(root: Path) -> tuple[dict[int, str], dict[int, dict[str, Any]]]:
    """Task texts, and what is known of each episode, by index."""
    if (root / "meta/tasks.parquet").exists():
        tasks = parquet.read_table(root / "meta/tasks.parquet").to_pydict()
        indices = tasks.pop("task_index")
        episodes = [
            episode
            for path in sorted(root.glob("meta/episodes/*/*.parquet"))
            for names in [[name for name in parquet.read_schema(path).names if not name.startswith("stats/")]]
            for episode in parquet.read_table(path, columns=names).to_pylist()
        ]
        return dict(zip(indices, next(iter(tasks.values())), strict=True)), {e["episode_index"]: e for e in episodes}
    task_lines, episode_lines = (
        msgspec.json.Decoder().decode_lines(read_limited(path, MOST_BYTES // 8)) if path.exists() else []
        for path in (root / "meta/tasks.jsonl", root / "meta/episodes.jsonl")
    )
    return {task["task_index"]: task["task"] for task in task_lines}, {e["episode_index"]: e for e in episode_lines}


class Cameras:
    """The wrist camera's pictures if one is so named, and otherwise the first camera's."""

    def __init__(self, root: Path, info: dict[str, Any], files: list[Path], file_rows: list[int]) -> None:
        self.root = root
        self.info = info
        self.files = files
        self.file_starts = np.cumsum([0, *file_rows])
        features = info.get("features", {"observation.image": {"dtype": "video"}})
        self.keys = [key for key, feature in features.items() if feature["dtype"] in ("video", "image")]
        self.key = min(self.keys, key=lambda key: not re.search("wrist|hand|gripper", key), default="")
        self.is_video = bool(self.key) and features[self.key]["dtype"] == "video"
        self.video = functools.cache(Video)
        self.embedded = functools.lru_cache(1)(lambda file: parquet.read_table(files[file], columns=[self.key])[self.key])

    def _picture(self, row: int) -> np.ndarray:
        file = int(np.searchsorted(self.file_starts, row, "right")) - 1
        with blaming(f"{self.files[file]}:"):
            return decode_picture(self.embedded(file)[row - self.file_starts[file]]["bytes"].as_py() or b"")

    def images(self, index: int, known: dict[str, Any], rows: np.ndarray, times_s: Floats) -> Images | None:
        if not self.is_video:
            return Images(self._picture, rows) if self.key else None
        own = {name.rpartition("/")[2]: value for name, value in known.items() if name.startswith(f"videos/{self.key}/")}
        fields = own | {
            "video_key": self.key,
            "episode_index": index,
            "episode_chunk": index // self.info.get("chunks_size", 1000),
        }
        # Not str.format, which would follow attributes that the file names.
        template = self.info.get("video_path") or "videos/{video_key}_episode_{episode_index:06d}.mp4"
        name = re.sub(r"\{(\w+)(?::(0\dd))?\}", lambda match: format(fields[match[1]], match[2] or ""), template)
        frames = np.round((times_s + own.get("from_timestamp", 0)) * self.info["fps"]).astype(int)
        return Images(self.video(path), frames) if (path := inside(self.root, name)).is_file() else None


def read(path: Path, reading: Reading) -> Recording:
    is_early = not (path / "meta/info.json").exists()
    info = json_in(path / ("meta_data" if is_early else "meta") / "info.json")
    version = "of May 2024" if is_early else str(info["codebase_version"])
    if not version.startswith(("of", "v2", "v3")):
        raise UserError(f"is LeRobot {version}, and this umilegs reads v2 and v3. Convert it, or upgrade umilegs")
    files = sorted(path.glob("train/*.arrow" if is_early else "data/**/*.parquet"))
    table, file_rows = frames_in(files, path)
    if len(table) < info.get("total_frames", 0):
        raise UserError(
            f"has {len(table):,} of its {info['total_frames']:,} frames. Check that the whole data set was downloaded"
        )
    label = Label.parse(json_in(path / LABEL)) if (path / LABEL).exists() else None
    state, present, notes = numbers(table, STATE), set(table.column_names), []
    columns = [column(name) for name in reading.columns or state_names(info)]
    is_bare = state.shape[1] == len(UMI_STATE) and not names_a_position(columns)
    is_umi = set(TAKE_ENDS) <= present or "umi" in re.findall("[a-z]+", str(info.get("robot_type")).lower())
    is_umi |= is_bare and "gripper_width" in present
    if is_umi and is_bare:
        columns = [column(name) for name in UMI_STATE]
    if len(columns) != state.shape[1] or not names_a_position(columns):
        raise UserError(
            f"does not say which of the {state.shape[1]} values of {STATE} are the tool's pose. "
            f"Name each, as in --columns {' '.join(UMI_STATE)}"
        )
    found = by_role(columns, reading)
    values = {role: state[:, i].astype(float) for role, i in found.items()}
    named = {role: columns[i] for role, i in found.items()}
    pos_w, turn_w, width_m, assumed = poses(values, named, reading)
    notes += [] if is_umi else assumed
    if width_m is None and "gripper_width" in present:
        width_m = numbers(table, "gripper_width")[:, 0].astype(float)

    stamps_s, slowness = numbers(table, "timestamp")[:, 0].astype(float), 1.0
    if is_umi and not label and info["fps"] == MISLABELLED_HZ and not reading.rate:
        slowness = UMI_HZ / MISLABELLED_HZ
        notes.append(
            f"LeRobot labels UMI's {UMI_HZ} Hz data as 10 Hz, so {UMI_HZ} is assumed. Pass --rate 10 if the label is right."
        )
    on_grid = np.round(stamps_s * info["fps"]) / info["fps"]  # Stamps are float32, which is coarse late in a long episode
    stamps_s = np.where(abs(on_grid - stamps_s) < 1e-6 + 2e-7 * abs(stamps_s), on_grid, stamps_s)
    (tasks, known), cameras = catalogue(path), Cameras(path, info, files, file_rows)
    notes += [f"Of {len(cameras.keys)} cameras, only {cameras.key} is read."] * (len(cameras.keys) > 1)
    extra = {name: numbers(table, name) for name in present & {"episode_index", "task_index", *TAKE_ENDS, *SUCCESS}}
    order = np.argsort(extra["episode_index"][:, 0], kind="stable")
    indices, starts = np.unique(extra["episode_index"][order, 0], return_index=True)
    if empty := set(known) - set(indices.tolist()):
        raise UserError(f"episode {min(empty)} is empty. Remove it, or download the whole data set")

    episodes = []
    for index, rows in zip(indices.tolist(), np.split(order, starts[1:]), strict=True):
        with blaming(f"episode {index}"):
            labels = {
                "images": cameras.images(index, known.get(index, {}), rows, np.nan_to_num(stamps_s[rows])),
                "task": (tasks.get(extra["task_index"][rows[0], 0]) or None) if "task_index" in extra else None,
                "success": next((bool(extra[name][rows].any()) for name in SUCCESS if name in extra), None),
                "take_ends": as_take_ends(*(extra[name][rows[0]] for name in TAKE_ENDS)) if set(TAKE_ENDS) <= present else None,
            }
            widths_m = None if width_m is None else width_m[rows]
            episodes.append(as_episode(stamps_s[rows] / slowness, pos_w[rows], turn_w[rows], widths_m, **labels))
    if label and len(label.episodes) == len(episodes):  # LeRobot's own tools may have added or removed some since
        episodes = label.applied(episodes)
    return Recording(f"LeRobot {version}", episodes, notes, label.forward if label else "y" if is_umi else "x")
