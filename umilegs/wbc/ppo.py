"""rsl_rl's PPO, with an update that never waits for the device and that rewards a smooth actor."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as distributed
from rsl_rl.algorithms import PPO
from rsl_rl.models import MLPModel
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict
from torch import Tensor

from umilegs.configs.settings import Settings
from umilegs.cuda_graphs import captured
from umilegs.wbc.controller import action_count

STD_RANGE = (0.02, 3.0)
LEAST_LEARNING_RATE = 1e-5
LOSS_SCALE = 1024  # Keeps float16 gradients above zero. Adam's steps do not depend on it


def make_actor(observations: TensorDict, settings: Settings) -> MLPModel:
    """It starts near zero, so that the priors alone are in charge at first."""
    distribution = {"class_name": "GaussianDistribution", "init_std": settings.ppo.initial_std, "std_type": "log"}
    shape = settings.controller
    actor = MLPModel(
        observations,
        {"actor": ["actor"]},
        "actor",
        action_count(shape),
        shape.hidden,
        shape.activation,
        distribution_cfg=distribution,
    )
    for parameter in actor.mlp[-1].parameters():
        parameter.data *= 0.05
    return actor


def ppo_arguments(observations: TensorDict, settings: Settings) -> dict[str, Any]:
    """For rsl_rl's PPO and for ours."""
    ppo, device = settings.ppo, str(observations["actor"].device)
    ranks = (
        {"global_rank": distributed.get_rank(), "world_size": distributed.get_world_size()}
        if distributed.is_initialized()
        else None
    )
    return {
        "actor": make_actor(observations, settings),
        "critic": MLPModel(observations, {"critic": ["critic"]}, "critic", 1, ppo.critic_hidden, settings.controller.activation),
        "storage": RolloutStorage("rl", ppo.robots, ppo.rollout_ticks, observations, [action_count(settings.controller)], device),
        "num_learning_epochs": ppo.epochs,
        "num_mini_batches": ppo.minibatches,
        "gamma": ppo.discount,
        "lam": ppo.gae_lambda,
        "entropy_coef": ppo.entropy,
        "desired_kl": ppo.target_kl,
        "device": device,
        "multi_gpu_cfg": ranks,
    }


class SmoothPPO(PPO):
    """A minibatch holds whole rollouts of some robots, so the actor's change from tick to tick comes at no extra cost."""

    def __init__(self, observations: TensorDict, settings: Settings) -> None:
        super().__init__(**ppo_arguments(observations, settings))
        self.smoothness, self.is_cuda = settings.ppo.smoothness, observations["actor"].is_cuda
        self.has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        self.log_std: Tensor = self.actor.distribution.log_std_param
        self.rate = torch.tensor(3e-4, device=self.device)
        self.most_rate = torch.tensor(1e-2, device=self.device)
        self.optimizer = torch.optim.Adam(
            [*self.actor.parameters(), *self.critic.parameters()], self.rate, fused=True, capturable=self.is_cuda
        )
        # Captured graphs need everything they read and write to stay in place.
        self.chosen = torch.arange(self.storage.num_envs // self.num_mini_batches, device=self.device)
        self.advantages = torch.zeros_like(self.storage.advantages)
        self.old_means = torch.zeros_like(self.storage.actions)
        self.old_log_std = torch.zeros_like(self.log_std)
        self.totals = torch.zeros(4, device=self.device)
        self.learn: Callable[[], None] | None = None
        self.losses = torch.compile(self._losses, dynamic=False) if self.is_cuda else self._losses

    def _output(self, network: MLPModel, features: Tensor) -> Tensor:
        """Moving activations is most of a GPU's work. Float16 halves that, with the precision that its products have anyway.

        A processor that has bfloat16 instructions multiplies in that.
        """
        kind, precision = ("cuda", torch.float16) if self.is_cuda else ("cpu", torch.bfloat16)
        with torch.autocast(kind, precision, enabled=self.is_cuda or self.has_bfloat16, cache_enabled=False):
            return network.mlp(features).float()

    def act(self, obs: TensorDict) -> Tensor:
        """Values and likelihoods wait for the end of the rollout, where they are cheaper."""
        storage, tick = self.storage, self.storage.step
        for group, rows in obs.items():
            storage.observations[group][tick] = rows
        mean = self.old_means[tick] = self._output(self.actor, obs["actor"])
        return torch.addcmul(mean, torch.randn_like(mean), self.log_std.exp(), out=storage.actions[tick])

    def record(self, rewards: Tensor, ended: Tensor, timed_out: Tensor, last: TensorDict) -> None:
        """Finish a rollout from its (ticks, robots) outcomes."""
        storage = self.storage
        for values, features in zip(storage.values, storage.observations["critic"], strict=True):
            values.copy_(self._output(self.critic, features))
        storage.rewards.copy_(rewards[..., None] + self.gamma * storage.values * timed_out[..., None])
        storage.dones.copy_(ended[..., None])
        self.compute_returns(last)

    def update(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        self.advantages.copy_(self.storage.advantages)
        self.old_log_std.copy_(self.log_std.detach())
        if self.learn is None:
            self.learn = captured(self._learn) if self.is_cuda and not self.is_multi_gpu else self._learn
        self.totals.zero_()
        for _ in range(self.num_learning_epochs):
            order = torch.randperm(self.storage.num_envs, device=self.device)
            for chosen in order[: self.num_mini_batches * len(self.chosen)].view(self.num_mini_batches, -1):
                self.chosen.copy_(chosen)
                self.learn()
        self.storage.clear()
        means = self.totals / (self.num_learning_epochs * self.num_mini_batches)
        losses = dict(zip(("value_loss", "smoothness_loss", "kl", "skipped_updates"), means, strict=True))
        return losses, {"learning_rate": self.rate, "action_std": self.log_std.detach().exp().mean()}

    def _losses(self, seen: Tensor, known: Tensor, *rollout: Tensor) -> tuple[Tensor, Tensor]:
        """The loss on the chosen robots, and its figures: value loss, roughness and KL divergence."""
        seen, known, actions, old_mean, advantages, returns, ended = (
            rows.index_select(1, self.chosen) for rows in (seen, known, *rollout)
        )
        mean, log_std, old_log_std = self._output(self.actor, seen), self.log_std, self.old_log_std
        surprise = (actions - mean) * (-log_std).exp()
        old_surprise = (actions - old_mean) * (-old_log_std).exp()
        log_ratio = 0.5 * (old_surprise.square() - surprise.square()).sum(-1, keepdim=True) + (old_log_std - log_std).sum()
        ratio = log_ratio.clamp(max=10.0).exp()
        surrogate = -torch.minimum(advantages * ratio, advantages * ratio.clamp(1 - self.clip_param, 1 + self.clip_param)).mean()
        value_loss = torch.nn.functional.mse_loss(self._output(self.critic, known), returns)
        # An absolute penalty silences chatter yet lets the actor react hard to a shove.
        unbroken = (ended[:-2] | ended[1:-1]) == 0
        roughness = (mean.diff(2, dim=0).abs() * unbroken).mean()
        loss = surrogate + value_loss + self.smoothness * roughness - self.entropy_coef * log_std.sum()
        with torch.no_grad():
            spread = (2 * old_log_std).exp() + (mean - old_mean).square().mean((0, 1))
            kl = (log_std - old_log_std + spread * (-2 * log_std).exp() / 2 - 0.5).sum()
            return loss, torch.stack([value_loss, roughness, kl])

    def _learn(self) -> None:
        storage = self.storage
        rollout = (storage.actions, self.old_means, self.advantages, storage.returns, storage.dones)
        loss, figures = self.losses(storage.observations["actor"], storage.observations["critic"], *rollout)
        self.optimizer.zero_grad()
        (LOSS_SCALE * loss).backward()

        with torch.no_grad():
            kl = figures[2]
            if self.is_multi_gpu:
                self.reduce_parameters()
                distributed.all_reduce(kl)
                kl /= self.gpu_world_size
            factor = torch.where(kl > 2 * self.desired_kl, 1 / 1.3, torch.where(kl < self.desired_kl / 2, 1.1, 1.0))
            self.rate.copy_((self.rate * factor).clamp(min=LEAST_LEARNING_RATE).minimum(self.most_rate))
            norms = [
                torch.nn.utils.clip_grad_norm_(net.parameters(), LOSS_SCALE * self.max_grad_norm, foreach=True)
                for net in (self.actor, self.critic)
            ]
            # Fused Adam leaves everything as it was when this is set.
            skipped = self.optimizer.found_inf = (~(norms[0] + norms[1]).isfinite()).float()  # type: ignore[attr-defined]
            self.optimizer.step()
            self.log_std.clamp_(*map(math.log, STD_RANGE))
            self.totals += torch.cat([figures, skipped[None]]).nan_to_num(0, 0, 0)

    def restore(self, saved: dict[str, Any]) -> None:
        self.load(saved, None, strict=True)
        group = self.optimizer.param_groups[0]
        group["lr"], group["capturable"] = self.rate.copy_(group["lr"]), self.is_cuda
