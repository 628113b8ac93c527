"""A robot is one MJCF and one config."""

from dataclasses import dataclass
from pathlib import Path

ROBOTS = Path(__file__).parent / "robots"
DEFAULT_ROBOT = "go2_arx5"
TICK_S, SUBSTEPS = 0.02, 4
SUBSTEP_S = TICK_S / SUBSTEPS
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


@dataclass(frozen=True)
class RobotFiles:
    """All of a robot. Runs, controllers and logs each carry a copy, so they open wherever they are taken."""

    mjcf: str
    config: RobotConfig


def bundled_robots() -> list[str]:
    return sorted(path.stem for path in ROBOTS.glob("*.toml"))
