"""A robot is one MJCF and one config."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from umilegs.errors import UserError

ROBOTS = Path(__file__).parent / "robots"
DEFAULT_ROBOT = "go2_arx5"
TICK_S = 0.02
LEG_JOINTS, ARM_JOINTS = 12, 6
JOINTS = LEG_JOINTS + ARM_JOINTS
LEGS, ARM = slice(LEG_JOINTS), slice(LEG_JOINTS, JOINTS)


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
    lying_pose: dict[str, float]
    """Folded up, so that nothing falls when the motors go slack."""
    arm: dict[str, TargetLimits]
    ik_upper: dict[str, float]


def model_path(name: str) -> Path:
    if name not in (known := sorted(path.stem for path in ROBOTS.glob("*.toml"))):
        raise UserError(f"there is no robot {name!r} in this umilegs, only {', '.join(known)}. Upgrade umilegs.")
    return ROBOTS / f"{name}.xml"


def read_robot_config(name: str) -> RobotConfig:
    return msgspec.toml.decode(model_path(name).with_suffix(".toml").read_bytes(), type=RobotConfig)
