"""A policy made quick for serving, as far as that leaves its actions the same to 1% of their range."""

import copy
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from umilegs.cuda_graphs import captured
from umilegs.manipulation.network import ACTION, Network
from umilegs.manipulation.policy import Policy
from umilegs.manipulation.serving import ServedPolicy

MOST_DEVIATION, PROBES = 0.005, 2  # Half the promise, since the probes are few
Product = Callable[[Tensor, Tensor], Callable[[Tensor], Tensor]]


def half_weights(weight: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    packed = torch.ops.quantized.linear_prepack_fp16(weight.contiguous(), bias)
    return lambda rows: torch.ops.quantized.linear_dynamic_fp16(rows, packed)


def byte_weights(weight: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    scales = weight.abs().amax(1).clamp(min=1e-12).double() / 127
    rounded = torch.quantize_per_channel(weight.contiguous(), scales, torch.zeros(len(weight), dtype=torch.long), 0, torch.qint8)
    packed = torch.ops.quantized.linear_prepack(rounded, bias)
    return lambda rows: torch.ops.quantized.linear_dynamic(rows, packed, True)


class AsProduct(nn.Module):
    """Over so few steps a convolution only streams its weights from memory, and a packed product does that best."""

    def __init__(self, layer: Any, product: Product) -> None:
        super().__init__()
        self.window: Any = (layer.padding * 2, layer.kernel_size[0], layer.stride[0]) if isinstance(layer, nn.Conv1d) else None
        self.product = product(layer.weight.detach().flatten(1), layer.bias)

    def forward(self, signal: Tensor) -> Tensor:
        if self.window is None:
            return self.product(signal)
        padding, kernel, stride = self.window
        return self.product(functional.pad(signal, padding).unfold(2, kernel, stride).transpose(1, 2).flatten(2)).mT


def with_products(module: Any, product: Product) -> nn.Module:
    module = copy.deepcopy(module)
    for encoder in module.values() if isinstance(module, nn.ModuleDict) else ():
        if isinstance(encoder.backbone, VisionTransformer) and isinstance(last := encoder.backbone.blocks[-1], Block):
            for layer in (last.get_submodule("attn.norm"), last.norm2):  # Only the class token is read after these
                layer.register_forward_pre_hook(lambda _, tokens: tokens[0][:, :1])
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Conv1d | nn.Linear):
            module.set_submodule(name, AsProduct(layer, product))
    return module


def in_a_graph(exact: Network, is_half: bool) -> Policy:
    """A GPU otherwise spends its time waiting for thousands of small launches."""
    network, shape, device = copy.deepcopy(exact), exact.shape, next(exact.parameters()).device
    if is_half:  # Autocast would convert these weights again at each replay
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d):
                layer.half()
    every = shape.inputs | {"noise": shape.actions, ACTION: shape.actions}
    held = {name: torch.zeros(1, series.steps, *series.shape, device=device) for name, series in every.items()}
    with torch.no_grad(), torch.autocast("cuda", torch.float16, enabled=is_half, cache_enabled=False):
        replay = captured(lambda: held[ACTION].copy_(network.actions(held, held["noise"])))

    def sample(observation: dict[str, Tensor], noise: Tensor) -> Tensor:
        for name, values in (observation | {"noise": noise}).items():
            held[name].copy_(values)
        replay()
        return held[ACTION]

    (policy := Policy(network)).sample = sample
    return policy


def quickened(policy: Policy, device: torch.device) -> tuple[Policy, dict[str, Any]]:
    """Each change is kept only if it is quicker and close enough on made-up observations. Also what was kept, and its figures."""
    served, exact, rng = ServedPolicy(policy), policy.network.to(device), np.random.default_rng(0)
    probes = [(served.inputs(served.example(seed)), rng.normal(size=(policy.shape.actions.steps, 10))) for seed in range(PROBES)]

    def probed(candidate: Policy) -> tuple[Any, float]:
        shares, durations_s = [], []
        for probe in probes:
            started_s = time.perf_counter()
            shares.append(candidate.predict(*probe) * exact.scale[ACTION].cpu().numpy() / 2)
            durations_s.append(time.perf_counter() - started_s)
        return np.array(shares), min(durations_s)

    def changed(base: Policy, part: str, product: Product) -> Policy:
        network = copy.copy(base.network)
        network._modules = network._modules | {part: with_products(getattr(exact, part), product)}
        return Policy(network)

    changes: dict[str, Callable[[Policy], Policy]] = {}
    if device.type == "cuda":
        changes["a CUDA graph"] = lambda _: in_a_graph(exact, is_half=False)
        changes["float16"] = lambda _: in_a_graph(exact, is_half=True)
    if device.type == "cpu" and "fbgemm" in torch.backends.quantized.supported_engines:
        changes["U-Net weights in float16"] = lambda base: changed(base, "unet", half_weights)
        changes["encoder weights in float16"] = lambda base: changed(base, "encoders", half_weights)
        changes["encoder in int8"] = lambda base: changed(base, "encoders", byte_weights)
    kept: list[str] = []
    (truth, best_s), deviation = probed(policy), 0.0
    for name, change in changes.items():
        with warnings.catch_warnings(action="ignore"):
            shares, duration_s = probed(candidate := change(policy))
        if duration_s < best_s and abs(shares - truth).max() < MOST_DEVIATION:
            policy = candidate
            best_s = duration_s
            kept.append(name)
            deviation = float(abs(shares - truth).max())
    return policy, {"changes": kept, "latency_ms": round(1000 * best_s, 1), "deviation_percent": round(100 * deviation, 3)}
