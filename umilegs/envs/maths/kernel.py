"""Apply a function of one robot to thousands: as one SIMD or CUDA kernel, or eagerly where there is no compiler."""

import functools
import gc
import importlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import drjit as dr
import torch
from torch import Tensor

from umilegs.envs.maths.tracing import Scalar, Traced, Tracer, evaluated, scalars_of

Batched = Callable[..., tuple[Tensor, ...]]


def can_compile(device: torch.device) -> bool:
    return bool(dr.has_backend(dr.JitBackend.CUDA if device.type == "cuda" else dr.JitBackend.LLVM))


def use_threads(count: int) -> None:
    dr.set_thread_count(count)


class Table:
    """A (rows, width) array that all robots share, inside a kernel."""

    def __init__(self, flat: Scalar, width: int, backend: ModuleType) -> None:
        self.flat, self.width, self.backend = flat, width, backend

    def read(self, index: Scalar) -> list[Scalar]:
        shape = (self.width, dr.width(index))
        return list(dr.gather(self.backend.ArrayXf, self.flat, self.backend.UInt32(index), shape=shape))


def look_up(table: Tensor | Table, rows: Tensor) -> Tensor:
    """The table's rows at whole-numbered float indices."""
    if isinstance(table, Tensor):
        return table[rows.long()]
    return Traced([x for row in scalars_of(rows) for x in table.read(evaluated(row))], (*rows.shape, table.width))


def fold(step: Callable[[Tensor, Tensor], Tensor], state: Tensor, inputs: Tensor) -> Tensor:
    """Apply `step` once for each row of `inputs`. A kernel holds the step once, in a loop, which keeps it small."""
    if not isinstance(state, Traced):
        for row in inputs:
            state = step(state, row)
        return state
    backend = importlib.import_module(type(evaluated(state.scalars[0])).__module__)

    def body(count: Scalar, scalars: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
        row = inputs[0]
        for index in range(1, len(inputs)):
            row = torch.where(Traced([count == index], (), torch.bool), inputs[index], row)
        return count + 1, as_floats(step(Traced(scalars, state.shape), row), backend)

    start = (dr.zeros(backend.UInt32, dr.width(state.scalars[0])), as_floats(state, backend))
    _, scalars = dr.while_loop(start, lambda count, _: count < len(inputs), body, mode="symbolic")
    return Traced(scalars, state.shape)


def as_floats(tensor: Tensor, backend: ModuleType) -> list[Scalar]:
    return [backend.Float(evaluated(x)) for x in scalars_of(tensor)]


def normals(uniform: Callable[[], Scalar]) -> Iterator[Scalar]:
    """Box-Muller, because Dr.Jit's own normal draw aborts under LLVM 15."""
    while True:
        radius = dr.sqrt(-2 * dr.log(1 - uniform()))
        yield from (radius * x for x in dr.sincos(dr.two_pi * uniform()))


def owned(tensor: Tensor) -> Tensor:
    """Dr.Jit's clean-up thread can deadlock on freeing a borrowed tensor whose memory is Dr.Jit's own, so results are copied.

    On a CPU NumPy does it, since torch's threads would then spin on the cores that the next kernel needs.
    """
    if tensor.is_cuda:
        return tensor.clone()
    copy = torch.empty_like(tensor)  # Aligned, unlike NumPy's own. Each new alignment would be traced again
    copy.numpy()[:] = tensor.numpy()
    return copy


class Kernel:
    """Like `torch.vmap` over (robots, width) arguments and results. The first `tables` arguments are shared."""

    def __init__(self, function: Batched, device: torch.device, tables: int = 0) -> None:
        self.function, self.device, self.tables = function, device, tables
        self.backend = importlib.import_module("drjit.cuda" if device.type == "cuda" else "drjit.llvm")
        self.launch: Any = dr.freeze(self._trace, auto_opaque=False)

    def __call__(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        robots = len(arguments[-1])
        if not self.launch.n_recordings:
            gc.collect()  # Dr.Jit aborts if a tensor that it borrowed earlier is freed while it records
        # Seeding from torch leaves one generator to seed, save and restore.
        seeds = self.backend.Int32(torch.randint(2**31, (robots,), dtype=torch.int32, device=self.device))
        flats = [self.backend.Float(tensor.reshape(-1)) for tensor in arguments]
        results = self.launch(flats, seeds, tuple(tensor.shape[1] for tensor in arguments), robots)
        return tuple(owned(result.torch()).view(robots, -1) for result in results)

    def _trace(self, flats: list[Scalar], seeds: Scalar, widths: tuple[int, ...], robots: int) -> list[Scalar]:
        robot = dr.arange(self.backend.UInt32, robots)
        tables = [Table(flat, width, self.backend) for flat, width in zip(flats, widths, strict=True)]
        rows = [Traced(table.read(robot), (table.width,)) for table in tables[self.tables :]]
        random = self.backend.PCG32(initstate=self.backend.UInt64(seeds), initseq=self.backend.UInt64(robot))
        draws = {"rand": random.next_float32, "randn": normals(random.next_float32).__next__}
        with torch.no_grad(), Tracer(draws):
            outputs = self.function(*tables[: self.tables], *rows)
        results = [dr.empty(self.backend.Float, robots * output.numel()) for output in outputs]
        for result, output in zip(results, outputs, strict=True):
            dr.scatter(result, self.backend.ArrayXf(as_floats(output, self.backend)), robot, mode=dr.ReduceMode.Permute)
        return results


def for_every_robot(function: Batched, device: torch.device, compiled: bool, tables: int = 0) -> Batched:
    if compiled:
        return Kernel(function, device, tables)

    def eager(*arguments: Tensor) -> tuple[Tensor, ...]:
        shared = functools.partial(function, *arguments[:tables])
        return torch.vmap(shared, randomness="different")(*arguments[tables:])

    return eager
