"""What a user can say about a recording that its file does not."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, get_args

from umilegs.errors import UserError

METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
RADIANS = {"rad": 1.0, "deg": math.pi / 180}

Axis = Literal["x", "y", "z", "-x", "-y", "-z"]
# The order of the turns about x, y and z: about the fixed axes in lower case, and the moving ones in upper case, as in SciPy.
Angles = Literal["rotvec", "rpy", "xyz", "xzy", "yxz", "yzx", "zxy", "zyx", "XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"]
TOOL_AXES = {"umi": "z,y", "x-forward": "x,-z", "z-back": "-z,-y"}  # Those that point ahead and down
CHOICES: dict[str, Collection[str]] = {
    "quaternion": ("wxyz", "xyzw"),
    "up": get_args(Axis),
    "angles": get_args(Angles),
    "length_unit": METRES,
    "width_unit": METRES,
    "time_unit": SECONDS,
    "angle_unit": RADIANS,
}


@dataclass(frozen=True)
class Reading:
    """Each field is the command-line option of the same name. None leaves it to the file."""

    rate: float | None = None
    columns: list[str] | None = None
    quaternion: Literal["wxyz", "xyzw"] | None = None
    length_unit: str | None = None
    time_unit: str | None = None
    up: Axis | None = None
    tool_axes: str | None = None
    """A name from TOOL_AXES, or two axes as they are spelled there."""
    tool_offset: tuple[float, float, float] | None = None
    skip_faulty: bool = False
    angles: Angles | None = None
    angle_unit: str | None = None
    camera_tilt: float | None = None
    """Degrees by which the camera looks down at the fingers."""
    width_unit: str | None = None
    gripper_range: tuple[float, float] | None = None
    """The stored values of a closed and of an open gripper."""
    open_width: float | None = None
    """Metres between the fingers at the open end of `gripper_range`."""
    arm: str | None = None
    camera: str | None = None
    body: str | None = None
    topic: str | None = None
    gripper: str | None = None
    """The column, field, topic or joint that holds the gripper's opening."""

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise UserError(f"{name} cannot be {value!r}. Choose from: {', '.join(choices)}.")
        for name in ("rate", "open_width"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UserError(f"{name} cannot be {value!r}. Pass a number above 0.")
