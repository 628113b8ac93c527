"""Which axis of a file's world points up, and which axes of its tool point ahead and down."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import get_args

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import TOOL_AXES, Axis, Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import Episode, Floats, wxyz
from umilegs.trajectories.poses import to_axes
from umilegs.trajectories.recording import Recording

DIRECTIONS = dict(zip(get_args(Axis), np.r_[np.eye(3), -np.eye(3)], strict=True))
# A y-up world faces -z, as in ARKit and OpenGL. A y-down one faces z, as a camera does.
FORWARD_OF_UP = {"x": "-z", "y": "-z", "z": "x", "-x": "z", "-y": "z", "-z": "x"}
# Mean upward parts of the tool's axes. An x-forward tool read as UMI's passes one of the last two at any pitch.
MAX_DOWN_AXIS_RISE, MAX_RIGHT_AXIS_RISE, MAX_AHEAD_AXIS_RISE = 0.25, 0.6, 0.8
MAX_HEIGHT_SPAN_M = 2.5
MAX_UPRIGHT_AWKWARDNESS, MAX_SUGGESTIONS, SAMPLES = 0.45, 3, 32


@functools.cache
def world_turn(up: str) -> Rotation:
    """From a world with this axis up to ours."""
    ahead, above = DIRECTIONS[FORWARD_OF_UP[up]], DIRECTIONS[up]
    return Rotation.from_matrix([ahead, np.cross(above, ahead), above])


def tool_turn(tool_axes: str) -> Rotation:
    """UMI's tool frame in a stored one, which is a name from TOOL_AXES or its axes ahead and down, such as "z,-x"."""
    ahead, _, down = TOOL_AXES.get(tool_axes, tool_axes).partition(",")
    if not {ahead, down} <= set(DIRECTIONS) or ahead[-1] == down[-1]:
        raise UserError(
            f"cannot have the tool axes {tool_axes}. Pass {', '.join(TOOL_AXES)}, or those ahead and down, as in z,-x"
        )
    right = np.cross(DIRECTIONS[down], DIRECTIONS[ahead])
    return Rotation.from_matrix(np.column_stack([right, DIRECTIONS[down], DIRECTIONS[ahead]]))


def each_arm(episode: Episode, change: Callable[[Episode], Episode]) -> Episode:
    return replace(change(episode), other_arms={name: change(arm) for name, arm in episode.other_arms.items()})


def with_tool(episode: Episode, turn: Rotation, offset_m: tuple[float, float, float] | None = None) -> Episode:
    """With each tool turned, then moved along its new axes."""
    w, x, y, z = wxyz(turn)  # A product by matrix keeps each quaternion's length, so that a bad one is still found
    product = np.array([[w, x, y, z], [-x, w, -z, y], [-y, z, w, -x], [-z, -y, x, w]])

    def changed(arm: Episode) -> Episode:
        quat_w = arm.tool_quat_w @ product
        pos_w = arm.tool_pos_w if offset_m is None else arm.tool_pos_w + to_axes(quat_w) @ offset_m
        return replace(arm, tool_pos_w=pos_w, tool_quat_w=quat_w, take_ends=arm.take_ends and changed(arm.take_ends))

    return each_arm(episode, changed)


def sampled_axes(episodes: list[Episode]) -> Floats:
    some = episodes[:: 1 + len(episodes) // SAMPLES]
    return to_axes(np.concatenate([episode.tool_quat_w[:: 1 + len(episode.times_s) // SAMPLES] for episode in some]))


def awkwardness(axes_w: Floats) -> float:
    """Zero for a tool as hands hold it: not rolled, and between level and pointing down. About 1 for a wrong frame."""
    right, down, ahead = axes_w[:, 2].T
    return float((abs(right) + down.clip(0) + ahead.clip(0)).mean())


def odd_look(episode: Episode) -> str | None:
    right, down, ahead = sampled_axes([episode])[:, 2].T
    looks = {
        "is held upside down": down.mean() > MAX_DOWN_AXIS_RISE,
        "lies on its side": abs(right).mean() > MAX_RIGHT_AXIS_RISE,
        "points at the ceiling": ahead.mean() > MAX_AHEAD_AXIS_RISE,
        f"spans over {MAX_HEIGHT_SPAN_M} m of height": np.ptp(episode.tool_pos_w[:, 2]) > MAX_HEIGHT_SPAN_M,
    }
    return next((look for look, holds in looks.items() if holds), None)


def upright_options(stored: list[Episode], ups: list[str], metres: float = 1.0) -> list[str]:
    """The options under which these episodes would be held upright, the fewest changes first."""
    axes = sampled_axes(stored)
    spans_m = metres * np.max([np.ptp(episode.tool_pos_w, axis=0) for episode in stored], 0)
    found = []
    for up, tool in itertools.product(ups, [*TOOL_AXES, "z,-x", "z,x", "-z,-x"]):
        score = awkwardness(world_turn(up).as_matrix() @ axes @ tool_turn(tool).as_matrix())
        if score < MAX_UPRIGHT_AWKWARDNESS and spans_m @ abs(DIRECTIONS[up]) <= MAX_HEIGHT_SPAN_M:
            options = [f"--up {up}"] * (up != "z") + [f"--tool-axes {tool}"] * (tool != "umi")
            found.append(((len(options) + (tool not in TOOL_AXES), round(score, 1), "x" in up), " ".join(options)))
    found.sort(key=lambda scored: scored[0])
    return [options or "--up z" for _, options in found[:MAX_SUGGESTIONS]]


def in_usual_axes(recording: Recording, tool_axes: str, reading: Reading) -> Recording:
    """For a layout whose makers use these tool axes. Files in it that fit UMI's axes better stay as they are."""
    if reading.tool_axes:
        return recording
    axes_w = world_turn(reading.up or "z").as_matrix() @ sampled_axes(recording.episodes)
    turn = tool_turn(tool_axes)
    if awkwardness(axes_w) < awkwardness(axes_w @ turn.as_matrix()):
        note = f"The poses fit UMI's tool axes better than this layout's, and are kept. Pass --tool-axes {tool_axes} if not."
        return replace(recording, notes=[*recording.notes, note])
    note = f"The tool axes are read as {tool_axes}, as is usual in this layout. Pass --tool-axes if they are others."
    return replace(recording, episodes=[with_tool(e, turn) for e in recording.episodes], notes=[*recording.notes, note])
