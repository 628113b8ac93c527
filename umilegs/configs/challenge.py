"""What a motion can be played against, beyond an empty and level floor."""

from dataclasses import dataclass
from typing import Literal

from umilegs.errors import UserError

GroundKind = Literal["step", "kerb", "stairs", "ramp"]
MAX_STEP_M, MAX_SLOPE_DEG = 0.5, 45


@dataclass(frozen=True)
class Challenge:
    load_kg: float = 0.0
    """Taken up at the tool as the motion starts."""
    drag_n: float = 0.0
    """Resists the tool whichever way it goes, as a drawer does."""
    ground: GroundKind | None = None
    """Laid across the motion's path: one step, a kerb that is 1 m wide, four stairs of 0.3 m, or a ramp of 1.5 m."""
    ground_size: float = 0.0
    """Metres a step, or the ramp's degrees. A negative one goes down."""

    def __post_init__(self) -> None:
        most, unit = (MAX_SLOPE_DEG, "deg") if self.ground == "ramp" else (MAX_STEP_M, "m")
        if not abs(self.ground_size) <= most:
            raise UserError(f"the {self.ground} is {self.ground_size:g} {unit}. Keep it within {most:g} {unit}, up or down.")

    def __bool__(self) -> bool:
        return bool(self.load_kg or self.drag_n or self.ground)

    def __str__(self) -> str:
        size = f"{abs(self.ground_size):.3g} deg" if self.ground == "ramp" else f"{100 * abs(self.ground_size):.3g} cm"
        parts = {
            f"{self.load_kg:.3g} kg held": self.load_kg,
            f"{self.drag_n:.3g} N of drag": self.drag_n,
            f"{size} {self.ground} {'down' if self.ground_size < 0 else 'up'}": self.ground,
        }
        return ", ".join(words for words, is_there in parts.items() if is_there) or "an empty, level floor"


NO_CHALLENGE = Challenge()
