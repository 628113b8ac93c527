"""The MCAP file that records a run. As a recording, each of the operator's takeovers is an episode."""

import contextlib
import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mcap.exceptions
import mcap.records
import msgspec
import numpy as np
from mcap.stream_reader import StreamReader

from umilegs.configs.reading import Reading
from umilegs.configs.robot import RobotFiles
from umilegs.configs.runtime import Calibration, RunSettings
from umilegs.errors import UserError
from umilegs.trajectories.episode import Floats, Images
from umilegs.trajectories.formats.archive import require_within
from umilegs.trajectories.images import as_umi_sees, decode_picture
from umilegs.trajectories.recording import MOST_BYTES, Recording, as_episode, blaming

LOG_FORMAT = 2
TAKEN_OVER, SHORTEST_TAKEOVER_TICKS = "taken over", 25
Numbers = list[float]


class Header(msgspec.Struct, kw_only=True):
    format: int = LOG_FORMAT
    robot: RobotFiles
    joint_names: list[str]
    controller: str
    settings: dict[str, Any]
    calibration: dict[str, Any]

    @classmethod
    def of(cls, controller: Any, settings: RunSettings, calibration: Calibration) -> Header:
        plain = {"settings": msgspec.to_builtins(settings), "calibration": msgspec.to_builtins(calibration)}
        return cls(
            robot=controller.description.robot, joint_names=controller.joint_names, controller=controller.path.name, **plain
        )


class Tick(msgspec.Struct):
    """Poses are position and wxyz quaternion. Until the controller is on, they come from the IMU, with the base at the origin."""

    time_s: float
    state: str
    late_ms: float
    joint_pos: Numbers
    joint_vel: Numbers
    torque: Numbers
    width_m: float
    imu_quat: Numbers
    gyro: Numbers
    accel: Numbers
    foot_force: Numbers
    temperature_c: Numbers
    battery_percent: float
    joint_targets: Numbers
    kp: Numbers
    kd: Numbers
    target_width_m: float
    base_pose_w: Numbers | None = None
    tool_pose_w: Numbers | None = None
    base_from_feet_w: Numbers | None = None
    target_pose_w: Numbers | None = None
    tool_force_w: Numbers | None = None


class Event(msgspec.Struct):
    time_s: float
    text: str


class RawPose(msgspec.Struct):
    """As the localiser gave it, at the time that it arrived."""

    time_s: float
    pose: Numbers


class Picture(msgspec.Struct):
    """At the instant that it shows."""

    time_s: float
    data: bytes
    format: str = "jpeg"


class Burst(msgspec.Struct):
    """Every sample from the legs or the arm during a tick of a wiggle. A row is the time, the torques, and any width."""

    time_s: float
    part: str
    rows: list[Numbers]


TOPICS = {Header: "/run", Tick: "/tick", Event: "/event", RawPose: "/localiser", Picture: "/picture", Burst: "/burst"}


@dataclass
class Log:
    header: Header
    messages: dict[type, list[Any]] = field(default_factory=lambda: {kind: [] for kind in TOPICS})

    @property
    def ticks(self) -> list[Tick]:
        return self.messages[Tick]


def column(messages: list[Any], name: str) -> Floats:
    return np.array([getattr(message, name) for message in messages], float)


def messages_in(path: Path) -> Iterator[Any]:
    """Up to wherever the file ends, since a killed run leaves no footer."""
    decoders, by_topic = {}, {topic: msgspec.json.Decoder(kind) for kind, topic in TOPICS.items()}
    with path.open("rb") as file, contextlib.suppress(mcap.exceptions.McapError, struct.error, ValueError):
        for record in StreamReader(file, emit_chunks=True, record_size_limit=2**26).records:
            if isinstance(record, mcap.records.Channel) and record.topic in by_topic:
                decoders[record.id] = by_topic[record.topic]
            elif isinstance(record, mcap.records.Message) and record.channel_id in decoders:
                with contextlib.suppress(msgspec.DecodeError):  # A reading that was not finite
                    yield decoders[record.channel_id].decode(record.data)


def read_log(path: Path) -> Log:
    with blaming(str(path)):
        require_within(path.stat().st_size, MOST_BYTES, "is")
        if not isinstance(header := next(messages := messages_in(path), None), Header):
            raise UserError("is not the log of a run. Pass the .mcap that `umilegs run` wrote.")
        if header.format != LOG_FORMAT:
            raise UserError(f"has log format {header.format}, and this umilegs reads {LOG_FORMAT}. Upgrade umilegs.")
    log = Log(header)
    for message in messages:
        log.messages[type(message)].append(message)
    return log


def read(path: Path, reading: Reading) -> Recording:
    log = read_log(path)
    pictures, episodes = log.messages[Picture], []
    pictures_s = column(pictures, "time_s")
    for state, group in itertools.groupby(log.ticks, lambda tick: tick.state):
        if state == TAKEN_OVER and len(ticks := list(group)) >= SHORTEST_TAKEOVER_TICKS:
            times_s, poses_w, images = column(ticks, "time_s"), column(ticks, "tool_pose_w"), None
            if pictures:
                nearest = np.interp(times_s, pictures_s, np.arange(len(pictures))).round().astype(int)
                images = Images(lambda row: as_umi_sees(decode_picture(pictures[row].data)), nearest)
            episodes.append(as_episode(times_s, poses_w[:, :3], poses_w[:, 3:], column(ticks, "width_m"), images=images))
    if not episodes:
        raise UserError("has no takeovers, which are what a run's log gives as episodes. `umilegs check --log` shows the rest")
    return Recording("run log", episodes, ["Each takeover is an episode, with heights above the floor."])
