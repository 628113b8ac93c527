"""Messages from ROS 1 bags, ROS 2 bags and MCAP files.

Only ROS's standard types are decoded. rosbags makes code from a message definition, so a bag's own are never given to it.
"""

import contextlib
import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mcap.reader import NonSeekingReader, SeekingReader
from rosbags import rosbag1, rosbag2
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from umilegs.errors import UserError

TF = "tf2_msgs/msg/TFMessage"


class Message(NamedTuple):
    topic: str
    kind: str
    """Such as geometry_msgs/msg/PoseStamped."""
    encoding: str
    log_ns: int
    content: bytes


class CutShort(Exception):
    """Raised after the last whole message of an MCAP file whose recorder was killed."""


@functools.cache
def standard_types(encoding: str) -> Any:
    store = get_typestore(Stores.ROS1_NOETIC if encoding == "ros1" else Stores.LATEST)
    for name in (TF, "tf/msg/tfMessage"):
        if name not in store.types:
            store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return store


def decoded(message: Message) -> Any:
    """None if it is of no standard type, or is damaged."""
    if message.encoding not in ("ros1", "cdr") or message.kind not in (store := standard_types(message.encoding)).types:
        return None
    with contextlib.suppress(SerdeError, struct.error, ValueError, AssertionError, IndexError):
        return (store.deserialize_ros1 if message.encoding == "ros1" else store.deserialize_cdr)(message.content, message.kind)
    return None


def mcap_messages(path: Path, topic: str | None, start_ns: int | None) -> Iterator[Message]:
    with path.open("rb") as file:
        is_indexed = False
        with contextlib.suppress(Exception):  # Without its index, a file is read from the start
            is_indexed = topic is not None and bool((summary := SeekingReader(file).get_summary()) and summary.chunk_indexes)
        file.seek(0)
        reader = SeekingReader(file, validate_crcs=True) if is_indexed else NonSeekingReader(file, validate_crcs=True)
        try:
            for schema, channel, message in reader.iter_messages(topic, starting_at=start_ns, log_time_order=is_indexed):
                package, *_, name = (schema.name if schema else "").split("/") * 2
                yield Message(channel.topic, f"{package}/msg/{name}", channel.message_encoding, message.log_time, message.data)
        except Exception:  # The codecs each raise their own
            raise CutShort from None


def messages_in(path: Path, topic: str | None = None, start_ns: int | None = None) -> Iterator[Message]:
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(5)
        if start == b"\x89MCAP":
            yield from mcap_messages(path, topic, start_ns)
            return
    is_ros1 = path.is_file() and (start == b"#ROSB" or path.suffix == ".bag")
    try:
        with rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(path) as reader:
            connections = [each for each in reader.connections if topic in (None, each.topic)]
            for connection, log_ns, content in reader.messages(connections, start_ns):
                yield Message(connection.topic, connection.msgtype, "ros1" if is_ros1 else "cdr", log_ns, content)
    except PermissionError, MemoryError:
        raise
    except Exception as problem:  # As do its codecs and SQLite
        remedy = f"{'rosbag' if is_ros1 else 'ros2 bag'} reindex"
        raise UserError(
            f"is cut short or damaged ({str(problem)[:200].rstrip('.')}). Copy it again, or run `{remedy}` on it"
        ) from None
