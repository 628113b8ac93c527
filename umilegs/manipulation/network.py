"""The whole diffusion policy: normaliser, picture encoders, U-Net and DDIM."""

import math
from typing import Any

import torch
from diffusers.schedulers.scheduling_ddim import DDIMScheduler
from torch import Tensor, nn
from torch.nn import functional

from umilegs.configs.policy import PolicyShape, Series
from umilegs.errors import UserError
from umilegs.manipulation.encoders import PictureEncoder
from umilegs.manipulation.unet import UNet

ACTION = "action"
NOISE_JITTER = 0.1


def is_picture(series: Series) -> bool:
    return len(series.shape) == 3


def require_buildable(shape: PolicyShape) -> None:
    if any(width % shape.groups or width % 8 for width in shape.widths) or shape.actions.steps % 2 ** (len(shape.widths) - 1):
        raise UserError(
            f"has U-Net widths {shape.widths}, which must be multiples of 8 and halve {shape.actions.steps} steps evenly"
        )


def mlp(inputs: int, width: int, output: Series) -> nn.Module:
    hidden = [part for before in (inputs, width) for part in (nn.Linear(before, width), nn.LayerNorm(width), nn.SiLU())]
    return nn.Sequential(*hidden, nn.Linear(width, output.steps * output.shape[0]), nn.Unflatten(1, (output.steps, -1)))


class Network(nn.Module):
    """Observations are dicts of (batch, steps, *shape) tensors, and neither they nor the actions are normalised."""

    def __init__(self, shape: PolicyShape, pretrained: bool = False) -> None:
        super().__init__()
        require_buildable(shape)
        self.shape = shape
        self.order = sorted(shape.inputs, key=lambda name: (not is_picture(shape.inputs[name]), name))
        encoders = {
            name: PictureEncoder(shape, series, pretrained) for name, series in shape.inputs.items() if is_picture(series)
        }
        self.encoders = nn.ModuleDict(encoders)
        sizes = {
            name: series.shape[0] for name, series in (shape.inputs | {ACTION: shape.actions}).items() if name not in encoders
        }
        self.scale, self.offset = (
            nn.ParameterDict({name: nn.Parameter(make(size), requires_grad=False) for name, size in sizes.items()})
            for make in (torch.ones, torch.zeros)
        )
        observed = sum(s.steps * (encoders[n].features if n in encoders else math.prod(s.shape)) for n, s in shape.inputs.items())
        self.unet = UNet(shape, observed)
        # Convolutions are slow to learn when in a chunk something happens, since only its two ends tell them the time.
        self.sketcher = mlp(observed, shape.sketch_width, shape.actions) if shape.sketch_width else None
        with torch.device("cpu"):
            self.scheduler: Any = DDIMScheduler(
                shape.noise_levels,
                *shape.betas,
                shape.schedule,
                clip_sample=shape.clips,
                prediction_type=shape.prediction,
                timestep_spacing=shape.spacing,
            )
            self.scheduler.set_timesteps(shape.denoising_steps)
        self.levels = nn.Buffer(self.scheduler.timesteps.clone(), persistent=False)

    def normalised(self, name: str, values: Tensor) -> Tensor:
        return values * self.scale[name] + self.offset[name]

    def observed(self, observation: dict[str, Tensor]) -> Tensor:
        parts = [
            self.encoders[name](values.flatten(0, 1)) if name in self.encoders else self.normalised(name, values)
            for name in self.order
            for values in [observation[name]]
        ]
        return torch.cat([part.reshape(len(observation[self.order[0]]), -1) for part in parts], 1)

    def sketch(self, observed: Tensor) -> Tensor | int:
        return self.sketcher(observed) if self.sketcher else 0

    def forward(self, observation: dict[str, Tensor], actions: Tensor) -> Tensor:
        """The training loss."""
        clean, noise = self.normalised(ACTION, actions), torch.randn_like(actions)
        # A little noise hides nothing of a smooth chunk, so one that guesses the chunk would learn to ignore its pictures.
        shares = torch.rand(len(actions), device=actions.device) ** (1 if self.shape.prediction == "epsilon" else 1 / 4)
        levels = (self.shape.noise_levels * shares).long().clamp(max=self.shape.noise_levels - 1)
        noisy = self.scheduler.add_noise(clean, noise + NOISE_JITTER * torch.randn_like(noise), levels)
        guess = self.unet(noisy, self.unet.modulations(levels, observed := self.observed(observation))) + self.sketch(observed)
        if self.shape.prediction == "epsilon":
            return functional.mse_loss(guess.float(), noise)
        # Squares would spend everything on the fastest moves, and blur them.
        return functional.smooth_l1_loss(guess.float(), clean, beta=0.05)

    def actions(self, observation: dict[str, Tensor], noise: Tensor) -> Tensor:
        levels, batch, observed = self.scheduler.timesteps, len(noise), self.observed(observation)
        sketch = self.sketch(observed)
        each = self.unet.modulations(self.levels.repeat_interleave(batch), observed.repeat(len(levels), 1))
        for level, *modulations in zip(levels.tolist(), *(modulation.split(batch) for modulation in each), strict=True):
            noise = self.scheduler.step(self.unet(noise, modulations).float() + sketch, level, noise).prev_sample
        return (noise - self.offset[ACTION]) / self.scale[ACTION]
