"""A robot is one MJCF and one config."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

ROBOTS = Path(__file__).parent / "robots"
DEFAULT_ROBOT = "go2_arx5"
TICK_S = 0.02


@dataclass(frozen=True)
class TargetLimits:
    lower: float
    upper: float
    slew_rad_s: float


@dataclass(frozen=True)
class KeepOut:
    """The wrist stays `margin_m` from the part of the base's midplane that is behind `front_m` and below `top_m`."""

    front_m: float
    top_m: float
    margin_m: float


@dataclass(frozen=True)
class RobotConfig:
    feet: list[str]
    """Sphere geoms, in the order front left, front right, rear left, rear right."""
    may_touch: list[str]
    """Bodies whose contacts with each other are harmless. Any other contact ends an episode."""
    wrist_reach_m: float
    """How far ahead of the base the wrist works best."""
    keep_out: KeepOut
    default_pose: dict[str, float]
    arm: dict[str, TargetLimits]
    ik_upper: dict[str, float]


def read_robot_config(name: str) -> RobotConfig:
    return msgspec.toml.decode((ROBOTS / f"{name}.toml").read_bytes(), type=RobotConfig)
