"""The MCAP file that records a run. As a recording, each of the operator's takeovers is an episode."""

import contextlib
import io
import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel
from mcap.writer import MCAP0_MAGIC

from umilegs.configs.reading import Reading
from umilegs.configs.robot import TICK_S, RobotFiles
from umilegs.configs.runtime import LOOPBACK, Calibration, RunSettings
from umilegs.errors import UserError
from umilegs.trajectories.episode import Episode, Floats, Images
from umilegs.trajectories.formats.archive import require_within
from umilegs.trajectories.images import as_umi_sees, decode_picture
from umilegs.trajectories.recording import MOST_BYTES, Recording, as_episode, blaming

LOG_FORMAT = 2
TAKEN_OVER, SHORTEST_TAKEOVER_TICKS = "taken over", 25
MAX_PICTURE_OFFSET_S = 0.06  # Half the period of the slowest camera, at 10 Hz, and some jitter
RECORD_PREFIX = struct.Struct("<BQ")  # An opcode and a length
MESSAGE_PREFIX = struct.Struct("<H20x")  # A channel, then a number and two times
MAX_RECORD_BYTES = 2**26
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

    @property
    def is_simulated(self) -> bool:
        return self.settings.get("interface", "") in ("", LOOPBACK) or bool(self.calibration.get("is_simulated"))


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
    """The world's force on the tool in newtons, by the runtime's own estimate."""
    controller_force_w: Numbers | None = None
    """The same by the controller's, if it has one."""
    force_limit_n: float | None = None
    ground_m: float | None = None
    """The mean height under the feet."""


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
    is_whole: bool = False
    """A run that was killed, or lost its power, leaves a log that is not."""
    unreadable: int = 0
    """Messages that were passed over, such as a tick with a reading that was not finite."""

    @property
    def ticks(self) -> list[Tick]:
        return self.messages[Tick]


def column(messages: list[Any], name: str) -> Floats:
    return np.array([getattr(message, name) for message in messages], float)


def records_in(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Opcodes and bodies, up to the first that is cut short or is no record. mcap's reader would go on into the garbage."""
    if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
        return
    while len(prefix := file.read(RECORD_PREFIX.size)) == RECORD_PREFIX.size:
        opcode, length = RECORD_PREFIX.unpack(prefix)
        if opcode not in Opcode or length > MAX_RECORD_BYTES or len(body := file.read(length)) < length:
            return
        yield opcode, body


def log_in(file: IO[bytes]) -> Log | None:
    """Up to any damage, since a power cut can leave a tail that is cut, zero-filled or garbage."""
    by_topic = {topic: msgspec.json.Decoder(kind) for kind, topic in TOPICS.items()}
    decoders: dict[int, msgspec.json.Decoder[Any]] = {}
    messages: dict[type, list[Any]] = {kind: [] for kind in TOPICS}
    is_whole, unreadable = False, 0
    with contextlib.suppress(McapError, struct.error, ValueError, RecursionError):
        for opcode, body in records_in(file):
            if is_whole := opcode == Opcode.DATA_END:
                break
            if opcode == Opcode.CHANNEL and (channel := Channel.read(ReadDataStream(io.BytesIO(body)))).topic in by_topic:
                decoders[channel.id] = by_topic[channel.topic]
            elif opcode == Opcode.MESSAGE and (decoder := decoders.get(MESSAGE_PREFIX.unpack_from(body)[0])):
                try:
                    message = decoder.decode(body[MESSAGE_PREFIX.size :])
                    messages[type(message)].append(message)
                except msgspec.ValidationError:
                    unreadable += 1
    return Log(messages[Header].pop(0), messages, is_whole, unreadable) if messages[Header] else None


def read_log(path: Path) -> Log:
    with blaming(str(path)), path.open("rb") as file:
        require_within(path.stat().st_size, MOST_BYTES, "is")
        if (log := log_in(file)) is None:
            raise UserError("is not the log of a run. Pass the .mcap that `umilegs run` wrote.")
        if log.header.format != LOG_FORMAT:
            raise UserError(f"has log format {log.header.format}, and this umilegs reads {LOG_FORMAT}. Upgrade umilegs.")
    return log


def episode_of(ticks: list[Tick]) -> Episode:
    poses_w = column(ticks, "tool_pose_w")
    return as_episode(column(ticks, "time_s"), poses_w[:, :3], poses_w[:, 3:], column(ticks, "width_m"))


def live_pictures(log: Log) -> list[Picture]:
    """A frozen camera repeats one picture, or a few in turn, under new times. Only the first time of each is true."""
    firsts: dict[bytes, Picture] = {}
    for picture in sorted(log.messages[Picture], key=lambda picture: picture.time_s):
        firsts.setdefault(picture.data, picture)
    return list(firsts.values())


def pictured_parts(ticks: list[Tick], pictures: list[Picture]) -> list[Episode]:
    """The stretches of a takeover in which every frame has a picture of its own instant."""
    if not pictures:
        return []
    times_s, pictures_s = column(ticks, "time_s"), column(pictures, "time_s")
    nearest = np.interp(times_s, pictures_s, np.arange(len(pictures))).round().astype(int)
    has_picture = abs(pictures_s[nearest] - times_s) <= MAX_PICTURE_OFFSET_S
    stretches = np.flatnonzero(np.diff(np.r_[False, has_picture, False])).reshape(-1, 2)
    images = Images(lambda row: as_umi_sees(decode_picture(pictures[row].data)), nearest)
    poses = episode_of(ticks)
    whole = replace(poses, images=images, take_ends=poses.frames([0, -1]))
    return [whole.frames(slice(start, end)) for start, end in stretches if end - start >= SHORTEST_TAKEOVER_TICKS]


def read(path: Path, reading: Reading) -> Recording:
    log = read_log(path)
    every = [list(ticks) for state, ticks in itertools.groupby(log.ticks, lambda tick: tick.state) if state == TAKEN_OVER]
    takeovers = [ticks for ticks in every if len(ticks) >= SHORTEST_TAKEOVER_TICKS]
    shortest_s = SHORTEST_TAKEOVER_TICKS * TICK_S
    if not takeovers:
        raise UserError(
            f"has no takeovers of {shortest_s:g} s or more, which are what a run's log gives as episodes."
            " `umilegs check --log` shows the rest"
        )
    notes = ["Each takeover is an episode, with heights above the floor."]
    if not log.is_whole:
        notes.append(f"{path.name} stops short, as after a power cut. It is read up to there.")
    if log.unreadable:
        notes.append(f"{path.name}: {log.unreadable} message(s) cannot be read, and are left out.")
    if len(takeovers) < len(every):
        notes.append(f"{path.name}: {len(every) - len(takeovers)} takeover(s) under {shortest_s:g} s are left out.")

    # One episode without pictures would cost the others theirs, in training and in converting.
    pictures = live_pictures(log)
    episodes = [part for ticks in takeovers for part in pictured_parts(ticks, pictures)]
    if not episodes:
        episodes = [episode_of(ticks) for ticks in takeovers]
        if pictures or log.header.settings.get("camera"):
            notes.append(f"{path.name}: the camera was out or frozen during the takeovers, so they have no pictures.")
    elif lost_ticks := sum(map(len, takeovers)) - sum(len(episode.times_s) for episode in episodes):
        notes.append(
            f"{path.name}: {lost_ticks * TICK_S:.2f} s of takeovers are left out, where the camera was out or frozen."
            f" The rest of the {len(takeovers)} takeover(s) makes {len(episodes)} episode(s)."
        )
    return Recording("run log", episodes, notes)
