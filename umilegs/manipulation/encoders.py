"""From a picture to features."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from umilegs.configs.policy import KEYPOINTS, PolicyShape, Series
from umilegs.errors import UserError

COLOUR_JITTER = 0.2


class Keypoints(nn.Module):
    """Where each of a few learned features lies, by a spatial softmax. It learns to find small things in minutes on a CPU."""

    def __init__(self) -> None:
        super().__init__()
        halving = [
            layer
            for before, after in ((3, 12), (12, 24))
            for layer in (nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
        ]
        self.maps = nn.Sequential(*halving, nn.Conv2d(24, 32, 1, bias=False), nn.BatchNorm2d(32))

    def forward_features(self, pictures: Tensor) -> Tensor:
        maps = self.maps(pictures)
        side = torch.linspace(-3, 3, maps.shape[-1], device=maps.device)
        places = (2 * maps).flatten(2).softmax(2) @ torch.cartesian_prod(side, side)
        return torch.cat([places.flatten(1), maps.relu().mean((2, 3))], 1)


class PictureEncoder(nn.Module):
    """UMI applies no mean and variance normalisation, whatever its config says, and its checkpoints depend on that."""

    def __init__(self, shape: PolicyShape, series: Series, pretrained: bool) -> None:
        super().__init__()
        self.pixels, self.is_vit = series.shape[-1], shape.encoder.startswith("vit")
        self.cropped = int(self.pixels * shape.crop)
        size: dict[str, Any] = {"img_size": self.pixels} if self.is_vit else {}
        if shape.encoder == KEYPOINTS:
            self.backbone: Any = Keypoints()
        elif timm.is_model(shape.encoder.partition(".")[0]):
            self.backbone = timm.create_model(shape.encoder, pretrained, global_pool="", num_classes=0, **size)
        else:
            raise UserError(f"names the encoder {shape.encoder}, which timm {timm.__version__} does not have")
        with torch.no_grad():
            self.features = self.eval()(torch.zeros(1, *series.shape)).shape[1]

    def _zoomed(self, pictures: Tensor) -> Tensor:
        spare = self.pixels - self.cropped
        if self.training:
            corners = torch.randint(spare + 1, (len(pictures), 2)).tolist()
            pictures = torch.stack(
                [p[:, y : y + self.cropped, x : x + self.cropped] for p, (y, x) in zip(pictures, corners, strict=True)]
            )
            gain, lift = COLOUR_JITTER * (2 * torch.rand(2, len(pictures), 3, 1, 1, device=pictures.device) - 1)
            pictures = (pictures * (1 + (gain + gain[:, :1]) / 2) + lift[:, :1] / 3).clamp(0, 1)
        else:  # UMI crops at random here too. The centre keeps the trained zoom, and is repeatable
            kept = slice(round(spare / 2), round(spare / 2) + self.cropped)
            pictures = pictures[..., kept, kept]
        return functional.interpolate(pictures.contiguous(memory_format=torch.channels_last), self.pixels, mode="bilinear")

    def forward(self, pictures: Tensor) -> Tensor:
        pictures = self._zoomed(pictures) if self.cropped < self.pixels else pictures
        features = self.backbone.forward_features(pictures.contiguous(memory_format=torch.channels_last))
        return features[:, 0] if self.is_vit else features.flatten(1)
