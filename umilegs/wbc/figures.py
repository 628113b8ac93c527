"""How well a controller did, summarised the same way whichever simulator it ran in."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest

from umilegs.trajectories.episode import Floats

COLUMNS = ("position_error_m", "angle_error_rad", "target_speed_m_s", "power_w", "heat", "jitter_rad")
LOST, TIPPED = "the tool lost its target", "it tipped over"


@dataclass
class Trial:
    ticks: Floats
    """A row of COLUMNS for each tick of the motion itself."""
    failure: str | None
    qpos: Floats
    """MuJoCo's joint positions, the base's pose first, at those ticks."""
    pressing_n: float = 0.0
    """The 95th percentile of the hand's force on a wall, where there is one."""


@dataclass
class Error:
    mean: float
    p95: float
    fastest_tenth: float


@dataclass
class Figures:
    """All but survival cover the episodes that the robot survived, and are NaN if there were none."""

    episodes: int
    survival_percent: float
    survival_interval: tuple[float, float]
    """95% Wilson interval."""
    position_cm: Error
    orientation_deg: Error
    power_w: float
    heat: float
    jitter_mrad: float


def wilson_percent(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval."""
    low, high = binomtest(successes, trials).proportion_ci(method="wilson")
    return 100 * float(low), 100 * float(high)


def summarise(trials: list[Trial]) -> Figures:
    survived = [trial.ticks for trial in trials if trial.failure is None]
    rows = np.concatenate([*survived, np.empty((0, len(COLUMNS)))])
    position, angle, speed, power, heat, jitter = (rows if len(rows) else np.full((1, len(COLUMNS)), np.nan)).T
    fastest = np.argsort(-speed)[: max(1, len(speed) // 10)]

    def error(values: Floats) -> Error:
        return Error(float(values.mean()), float(np.percentile(values, 95)), float(values[fastest].mean()))

    return Figures(
        episodes=len(trials),
        survival_percent=100 * len(survived) / len(trials),
        survival_interval=wilson_percent(len(survived), len(trials)),
        position_cm=error(100 * position),
        orientation_deg=error(np.degrees(angle)),
        power_w=float(power.mean()),
        heat=float(heat.mean()),
        jitter_mrad=1000 * float(jitter.mean()),
    )
