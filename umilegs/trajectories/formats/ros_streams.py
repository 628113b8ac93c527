"""A bag's topics as arrays of numbers in time, and as pictures that are decoded when asked for."""

import array
import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from umilegs.errors import UserError
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.formats.bags import CutShort, Message, decoded, messages_in
from umilegs.trajectories.formats.states import MAX_FIELD_VALUES
from umilegs.trajectories.formats.table import require_values
from umilegs.trajectories.images import decode_array, decode_picture
from umilegs.trajectories.recording import require_frames

POSE_TYPES = {
    "Pose",
    "PoseStamped",
    "PoseWithCovariance",
    "PoseWithCovarianceStamped",
    "Odometry",
    "Transform",
    "TransformStamped",
}
NUMBER_TYPES = {"Bool", "Imu", "Joy", "Range", "Point", "PointStamped", "Vector3", "Vector3Stamped", "Twist", "TwistStamped"}
NUMBER_TYPES |= {"Wrench", "WrenchStamped", "Accel", "AccelStamped", "Temperature", "FluidPressure"}
POSE_COLUMNS = ("x", "y", "z", "qw", "qx", "qy", "qz")
# The type of each channel, and which of them are red, green and blue. Grey pictures are kept like depth maps.
RAW_PICTURES: dict[str, tuple[str, int, list[int] | None]] = {
    "rgb8": ("u1", 3, [0, 1, 2]),
    "rgba8": ("u1", 4, [0, 1, 2]),
    "bgr8": ("u1", 3, [2, 1, 0]),
    "bgra8": ("u1", 4, [2, 1, 0]),
    "mono8": ("u1", 1, None),
    "8UC1": ("u1", 1, None),
    "mono16": ("u2", 1, None),
    "16UC1": ("u2", 1, None),
    "32FC1": ("f4", 1, None),
}
MAX_SKIPPED_NS = 10**9


@dataclass
class Series:
    kind: str
    """pose, tf, numbers, text, colour or map."""
    columns: tuple[str, ...] = ()
    frame: str = ""
    """What a pose is relative to."""
    is_static: bool = False
    logs_ns: array.array[int] = field(default_factory=lambda: array.array("q"))
    stamps_ns: array.array[int] = field(default_factory=lambda: array.array("q"))
    """From each header, or 0."""
    numbers: array.array[float] = field(default_factory=lambda: array.array("d"))
    texts: list[str] = field(default_factory=list)

    @property
    def values(self) -> Floats:
        return np.asarray(self.numbers).reshape(len(self.logs_ns), -1)


@dataclass
class Bag:
    series: dict[str, Series] = field(default_factory=dict)
    """By topic, by tf's child frame, or by joint."""
    unread: Counter[str] = field(default_factory=Counter)
    """Messages, by topic."""
    is_whole: bool = True


def stamp_ns_of(content: Any) -> int:
    header = getattr(content, "header", None)
    return 0 if header is None else int(header.stamp.sec) * 10**9 + int(header.stamp.nanosec)


def pose_in(content: Any) -> list[float]:
    while inner := getattr(content, "pose", None) or getattr(content, "transform", None):
        content = inner
    pos, turn = (
        (content.position, content.orientation) if hasattr(content, "position") else (content.translation, content.rotation)
    )
    return [pos.x, pos.y, pos.z, turn.w, turn.x, turn.y, turn.z]


def numbers_in(content: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in vars(content).items():
        if name in ("header", "layout", "__msgtype__") or name.isupper() or name.endswith("covariance"):
            continue
        if dataclasses.is_dataclass(value):
            yield from numbers_in(value, f"{prefix}{name}_")
        elif isinstance(value, np.ndarray):
            yield from ((f"{prefix}{name}_{index}", float(each)) for index, each in enumerate(value[: MAX_FIELD_VALUES + 1]))
        else:
            yield prefix + name, float(value)


def picture_kind(content: Any) -> str | None:
    if hasattr(content, "format"):
        if "compressedDepth" in content.format or not any(codec in content.format.lower() for codec in ("jpeg", "jpg", "png")):
            return None
        return "map" if content.format.startswith(("mono16", "16UC1")) else "colour"
    return None if content.encoding not in RAW_PICTURES else "colour" if RAW_PICTURES[content.encoding][2] else "map"


def entries_of(message: Message) -> list[tuple[str, Series, int, Any]]:
    """For each series that the message adds to: its name, its description, the stamp, and the numbers or text."""
    name, topic = message.kind.rpartition("/")[2], message.topic
    is_numbers = name in NUMBER_TYPES or name.startswith(("Float", "Int", "UInt"))
    is_wanted = (
        is_numbers or name in POSE_TYPES or name in ("TFMessage", "tfMessage", "JointState", "String", "Image", "CompressedImage")
    )
    if not is_wanted or (content := decoded(message)) is None:
        return []
    stamp_ns = stamp_ns_of(content)
    if name in POSE_TYPES:
        frame = content.header.frame_id.lstrip("/") if hasattr(content, "header") else ""
        return [(topic, Series("pose", POSE_COLUMNS, frame), stamp_ns, pose_in(content))]
    if name.lower() == "tfmessage":
        links = [(Series("tf", POSE_COLUMNS, t.header.frame_id.lstrip("/"), "static" in topic), t) for t in content.transforms]
        return [(link.child_frame_id.lstrip("/"), series, stamp_ns_of(link), pose_in(link)) for series, link in links]
    if name == "JointState":
        parts = tuple(part for part in ("position", "velocity", "effort") if len(getattr(content, part)) == len(content.name))
        rows = zip(content.name, *(getattr(content, part) for part in parts), strict=True)
        return [(f"{topic}/{joint}", Series("joint", parts), stamp_ns, values) for joint, *values in rows if parts]
    if name == "String":
        return [(topic, Series("text"), 0, content.data)]
    if is_numbers:
        numbers = dict(numbers_in(content))
        return [(topic, Series("numbers", tuple(numbers)), stamp_ns, numbers.values())] * (0 < len(numbers) <= MAX_FIELD_VALUES)
    return [(topic, Series(kind), stamp_ns, ())] if (kind := picture_kind(content)) else []


def read_bag(path: Path) -> Bag:
    bag, values = Bag(), 0
    try:
        for message in messages_in(path):
            entries = entries_of(message)
            bag.unread[message.topic] += not entries
            for name, described, stamp_ns, content in entries:
                series = bag.series.setdefault(name, described)
                if (series.kind, series.columns, series.frame) != (described.kind, described.columns, described.frame):
                    bag.unread[message.topic] += 1
                    continue
                series.logs_ns.append(message.log_ns)
                series.stamps_ns.append(stamp_ns)
                series.texts.append(content) if series.kind == "text" else series.numbers.extend(content)
                require_frames(len(series.logs_ns))
                require_values(values := values + 2 + len(series.columns))
    except CutShort:
        bag.is_whole = False
    return bag


def picture_in(content: Any) -> np.ndarray:
    if hasattr(content, "format"):
        return (decode_picture if picture_kind(content) == "colour" else decode_array)(content.data.tobytes())
    code, channels, rgb = RAW_PICTURES[content.encoding]
    rows = content.data.reshape(content.height, content.step)[:, : content.width * channels * int(code[1])]
    pixels = (
        np.ascontiguousarray(rows).view("<>"[bool(content.is_bigendian)] + code).reshape(content.height, content.width, channels)
    )
    return np.ascontiguousarray(pixels[..., rgb or 0], code)


class Cursor:
    """Finds one topic's pictures. Reading in order is quickest."""

    def __init__(self, path: Path, topic: str) -> None:
        self.path, self.topic = path, topic
        self._messages: Iterator[Message] = iter(())
        self._at = (-2 * MAX_SKIPPED_NS, 0)
        self._content: Any = None

    def _advance_to(self, wanted: tuple[int, int]) -> bool:
        while self._at != wanted:
            if (message := next(self._messages, None)) is None or message.log_ns > wanted[0] + MAX_SKIPPED_NS:
                return False
            self._content = decoded(message)
            self._at = (message.log_ns, stamp_ns_of(self._content))
        return True

    def picture(self, log_ns: int, stamp_ns: int) -> np.ndarray:
        try:
            if not (0 <= log_ns - self._at[0] < MAX_SKIPPED_NS and self._advance_to((log_ns, stamp_ns))):
                self._messages = messages_in(self.path, self.topic, log_ns)
                if not self._advance_to((log_ns, stamp_ns)):
                    raise CutShort
            return picture_in(self._content)
        except CutShort, ValueError, LookupError:
            raise UserError(f"{self.path} has a picture on {self.topic} that is cut short or damaged. Copy it again") from None


@functools.lru_cache(8)
def cursor(path: Path, topic: str, modified_ns: int) -> Cursor:
    """Only the last few stay open, however many bags were read."""
    return Cursor(path, topic)


def picture_of(path: Path, topic: str, series: Series, row: int) -> np.ndarray:
    return cursor(path, topic, path.stat().st_mtime_ns).picture(series.logs_ns[row], series.stamps_ns[row])
