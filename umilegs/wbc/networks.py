"""The weights that a controller's file keeps beside its graph."""

import base64
import contextlib
import io

import torch
from torch import Tensor

from umilegs.errors import UserError
from umilegs.wbc.loading import Controller

ACTIVATIONS = {"swish": torch.nn.SiLU, "elu": torch.nn.ELU, "relu": torch.nn.ReLU}


def encoded_networks(networks: dict[str, Tensor]) -> str:
    torch.save(networks, saved := io.BytesIO())
    return base64.b64encode(saved.getvalue()).decode()


def stored_networks(controller: Controller) -> dict[str, Tensor]:
    with contextlib.suppress(Exception):  # torch.load's errors share no narrower base
        return dict(torch.load(io.BytesIO(base64.b64decode(controller.metadata("umilegs.networks"))), weights_only=True))
    raise UserError(f"{controller.path} has lost its training weights, so it is damaged. Copy it again from its run.")


def actor_of(networks: dict[str, Tensor], activation: str) -> torch.nn.Sequential:
    """From the weights named actor.N, as rsl_rl numbers its layers."""
    weights = {name.removeprefix("actor."): value for name, value in networks.items() if name.startswith("actor.")}
    linear = [torch.nn.Linear(*weights[f"{2 * number}.weight"].shape[::-1]) for number in range(len(weights) // 2)]
    actor = torch.nn.Sequential(*[module for layer in linear for module in (layer, ACTIVATIONS[activation]())][:-1])
    actor.load_state_dict(weights)
    return actor


def widened(networks: dict[str, Tensor], model: dict[str, Tensor]) -> dict[str, Tensor]:
    """The same functions in the shapes of `model`, a rugged controller's, whose further inputs and outputs start at zero."""

    def padded(values: Tensor, shape: torch.Size) -> Tensor:
        return torch.nn.functional.pad(
            values, [n for has, wants in zip(values.shape, shape, strict=True) for n in (wants - has, 0)][::-1]
        )

    # A critic sees the actor's features, and then facts of its own.
    had, has = (each["actor.0.weight"].shape[1] for each in (networks, model))
    first = networks["critic.0.weight"]
    networks = networks | {
        "critic.0.weight": torch.cat([first[:, :had], torch.zeros(len(first), has - had), first[:, had:]], 1),
        "log_std": torch.cat([networks["log_std"], model["log_std"][len(networks["log_std"]) :]]),
    }
    return {name: padded(values, model[name].shape) for name, values in networks.items()}
