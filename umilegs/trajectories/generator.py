"""Seeded household motions. A person stands or walks about, while their hand moves relative to where they stand."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from umilegs.configs.robot import TICK_S
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, LOWEST_TOOL_M, Episode, Floats, minimum_jerk, with_continuous_sign

DURATION_S = 14.0
TIMES_S = np.arange(round(DURATION_S / TICK_S) + 1) * TICK_S
WRIST_TO_TOOL_M, BODY_BEHIND_TOOL_M = 0.3, 0.7
WRIST_HEIGHT_M = (0.14, 0.78)
X, Y, Z, ROLL, PITCH, YAW = range(6)  # A hand pose. Positive pitch points the fingers down

Move = tuple[float, Floats]  # Seconds, and the pose that they end at


def hand_pose(rng: Generator, spread: float, heights_m: tuple[float, float] = (LOWEST_TOOL_M, 0.85)) -> Floats:
    """A pose whose wrist is neither on the floor nor overhead."""
    height = heights_m[0] + (heights_m[1] - heights_m[0]) * rng.random() ** 1.4
    lowest, highest = np.arcsin(((np.array(WRIST_HEIGHT_M) - height) / WRIST_TO_TOOL_M).clip(-0.55, 0.985))
    x, y, roll, yaw = spread * rng.uniform(-1, 1, 4) * [0.3, 0.4, 1.2 if rng.random() < 0.15 else 0.5, 0.8]
    pitch = rng.triangular(lowest, np.clip(0.5, lowest, highest), highest)
    return np.array([x, y, height, roll, pitch, yaw])


def move(start: Floats, end: Floats, speed_m_s: float) -> Move:
    change = end - start
    return max(float(np.linalg.norm(change[:3])) / speed_m_s, np.abs(change[3:]).max() / (2.5 * speed_m_s), 0.3), end


def reach(rng: Generator, start: Floats, spread: float) -> list[Move]:
    end = start + rng.choice([0.3, 0.6, 1, 1]) * (hand_pose(rng, spread) - start)
    return [move(start, end, rng.uniform(0.12, 0.55))] + [(rng.uniform(0.1, 1), end)] * (rng.random() < 0.35)


def wipe(rng: Generator, start: Floats, spread: float) -> list[Move]:
    """Back and forth, as in wiping, stirring or shaking."""
    far = start + rng.uniform(0.2, 0.8) * (hand_pose(rng, spread) - start) * ([1, 1, 0, 0.3, 0, 0.3] if rng.random() < 0.6 else 1)
    speed = rng.uniform(0.2, 0.55)
    return [move(start, far, speed), move(far, start, speed)] * rng.integers(1, 4)


def push(rng: Generator, start: Floats, spread: float) -> list[Move]:
    """A slow, straight stroke near the floor."""
    behind = hand_pose(rng, spread, (LOWEST_TOOL_M, 0.25))
    ahead = behind + rng.uniform(0.1, 0.45) * np.array([np.cos(behind[YAW]), np.sin(behind[YAW]), 0, 0, 0, 0])
    return [move(start, behind, 0.35), move(behind, ahead, rng.uniform(0.1, 0.3))]


def toss(rng: Generator, start: Floats, spread: float) -> list[Move]:
    """Pick up, draw back, and swing up and away at a peak of 1.3 to 3.4 m/s."""
    aim = rng.uniform(-0.5, 0.5) * spread

    def along_aim(forward: tuple[float, float], height: tuple[float, float], pitch: tuple[float, float]) -> Floats:
        distance = rng.uniform(*forward)
        return np.array([distance * np.cos(aim), distance * np.sin(aim), rng.uniform(*height), 0, rng.uniform(*pitch), aim])

    pick = hand_pose(rng, 0.5, (LOWEST_TOOL_M, 0.2))
    back = along_aim((-0.32, -0.05), (0.12, 0.45), (0.3, 1))
    release = along_aim((0.1, 0.42), (0.45, 0.8), (-0.55, 0.1))
    swing_s = max(0.35, 1.875 * float(np.linalg.norm((release - back)[:3])) / rng.uniform(1.3, 3.4))
    picking = [move(start, pick, rng.uniform(0.25, 0.5)), (0.25, pick)] * (rng.random() < 0.6)
    drawing_back = move(pick if picking else start, back, rng.uniform(0.25, 0.5))
    return [*picking, drawing_back, (swing_s, release), (rng.uniform(0.1, 0.6), release)]


def hold(rng: Generator, start: Floats, spread: float) -> list[Move]:
    return [(rng.uniform(1, 4), start)]


def played(start: Floats, next_moves: Callable[[Floats], list[Move]]) -> Floats:
    """Minimum-jerk moves, one after another until the episode is full. Shape (frames, len(start))."""
    ends_s, poses = [0.0], [start]
    while ends_s[-1] <= DURATION_S:
        for seconds, pose in next_moves(poses[-1]):
            ends_s.append(ends_s[-1] + seconds)
            poses.append(pose)
    index, share = np.divmod(np.interp(TIMES_S, ends_s, np.arange(len(ends_s))), 1)
    return np.array(poses)[index.astype(int)] + minimum_jerk(share)[:, None] * np.diff(poses, axis=0)[index.astype(int)]


def walk(rng: Generator) -> Floats:
    """Where the hand's rest point goes, as x, y and heading: forward, backward, sideways and turning."""
    # A person turns about a point behind their hand; a knob turns about the hand, and a door about a point beyond it.
    pivot_behind_m = rng.uniform(0.3, 0.8) if rng.random() < 0.6 else rng.uniform(-0.3, 0.3)

    def next_pace(_: Floats) -> list[Move]:
        pace = rng.uniform([-0.8, -0.55, -0.95], [0.9, 0.55, 0.95]) * (rng.random(3) < [0.65, 0.4, 0.45])
        body_sideways_m_s = pace[1] + (pivot_behind_m - BODY_BEHIND_TOOL_M) * pace[2]
        pace /= max(1, np.hypot(pace[0] / 0.9, body_sideways_m_s / 0.55))
        return [(rng.uniform(0.8, 3), pace), (rng.uniform(0.1, 2), pace)]

    return travelled(next_pace, pivot_behind_m)


def travelled(next_pace: Callable[[Floats], list[Move]], pivot_behind_m: float, underway: Floats | float = 1.0) -> Floats:
    forward, sideways, turning = played(np.zeros(3), next_pace).T * TICK_S * underway
    heading = np.cumsum(turning)
    place = np.cumsum((forward + 1j * (sideways + pivot_behind_m * turning)) * np.exp(1j * heading))
    return np.stack([place.real, place.imag, heading], 1)


def unsteadiness(rng: Generator) -> Floats:
    """A real hand's sway and tremor, and a tracker's noise."""
    frequency_hz = np.fft.rfftfreq(1024, TICK_S)[:, None]
    spectrum = rng.normal(size=(len(frequency_hz), 12)).view(complex) / (1 + (frequency_hz / rng.uniform(0.7, 2)) ** 2)
    sway = np.fft.irfft(spectrum, axis=0)[: len(TIMES_S)]
    size = np.repeat(rng.random(2) * [0.006, 0.04], 3)
    return size * (sway / sway.std() + 0.05 * rng.normal(size=sway.shape))


def pull(rng: Generator, start: Floats, spread: float) -> list[Move]:
    """Take a handle at any height, and draw it along the fingers and back, as with a drawer."""
    height, yaw = rng.uniform(0.2, 1.0), spread * rng.uniform(-0.5, 0.5)
    tilt = np.clip((1 - height) * 2, 0.2, 1) * rng.uniform([-0.3, -0.15], [0.3, 0.3]) * (rng.random() < 0.6)
    shut = np.array([*start[:2] + rng.uniform(-0.15, 0.15, 2), height, *tilt, yaw])
    out = shut - rng.uniform(0.15, 0.55) * np.array(
        [np.cos(yaw), np.sin(yaw), 0, 0, 0, rng.uniform(-1, 1) * (rng.random() < 0.3)]
    )
    strokes = [(a, b, rng.uniform(0.08, 0.3), rng.uniform(0.1, 1.2)) for a, b in [(shut, out), (out, shut)] * 2]
    return [move(start, shut, 0.4)] + [step for a, b, speed, wait_s in strokes for step in (move(a, b, speed), (wait_s, b))]


def reach_high(rng: Generator, start: Floats, spread: float) -> list[Move]:
    """Handles and shelves, up to where the arm runs out."""
    wrist_m, pitch = rng.uniform(0.65, 1.05), rng.triangular(-0.4, 0, 1.1)
    pitch = min(pitch, 0.1 + 4 * (1.05 - wrist_m))
    x, y, roll, yaw = spread * rng.uniform(-1, 1, 4) * [0.35, 0.3, 0.6, 0.7]
    end = np.array([x, y, wrist_m - WRIST_TO_TOOL_M * np.sin(pitch), roll, pitch, yaw])
    return [move(start, end, rng.uniform(0.1, 0.4))] + [(rng.uniform(0.2, 1.2), end)] * (rng.random() < 0.5)


def flail(rng: Generator, start: Floats, spread: float) -> list[Move]:
    """What a confused policy asks for: anywhere, overhead and behind included, and any way round."""
    end = rng.uniform([-1, -0.7, 0, -1.5 * spread, -1.4, -3], [0.6, 0.7, 1.35, 1.5 * spread, 1.7, 3])
    return [move(start, end, rng.uniform(0.4, 1.1))]


def trek(rng: Generator) -> Floats:
    """A long carry, mostly straight ahead, with a stop now and then."""
    bearing = rng.choice([0, np.pi, rng.uniform(-np.pi, np.pi)], p=[0.8, 0.08, 0.12])
    usual_m_s = rng.uniform(0.2, 0.75 if bearing == 0 else 0.5)

    def next_pace(_: Floats) -> list[Move]:
        speed = usual_m_s * rng.uniform(0.7, 1.2) * (rng.random() < 0.88)
        pace = np.array([speed * np.cos(bearing), speed * np.sin(bearing), rng.uniform(-0.25, 0.25) * (rng.random() < 0.3)])
        return [(rng.uniform(0.8, 1.6), pace), (rng.uniform(0.5, 4 if speed else 1.5), pace)]

    return travelled(next_pace, BODY_BEHIND_TOOL_M)


def stride(rng: Generator) -> Floats:
    """A person's own pace, round corners, and coming to rest by the end."""

    def next_pace(_: Floats) -> list[Move]:
        pace = np.array([rng.uniform(0.9, 1.65), rng.uniform(-0.1, 0.1), rng.uniform(-1, 1) * (rng.random() < 0.55)])
        return [(rng.uniform(0.7, 1.5), pace), (rng.uniform(0.3, 2), pace)]

    stops_s = rng.uniform(0.6, 1) * DURATION_S
    underway = minimum_jerk((np.minimum(TIMES_S, stops_s - TIMES_S) / rng.uniform(1.2, 2.2)).clip(0, 1))
    return travelled(next_pace, rng.uniform(0.5, 0.8), underway)


class Kind(NamedTuple):
    share: float
    habits: dict[Callable[[Generator, Floats, float], list[Move]], float]  # How often it uses each hand move
    travel: Callable[[Generator], Floats] | None = None
    heights_m: tuple[float, float] = (LOWEST_TOOL_M, 0.85)  # Of its first pose
    spreads: tuple[float, float] = (0.3, 1)


KINDS = {
    "reach": Kind(0.3, {reach: 0.75, wipe: 0.25}),
    "carry": Kind(0.4, {reach: 0.45, hold: 0.55}, walk, spreads=(0.3, 0.6)),
    "push": Kind(0.1, {reach: 0.4, push: 0.6}),
    "toss": Kind(0.2, {reach: 0.3, toss: 0.7}),
}
DEMANDING_KINDS = {
    "trek": Kind(0.48, {reach: 0.2, hold: 0.8}, trek, spreads=(0.05, 0.45)),
    "pull": Kind(0.18, {pull: 1}, heights_m=(0.3, 0.85)),
    "high": Kind(0.11, {reach_high: 0.9, reach: 0.1}, heights_m=(0.5, 0.85)),
    "brisk": Kind(0.12, {reach: 0.1, hold: 0.9}, stride, (0.25, 0.7), (0.05, 0.35)),
    "wild": Kind(0.11, {flail: 1}),
}


def generate_episode(rng: Generator, name: str) -> Episode:
    kind = (KINDS | DEMANDING_KINDS)[name]
    spread, moves, chances = rng.uniform(*kind.spreads), list(kind.habits), list(kind.habits.values())
    hand = played(
        hand_pose(rng, spread, kind.heights_m), lambda pose: moves[rng.choice(len(moves), p=chances)](rng, pose, spread)
    )
    if rng.random() < 0.6:
        hand = hand + unsteadiness(rng)
    if kind.travel:
        x, y, heading = kind.travel(rng).T
        place = x + 1j * y + (hand[:, X] + 1j * hand[:, Y]) * np.exp(1j * heading)
        hand[:, X], hand[:, Y], hand[:, YAW] = place.real, place.imag, hand[:, YAW] + heading
    hand[:, Z] = hand[:, Z].clip(LOWEST_TOOL_M - 0.005)
    turn = Rotation.from_euler("xyz", hand[:, ROLL:]) * Rotation.from_quat(LEVEL_TOOL_WXYZ, scalar_first=True)
    return Episode(TIMES_S, hand[:, :3], with_continuous_sign(turn.as_quat(scalar_first=True)))


def generate_episodes(count: int, seed: int, held_out: bool = False, demanding_share: float = 0) -> list[Episode]:
    """Every kind in its share. No seed gives a held-out episode for training."""
    rng = np.random.default_rng([seed, held_out])
    groups = ((KINDS, 1 - demanding_share), (DEMANDING_KINDS, demanding_share))
    shares = {name: share * kind.share for kinds, share in groups for name, kind in kinds.items()}
    names = np.array(list(shares))[np.searchsorted(np.cumsum(list(shares.values())), (np.arange(count) + 0.5) / count)]
    return [generate_episode(rng, name) for name in names]
