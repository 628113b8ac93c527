"""Lay a chosen piece of ground across a motion's path, and carry the motion over it."""

import math
from dataclasses import replace

import numpy as np
import torch

from umilegs.configs.challenge import Challenge
from umilegs.envs.robot import as_tensor
from umilegs.envs.targets import Carriage
from umilegs.envs.terrain import EDGES, Terrain, laid_out
from umilegs.errors import UserError
from umilegs.trajectories.episode import Episode, Floats
from umilegs.trajectories.poses import tool_heading_of

BODY_BEHIND_TOOL_M, FIRST_EDGE_M = 0.7, 0.8  # The edge is that far from where the body starts
MIN_WALK_M = 1.0
KERB_M, STAIR_M, STAIRS, RAMP_M = 1.0, 0.3, 4, 1.5
CARRIAGE = Carriage(torch.ones(()), behind_m=torch.tensor(0.4), window_m=torch.tensor(0.8), squeeze=torch.zeros(()))


def furthest_w(episode: Episode) -> Floats:
    travel_w = (episode.tool_pos_w - episode.tool_pos_w[0]) * (1, 1, 0)
    return travel_w[np.linalg.norm(travel_w, axis=1).argmax()]


def walks(episode: Episode) -> bool:
    return bool(np.linalg.norm(furthest_w(episode)) >= MIN_WALK_M)


def require_walk(episodes: list[Episode], challenge: Challenge) -> None:
    if challenge.ground and not any(map(walks, episodes)):
        raise UserError(f"no episode travels {MIN_WALK_M:g} m, so none would reach the {challenge.ground}. Leave the ground out.")


def on_course(episode: Episode, challenge: Challenge) -> tuple[Episode, Terrain]:
    """The episode as someone would make it who walked over that ground. One that stays put is left on the floor."""
    if not challenge.ground or not walks(episode):
        return episode, Terrain.zeros()
    heading, travel_w = tool_heading_of(episode.tool_quat_w[0]), furthest_w(episode)
    across_w = travel_w / np.linalg.norm(travel_w)
    edge_w = (
        episode.tool_pos_w[0] - BODY_BEHIND_TOOL_M * np.array([np.cos(heading), np.sin(heading), 0]) + FIRST_EDGE_M * across_w
    )
    size, there_and_back = challenge.ground_size, as_tensor([1, -1] + [0] * (EDGES - 2))
    run_m, rises_m, bends = {
        "step": (KERB_M, size * torch.eye(EDGES)[0], torch.zeros(EDGES)),
        "kerb": (KERB_M, size * there_and_back, torch.zeros(EDGES)),
        "stairs": (STAIR_M, size * (torch.arange(EDGES) < STAIRS), torch.zeros(EDGES)),
        "ramp": (RAMP_M, torch.zeros(EDGES), math.tan(math.radians(size)) * there_and_back),
    }[challenge.ground]
    terrain = laid_out(as_tensor(edge_w), as_tensor(across_w), torch.full((EDGES - 1,), run_m), rises_m, bends)
    carried_w = CARRIAGE.over(terrain, as_tensor(episode.tool_pos_w), as_tensor(episode.tool_quat_w))
    return replace(episode, tool_pos_w=carried_w.double().numpy()), terrain


def wall_at(point_w: Floats, inward_w: Floats) -> Terrain:
    """A step too high to climb."""
    return laid_out(as_tensor(point_w), as_tensor(inward_w), torch.ones(EDGES - 1), 0.6 * torch.eye(EDGES)[0], torch.zeros(EDGES))
