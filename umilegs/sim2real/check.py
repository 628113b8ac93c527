"""Does an exported controller work in a simulator that it did not learn in, on motions that it has not seen?"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from umilegs.configs.challenge import NO_CHALLENGE, Challenge
from umilegs.configs.settings import Settings, TaskSettings
from umilegs.envs.course import require_walk, walks
from umilegs.envs.motions import lay_on_surfaces
from umilegs.sim2real.replay import Replay, replay, replay_pool
from umilegs.sim2real.sections import Claim, Section, carries, claims_of, judged
from umilegs.trajectories.episode import Episode
from umilegs.trajectories.generator import generate_episodes
from umilegs.wbc.exam import Exam
from umilegs.wbc.figures import Figures, Trial, summarise
from umilegs.wbc.loading import BUNDLED, Controller

GENERATED_S, LONGEST_PIECE_S = 8.0, 20.0
DELAY_INSET_MS = 4  # Training goes this far beyond the delays that a robot is expected to have
SWEPT_DELAYS_MS = (4, 14, 24, 34)

MOST_POSITION_CM, MOST_ORIENTATION_DEG, LEAST_SURVIVAL_PERCENT = 2.0, 3.0, 90
MOST_HEAT, MOST_JITTER_MRAD = 900, 40
MOST_TRANSFER_RATIO, TRANSFER_SLACK_CM = 1.5, 0.3
LEAST_SWEEP_SURVIVAL_PERCENT = 60
SECTION_SHARE, MIN_SECTION_EPISODES = 5, 4  # A claim gets one in this many of the episodes
BUMP_HEIGHT_M, MOST_PHYSX_ROBOTS = 0.06, 200


@dataclass
class Verdict:
    controller: str
    passed: bool
    reasons: list[str]
    """Why it failed."""
    motions: str
    held_out: bool
    localiser: str
    mujoco: Figures
    training_simulator: Figures
    physx: Figures | None
    delay_sweep_ms: dict[int, Figures]
    uneven_ground: Figures
    failures: dict[str, int]
    bundled: Figures | None
    """The bundled controller on the same episodes, if asked for."""
    sections: list[Section]
    """The challenge that was asked for, if any, and then each thing that the controller claims."""


def choose_episodes(
    controller: Controller, recorded: list[Episode], settings: Settings, count: int, seed: int
) -> tuple[list[Episode], str, bool]:
    """Episodes, a description of them, and whether they are held out."""
    if not recorded:
        return (
            [e.between(0, GENERATED_S) for e in generate_episodes(count, seed, held_out=True)],
            "held-out generated motions",
            True,
        )
    seen = {*controller.description.training.recordings, *controller.description.training.outlines}
    unseen = [episode for episode in recorded if not {episode.fingerprint(), episode.outline()} & seen]
    pieces = [
        episode.poses_only().between(start_s, start_s + length_s)
        for episode in unseen or recorded
        for length_s in [episode.duration_s / np.ceil(episode.duration_s / LONGEST_PIECE_S)]
        for start_s in np.arange(0, episode.duration_s - length_s / 2, length_s)
    ]
    shuffled = [pieces[i] for i in np.random.default_rng(seed).permutation(len(pieces))]
    motions = f"{len(unseen)} held-out recording(s)" if unseen else f"{len(recorded)} recording(s) that it was trained on"
    return lay_on_surfaces(shuffled, count, settings.motions.surface_height_m, seed), motions, bool(unseen)


def expected_delays_s(task: TaskSettings) -> tuple[float, float]:
    least_ms, most_ms = task.motor_delay_ms
    inset_ms = min(DELAY_INSET_MS, (most_ms - least_ms) / 2)
    return (least_ms + inset_ms) / 1000, (most_ms - inset_ms) / 1000


def reasons_to_fail(mujoco: Figures, training: Figures, sweep: dict[int, Figures], physx: Figures | None = None) -> list[str]:
    """`sweep` holds the delays that must be survived."""
    error_cm, reasons = mujoco.position_cm.mean, []
    for where, figures in (("", mujoco), (" in PhysX", physx)):
        if figures and figures.survival_percent < LEAST_SURVIVAL_PERCENT:
            reasons.append(f"it survives {figures.survival_percent:.0f}% of episodes{where}, under {LEAST_SURVIVAL_PERCENT}%")
    for name, value, most, unit in (
        ("position error", error_cm, MOST_POSITION_CM, " cm"),
        ("orientation error", mujoco.orientation_deg.mean, MOST_ORIENTATION_DEG, " deg"),
        ("heat", mujoco.heat, MOST_HEAT, " (N m)^2"),
        ("jitter", mujoco.jitter_mrad, MOST_JITTER_MRAD, " mrad"),
    ):
        if value > most:
            reasons.append(f"{name} is {value:.2f}{unit}, over {most:g}")
    for worse, here, better, there in ((mujoco, "MuJoCo", training, "training"), (physx, "PhysX", mujoco, "MuJoCo")):
        if worse and (worse_cm := worse.position_cm.mean) > MOST_TRANSFER_RATIO * better.position_cm.mean + TRANSFER_SLACK_CM:
            reasons.append(f"it does not transfer: {worse_cm:.2f} cm in {here}, against {better.position_cm.mean:.2f} in {there}")
    reasons += [
        f"it survives {figures.survival_percent:.0f}% at {delay_ms} ms of motor delay, under {LEAST_SWEEP_SURVIVAL_PERCENT}%"
        for delay_ms, figures in sweep.items()
        if figures.survival_percent < LEAST_SWEEP_SURVIVAL_PERCENT
    ]
    return reasons


def check(
    controller: Controller,
    recorded: list[Episode],
    count: int,
    seed: int = 0,
    localiser: str = "mocap",
    compare: bool = False,
    in_physx: bool = False,
    challenge: Challenge = NO_CHALLENGE,
) -> tuple[Verdict, list[Trial]]:
    """The verdict, and the MuJoCo trials behind it."""
    exam = Exam.of(controller, count)
    episodes, motions, held_out = choose_episodes(controller, recorded, exam.settings, count, seed)
    delays_s = np.random.default_rng(seed).uniform(*expected_delays_s(exam.settings.task), count)
    path = controller.path.resolve()
    groups: dict[int | str, list[Replay]] = {
        name: [Replay(played, episodes[i], (seed, i), delays_s[i], localiser) for i in range(count)]
        for name, played in ({"own": path} | ({"bundled": BUNDLED} if compare else {})).items()
    }
    swept = range(0, count, min(max(count // 6, 1), 6))
    for delay_ms in SWEPT_DELAYS_MS:
        groups[delay_ms] = [Replay(path, episodes[i], (seed, i), delay_ms / 1000, localiser) for i in swept]
    groups["uneven"] = [replace(job, bump_height_m=BUMP_HEIGHT_M) for job in groups["own"][::2]]
    claims = claims_of(controller, episodes[:: max(count // max(count // SECTION_SHARE, MIN_SECTION_EPISODES), 1)], seed)
    if challenge:
        asked = carries(count, seed) if challenge.ground and not recorded else episodes
        require_walk(asked, challenge)
        asked = [episode for episode in asked if walks(episode) or not challenge.ground]
        claims.insert(0, Claim(f"{challenge} (as asked)", asked, {"challenge": challenge}))
    for claim in claims:
        groups[claim.name] = [
            replace(job, episode=e, **claim.conditions) for job, e in zip(groups["own"], claim.episodes, strict=False)
        ]

    # First, so that a missing SAPIEN is found before any wait.
    physx = summarise(Exam.of(controller, min(count, MOST_PHYSX_ROBOTS), "physx").play(episodes, seed)) if in_physx else None
    with replay_pool() as pool:
        running = {name: pool.map(replay, jobs) for name, jobs in groups.items()}
        training = summarise(exam.play(episodes, seed))
        trials = {name: list(results) for name, results in running.items()}
    mujoco = summarise(trials["own"])
    sweep = {delay_ms: summarise(trials[delay_ms]) for delay_ms in SWEPT_DELAYS_MS}
    least_ms, most_ms = exam.settings.task.motor_delay_ms
    required = {delay_ms: figures for delay_ms, figures in sweep.items() if least_ms - DELAY_INSET_MS <= delay_ms <= most_ms}
    reasons = reasons_to_fail(mujoco, training, required, physx)
    sections = [judged(claim, trials[claim.name]) for claim in claims]
    reasons += [f"with {section.name}, {reason}" for section in sections for reason in section.reasons]
    failures = dict(Counter(trial.failure for trial in trials["own"] if trial.failure).most_common())
    bundled = summarise(trials["bundled"]) if compare else None
    figures = mujoco, training, physx, sweep, summarise(trials["uneven"])
    verdict = Verdict(
        str(controller.path), not reasons, reasons, motions, held_out, localiser, *figures, failures, bundled, sections
    )
    return verdict, trials["own"]
