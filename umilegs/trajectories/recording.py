"""What a reader returns, and the checks that every reader's arrays pass through."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.errors import UserError
from umilegs.trajectories.episode import Episode, Floats, Image, rotation, with_continuous_sign, wxyz

UMI_HZ = 59.94
MOST_FRAMES, MOST_BYTES = 20_000_000, 4 * 2**30
QUATERNION_TOLERANCE = 0.02
LABEL_FORMAT = 1
Forward = Literal["x", "y"]  # UMI's world is its printed tag, which people face along y


@dataclass
class Recording:
    """The episodes are as stored, in the file's own world, and may have faults."""

    format: str
    episodes: list[Episode]
    notes: list[str] = field(default_factory=list)
    """Whatever had to be assumed or left out."""
    forward: Forward = "x"
    sources: list[str] | None = None
    """Each episode's own file, if it has one."""

    @property
    def has_pictures(self) -> bool:
        return all(episode.images for episode in self.episodes)

    def pictures(self) -> Iterator[Image]:
        """Of every frame in turn, all of one size."""
        shapes = set()
        for number, episode in enumerate(self.episodes):
            for picture in map((episode.images or []).__getitem__, range(len(episode.times_s))):
                shapes.add(picture.shape)
                if len(shapes) > 1:
                    raise UserError(f"{self.name(number)} has pictures of another size than those before it. Convert them apart.")
                yield picture

    def name(self, number: int) -> str:
        return f"episode {number}" + (f" ({self.sources[number]})" if self.sources else "")


class EpisodeLabel(msgspec.Struct):
    task: str | None
    success: bool | None
    has_width: bool


class Label(msgspec.Struct, kw_only=True):
    """What our writers record, since the formats themselves have no place for it."""

    format: int = LABEL_FORMAT
    rate_hz: float
    forward: Forward
    units: str = "metres, radians, seconds"
    world: str = "z up, from the surface"
    tool: str = "z along the fingers, x right, y down"
    episodes: list[EpisodeLabel]

    @classmethod
    def of(cls, episodes: list[Episode], rate_hz: float, forward: Forward) -> Label:
        return cls(
            rate_hz=rate_hz, forward=forward, episodes=[EpisodeLabel(e.task, e.success, e.width_m is not None) for e in episodes]
        )

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Label:
        if stored["format"] != LABEL_FORMAT:
            raise UserError(f"has label format {stored['format']}, and this umilegs reads {LABEL_FORMAT}. Upgrade umilegs")
        return msgspec.convert(stored, cls)

    def applied(self, episodes: list[Episode]) -> list[Episode]:
        return [
            replace(e, task=own.task, success=own.success, width_m=e.width_m if own.has_width else None)
            for e, own in zip(episodes, self.episodes, strict=True)
        ]


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Puts a name in front of any complaint."""
    try:
        yield
    except UserError as problem:
        raise UserError(f"{culprit} {problem}") from None


def require_frames(count: int) -> None:
    if count > MOST_FRAMES:
        raise UserError(f"has {count:,} frames, over the limit of {MOST_FRAMES:,}. Split it")


def floats(values: Any) -> Floats:
    return np.asarray(values, float)


def as_episode(times_s: Floats, pos_w: Floats, turn_w: Floats, width_m: Floats | None = None, **labels: Any) -> Episode:
    """`turn_w` holds rotation vectors, or wxyz quaternions. Refuses what could not even be reported on."""
    if times_s.size < 2:
        raise UserError("is empty, or has under two distinct poses. Remove it")
    frames = len(times_s)
    if times_s.ndim != 1 or pos_w.shape != (frames, 3) or turn_w.shape not in ((frames, 3), (frames, 4)):
        shapes = f"times {times_s.shape}, positions {pos_w.shape} and rotations {turn_w.shape}"
        raise UserError(f"has {shapes}. Save (T,), (T, 3), (T, 3)")
    if width_m is not None and width_m.shape != (frames,):
        raise UserError(f"has {frames} poses but gripper widths {width_m.shape}. Save one for each")
    rows = np.column_stack([times_s, pos_w, turn_w, *([] if width_m is None else [width_m])])
    if not (finite := (abs(rows) < 1e30).all(1)).all():
        raise UserError(f"is not finite at frame {finite.argmin()}. Cut or repair that frame")
    length = np.linalg.norm(turn_w, axis=1, keepdims=True)
    if turn_w.shape[1] == 4:
        quat_w: Floats = turn_w / np.where(abs(length - 1) < QUATERNION_TOLERANCE, length, 1)
    elif length.max() > 2 * np.pi + 0.01:
        raise UserError(f"has a rotation vector of length {length.max():.1f} at frame {length.argmax()}. Save them in radians")
    else:
        quat_w = wxyz(Rotation.from_rotvec(rows[:, 4:7]))
    return Episode(times_s - times_s[0], pos_w, with_continuous_sign(quat_w), width_m, **labels)


def as_take_ends(first: Any, last: Any) -> Episode:
    poses = floats([floats(first), floats(last)])
    return as_episode(np.arange(2.0), poses[:, :3], poses[:, 3:])


def umi_poses(episode: Episode) -> Floats:
    """Position and rotation vector. Shape (frames, 6)."""
    return np.c_[episode.tool_pos_w, rotation(episode.tool_quat_w).as_rotvec()]


def umi_take_ends(episode: Episode) -> Floats:
    return umi_poses(episode.take_ends or episode.frames([0, -1]))


def typical_rate_hz(episodes: list[Episode]) -> float:
    """The mean over ordinary steps, which neither gaps nor rounded stamps disturb."""
    steps_s = np.concatenate([np.diff(episode.times_s) for episode in episodes])
    median_s = np.quantile(steps_s, 0.5, method="lower")
    return round(float(1 / steps_s[abs(steps_s - median_s) <= median_s / 2].mean()), 3) if median_s > 0 else 0.0
