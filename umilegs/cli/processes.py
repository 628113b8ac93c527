"""What long commands share: a device, and ranks under torchrun."""

import contextlib
import os
from collections.abc import Iterator

import torch
import torch.distributed as distributed

from umilegs.errors import UserError


def torch_device(wish: str) -> torch.device:
    if wish == "cuda" and not torch.cuda.is_available():
        raise UserError("torch finds no CUDA device. Check the driver, or pass --device cpu.")
    return torch.device("cuda" if wish != "cpu" and torch.cuda.is_available() else "cpu")


@contextlib.contextmanager
def ranks(device: torch.device) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if "WORLD_SIZE" in os.environ:
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(distributed.destroy_process_group)
            distributed.barrier()  # Every rank has seen the run's folder as it was
        yield
