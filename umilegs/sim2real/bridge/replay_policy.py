"""A stand-in for a policy, to try the link with: it sends a recording, as chunks relative to the reported tool pose."""

import functools

import numpy as np

from umilegs.sim2real.bridge.server import Chunk, Observation
from umilegs.sim2real.runtime.sources import placed_at
from umilegs.trajectories.episode import OPEN_WIDTH_M, Episode, Floats
from umilegs.trajectories.poses import as_row, from_row
from umilegs.trajectories.relative import seen_from

CHUNK_TIMES_S = 0.05 * np.arange(32)


def chunk_of(script: Episode, time_s: float, tool_pose_w: Floats) -> Chunk:
    times_s = time_s + CHUNK_TIMES_S
    poses = seen_from(tool_pose_w, from_row(np.concatenate(script.at(times_s), 1)))
    return Chunk(CHUNK_TIMES_S, poses, script.width_at(times_s), is_last=time_s >= script.duration_s)


class ReplayPolicy:
    def __init__(self, episode: Episode) -> None:
        self.script_from = functools.lru_cache(4)(lambda start_w: placed_at(episode, np.array(start_w), OPEN_WIDTH_M))

    def __call__(self, seen: Observation) -> Chunk:
        script = self.script_from(tuple(as_row(seen.start_pose_w)))
        return chunk_of(script, seen.time_s, seen.tool_poses_w[-1])
