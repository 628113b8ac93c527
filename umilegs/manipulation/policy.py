"""Open, run and save a diffusion policy."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path

import msgspec
import numpy as np
import safetensors.torch
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from umilegs.configs.policy import PolicyShape
from umilegs.errors import UserError
from umilegs.files import require_file, write_atomically
from umilegs.manipulation.network import Network, is_picture
from umilegs.manipulation.umi_checkpoint import read_umi_checkpoint
from umilegs.trajectories.episode import Floats

POLICY_FORMAT, MOST_BYTES = "1", 32 * 2**30


class Policy:
    def __init__(self, network: Network) -> None:
        self.network, self.shape = network.eval(), network.shape
        self.sample: Callable[[dict[str, Tensor], Tensor], Tensor] = network.actions

    @torch.inference_mode()
    def predict(self, observation: Mapping[str, ArrayLike], noise: ArrayLike | None = None) -> Floats:
        """UMI's observation dict, with no batch axis, to its chunk of actions. `noise` is where sampling starts."""
        actions, device = self.shape.actions, next(self.network.parameters()).device
        expected = {name: (series.steps, *series.shape) for name, series in self.shape.inputs.items()}
        if missing := expected.keys() - observation.keys():
            raise UserError(
                f"the observation lacks {', '.join(sorted(missing))}. This policy takes {', '.join(sorted(expected))}."
            )
        expected["noise"] = (actions.steps, *actions.shape)
        given = {**observation, "noise": torch.randn(expected["noise"]).numpy() if noise is None else noise}
        inputs = {}
        for name, shape in expected.items():
            values = np.array(given[name], np.float32)
            if values.shape != shape or not np.isfinite(values).all():
                problem = "is not finite" if values.shape == shape else f"has shape {values.shape}"
                raise UserError(f"{name} {problem}. Pass finite numbers of shape {shape}.")
            if name != "noise" and is_picture(self.shape.inputs[name]) and not -0.01 < values.min() <= values.max() < 1.01:
                raise UserError(f"{name} runs from {values.min():g} to {values.max():g}. Pass RGB from 0 to 1.")
            inputs[name] = torch.from_numpy(values)[None].to(device)
        start = inputs.pop("noise")
        return self.sample(inputs, start)[0].cpu().numpy()


def save_policy(path: Path, network: Network) -> None:
    metadata = {"umilegs.format": POLICY_FORMAT, "umilegs.shape": msgspec.json.encode(network.shape).decode()}
    write_atomically(
        path, safetensors.torch.save({name: value.contiguous() for name, value in network.state_dict().items()}, metadata)
    )


def read_safetensors(path: Path) -> tuple[PolicyShape, dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
        if (version := metadata["umilegs.format"]) == POLICY_FORMAT:
            return msgspec.json.decode(metadata["umilegs.shape"], type=PolicyShape), safetensors.torch.load_file(path)
    except safetensors.SafetensorError, TypeError, KeyError, msgspec.DecodeError:
        raise UserError("is cut short, or is not a policy that `umilegs policy train` wrote") from None
    raise UserError(f"has policy format {version}, and this umilegs reads {POLICY_FORMAT}. Upgrade umilegs")


def filled(shape: PolicyShape, weights: dict[str, Tensor]) -> Network:
    try:
        with torch.device("meta"):  # So that a config cannot ask for more memory than its weights fill
            wanted = Network(shape).state_dict()
    except (RuntimeError, AssertionError, TypeError) as problem:
        raise UserError(f"describes a network that cannot be built ({problem})") from None
    for name, empty in wanted.items():
        if not (isinstance(own := weights.get(name), Tensor) and own.shape == empty.shape and own.isfinite().all()):
            raise UserError(
                f"lacks finite weights {name} of shape {tuple(empty.shape)}, so it is damaged or of another architecture"
            )
    if unused := [name for name in weights.keys() - wanted.keys() if not name.startswith(("scale.", "offset."))]:
        raise UserError(f"has weights {min(unused)}, which {shape.encoder} and this U-Net do not")
    network = Network(shape)
    network.load_state_dict({name: weights[name] for name in wanted})
    return network


def load_policy(path: str | PathLike[str]) -> Policy:
    """From UMI's own .ckpt or our .safetensors. It is exact, on the CPU, and keeps no state between calls."""
    require_file(path := Path(path), MOST_BYTES)
    try:
        return Policy(filled(*(read_safetensors if path.suffix.lower() == ".safetensors" else read_umi_checkpoint)(path)))
    except UserError as problem:
        raise UserError(f"{path} {problem}.") from None
