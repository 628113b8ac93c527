"""Which device and physics this machine can use."""

import sys

import torch

from umilegs.configs.layers import overridden
from umilegs.configs.settings import Settings
from umilegs.envs.maths.kernel import can_compile, use_threads
from umilegs.errors import UserError


def choose_device(wish: str) -> torch.device:
    use_threads(torch.get_num_threads())
    has_cuda = wish != "cpu" and torch.cuda.is_available() and can_compile(torch.device("cuda"))
    if wish == "cuda" and not has_cuda:
        raise UserError("torch and Dr.Jit do not both find a CUDA device. Check the driver, or pass --device cpu.")
    return torch.device("cuda", torch.cuda.current_device()) if has_cuda else torch.device("cpu")


def with_usable_backend(settings: Settings, device: torch.device) -> Settings:
    if settings.backend != "compiled" or can_compile(device):
        return settings
    print(
        "Dr.Jit finds no LLVM, so the slower `mujoco` back end is used. Install your system's llvm package for speed.",
        file=sys.stderr,
    )
    return overridden(settings, {"backend": "mujoco"}, "no LLVM")
