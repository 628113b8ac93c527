"""The parts of the check that hold a controller to what it claims: ground, force, loads, pace, and a robot as built."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.challenge import Challenge, GroundKind
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, Episode, Floats, minimum_jerk
from umilegs.trajectories.generator import generate_episode
from umilegs.wbc.figures import Figures, Trial, summarise
from umilegs.wbc.loading import WALKING_M_S, Controller

MIN_SURVIVAL_PERCENT, MAX_POSITION_CM, MAX_ORIENTATION_DEG = 75, 3.0, 4.0
WALL_LIMIT_N, MAX_PRESSING_N, WALL_M = 20.0, 27.0, 0.2


@dataclass
class Claim:
    name: str
    episodes: list[Episode]
    conditions: dict[str, Any] = field(default_factory=dict)
    """Fields of each episode's Replay."""


@dataclass
class Section:
    name: str
    figures: Figures
    pressing_n: float | None
    """The 95th percentile of the force on a wall, averaged over the episodes."""
    reasons: list[str]
    """Why it failed."""


def straight(rng: np.random.Generator, times_s: Floats, ahead_m: Floats, heights_m: tuple[float, float]) -> Episode:
    """A level tool that moves along its fingers, on a random heading."""
    level = Episode(times_s, np.outer(ahead_m, (1, 0, 0)), np.tile(LEVEL_TOOL_WXYZ, (len(times_s), 1)))
    return level.moved(Rotation.from_euler("z", rng.uniform(-np.pi, np.pi)), (0, 0, rng.uniform(*heights_m)))


def carry(rng: np.random.Generator, speed_m_s: float, length_m: float = 3.0) -> Episode:
    times_s = np.arange(0, length_m / speed_m_s + 1.5, 0.02)
    underway = minimum_jerk((np.minimum(times_s, times_s[-1] - times_s) / 1.5).clip(0, 1))
    return straight(rng, times_s, np.cumsum(speed_m_s * 0.02 * underway), (0.4, 0.6))


def there_and_back(rng: np.random.Generator, stroke_m: float, heights_m: tuple[float, float]) -> Episode:
    times_s = np.arange(0, 7, 0.02)
    return straight(rng, times_s, stroke_m * minimum_jerk((np.minimum(times_s, 7 - times_s) / 2.5).clip(0, 1)), heights_m)


def carries(count: int, seed: int) -> list[Episode]:
    rng = np.random.default_rng([seed, 1])
    return [carry(rng, rng.uniform(0.3, 0.55)) for _ in range(count)]


def claims_of(controller: Controller, usual: list[Episode], seed: int) -> list[Claim]:
    """One for each claim, with as many episodes as `usual`."""
    claims, count, rng = controller.description.claims, len(usual), np.random.default_rng([seed, 2])
    step_m, slope_deg = round(claims.step_m, 2), round(claims.slope_deg)
    grounds: list[tuple[GroundKind, float]] = [("kerb", step_m), ("stairs", step_m), ("stairs", -step_m)]
    grounds += [("ramp", slope_deg), ("ramp", -slope_deg)]
    challenges = [(Challenge(ground=kind, ground_size=size), carries(count, seed)) for kind, size in grounds if size]
    if claims.pull_n:
        challenges.append((Challenge(drag_n=round(claims.pull_n)), [there_and_back(rng, -0.4, (0.3, 0.65)) for _ in usual]))
    if claims.load_kg:
        challenges.append(
            (Challenge(load_kg=round(claims.load_kg, 2)), [generate_episode(rng, "carry").between(0, 8) for _ in usual])
        )
    made = [Claim(str(challenge), episodes, {"challenge": challenge}) for challenge, episodes in challenges]
    if claims.pace_m_s > WALKING_M_S:
        made.append(Claim(f"a carry at {claims.pace_m_s:g} m/s", [carry(rng, claims.pace_m_s, 6) for _ in usual]))
    if controller.feels_force:
        episodes = [there_and_back(rng, WALL_M + 0.15, (0.25, 0.5)) for _ in usual]
        made.append(
            Claim(f"a wall, with a {WALL_LIMIT_N:g} N limit", episodes, {"wall_m": WALL_M, "force_limit_n": WALL_LIMIT_N})
        )
    if claims.as_built:
        made.append(Claim("a robot as built", usual, {"as_built": True}))
    return made


def judged(claim: Claim, trials: list[Trial]) -> Section:
    figures, reasons = summarise(trials), []
    if figures.survival_percent < MIN_SURVIVAL_PERCENT:
        reasons.append(f"it survives {figures.survival_percent:.0f}%, under {MIN_SURVIVAL_PERCENT}%")
    pressing_n = float(np.mean([trial.pressing_n for trial in trials])) if "wall_m" in claim.conditions else None
    if pressing_n is None:
        bars = [("position error", figures.position_cm.mean, MAX_POSITION_CM, "cm")]
        bars.append(("orientation error", figures.orientation_deg.mean, MAX_ORIENTATION_DEG, "deg"))
    else:
        bars = [("the force", pressing_n, MAX_PRESSING_N, "N")]
    reasons += [f"{name} is {value:.2f} {unit}, over {most:g}" for name, value, most, unit in bars if value > most]
    return Section(claim.name, figures, pressing_n, reasons)
