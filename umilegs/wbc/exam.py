"""Play whole episodes in the training simulator, with the actor's mean action. Roughness 0 is calm, under motion capture."""

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from umilegs.configs.robot import TICK_S
from umilegs.configs.settings import Settings
from umilegs.envs.motions import Motions
from umilegs.envs.robot import Robot
from umilegs.envs.task import SCORED_FROM_S, Assignment, Outcome
from umilegs.trajectories.episode import Episode
from umilegs.wbc.figures import COLUMNS, Trial
from umilegs.wbc.fleet import Fleet
from umilegs.wbc.ppo import make_actor

CPU = torch.device("cpu")


def restored_actor(observations: TensorDict, settings: Settings, networks: dict[str, Tensor]) -> torch.nn.Module:
    actor: torch.nn.Module = make_actor(observations, settings).mlp
    actor.load_state_dict({name.removeprefix("actor."): value for name, value in networks.items() if name.startswith("actor.")})
    return actor


@torch.no_grad()
def examine(
    robot: Robot,
    settings: Settings,
    networks: dict[str, Tensor],
    episodes: list[Episode],
    seed: int,
    roughness: float = 0,
) -> list[Trial]:
    torch.manual_seed(seed)
    motions = Motions(episodes, np.ones(len(episodes)), CPU)
    fleet = Fleet(robot, settings, motions, len(episodes))
    assigned = Assignment.unpack(fleet.assignments)
    assigned.first_row[:], assigned.last_row[:] = motions.first_rows, motions.last_rows
    assigned.is_exam[:], assigned.roughness[:] = 1, roughness
    observations = fleet.restart()
    actor = restored_actor(observations, settings, networks)
    rows = []
    for _ in range(int((SCORED_FROM_S + max(episode.duration_s for episode in episodes)) / TICK_S) + 3):
        observations, outcome = fleet.step(actor(observations["actor"]))
        rows.append(outcome)
    trials = []
    for outcomes in map(Outcome.unpack, torch.stack(rows, 1)):
        last = int((outcomes.fell + outcomes.timed_out).argmax())
        ticks = torch.stack([getattr(outcomes, column) for column in COLUMNS], 1)[: last + 1]
        trials.append(Trial(ticks[outcomes.playing[: last + 1] > 0].numpy(), "fell" if outcomes.fell[last] else None))
    return trials
