"""Behaviour cloning, with a running average of the weights."""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed
from torch.optim.swa_utils import AveragedModel

from umilegs.configs.policy import PolicySettings
from umilegs.errors import UserError
from umilegs.files import write_atomically
from umilegs.manipulation.demonstrations import Demonstrations
from umilegs.manipulation.network import ACTION, Network

CHECKPOINT_FORMAT = 1
WARM_UP_SHARE, MOST_WARM_UP, VALIDATION_BATCHES = 0.03, 2000, 2


def average(averages: Any, currents: Any, count: Any) -> None:
    """It remembers longer as training goes on."""
    share = max((1 + float(count)) ** -0.75, 1e-4)
    for mean, current in zip(averages, currents, strict=True):
        mean.lerp_(current, share) if mean.is_floating_point() else mean.copy_(current)


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        version = (stored := dict(torch.load(path, "cpu", weights_only=True)))["format"]
    except Exception:  # torch.load's errors share no narrower base
        raise UserError(f"{path} is missing or cut short, so there is no run to resume. Check --out.") from None
    if "trainer" in stored:
        raise UserError(f"{path} is a controller's. Go on with it by `umilegs train --resume`.")
    if version != CHECKPOINT_FORMAT:
        raise UserError(f"{path} has checkpoint format {version}, and this umilegs reads {CHECKPOINT_FORMAT}. Upgrade umilegs.")
    return stored


class Trainer:
    def __init__(
        self, settings: PolicySettings, data: Demonstrations, device: torch.device, stored: dict[str, Any] | None
    ) -> None:
        torch.manual_seed(settings.seed)
        self.settings, self.data, self.device, self.step = settings, data, device, stored["step"] if stored else 0
        try:
            network = Network(data.shape, settings.has_pretrained_encoder and not stored)
        except UserError as problem:
            raise UserError(f"the policy {problem}.") from None
        except (RuntimeError, OSError) as problem:
            raise UserError(f"{settings.encoder} cannot be made ({str(problem)[:200]}). Try --pretrained false.") from None
        for name, (scale, offset) in data.normaliser().items():
            network.scale[name].copy_(torch.tensor(scale))
            network.offset[name].copy_(torch.tensor(offset))
        self.network = network.to(device).train()
        self.averaged = AveragedModel(network, multi_avg_fn=average, use_buffers=True)
        others = [value for name, value in network.named_parameters() if value.requires_grad and not name.startswith("encoders.")]
        groups: list[dict[str, Any]] = [  # A checkpoint holds the optimiser's state in this order
            {"params": others, "share": 1},
            {"params": network.encoders.parameters(), "share": 0.1 if settings.has_pretrained_encoder else 1},
        ]
        self.optimiser = torch.optim.AdamW(groups, betas=(0.95, 0.999), weight_decay=1e-6, fused=True)
        self.parts: dict[str, Any] = {"network": self.network, "averaged": self.averaged, "optimiser": self.optimiser}
        for name, part in self.parts.items() if stored else ():
            part.load_state_dict(stored and stored[name])

    @property
    def result(self) -> Network:
        assert isinstance(self.averaged.module, Network)
        return self.averaged.module.eval()

    def losses(self) -> Iterator[float]:
        """Takes the steps that are left, one for each loss."""
        settings = self.settings
        is_cuda = self.device.type == "cuda"
        rank = distributed.get_rank() if distributed.is_initialized() else 0
        shared = torch.nn.parallel.DistributedDataParallel(self.network) if distributed.is_initialized() else self.network
        warm_up = min(WARM_UP_SHARE * settings.steps, MOST_WARM_UP)
        for batch in torch.utils.data.DataLoader(
            self.data, None, sampler=range(self.step, settings.steps), num_workers=8 * is_cuda
        ):
            torch.manual_seed(hash((settings.seed, rank, self.step)))  # So that a resumed run repeats exactly
            rate = settings.learning_rate * min(
                (self.step + 1) / warm_up, (1 + math.cos(math.pi * self.step / settings.steps)) / 2
            )
            for group in self.optimiser.param_groups:
                group["lr"] = rate * group["share"]
            batch = {name: values.to(self.device) for name, values in batch.items()}
            with torch.autocast(self.device.type, torch.bfloat16, enabled=is_cuda):
                loss = shared(batch, batch[ACTION])
            self.optimiser.zero_grad()
            loss.backward()
            if not torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0).isfinite():
                raise UserError(f"the gradient is not finite at step {self.step}. Start again with a lower --learning-rate.")
            self.optimiser.step()
            self.averaged.update_parameters(self.network)
            self.step += 1
            yield loss.item()

    @torch.no_grad()
    def error_cm(self, data: Demonstrations) -> float:
        """Mean distance of sampled chunks from the recorded ones."""
        errors, generator = [], torch.Generator().manual_seed(0)
        for number in range(VALIDATION_BATCHES):
            batch = {name: values.to(self.device) for name, values in data[number].items()}
            actions = self.result.actions(batch, torch.randn(batch[ACTION].shape, generator=generator).to(self.device))
            errors.append((actions - batch[ACTION])[..., :3].norm(dim=-1).mean())
        return round(100 * float(torch.stack(errors).mean()), 3)

    def save(self, path: Path, **about: object) -> None:
        state = {name: part.state_dict() for name, part in self.parts.items()}
        torch.save({"format": CHECKPOINT_FORMAT, "step": self.step, **state, **about}, content := io.BytesIO())
        write_atomically(path, content.getvalue())
