"""Does a controller stay up and follow an easy motion? One that was imported with a wrong setting does not."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.sim2real.replay import Replay, replay
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, Episode, minimum_jerk, rotation, wxyz

ROBOTS, MOTOR_DELAY_S = 3, 0.02  # The delay that UMI on Legs trains with
HEIGHT_M = 0.45  # At 0.3 m, the released cup controller sometimes brushes the head with its arm
MAX_ERROR_CM = 6.0  # Less than the mean error of a tool that stands anywhere still


@dataclass
class FirstTry:
    passed: bool
    robots: int
    failures: list[str]
    position_cm: float | None
    """The mean over the robots that stayed up."""


def easy_motion() -> Episode:
    """A circle of 10 cm radius in 4 s, clear of the head, with the tool tilted down a little."""
    times_s = np.linspace(0, 4, 201)
    angle = 2 * np.pi * minimum_jerk(times_s / times_s[-1])
    pos_w = np.c_[0.1 * (1 - np.cos(angle)), 0.1 * np.sin(angle), np.full(len(angle), HEIGHT_M)]
    return Episode(times_s, pos_w, np.tile(wxyz(Rotation.from_euler("y", 0.3) * rotation(LEVEL_TOOL_WXYZ)), (len(angle), 1)))


def first_try(controller: Path) -> FirstTry:
    """In MuJoCo, under motion capture."""
    trials = [replay(Replay(controller.resolve(), easy_motion(), (0, robot), MOTOR_DELAY_S, "mocap")) for robot in range(ROBOTS)]
    failures = [trial.failure for trial in trials if trial.failure]
    errors_m = [trial.ticks[:, 0].mean() for trial in trials if not trial.failure]
    position_cm = round(100 * float(np.mean(errors_m)), 2) if errors_m else None
    return FirstTry(not failures and position_cm is not None and position_cm < MAX_ERROR_CM, ROBOTS, failures, position_cm)
