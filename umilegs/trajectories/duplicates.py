"""Episodes that are copies of each other, even after a trip through another format."""

import numpy as np
from scipy.spatial import KDTree

from umilegs.trajectories.episode import Episode, Floats

MAX_ROUNDING = 2e-5  # Of metres and quaternions, in float32 or in text with five decimals
WEIGHTS = np.sqrt([2, 3, 5, 7, 11, 13, 17]) / 10  # Any numbers will do that no symmetry of a motion cancels
MAX_RESAMPLING_ERROR = (0.003,) * 3 + (0.01,) * 4  # Of metres and quaternions: no two takes by hand stay so close
SAMPLED_TIMES_S, MAX_SAMPLED_GAP_M, NEIGHBOURS = (0, 0.5, 1, 2, 4, 8, np.inf), 0.02, 4


def summary_of(episode: Episode) -> float:
    """One number that copies share, to within their rounding."""
    rows = slice(None, None, 1 + len(episode.times_s) // 16)
    return len(episode.times_s) + float((np.hstack([episode.tool_pos_w[rows], abs(episode.tool_quat_w[rows])]) @ WEIGHTS).mean())


def is_copy(episode: Episode, other: Episode) -> bool:
    if len(episode.times_s) != len(other.times_s) or abs(episode.tool_pos_w - other.tool_pos_w).max() > MAX_ROUNDING:
        return False
    sign = np.sign(episode.tool_quat_w[0] @ other.tool_quat_w[0])
    return bool(abs(episode.tool_quat_w - sign * other.tool_quat_w).max() <= MAX_ROUNDING)


def values_at(times_s: Floats | tuple[float, ...], episode: Episode, values: Floats) -> Floats:
    """Unlike Episode.at, it bears times that do not increase."""
    return np.column_stack([np.interp(times_s, episode.times_s, column) for column in values.T])


def is_resampled_copy(episode: Episode, other: Episode) -> bool:
    coarse, fine = sorted((episode, other), key=lambda each: len(each.times_s))
    step_s = coarse.duration_s / (len(coarse.times_s) - 1)
    if len(coarse.times_s) == len(fine.times_s) or abs(coarse.duration_s - fine.duration_s) > step_s:
        return False
    sign = np.sign(coarse.tool_quat_w[0] @ fine.tool_quat_w[0])
    expected = values_at(coarse.times_s, fine, np.c_[fine.tool_pos_w, sign * fine.tool_quat_w])
    return bool((abs(np.c_[coarse.tool_pos_w, coarse.tool_quat_w] - expected) <= MAX_RESAMPLING_ERROR).all())


def resampled_originals(episodes: dict[int, Episode]) -> dict[int, int]:
    """As `originals`, for copies at another rate. Each episode is compared with its few nearest alone."""
    numbers, first_of = list(episodes), dict[int, int]()
    samples = np.nan_to_num([values_at(SAMPLED_TIMES_S, each, each.tool_pos_w).ravel() for each in episodes.values()])
    _, nearest = KDTree(samples).query(samples, NEIGHBOURS, p=np.inf, distance_upper_bound=MAX_SAMPLED_GAP_M)
    for place, number in enumerate(numbers):
        earlier = (numbers[other] for other in sorted(nearest[place].tolist()) if other < place)
        first_of[number] = next((first_of[n] for n in earlier if is_resampled_copy(episodes[n], episodes[number])), number)
    return first_of


def exact_originals(episodes: list[Episode]) -> list[int]:
    summaries = [summary_of(episode) for episode in episodes]
    groups: list[list[int]] = []
    near: list[list[int]] = []
    for number in np.argsort(summaries).tolist():
        near = [group for group in near if summaries[number] - summaries[group[0]] <= MAX_ROUNDING * WEIGHTS.sum()]
        if group := next((group for group in near if is_copy(episodes[group[0]], episodes[number])), None):
            group.append(number)
        else:
            groups.append([number])
            near.append(groups[-1])
    first_of = {number: first for group in groups for first in [min(group)] for number in group}
    return [first_of[number] for number in range(len(episodes))]


def originals(episodes: list[Episode]) -> list[int]:
    """For each episode, the number of the first one with the same poses. That is its own, unless it is a copy."""
    exact = exact_originals(episodes)
    if len({len(episode.times_s) for episode in episodes}) < 2:
        return exact
    first_of = resampled_originals({number: episodes[number] for number in sorted(set(exact))})
    return [first_of[number] for number in exact]
