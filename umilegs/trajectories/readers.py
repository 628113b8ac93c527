"""UMI's dataset plans and UMI on Legs' trajectory pickles, as episodes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.errors import UserError
from umilegs.trajectories.episode import Episode, Floats, with_continuous_sign
from umilegs.trajectories.unpickle import load_pickle

UMI_ON_LEGS_HZ = 200
TAG_TO_WORLD = Rotation.from_euler("z", -90, degrees=True)  # UMI on Legs faces along the tag's y
MOST_HEIGHT_M, MOST_DEPTH_M, MOST_SPEED_M_S, MOST_DURATION_S = 1.3, 0.5, 15.0, 4 * 3600


def as_episode(times_s: Floats, pos_w: Floats, rotvec: Floats, turn: Rotation | None = None) -> Episode:
    """Raises UserError for what no hand-held gripper could have recorded."""
    if times_s.ndim != 1 or pos_w.shape != (len(times_s), 3) or rotvec.shape != pos_w.shape:
        raise UserError(
            f"has times {times_s.shape}, positions {pos_w.shape} and rotations {rotvec.shape}. Save (T,), (T, 3), (T, 3)"
        )
    if len(times_s) < 2:
        raise UserError("has under two distinct poses. Remove it")
    if not (finite := np.isfinite(np.c_[times_s, pos_w, rotvec]).all(1)).all():
        raise UserError(f"is not finite at frame {finite.argmin()}. Cut or repair that frame")
    if not (steps_s := np.diff(times_s)).min() > 0:
        raise UserError(f"has a time that does not increase at frame {steps_s.argmin() + 1}. Sort or cut its frames")
    if steps_s.sum() > MOST_DURATION_S:
        raise UserError(f"lasts {steps_s.sum():.0f} s, over the limit of {MOST_DURATION_S}. Check that times are in seconds")
    if not -MOST_DEPTH_M < pos_w[:, 2].min() <= pos_w[:, 2].max() < MOST_HEIGHT_M:
        span = f"{pos_w[:, 2].min():.2f} to {pos_w[:, 2].max():.2f}"
        raise UserError(f"has heights from {span}, out of the robot's reach. Check that z is metres above the surface")
    if (speed := np.linalg.norm(np.diff(pos_w, axis=0), axis=1) / steps_s).max() > MOST_SPEED_M_S:
        raise UserError(f"moves at {speed.max():.0f} m/s at frame {speed.argmax() + 1}. Check its units, or cut out that jump")
    rotation = Rotation.from_rotvec(rotvec)
    if turn is not None:
        pos_w, rotation = turn.apply(pos_w), turn * rotation
    return Episode(times_s - times_s[0], pos_w, with_continuous_sign(rotation.as_quat(scalar_first=True)))


def floats(values: Any) -> Floats:
    return np.array(values, float)


def from_trajectory(entry: dict[str, Any]) -> Episode:
    """The file's own times are not trusted upstream either. Its padding repeats the last row."""
    pos_w, rotvec = floats(entry["ee_pos"]), floats(entry["ee_axis_angle"])
    kept = len(pos_w)
    if pos_w.shape == rotvec.shape and pos_w.ndim == 2:
        rows = np.c_[pos_w, rotvec, floats(entry.get("t", np.zeros(kept)))[:kept]]
        moving = np.flatnonzero((rows != rows[-1:]).any(1))
        kept = moving[-1] + 2 if len(moving) else kept
    return as_episode(np.arange(kept) / UMI_ON_LEGS_HZ, pos_w[:kept], rotvec[:kept] if len(rotvec) == len(pos_w) else rotvec)


def from_plan(entry: dict[str, Any]) -> Episode:
    """Takes the first gripper, the right hand's, as UMI on Legs does."""
    is_flat = "tcp_poses" in entry  # The older layout
    poses = floats(entry["tcp_poses"] if is_flat else entry["grippers"][0]["tcp_pose"])
    times_s = floats(entry["video_timestamps" if is_flat else "episode_timestamps"])
    return as_episode(times_s, poses[:, :3], poses[:, 3:], TAG_TO_WORLD)


def episodes_in(path: Path, entries: list[Any]) -> Iterator[Episode]:
    for number, entry in enumerate(entries):
        try:
            yield from_trajectory(entry) if "ee_pos" in entry else from_plan(entry)
        except UserError as problem:
            raise UserError(f"{path}: episode {number} {problem}.") from None
        except (LookupError, TypeError, ValueError, AttributeError):
            raise UserError(
                f"{path}: episode {number} has neither arrays ee_pos and ee_axis_angle, nor episode_timestamps and grippers. "
                "Pass a UMI-on-Legs pickle or a UMI dataset_plan.pkl."
            ) from None


def read_episodes(path: Path) -> list[Episode]:
    entries = load_pickle(path)
    if not isinstance(entries, list | tuple) or not entries:
        raise UserError(f"{path} holds no list of episodes. Pass a UMI-on-Legs pickle or a UMI dataset_plan.pkl.")
    return list(episodes_in(path, list(entries)))


def split_held_out(episodes: list[Episode], seed: int) -> tuple[list[Episode], list[Episode]]:
    """Episodes to train on, and a fifth to hold out. A lone episode is trained on."""
    count = max(1, len(episodes) // 5) if len(episodes) > 1 else 0
    held_out = set(np.random.default_rng(seed).permutation(len(episodes))[:count])
    return [e for i, e in enumerate(episodes) if i not in held_out], [e for i, e in enumerate(episodes) if i in held_out]
