"""A tool's poses in time, with whatever else was recorded beside them."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

Floats = NDArray[Any]
Image = NDArray[np.uint8]  # (height, width, 3), RGB
PICTURES = "pictures"  # An error of this kind stops only what needs the pictures
Severity = Literal["error", "warning", "note"]
LEVEL_TOOL_WXYZ = (0.5, -0.5, 0.5, -0.5)  # UMI's tool frame, held level and pointing along world x
OUTLINE_FRAMES = 6
LOWEST_TOOL_M = 0.03  # Any lower and the fingers' own thickness is in the surface
OPEN_WIDTH_M = 0.085
GLIDE_S, SCORED_FROM_S = 2.0, 3.0  # The tool glides to a motion's first pose, and waits


def minimum_jerk(share: Any) -> Any:
    """From 0 to 1 as `share` goes from 0 to 1, at rest at both ends. It takes arrays and tensors alike."""
    return share**3 * (10 + share * (6 * share - 15))


def with_continuous_sign(quat: Floats) -> Floats:
    flips = np.cumsum(np.vecdot(quat[1:], quat[:-1]) < 0) % 2
    return np.concatenate([quat[:1], quat[1:] * (1 - 2 * flips)[:, None].astype(quat.dtype)])


def rotation(quat_wxyz: ArrayLike) -> Rotation:
    return Rotation.from_quat(quat_wxyz, scalar_first=True)


def wxyz(turn: Rotation) -> Floats:
    return np.asarray(turn.as_quat(scalar_first=True))


@dataclass(frozen=True)
class Images:
    """A picture for each frame, decoded when it is asked for."""

    decode: Callable[[int], NDArray[Any]]
    rows: NDArray[np.integer]
    name: str = "camera"
    is_colour: bool = True
    """If not, each is an array of any shape and type, such as a depth map or a tactile grid."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, frame: int) -> Image:
        return self.decode(int(self.rows[frame]))

    def frames(self, kept: Any) -> Images:
        return replace(self, rows=self.rows[kept])


class Field(NamedTuple):
    """Numbers or text that were recorded with each frame. umilegs carries them along, and never interprets them."""

    values: NDArray[Any]
    """Shape (frames, ...)."""
    names: tuple[str, ...] | None = None
    """Of the columns."""


class Flaw(NamedTuple):
    kind: str
    severity: Severity
    frame: int | None
    message: str
    """Follows "episode 3", and has no full stop."""


@dataclass(frozen=True)
class Episode:
    """In a z-up world whose z = 0 is the surface. Times start at 0 and increase; quaternions never flip sign."""

    times_s: Floats
    tool_pos_w: Floats
    tool_quat_w: Floats
    width_m: Floats | None = None
    images: Images | None = None
    task: str | None = None
    success: bool | None = None
    take_ends: Episode | None = None
    """The first and last pose of the take that it was cut from. UMI's policies see the first."""
    fields: dict[str, Field] = field(default_factory=dict)
    other_images: dict[str, Images] = field(default_factory=dict)
    """Cameras that the robot does not follow, depth and tactile pictures, each under its own name."""
    arm: str | None = None
    other_arms: dict[str, Episode] = field(default_factory=dict)
    """At the same times, and in the same world."""
    frame_tasks: NDArray[Any] | None = None
    """Each frame's text, where it changes on the way. `task` is then the first."""
    frame_numbers: NDArray[np.integer] | None = None
    """Counts the lost frames too, where a reader dropped some."""
    flaws: tuple[Flaw, ...] = ()
    """What its reader found, and the arrays no longer show."""

    @staticmethod
    def at_rest(pose_w: Floats, width_m: float, seconds: float) -> Episode:
        return Episode(np.array([0.0, seconds]), np.tile(pose_w[:3], (2, 1)), np.tile(pose_w[3:], (2, 1)), np.full(2, width_m))

    @property
    def duration_s(self) -> float:
        return float(self.times_s[-1])

    @property
    def tasks(self) -> list[str]:
        return [task for task in dict.fromkeys([self.task] if self.frame_tasks is None else self.frame_tasks.tolist()) if task]

    @property
    def all_images(self) -> dict[str, Images]:
        return ({self.images.name: self.images} if self.images else {}) | self.other_images

    def with_each_stream(self, changed: Callable[[Images], Images]) -> Episode:
        others = {name: changed(images) for name, images in self.other_images.items()}
        return replace(self, images=self.images and changed(self.images), other_images=others)

    def at(self, times_s: ArrayLike) -> tuple[Floats, Floats]:
        """Positions and wxyz quaternions, holding the first and last outside the episode."""
        times = np.clip(np.asarray(times_s, float), 0, self.duration_s)
        after = np.searchsorted(self.times_s, times).clip(1)
        share = ((times - self.times_s[after - 1]) / (self.times_s[after] - self.times_s[after - 1]))[:, None]
        pos, quat = ((1 - share) * rows[after - 1] + share * rows[after] for rows in (self.tool_pos_w, self.tool_quat_w))
        return pos, quat / np.linalg.norm(quat, axis=1, keepdims=True)

    def width_at(self, times_s: ArrayLike) -> Floats:
        """Open, where no width was recorded."""
        widths_m = np.full(len(self.times_s), OPEN_WIDTH_M) if self.width_m is None else self.width_m
        return np.asarray(np.interp(np.asarray(times_s), self.times_s, widths_m))

    def poses_only(self) -> Episode:
        return Episode(self.times_s, self.tool_pos_w, self.tool_quat_w)

    def frames(self, kept: Any) -> Episode:
        """Those that a slice or an array of indices picks."""
        frame_tasks = None if self.frame_tasks is None else self.frame_tasks[kept]
        return replace(
            self,
            times_s=self.times_s[kept] - self.times_s[kept][0],
            tool_pos_w=self.tool_pos_w[kept],
            tool_quat_w=self.tool_quat_w[kept],
            width_m=None if self.width_m is None else self.width_m[kept],
            images=self.images and self.images.frames(kept),
            task=self.task if frame_tasks is None else next(filter(None, frame_tasks.tolist()), None),
            fields={name: Field(values[kept], names) for name, (values, names) in self.fields.items()},
            other_images={name: images.frames(kept) for name, images in self.other_images.items()},
            other_arms={name: arm.frames(kept) for name, arm in self.other_arms.items()},
            frame_tasks=frame_tasks,
            frame_numbers=None if self.frame_numbers is None else self.frame_numbers[kept],
        )

    def between(self, start_s: float, end_s: float) -> Episode:
        first, last = np.searchsorted(self.times_s, [start_s, end_s])
        return self.frames(slice(max(first - 1, 0), last + 1))

    def resampled(self, rate_hz: float) -> Episode:
        """Evenly spaced, up to the first frame at or past the end. Each frame takes the nearest picture and fields."""
        times_s = np.arange(max(math.ceil(self.duration_s * rate_hz - 0.02), 1) + 1) / rate_hz
        nearest = np.interp(times_s, self.times_s, np.arange(len(self.times_s))).round().astype(int)
        pos_w, quat_w = self.at(times_s)
        width_m = None if self.width_m is None else self.width_at(times_s)
        even = replace(self.frames(nearest), times_s=times_s, tool_pos_w=pos_w, tool_quat_w=quat_w, width_m=width_m)
        return replace(
            even, other_arms={name: arm.resampled(rate_hz) for name, arm in self.other_arms.items()}, frame_numbers=None
        )

    def moved(self, turn: Rotation | None = None, shift_w: ArrayLike = (0, 0, 0)) -> Episode:
        """Turned about the world's origin, then shifted."""
        pos_w, quat_w = self.tool_pos_w, self.tool_quat_w
        if turn is not None:
            w, x, y, z = wxyz(turn)  # A product by matrix keeps each quaternion's sign and length
            product = np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])
            pos_w, quat_w = pos_w @ turn.as_matrix().T, quat_w @ product
        take_ends = self.take_ends and self.take_ends.moved(turn, shift_w)
        arms = {name: arm.moved(turn, shift_w) for name, arm in self.other_arms.items()}
        return replace(self, tool_pos_w=pos_w + np.asarray(shift_w), tool_quat_w=quat_w, take_ends=take_ends, other_arms=arms)

    def on_surface(self, height_m: float) -> Episode:
        """Played on a surface this high, lifted clear of the floor if need be, and starting above the origin."""
        lift = max(height_m, LOWEST_TOOL_M - self.tool_pos_w[:, 2].min())
        return self.moved(None, np.r_[-self.tool_pos_w[0, :2], lift])

    def after_glide(self, pos_w: Floats, quat_w: Floats, width_m: float = OPEN_WIDTH_M) -> Episode:
        """Glide from a pose to the first, wait there, and play from SCORED_FROM_S on."""
        ends = (np.array([pos_w, self.tool_pos_w[0]]), with_continuous_sign(np.array([quat_w, self.tool_quat_w[0]])))
        straight = Episode(np.arange(2.0), *ends, np.r_[width_m, self.width_at(0)])
        times_s = np.linspace(0, SCORED_FROM_S, 150, endpoint=False)
        share = minimum_jerk((times_s / GLIDE_S).clip(max=1))
        pos, quat = straight.at(share)
        return Episode(
            np.r_[times_s, SCORED_FROM_S + self.times_s],
            np.r_[pos, self.tool_pos_w],
            with_continuous_sign(np.r_[quat, self.tool_quat_w]),
            np.r_[straight.width_at(share), self.width_at(self.times_s)],
        )

    def fingerprint(self) -> str:
        """Tells whether a controller has trained on this episode."""
        return hashlib.sha256(self.tool_pos_w.astype("<f4").tobytes()).hexdigest()[:12]

    def outline(self) -> str:
        """The same for a copy that is shifted, turned or retimed: a few frames' distances from the first, in millimetres."""
        sampled_w = self.tool_pos_w[np.linspace(0, len(self.tool_pos_w) - 1, OUTLINE_FRAMES).astype(int)]
        distances_mm = np.rint(1000 * np.linalg.norm(sampled_w - sampled_w[0], axis=1))
        return hashlib.sha256(np.r_[len(self.tool_pos_w), distances_mm].astype("<i8").tobytes()).hexdigest()[:12]

    def digest(self) -> str:
        """Changes with any time, position or orientation."""
        return hashlib.sha256(np.column_stack([self.times_s, self.tool_pos_w, self.tool_quat_w]).astype("<f4")).hexdigest()[:12]
