"""The whole diffusion policy: normaliser, picture encoders, U-Net and DDIM."""

import math
from typing import Any

import timm
import torch
from diffusers.schedulers.scheduling_ddim import DDIMScheduler
from torch import Tensor, nn
from torch.nn import functional

from umilegs.configs.policy import PolicyShape, Series
from umilegs.errors import UserError
from umilegs.manipulation.unet import UNet

ACTION = "action"
COLOUR_JITTER, NOISE_JITTER = 0.2, 0.1


def is_picture(series: Series) -> bool:
    return len(series.shape) == 3


def require_buildable(shape: PolicyShape) -> None:
    if not timm.is_model(shape.encoder.partition(".")[0]):
        raise UserError(f"names the encoder {shape.encoder}, which timm {timm.__version__} does not have")
    if any(width % shape.groups or width % 8 for width in shape.widths) or shape.actions.steps % 2 ** (len(shape.widths) - 1):
        raise UserError(
            f"has U-Net widths {shape.widths}, which must be multiples of 8 and halve {shape.actions.steps} steps evenly"
        )


class PictureEncoder(nn.Module):
    """UMI applies no mean and variance normalisation, whatever its config says, and its checkpoints depend on that."""

    def __init__(self, shape: PolicyShape, series: Series, pretrained: bool) -> None:
        super().__init__()
        self.pixels, self.is_vit = series.shape[-1], shape.encoder.startswith("vit")
        self.cropped = int(self.pixels * shape.crop)
        size: dict[str, Any] = {"img_size": self.pixels} if self.is_vit else {}
        self.backbone: Any = timm.create_model(shape.encoder, pretrained, global_pool="", num_classes=0, **size)
        with torch.no_grad():
            self.features = self.eval()(torch.zeros(1, *series.shape)).shape[1]

    def forward(self, pictures: Tensor) -> Tensor:
        spare, device = self.pixels - self.cropped, pictures.device
        if self.training:
            corners = torch.randint(spare + 1, (len(pictures), 2)).tolist()
            pictures = torch.stack(
                [p[:, y : y + self.cropped, x : x + self.cropped] for p, (y, x) in zip(pictures, corners, strict=True)]
            )
            gain, lift = COLOUR_JITTER * (2 * torch.rand(2, len(pictures), 3, 1, 1, device=device) - 1)
            pictures = (pictures * (1 + (gain + gain[:, :1]) / 2) + lift[:, :1] / 3).clamp(0, 1)
        else:  # UMI crops at random here too. The centre keeps the trained zoom, and is repeatable
            kept = slice(round(spare / 2), round(spare / 2) + self.cropped)
            pictures = pictures[..., kept, kept]
        pictures = functional.interpolate(pictures.contiguous(memory_format=torch.channels_last), self.pixels, mode="bilinear")
        features = self.backbone.forward_features(pictures)
        return features[:, 0] if self.is_vit else features.flatten(1)


class Network(nn.Module):
    """Observations are dicts of (batch, steps, *shape) tensors, and neither they nor the actions are normalised."""

    def __init__(self, shape: PolicyShape, pretrained: bool = False) -> None:
        super().__init__()
        require_buildable(shape)
        self.shape, self.order = shape, sorted(shape.inputs, key=lambda name: (not is_picture(shape.inputs[name]), name))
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
        with torch.device("cpu"):
            self.scheduler: Any = DDIMScheduler(
                shape.noise_levels, *shape.betas, shape.schedule, clip_sample=shape.clips, prediction_type=shape.prediction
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

    def forward(self, observation: dict[str, Tensor], actions: Tensor) -> Tensor:
        """The training loss."""
        clean, noise = self.normalised(ACTION, actions), torch.randn_like(actions)
        levels = torch.randint(self.shape.noise_levels, (len(actions),), device=actions.device)
        noisy = self.scheduler.add_noise(clean, noise + NOISE_JITTER * torch.randn_like(noise), levels)
        guess = self.unet(noisy, self.unet.modulations(levels, self.observed(observation)))
        if self.shape.prediction == "epsilon":
            return functional.mse_loss(guess.float(), noise)
        return functional.l1_loss(guess.float(), clean)  # Squares would spend everything on the fastest moves, and blur them

    def actions(self, observation: dict[str, Tensor], noise: Tensor) -> Tensor:
        levels, batch = self.scheduler.timesteps, len(noise)
        each = self.unet.modulations(self.levels.repeat_interleave(batch), self.observed(observation).repeat(len(levels), 1))
        for level, *modulations in zip(levels.tolist(), *(modulation.split(batch) for modulation in each), strict=True):
            noise = self.scheduler.step(self.unet(noise, modulations).float(), level, noise).prev_sample
        return (noise - self.offset[ACTION]) / self.scale[ACTION]
