"""Which module under `formats` reads a path, and which paths in a folder are recordings."""

import contextlib
import itertools
import re
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

from umilegs.errors import UserError
from umilegs.files import require_content
from umilegs.trajectories.formats.archive import Archive

FOLDER_MARKS = {
    ".zgroup": "replay_buffer",
    "zarr.json": "replay_buffer",
    "meta/info.json": "lerobot",
    "meta_data/info.json": "lerobot",
    "labels.json": "record3d",
    "metadata": "record3d",
}
SUFFIXES = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tum", ".kitti"), "text"),
    **dict.fromkeys((".pkl", ".pickle"), "pickles"),
    **dict.fromkeys((".zip", ".r3d"), "archive"),
    **dict.fromkeys((".h5", ".hdf5"), "hdf5"),
    **dict.fromkeys((".bag", ".db3"), "ros"),
    ".mcap": "mcap",
}
FIRST_BYTES = {
    rb"\x89MCAP": "mcap",
    rb"PK\x03\x04": "archive",
    rb"\x89HDF": "hdf5",
    rb"#ROSBAG": "ros",
    rb"\x80": "pickles",
    rb'(?s).*(Format Version"?[,;\t][ "]*1[.,]\d|[,;\t][ "]*Rigid Body"?[,;\t][ "]*Rigid Body)': "motive",
}
IPHUMI_NAME = re.compile(r"(.*_)?(right|left|head)\.json")
IPHUMI_STREAM_OR_OUR_REPORT = re.compile(r"(right|left|head)_((ultrawide)?rgb\.mp4|depth\.raw)$|\.feasibility[.-]")
SIDES = ("right", "left", "head")
MAX_PART_DEPTH = 4  # As in a LeRobot set's videos/chunk-000/CAMERA/episode_000000.mp4
MAX_DEPTH, SNIFFED_BYTES, MAX_SNIFFED_RECORDS = 32, 4096, 100


def start_of(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(SNIFFED_BYTES)


def is_ros_mcap(path: Path) -> bool:
    from mcap.records import Channel, Header
    from mcap.stream_reader import StreamReader

    with contextlib.suppress(Exception), path.open("rb") as file:  # The reader that is chosen says what is wrong
        for record in itertools.islice(StreamReader(file).records, MAX_SNIFFED_RECORDS):
            if isinstance(record, Header) and record.profile.startswith("ros"):
                return True
            if isinstance(record, Channel):
                return record.message_encoding in ("cdr", "ros1")
    return False


def umi_demos(folder: Path) -> Path | None:
    """The folder of demonstrations, given it or its session."""
    for demos in (folder / "demos", folder):
        if any(demos.glob("demo_*/camera_trajectory.csv")) or (demos != folder and any(demos.glob("*/camera_trajectory.csv"))):
            return demos
    return None


def is_umi_demo(folder: Path) -> bool:
    return start_of(folder / "camera_trajectory.csv").startswith(b"frame_idx,")


def is_iphumis(path: Path) -> bool:
    """Its keys come in any order, but one of its long lists comes early."""
    return path.suffix == ".json" and bool(
        re.search(rb'"((pose|rgb|depth|ultrawideRGB)Times|poseTransforms|depthFrameIsRepeat)"', start_of(path))
    )


def iphumi_sides(path: Path) -> dict[str, Path]:
    """Each phone's file of one demonstration. They lie in one folder, or in folders that are named like them."""
    match = IPHUMI_NAME.fullmatch(path.name)
    stems = {side: f"{match[1] or ''}{side}" for side in SIDES} if match else {}
    has_own_folder = path.parent.name == path.stem
    files = {side: (path.parent.with_name(s) if has_own_folder else path.parent) / f"{s}.json" for side, s in stems.items()}
    return {side: file for side, file in files.items() if is_iphumis(file)} or {"phone": path}


def folder_format(folder: Path) -> str | None:
    if marked := next((module for mark, module in FOLDER_MARKS.items() if (folder / mark).is_file()), None):
        return marked
    if any(folder.glob("*.tfrecord*")) or b"featuresDict" in start_of(folder / "features.json"):
        return "rlds"
    if b"rosbag2" in start_of(folder / "metadata.yaml"):
        return "ros"
    if (folder / "odometry.csv").is_file() and any((folder / name).is_file() for name in ("camera_matrix.csv", "rgb.mp4")):
        return "stray"
    if re.search(rb'"(poses|initPose|frameTimestamps|perFrameIntrinsicCoeffs)"', start_of(folder / "metadata.json")):
        return "record3d"
    is_session = is_umi_demo(folder) or (umi_demos(folder) and not (folder / "dataset_plan.pkl").is_file())
    return "umi_session" if is_session else None


def require_no_part_of_a_set(path: Path) -> None:
    if whole := next(filter(folder_format, path.absolute().parents[:MAX_PART_DEPTH]), None):
        raise UserError(f"is only a part of a recording. Pass its folder, {whole}")


def format_of(path: Path) -> str | None:
    """The module that reads it, or None for a folder of recordings."""
    if path.is_dir():
        return folder_format(path)
    require_content(path)
    start = start_of(path)
    if ".tfrecord" in path.name:
        return "rlds"
    if path.suffix in (".parquet", ".arrow", ".mp4") or path.name == "info.json":
        require_no_part_of_a_set(path)
    if is_iphumis(path):
        return "iphumi"
    if path.name in ("metadata", "metadata.json", "labels.json"):
        return "record3d"
    if path.name == "odometry.csv" and (start.startswith(b"timestamp, frame, x") or folder_format(path.parent) == "stray"):
        return "stray"
    kind = next((kind for mark, kind in FIRST_BYTES.items() if re.match(mark, start)), SUFFIXES.get(path.suffix.lower(), "text"))
    if kind == "archive":
        return "replay_buffer" if Archive(path).folder_of("meta/episode_ends/") is not None else "record3d"
    return kind if kind != "mcap" else "ros" if is_ros_mcap(path) else "run_log"


def by_products(paths: list[Path]) -> set[Path]:
    """Those of one folder that were made from, or on the way to, a recording beside them."""
    names = {path.name for path in paths}
    patterns = ["r3d_files.txt"]
    if "states.csv" in names and any(name.endswith(".hdf5") for name in names):  # FastUMI
        patterns += ["states.csv", "csv", "camera"]
    if "times.txt" in names:  # KITTI
        patterns += ["times.txt", "calib.txt"]
    if any(is_iphumis(path) for path in paths if path.stem in SIDES):
        patterns += [f"*{side}*.{suffix}" for side in SIDES for suffix in ("csv", "pkl")]
    archives = {path for path in paths if path.suffix and path.stem in names and (path.with_suffix("") / "labels.json").is_file()}
    return archives | {path for path in paths if any(fnmatchcase(path.name, pattern) for pattern in patterns)}


def recordings_under(folder: Path, other_suffixes: Counter[str], depth: int = 0) -> list[Path]:
    """The files that belong to none of them are counted in `other_suffixes`."""
    if depth > MAX_DEPTH:
        raise UserError(f"has folders nested over {MAX_DEPTH} deep. Pass the one that holds the recordings")
    if (folder / "dataset_plan.pkl").is_file():  # A UMI session, whose other files are what the plan was made from
        return [folder / "dataset_plan.pkl"]
    paths = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    found = []
    for path in sorted(set(paths) - by_products(paths)):
        if path.is_dir():
            found += (
                [path] if folder_format(path) else [] if path.is_symlink() else recordings_under(path, other_suffixes, depth + 1)
            )
        elif is_iphumis(path):
            found.append(next(iter(iphumi_sides(path).values())))  # A demonstration is listed once, under its first phone
        elif path.suffix.lower() in SUFFIXES and path.is_file():
            found.append(path)
        elif not IPHUMI_STREAM_OR_OUR_REPORT.search(path.name):
            other_suffixes[path.suffix.lower()] += 1
    return list(dict.fromkeys(found))
