"""Poses from the unnamed columns of arrays, as HDF5 and RLDS hold them."""

import re

import numpy as np

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import Field, Floats
from umilegs.trajectories.formats.columns import column, roles_by_arm, tracks
from umilegs.trajectories.recording import Track
from umilegs.trajectories.streams import meant

MAX_FIELD_VALUES, MAX_PICTURE_VALUES = 2048, 2**26  # A frame. Between the two, each frame is read when it is asked for
MIN_POSE_VALUES, MAX_LISTED = 6, 20
TASK_NAME = re.compile(r"(^|/)(task|(natural_)?language_instruction|instruction|task_description)$")
EXAMPLES = {6: "x y z roll pitch yaw", 7: "x y z qx qy qz qw", 8: "x y z qx qy qz qw width"}


def state_names(widths: dict[str, int], reading: Reading) -> list[str]:
    """The arrays that hold the pose. `widths` gives each array's values a frame."""
    if reading.topic:
        return [meant(name, list(widths), "--topic") for name in reading.topic.split(",")]
    fitting = [name for name, width in widths.items() if width == len(reading.columns or ()) and "action" not in name]
    if len(fitting) == 1:
        return fitting
    listed = [f"{name} ({width})" for name, width in widths.items() if 3 <= width <= MAX_LISTED * 2]
    raise UserError(
        f"does not say which of its fields is the tool's pose: {', '.join(listed[:MAX_LISTED]) or 'none could be'}. Pass it as "
        f"--topic NAME, or several as NAME,NAME, and name their values, as in --columns {EXAMPLES[8]}"
    )


def named_state(
    state: Floats, sources: list[str], names: list[str] | None, opening: Floats | None, reading: Reading
) -> tuple[dict[str | None, Track], list[str], dict[str, Field]]:
    """Each arm's rows, notes, and the state itself if some of it has no role. `opening` is a gripper's, from elsewhere."""
    width = state.shape[1]
    if not names or len(names) != width:
        example = EXAMPLES.get(width, EXAMPLES[7] + " _" * min(width - 7, MAX_LISTED))
        raise UserError(
            f"does not say what the {width} values of {' and '.join(sources)} are. If they hold the tool's pose, and not joint "
            f"angles, name each, with _ to skip one, as in --columns {example}"
        )
    columns = [column(name) for name in names]
    by_arm = roles_by_arm(columns, reading)
    arms, notes = tracks(dict(enumerate(state.T)), columns, by_arm, reading)
    if opening is not None:
        if opening.size != len(state):
            raise UserError(f"has {opening.size:,} gripper values for {len(state):,} frames. Pass a --gripper with one a frame")
        arms[next(iter(arms))] = next(iter(arms.values()))._replace(width_m=np.ravel(opening).astype(float))
    is_all_used = sum(map(len, by_arm.values())) == width
    return arms, notes, {} if is_all_used else {"+".join(sources).replace("/", "."): Field(state)}
