"""What a user can say about a recording that its file does not."""

from dataclasses import dataclass
from typing import Literal

METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


@dataclass(frozen=True)
class Reading:
    rate: float | None = None
    columns: list[str] | None = None
    quaternion: Literal["wxyz", "xyzw"] | None = None
    length_unit: str | None = None
    time_unit: str | None = None
    up: Literal["x", "y", "z"] = "z"
    tool_axes: Literal["umi", "x-forward"] = "umi"
    tool_offset: tuple[float, float, float] | None = None
    skip_faulty: bool = False
