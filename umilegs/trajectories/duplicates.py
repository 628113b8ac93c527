"""Episodes that are copies of each other, even after a trip through another format."""

import numpy as np

from umilegs.trajectories.episode import Episode

MAX_ROUNDING = 2e-5  # Of metres and quaternions, in float32 or in text with five decimals
WEIGHTS = np.sqrt([2, 3, 5, 7, 11, 13, 17]) / 10  # Any numbers will do that no symmetry of a motion cancels


def summary_of(episode: Episode) -> float:
    """One number that copies share, to within their rounding."""
    rows = slice(None, None, 1 + len(episode.times_s) // 16)
    return len(episode.times_s) + float((np.hstack([episode.tool_pos_w[rows], abs(episode.tool_quat_w[rows])]) @ WEIGHTS).mean())


def is_copy(episode: Episode, other: Episode) -> bool:
    if len(episode.times_s) != len(other.times_s) or abs(episode.tool_pos_w - other.tool_pos_w).max() > MAX_ROUNDING:
        return False
    sign = np.sign(episode.tool_quat_w[0] @ other.tool_quat_w[0])
    return bool(abs(episode.tool_quat_w - sign * other.tool_quat_w).max() <= MAX_ROUNDING)


def originals(episodes: list[Episode]) -> list[int]:
    """For each episode, the number of the first one with the same poses. That is its own, unless it is a copy."""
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
