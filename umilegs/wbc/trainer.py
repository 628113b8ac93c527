"""One iteration of training: assign, roll out, learn. Everything in it follows from the seed, never from the clock."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor

from umilegs.configs.robot import TICK_S
from umilegs.configs.settings import Settings
from umilegs.envs.motions import Motions
from umilegs.envs.robot import Robot
from umilegs.envs.task import Assignment, Outcome
from umilegs.trajectories.episode import Episode
from umilegs.trajectories.generator import generate_episodes
from umilegs.wbc.controller import WholeBodyController
from umilegs.wbc.fleet import Fleet
from umilegs.wbc.networks import widened
from umilegs.wbc.ppo import SmoothPPO

REWARD_SCALE = 0.1  # Keeps values near one
FIRST_ROUGHNESS = 0.15
BAD_ERROR_M, FALL_BADNESS = 0.06, 100.0


@contextlib.contextmanager
def one_torch_thread() -> Iterator[None]:
    """Torch's idle threads spin, which would take their cores from the simulator's."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Trainer:
    def __init__(
        self, robot: Robot, settings: Settings, recorded: list[Episode], device: torch.device, prior_samples: int = 0
    ) -> None:
        """`prior_samples` is what a controller being fine-tuned has already been through."""
        self.settings, self.device, self.prior_samples = settings, device, prior_samples
        self.rank, self.ranks = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
        torch.manual_seed(settings.seed + self.rank)
        torch.backends.cuda.matmul.allow_tf32 = True
        self.robot, self.iteration = robot, 0
        generated = generate_episodes(settings.motions.generated, settings.seed, demanding_share=settings.motions.demanding_share)
        self.motions = Motions.for_training(generated, recorded, settings.motions, settings.seed, device)
        self.fleet = Fleet(WholeBodyController(robot, settings.controller), settings, self.motions, settings.ppo.robots)
        self.mean_errors = torch.ones(2, device=device)
        self._assign()
        self.observations = self.fleet.restart()
        self.ppo = SmoothPPO(self.observations, settings)
        if self.ranks > 1:
            self.ppo.broadcast_parameters()
        self.averaged_actor = copy.deepcopy(self.ppo.actor.mlp).requires_grad_(False)

    @property
    def samples(self) -> int:
        return self.iteration * self.settings.ppo.robots * self.settings.ppo.rollout_ticks * self.ranks

    def iterate(self) -> dict[str, Tensor]:
        """Returns figures that are still on the device."""
        ppo, settings = self.ppo, self.settings.ppo
        self._assign()
        with torch.no_grad():
            rows = []
            with one_torch_thread():
                for ppo.storage.step in range(settings.rollout_ticks):
                    self.observations, outcome = self.fleet.step(ppo.act(self.observations))
                    rows.append(outcome)
            outcomes = Outcome.unpack(torch.stack(rows))
            ppo.record(REWARD_SCALE * outcomes.reward, outcomes.fell + outcomes.timed_out, outcomes.timed_out, self.observations)
        ppo.most_rate.fill_(settings.learning_rate / (1 + self.samples / settings.learning_rate_samples))
        losses, optimiser = ppo.update()
        self.iteration += 1

        # Averaged weights are as precise as a run annealed to its end, wherever the run is stopped.
        share = max(1 / settings.averaging_iterations, min(1, 8 / self.iteration))
        torch._foreach_lerp_(list(self.averaged_actor.parameters()), [p.detach() for p in ppo.actor.mlp.parameters()], share)
        self.motions.note(outcomes.row, (outcomes.position_error_m / BAD_ERROR_M).clamp(max=2.0) + FALL_BADNESS * outcomes.fell)
        errors = torch.stack([outcomes.position_error_m.mean(), outcomes.angle_error_rad.mean()])
        self.mean_errors.lerp_(errors, 0.1)
        return {
            "position_cm": 100 * errors[0],
            "orientation_deg": errors[1].rad2deg(),
            "falls_per_minute": outcomes.fell.mean() * 60 / TICK_S,
            "non_finite": outcomes.non_finite.sum(),
            "reward": outcomes.reward.mean(),
            "heat": outcomes.heat.mean(),
            **losses,
            **optimiser,
        }

    def _assign(self) -> None:
        settings = self.settings
        next_up = Assignment.unpack(self.fleet.assignments)
        samples = self.samples + self.prior_samples
        next_up.first_row[:], next_up.last_row[:] = self.motions.draw(settings.ppo.robots, settings.motions.hard_share)
        next_up.roughness.fill_(min(1, FIRST_ROUGHNESS + (samples + 1) / (settings.task.roughness_samples + 1)))
        next_up.guidance.fill_(1 / (1 + samples / settings.reward.guidance_samples))
        next_up.mean_errors[:] = self.mean_errors

    def networks(self) -> dict[str, Tensor]:
        """What a controller file keeps, so that it can be examined and fine-tuned."""
        nets = torch.nn.ModuleDict({"actor": self.averaged_actor, "critic": self.ppo.critic.mlp})
        return {name: value.detach().cpu() for name, value in (nets.state_dict() | {"log_std": self.ppo.log_std}).items()}

    def adopt(self, networks: dict[str, Tensor]) -> None:
        networks = widened(networks, self.networks())
        for actor in (self.averaged_actor, self.ppo.actor.mlp):
            nets = torch.nn.ModuleDict({"actor": actor, "critic": self.ppo.critic.mlp})
            nets.register_parameter("log_std", self.ppo.log_std)  # type: ignore[arg-type]
            nets.load_state_dict(networks)

    def state_dict(self) -> dict[str, Any]:
        return {
            "iteration": self.iteration,
            "ppo": self.ppo.save(),
            "averaged_actor": self.averaged_actor.state_dict(),
            "layout": self.fleet.layout(),
            "fleet": self.fleet.rows,
            "observations": dict(self.observations),
            "difficulty": self.motions.difficulty,
            "mean_errors": self.mean_errors,
            "random": torch.get_rng_state(),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.iteration = saved["iteration"]
        self.ppo.restore(saved["ppo"])
        self.averaged_actor.load_state_dict(saved["averaged_actor"])
        self.motions.difficulty.copy_(saved["difficulty"])
        self.mean_errors.copy_(saved["mean_errors"])
        # A GPU's draws, and those of other ranks, are not saved, so they go on from a seed not used before.
        torch.manual_seed(self.settings.seed + self.rank + self.iteration * self.ranks)
        if self.rank == 0:
            torch.set_rng_state(saved["random"])
        # Robots that were saved in another layout start new episodes. All that was learned is in the networks.
        if self.rank == 0 and saved.get("layout") == self.fleet.layout():
            self.fleet.rows = {name: rows.to(self.device) for name, rows in saved["fleet"].items()}
            self.observations.update({group: rows.to(self.device) for group, rows in saved["observations"].items()})
