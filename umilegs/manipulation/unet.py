"""Diffusion Policy's 1-D U-Net (Chi et al.). Modules are named as in UMI's checkpoints, so that their weights fit."""

import itertools
import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from umilegs.configs.policy import PolicyShape


def named(**children: nn.Module) -> nn.Sequential:
    wrapper = nn.Sequential()
    for name, child in children.items():
        wrapper.add_module(name, child)
    return wrapper


def convolution(before: int, after: int, kernel: int, groups: int) -> nn.Sequential:
    return named(
        block=nn.Sequential(nn.Conv1d(before, after, kernel, padding=kernel // 2), nn.GroupNorm(groups, after), nn.Mish())
    )


class Residual(nn.Module):
    def __init__(self, before: int, after: int, condition: int, shape: PolicyShape) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(convolution(channels, after, shape.kernel, shape.groups) for channels in (before, after))
        self.cond_encoder = nn.Sequential(nn.Mish(), nn.Linear(condition, 2 * after))
        self.residual_conv = nn.Conv1d(before, after, 1) if before != after else nn.Identity()

    def forward(self, signal: Tensor, modulation: Tensor) -> Tensor:
        scale, bias = modulation[..., None].chunk(2, 1)
        return self.blocks[1](scale * self.blocks[0](signal) + bias) + self.residual_conv(signal)


class Waves(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.half_features = features // 2

    def forward(self, levels: Tensor) -> Tensor:
        angles = levels[:, None] * torch.linspace(0, -math.log(10_000), self.half_features, device=levels.device).exp()
        return torch.cat([angles.sin(), angles.cos()], 1)


class UNet(nn.Module):
    """The modulations depend on the noise level and the observation alone, so a sampler can make all of them at once."""

    def __init__(self, shape: PolicyShape, observed: int) -> None:
        super().__init__()
        features, actions, widths = shape.step_features, shape.actions.shape[0], shape.widths

        def pair(before: int, after: int) -> list[nn.Module]:
            return [Residual(channels, after, features + observed, shape) for channels in (before, after)]

        self.diffusion_step_encoder = nn.Sequential(
            Waves(features), nn.Linear(features, 4 * features), nn.Mish(), nn.Linear(4 * features, features)
        )
        self.down_modules = nn.ModuleList(
            nn.ModuleList(
                [*pair(before, after), named(conv=nn.Conv1d(after, after, 3, 2, 1)) if level < len(widths) else named()]
            )
            for level, (before, after) in enumerate(itertools.pairwise((actions, *widths)), 1)
        )
        self.mid_modules = nn.ModuleList(pair(widths[-1], widths[-1]))
        self.up_modules = nn.ModuleList(
            nn.ModuleList([*pair(2 * before, after), named(conv=nn.ConvTranspose1d(after, after, 4, 2, 1))])
            for before, after in itertools.pairwise(widths[::-1])
        )
        self.final_conv = nn.Sequential(convolution(widths[0], widths[0], shape.kernel, 8), nn.Conv1d(widths[0], actions, 1))

    def modulations(self, levels: Tensor, observed: Tensor) -> list[Tensor]:
        """One for each residual block, in the order in which they run."""
        condition = torch.cat([self.diffusion_step_encoder(levels), observed], 1)
        return [block.cond_encoder(condition) for block in self.modules() if isinstance(block, Residual)]

    def forward(self, noisy: Tensor, modulations: Iterable[Tensor]) -> Tensor:
        """Shape (batch, steps, actions), in and out."""
        signal, skips, remaining = noisy.mT, [], iter(modulations)
        for first, second, shorten in (level.children() for level in self.down_modules):
            skips.append(signal := second(first(signal, next(remaining)), next(remaining)))
            signal = shorten(signal)
        for block in self.mid_modules:
            signal = block(signal, next(remaining))
        for first, second, lengthen in (level.children() for level in self.up_modules):
            signal = lengthen(second(first(torch.cat([signal, skips.pop()], 1), next(remaining)), next(remaining)))
        return self.final_conv(signal).mT
