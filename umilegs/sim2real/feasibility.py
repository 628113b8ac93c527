"""Whether, when and why the robot fails to follow each episode, and a stance that keeps it clear of a scene."""

import itertools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch

from umilegs.configs.challenge import NO_CHALLENGE, Challenge
from umilegs.configs.robot import TICK_S
from umilegs.envs.course import on_course, require_walk
from umilegs.envs.maths.algebra import length
from umilegs.envs.robot import Robot
from umilegs.errors import UserError
from umilegs.sim2real.replay import Replay, replay, replay_pool
from umilegs.sim2real.scene import Obstacles, Scene
from umilegs.trajectories.episode import Episode, Floats, rotation
from umilegs.trajectories.poses import angle_between, from_row, heading_of
from umilegs.wbc.exam import Exam
from umilegs.wbc.figures import LOST, TIPPED, Trial
from umilegs.wbc.loading import USUAL_STANCE, Controller, Stance

Cause = Literal["out of reach", "too fast", "too hard", "self-collision", "obstacle"]

MOST_ERROR_M, MOST_ERROR_RAD, LASTING_TICKS = 0.05, np.radians(15), 5
MOST_DEPTH_M = 0.02  # A tracker's error may put the fingertips this far into the floor
EASY_M_S, EASY_RAD_S, SLOWINGS = 0.2, 0.5, (2, 12)
BEFORE_S, AFTER_S = 1.5, 0.5
MARGIN_M, MOTOR_DELAY_S, MOST_CONFIRMATIONS = 0.02, 0.016, 4
FEW_ROBOTS, MANY_ROBOTS = 64, 512
STANCES = sorted(
    itertools.starmap(Stance, itertools.product((0, 0.45, -0.45, 0.85, -0.85, 1.25, -1.25), (0, 0.08, 0.15, -0.08), (0, 0.04))),
    key=lambda stance: abs(stance.aslant_rad) + 5 * abs(stance.back_m) + 16 * stance.crouch_m,
)


@dataclass
class Failure:
    time_s: float
    cause: Cause
    detail: str


@dataclass
class Judgement:
    trial: Trial
    failure: Failure | None
    stance: Stance = USUAL_STANCE
    avoided: Failure | None = None
    """What the usual stance runs into, if `stance` is another, confirmed in MuJoCo."""

    def placement_w(self) -> Floats | None:
        """The base's x, y and heading when the motion starts."""
        return np.r_[qpos[0, :2], heading_of(from_row(qpos[0, :7]))] if len(qpos := self.trial.qpos) else None

    def errors_at(self, times_s: Floats) -> Floats:
        """Metres and radians, infinite from a fall or a collision on. Shape (times, 2)."""
        ticks = self.trial.ticks if len(self.trial.ticks) else np.zeros((1, 2))
        errors = np.column_stack([np.interp(times_s, TICK_S * np.arange(1, len(ticks) + 1), ticks[:, i]) for i in range(2)])
        if self.trial.failure:
            errors[times_s >= TICK_S * len(self.trial.ticks)] = np.inf
        if self.failure and self.failure.cause == "obstacle":
            errors[times_s >= self.failure.time_s] = np.inf
        return errors


def is_crowded(robot: Robot, episode: Episode, trial: Trial, tick: int) -> bool:
    """Whether the controller was giving the target up to keep the wrist out of the body."""
    (pos_w,), (quat_w,) = episode.at([tick * TICK_S])
    wrist_w = pos_w + rotation(quat_w).apply(robot.wrist_in_tool[:3].tolist())
    wrist_b = rotation(trial.qpos[tick, 3:7]).inv().apply(wrist_w - trial.qpos[tick, :3])
    return bool(length(robot.way_out(torch.tensor(wrist_b, dtype=torch.float32))) > 0.01)


def failure_of(robot: Robot, episode: Episode, trial: Trial) -> Failure | None:
    """The first, as it looks at this speed."""
    tick = len(trial.ticks)
    if (sunk := episode.tool_pos_w[:, 2] < -MOST_DEPTH_M).any():
        depth_cm = -100 * episode.tool_pos_w[:, 2].min()
        return Failure(
            float(episode.times_s[sunk.argmax()]), "obstacle", f"the tool goes up to {depth_cm:.0f} cm below the floor"
        )
    missed = (trial.ticks[:, 0] > MOST_ERROR_M) | (trial.ticks[:, 1] > MOST_ERROR_RAD)
    if len(lasting := np.flatnonzero(np.convolve(np.r_[missed, 0], np.ones(LASTING_TICKS)) == LASTING_TICKS)):
        tick = int(lasting[0]) - LASTING_TICKS + 1
        worst_m, worst_rad = trial.ticks[tick:, :2].max(0)
        detail = f"the tool is up to {100 * worst_m:.0f} cm and {np.degrees(worst_rad):.0f} deg off"
        if not (trial.failure and missed[tick:].all()):  # Else the miss is only the onset of what ended the trial
            if is_crowded(robot, episode, trial, tick):
                return Failure(tick * TICK_S, "self-collision", f"the wrist would hit the body, so {detail}")
            return Failure(tick * TICK_S, "out of reach", detail)
    if not trial.failure:
        return None
    cause: Cause = "out of reach" if trial.failure in (LOST, TIPPED) else "self-collision"
    return Failure(tick * TICK_S, "obstacle" if "floor" in trial.failure else cause, trial.failure)


def slowed(episode: Episode, around_s: float) -> tuple[Episode, str]:
    """The stretch around a failure at an easy pace, and how fast it really is."""
    stretch = episode.between(around_s - BEFORE_S, around_s + AFTER_S).resampled(10)
    speed = 10 * np.linalg.norm(np.diff(stretch.tool_pos_w, axis=0), axis=1).max()
    spin = 10 * angle_between(stretch.tool_quat_w[1:], stretch.tool_quat_w[:-1]).max()
    slowing = np.clip(max(speed / EASY_M_S, spin / EASY_RAD_S), *SLOWINGS)
    return replace(stretch, times_s=slowing * stretch.times_s), f"at up to {speed:.1f} m/s and {np.degrees(spin):.0f} deg/s"


class Judge:
    def __init__(
        self, controller: Controller, episodes: list[Episode], scene: Scene | None, seed: int, challenge: Challenge = NO_CHALLENGE
    ) -> None:
        """The episodes' z is above the floor."""
        if scene and challenge.ground:
            raise UserError(f"a scene stands on a level floor, so it cannot be judged with a {challenge.ground}. Leave one out.")
        require_walk(episodes, challenge)
        self.challenge = challenge
        self.controller = controller
        self.episodes = [episode.poses_only() for episode in episodes]
        self.seed = seed
        self.exam = Exam.of(
            controller, FEW_ROBOTS if len(episodes) <= 2 * FEW_ROBOTS else MANY_ROBOTS, has_terrain=bool(challenge.ground)
        )
        self.robot = self.exam.robot
        self.obstacles = scene and Obstacles(self.robot, scene, np.concatenate([e.tool_pos_w for e in episodes]), MARGIN_M)

    def judge_all(self) -> list[Judgement]:
        judgements = self._play(self.episodes, [USUAL_STANCE] * len(self.episodes), self.challenge)
        failed = [(e, its.failure) for e, its in zip(self.episodes, judgements, strict=True) if its.failure]
        self._try_slowly(self._blame_challenge(failed) if self.challenge else failed)
        blocked = []
        for number, judgement in enumerate(judgements):
            hit = self._hit(judgement.trial, MARGIN_M)
            if hit and (judgement.failure is None or hit.time_s < judgement.failure.time_s):
                blocked += [number] * (judgement.failure is None)
                judgement.failure = hit
        for number, better in self._search(blocked).items():
            judgements[number] = replace(better, avoided=judgements[number].failure)
        return judgements

    def _play(self, episodes: list[Episode], stances: list[Stance], challenge: Challenge) -> list[Judgement]:
        # Played at the origin, since the simulator's floats are short.
        origins = [episode.tool_pos_w[0] * (1, 1, 0) for episode in episodes]
        trials = self.exam.play(
            [e.moved(None, -origin) for e, origin in zip(episodes, origins, strict=True)], self.seed, 0, stances, challenge
        )
        for trial, origin in zip(trials, origins, strict=True):
            trial.qpos = trial.qpos + np.r_[origin, np.zeros(trial.qpos.shape[1] - 3)]
        carried = [on_course(episode, challenge)[0] for episode in episodes]
        return [Judgement(t, failure_of(self.robot, e, t), s) for e, t, s in zip(carried, trials, stances, strict=True)]

    def _blame_challenge(self, failed: list[tuple[Episode, Failure]]) -> list[tuple[Episode, Failure]]:
        """A failure that goes away without the challenge was its doing. The others are returned."""
        unchallenged = self._play([episode for episode, _ in failed], [USUAL_STANCE] * len(failed), NO_CHALLENGE)
        for (_, failure), plain in zip(failed, unchallenged, strict=True):
            if plain.failure is None:
                failure.cause, failure.detail = "too hard", f"with {self.challenge}, {failure.detail}"
        return [(episode, failure) for episode, failure in failed if failure.cause != "too hard"]

    def _try_slowly(self, failed: list[tuple[Episode, Failure]]) -> None:
        """A failure that goes away at an easy pace was one of speed. One that stays shows its true cause."""
        stretches = [slowed(episode, failure.time_s) for episode, failure in failed]
        retried = self._play([stretch for stretch, _ in stretches], [USUAL_STANCE] * len(failed), NO_CHALLENGE)
        for (_, failure), (_, pace), slow in zip(failed, stretches, retried, strict=True):
            if slow.failure is None:
                failure.cause, failure.detail = "too fast", f"{pace}, {failure.detail}"
            elif failure.cause == "out of reach" != slow.failure.cause:
                failure.cause, failure.detail = slow.failure.cause, f"even played slowly, {slow.failure.detail}"

    def _hit(self, trial: Trial, margin_m: float) -> Failure | None:
        hit = self.obstacles and self.obstacles.first_hit(trial.qpos, margin_m, every=2 if margin_m else 1)
        return Failure(hit[0] * TICK_S, "obstacle", hit[1]) if hit else None

    def _search(self, blocked: list[int]) -> dict[int, Judgement]:
        """The mildest stance that clears the scene by the margin, and that MuJoCo confirms. Each round fills the fleet."""
        found: dict[int, Judgement] = {}
        untried, confirmations = STANCES[1:], dict.fromkeys(blocked, 0)
        with replay_pool() as pool:
            while blocked and untried:
                share = max(1, self.exam.robots // len(blocked))
                tries, untried = list(itertools.product(blocked, untried[:share])), untried[share:]
                played = self._play(
                    [self.episodes[number] for number, _ in tries], [stance for _, stance in tries], self.challenge
                )
                clear: dict[int, list[Judgement]] = {number: [] for number in blocked}
                for (number, _), judgement in zip(tries, played, strict=True):
                    clear[number] += [judgement] * (not judgement.failure and not self._hit(judgement.trial, MARGIN_M))
                while hopes := {n: clear[n].pop(0) for n in blocked if clear[n]}:
                    path = self.controller.path.resolve()
                    jobs = [
                        Replay(path, self.episodes[n], (self.seed, n), MOTOR_DELAY_S, "mocap", hope.stance, hope.placement_w())
                        for n, hope in hopes.items()
                    ]
                    jobs = [replace(job, challenge=self.challenge) for job in jobs]
                    for (number, hope), trial in zip(hopes.items(), pool.map(replay, jobs), strict=True):
                        confirmations[number] += 1
                        if not failure_of(self.robot, self.episodes[number], trial) and not self._hit(trial, 0):
                            found[number] = Judgement(trial, None, hope.stance)
                    blocked = [n for n in blocked if n not in found and confirmations[n] < MOST_CONFIRMATIONS]
        return found
