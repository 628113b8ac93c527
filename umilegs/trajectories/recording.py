"""What a reader returns, and the checks that every reader's arrays pass through."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umilegs.errors import UserError
from umilegs.trajectories.episode import Episode, Flaw, Floats, rotation, with_continuous_sign

UMI_HZ = 59.94
MOST_FRAMES, MOST_BYTES = 20_000_000, 4 * 2**30
MAX_NESTING = 4
MAX_EPISODES = 100_000
MAX_FIELD_VALUES = 64  # A frame. Larger arrays are read only when they are asked for
QUATERNION_TOLERANCE = 0.02
MAX_REPEATED_SHARE = 0.2  # Any more, and the clock is too coarse to say which rows are repeats
MIN_LEAP_TO_ORIGIN_M = 0.1  # In one frame, which no hand does
Forward = Literal["x", "y"]  # UMI's world is its printed tag, which people face along y


@dataclass
class Recording:
    """The episodes are as stored, in the file's own world, and may have faults."""

    format: str
    episodes: list[Episode]
    notes: list[str] = field(default_factory=list)
    """Whatever had to be assumed, a sentence each."""
    forward: Forward = "x"
    sources: list[str] | None = None
    """Each episode's own file, if it has one."""
    ignored: list[str] = field(default_factory=list)
    """The names of whatever the file holds and the episodes do not."""

    @property
    def has_pictures(self) -> bool:
        return all(episode.images for episode in self.episodes)

    def pictures(self, stream: str) -> Iterator[NDArray[Any]]:
        """Of every frame in turn, all of one size."""
        layouts = set()
        for number, episode in enumerate(self.episodes):
            for picture in map(episode.all_images[stream].__getitem__, range(len(episode.times_s))):
                layouts.add((picture.shape, picture.dtype))
                if len(layouts) > 1:
                    problem = f"has pictures of another size in {stream} than those before it"
                    raise UserError(f"{self.name(number)} {problem}. Pass --pixels, or convert them apart.")
                yield picture

    def name(self, number: int) -> str:
        return f"episode {number}" + (f" ({self.sources[number]})" if self.sources else "")


class Track(NamedTuple):
    """One arm's rows, as `as_episode` takes them."""

    pos_w: Floats
    turn_w: Floats
    width_m: Floats | None = None
    take_ends: Episode | None = None

    def rows(self, kept: Any, take_ends: Episode | None = None) -> Track:
        return Track(self.pos_w[kept], self.turn_w[kept], None if self.width_m is None else self.width_m[kept], take_ends)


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


def require_episodes(count: int) -> None:
    if count > MAX_EPISODES:
        raise UserError(f"has {count:,} episodes, over the limit of {MAX_EPISODES:,}. Save it in parts")


def floats(values: Any) -> Floats:
    """A small pickle can nest one list many times over, so lists are measured before they are copied."""
    count, inner = 1, values
    for _ in range(MAX_NESTING):
        if isinstance(inner, list | tuple) and inner:
            count, inner = count * len(inner), inner[0]
    if inner is not values and ((isinstance(inner, list | tuple) and inner) or 8 * count * np.size(inner) > MOST_BYTES):
        raise UserError("has an array that is nested too deeply, or is over the size limit. Check the path")
    return np.asarray(values, float)


def at_first(flagged: Floats) -> tuple[int, str]:
    """The first flagged frame, and where it is in words."""
    frames = np.flatnonzero(flagged)
    return int(frames[0]), f"at frame {frames[0]}" + (f" and {len(frames) - 1} more" if len(frames) > 1 else "")


def require_shapes(times_s: Floats, pos_w: Floats, turn_w: Floats, width_m: Floats | None) -> None:
    if times_s.size < 2:
        raise UserError("is empty, or has under two distinct poses. Remove it")
    frames = len(times_s)
    if times_s.ndim != 1 or pos_w.shape != (frames, 3) or turn_w.shape not in ((frames, 3), (frames, 4)):
        shapes = f"times {times_s.shape}, positions {pos_w.shape} and rotations {turn_w.shape}"
        raise UserError(f"has {shapes}. Save (T,), (T, 3), (T, 3)")
    if width_m is not None and width_m.shape != (frames,):
        raise UserError(f"has {frames} poses but gripper widths {width_m.shape}. Save one for each")


def unit_quaternions(turn_w: Floats) -> Floats:
    """A quaternion that is far from unit length stays so, to be found later."""
    length = np.linalg.norm(turn_w, axis=1, keepdims=True)
    if turn_w.shape[1] == 4:
        return np.asarray(turn_w / np.where(abs(length - 1) < QUATERNION_TOLERANCE, length, 1))
    if length.max() > 2 * np.pi + 0.01:
        raise UserError(f"has a rotation vector of length {length.max():.1f} at frame {length.argmax()}. Save them in radians")
    return np.hstack([np.cos(length / 2), turn_w * (np.sin(length / 2) / np.maximum(length, 1e-30))])


def placeholders(pos_w: Floats) -> Floats:
    """Flags the rows that a tracker filled with its origin, far from the rows beside them. A lone first row is a true start."""
    if pos_w[:, 0].all():
        return np.zeros(len(pos_w), bool)
    at_origin = ~pos_w.any(1)
    at_origin[0] &= at_origin[1]
    edges = np.flatnonzero(at_origin[1:] != at_origin[:-1])
    leaps_m = np.linalg.norm(pos_w[edges + 1] - pos_w[edges], axis=1)
    return np.asarray(at_origin & (len(edges) > 0 and not (leaps_m < MIN_LEAP_TO_ORIGIN_M).any()))


def tracked(times_s: Floats, pos_w: Floats, turn_w: Floats, width_m: Floats | None) -> tuple[Episode, Floats]:
    """Every row, and which of them hold no pose or width."""
    require_shapes(times_s, pos_w, turn_w, width_m)
    width_m = None if width_m is None or np.isnan(width_m).all() else width_m
    rows = np.column_stack([times_s, pos_w, turn_w, *([] if width_m is None else [width_m])])
    lost = ~(abs(rows) < 1e30).all(1)
    if turn_w.shape[1] == 4:
        lost |= ~turn_w.any(1)
    lost |= placeholders(pos_w)
    quat_w = unit_quaternions(np.where(lost[:, None], 0, turn_w) if lost.any() else turn_w)
    return Episode(times_s, pos_w, quat_w, width_m), lost


def repeats(episode: Episode, lost: Floats) -> Floats:
    """Flags the rows that repeat a time. If very many have a pose of their own, the clock is coarse, and those are no repeats."""
    rows, repeated = np.flatnonzero(~lost), np.zeros_like(lost)
    same_time = np.diff(episode.times_s[rows]) == 0
    has_moved = same_time & np.diff(episode.tool_pos_w[rows], axis=0).any(1)
    is_coarse = has_moved.sum() > max(1, MAX_REPEATED_SHARE * len(rows))
    repeated[rows[1:]] = same_time & (not is_coarse)
    return repeated


def without_flawed_rows(episode: Episode, lost: Floats) -> Episode:
    if not lost.any() and (episode.times_s[1:] != episode.times_s[:-1]).all():
        return episode
    repeated = repeats(episode, lost)
    kept = ~(lost | repeated)
    if kept.all():
        return episode
    if kept.sum() < 2:
        raise UserError(f"has under two distinct poses: {(~kept).sum():,} of its rows are untracked or repeated. Remove it")
    flaws = []
    for dropped, why in ((lost, "are untracked or incomplete"), (repeated, "repeat a time")):
        if dropped.any():
            row = int(dropped.argmax())
            message = f"has {dropped.sum():,} row(s) that {why}, the first after {row:,} good one(s). They are dropped"
            flaws.append(Flaw("dropped rows", "warning", int(min(kept[:row].sum(), kept.sum() - 1)), message))
    return replace(episode, frame_numbers=np.cumsum(~repeated) - 1, flaws=(*episode.flaws, *flaws)).frames(kept)


def as_episode(
    times_s: Floats,
    pos_w: Floats,
    turn_w: Floats,
    width_m: Floats | None = None,
    *,
    lost: Floats | None = None,
    other_arms: dict[str, Track] | None = None,
    **others: Any,
) -> Episode:
    """`turn_w` holds rotation vectors, or wxyz quaternions. `others` are Episode's, with an entry for every row.

    Rows that are `lost`, are not finite, have a zero quaternion, leap to the origin or repeat a time are dropped, as flaws.
    Widths that are all NaN are missing. Refuses what could not even be reported on.
    """
    episode, untracked = tracked(times_s, pos_w, turn_w, width_m)
    arms = {}
    for name, track in (other_arms or {}).items():
        arm, arm_untracked = tracked(times_s, track.pos_w, track.turn_w, track.width_m)
        arms[name], untracked = replace(arm, arm=name, take_ends=track.take_ends), untracked | arm_untracked
    episode = without_flawed_rows(replace(episode, other_arms=arms, **others), untracked if lost is None else untracked | lost)

    def tidied(arm: Episode) -> Episode:
        arms = {name: tidied(other) for name, other in arm.other_arms.items()}
        return replace(
            arm, times_s=arm.times_s - arm.times_s[0], tool_quat_w=with_continuous_sign(arm.tool_quat_w), other_arms=arms
        )

    return tidied(episode)


def task_labels(texts: Any) -> dict[str, Any]:
    """Episode's `task` and `frame_tasks`, from each row's text."""
    distinct = [text for text in dict.fromkeys(texts) if text]
    return {"task": next(iter(distinct), None), "frame_tasks": np.array(texts, object) if len(distinct) > 1 else None}


def as_take_ends(first: Any, last: Any) -> Episode | None:
    """From positions and rotation vectors."""
    poses = floats([floats(first), floats(last)])
    if poses.shape != (2, 6) or not np.isfinite(poses).all():
        return None
    return Episode(np.arange(2.0), poses[:, :3], with_continuous_sign(unit_quaternions(poses[:, 3:])))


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
