"""A stand-in for a policy, to try the link with: it sends a recording, as chunks relative to the reported tool pose."""

import functools

import numpy as np

from umilegs.sim2real.bridge.server import Chunk, Observation
from umilegs.sim2real.runtime.sources import placed_at
from umilegs.trajectories.episode import OPEN_WIDTH_M, Episode
from umilegs.trajectories.poses import as_row, from_row
from umilegs.trajectories.relative import seen_from

CHUNK_TIMES_S = 0.05 * np.arange(32)


def chunk_of(script: Episode, seen: Observation, times_s: np.ndarray = CHUNK_TIMES_S) -> Chunk:
    poses_w = from_row(np.concatenate(script.at(seen.time_s + times_s), 1))
    is_last = seen.time_s >= script.duration_s
    return Chunk(times_s, seen_from(seen.tool_poses_w[-1], poses_w), script.width_at(seen.time_s + times_s), is_last)


class ReplayPolicy:
    def __init__(self, episode: Episode) -> None:
        self.script_from = functools.lru_cache(4)(lambda start_w: placed_at(episode, np.array(start_w), OPEN_WIDTH_M))

    def __call__(self, seen: Observation) -> Chunk:
        return chunk_of(self.script_from(tuple(as_row(seen.start_pose_w))), seen)
