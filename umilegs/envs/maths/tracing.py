"""Run torch code written for one robot on Dr.Jit scalars, each of which holds a value for every robot.

Constant zeros and ones fold away and products fuse into sums, so dense, readable matrix code becomes sparse scalar code.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import drjit as dr
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Scalar = Any  # A Python constant, a Product or a Dr.Jit array


class Product:
    """A multiplication held back in case an addition can absorb it."""

    def __init__(self, left: Scalar, right: Scalar) -> None:
        self.left, self.right = left, right


def evaluated(x: Scalar) -> Scalar:
    return x.left * x.right if isinstance(x, Product) else x


def is_constant(x: Scalar, value: float | None = None) -> bool:
    return isinstance(x, int | float) and value in (None, x)


def negate(x: Scalar) -> Scalar:
    return Product(-x.left, x.right) if isinstance(x, Product) else -x


def multiply(a: Scalar, b: Scalar) -> Scalar:
    if is_constant(b):
        a, b = b, a
    if is_constant(a, 0) or is_constant(b):
        return a and a * b
    if is_constant(a, 1):
        return b
    return negate(b) if is_constant(a, -1) else Product(evaluated(a), evaluated(b))


def add(a: Scalar, b: Scalar) -> Scalar:
    if is_constant(a, 0) or is_constant(b, 0):
        return b if is_constant(a, 0) else a
    if isinstance(b, Product):
        a, b = b, a
    return dr.fma(a.left, a.right, evaluated(b)) if isinstance(a, Product) else a + b


def select(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if is_constant(condition):
        return a if condition else b
    a, b = (float(x) if is_constant(x) else evaluated(x) for x in (a, b))
    return dr.select(condition, a, b)


# With LLVM 15, dr.minimum, dr.maximum and dr.atan2, which uses them, abort the process.
def minimum(a: Scalar, b: Scalar) -> Scalar:
    return a if b is None or is_constant(b, math.inf) else select(evaluated(b) < evaluated(a), b, a)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return a if b is None or is_constant(b, -math.inf) else select(evaluated(b) > evaluated(a), b, a)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    is_flat = abs(y) <= abs(x)
    from_axis = dr.asin(dr.select(is_flat, abs(y), abs(x)) * dr.rsqrt(x * x + y * y + 1e-30))
    from_x = dr.select(is_flat, from_axis, math.pi / 2 - from_axis)
    return dr.select(x < 0, math.pi - from_x, from_x) * select(y < 0, -1, 1)


def strict(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda *scalars: function(*map(evaluated, scalars))


ELEMENTWISE: dict[str, Callable[..., Scalar]] = {
    "add": add,
    "sub": lambda a, b: add(a, negate(b)),
    "rsub": lambda a, b: add(b, negate(a)),
    "neg": negate,
    "mul": multiply,
    "div": lambda a, b: multiply(a, 1 / evaluated(b)),
    "reciprocal": lambda a: 1 / evaluated(a),
    "pow": lambda a, power: functools.reduce(multiply, [a] * power),
    "where": select,
    "minimum": minimum,
    "maximum": maximum,
    "clamp": lambda a, lower=None, upper=None: minimum(maximum(a, lower), upper),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_not": operator.invert,
    **{name: strict(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "abs")},
    **{name: strict(getattr(dr, name)) for name in ("sqrt", "rsqrt", "exp", "sin", "cos", "tanh", "floor")},
    "atan2": strict(atan2),
}
COMPARISONS = {"lt", "le", "gt", "ge", "bitwise_and", "bitwise_or", "bitwise_not"}
REDUCTIONS = {"sum": add, "amin": minimum, "amax": maximum}
REARRANGEMENTS = {
    *("view", "_unsafe_view", "expand", "squeeze", "unsqueeze", "permute", "transpose", "t", "diagonal"),
    *("cat", "stack", "select", "slice", "index", "split", "split_with_sizes", "unbind", "clone", "alias", "detach"),
}


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.ndim == 1:
        return (a * b).sum(-1)
    return (a.unsqueeze(-1) * (b if a.ndim == 1 else b.unsqueeze(-3))).sum(-2)


class Traced(Tensor):
    """A tensor whose elements, in row-major order, are `scalars`."""

    scalars: list[Scalar]
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, scalars: Sequence[Scalar], shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Traced:
        traced = Tensor._make_wrapper_subclass(cls, tuple(shape), dtype=dtype)
        traced.scalars = list(scalars)
        return traced

    def __matmul__(self, other: Any) -> Tensor:
        return matmul(self, other)

    def __rmatmul__(self, other: Tensor) -> Tensor:
        return matmul(other, self)

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        raise RuntimeError("a traced tensor was kept after its kernel was built")


def scalars_of(tensor: Tensor) -> list[Scalar]:
    return tensor.scalars if isinstance(tensor, Traced) else tensor.flatten().tolist()


def positions(tensor: Tensor) -> Tensor:
    return torch.arange(tensor.numel()).view(tensor.shape)


def map_elements(function: Callable[..., Scalar], operands: Sequence[Any], dtype: torch.dtype = torch.float32) -> Traced:
    shape = torch.broadcast_tensors(*(positions(x) for x in operands if isinstance(x, Tensor)))[0].shape

    def broadcast(operand: Any) -> list[Scalar]:
        if not isinstance(operand, Tensor):
            return [operand] * shape.numel()
        scalars = scalars_of(operand)
        return [scalars[i] for i in positions(operand).expand(shape).flatten().tolist()]

    return Traced(list(map(function, *map(broadcast, operands), strict=True)), shape, dtype)


def reduce(function: Callable[..., Scalar], tensor: Traced, dims: Sequence[int] = (), keepdim: bool = False) -> Traced:
    dims = list(dims or range(tensor.ndim))
    shape = positions(tensor).sum(dims, keepdim).shape
    groups = positions(tensor).movedim(dims, list(range(-len(dims), 0))).reshape(shape.numel(), -1).tolist()
    return Traced([functools.reduce(function, [tensor.scalars[i] for i in group]) for group in groups], shape)


def rearrange(operation: Callable[..., Any], *args: Any) -> Any:
    """Let torch move the elements' positions around, and pick the scalars up from there."""
    pool: list[Scalar] = []

    def numbered(tensor: Tensor) -> Tensor:
        if tensor.dtype == torch.int64:
            return tensor
        pool.extend(scalars_of(tensor))
        return positions(tensor) + len(pool) - tensor.numel()

    dtype = tree_leaves(args)[0].dtype
    moved = operation(*tree_map_only(Tensor, numbered, args))
    return tree_map_only(Tensor, lambda at: Traced([pool[i] for i in at.flatten().tolist()], at.shape, dtype), moved)


class Tracer(TorchDispatchMode):
    """While active, torch operations on Traced tensors, and random draws, are recorded by Dr.Jit."""

    def __init__(self, draws: dict[str, Callable[[], Scalar]]) -> None:
        super().__init__()
        self.draws = draws

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name in self.draws:
            return Traced([self.draws[name]() for _ in range(math.prod(args[0]))], args[0])
        if not any(isinstance(leaf, Traced) for leaf in tree_leaves(args)):
            return func(*args, **kwargs)
        if name in ELEMENTWISE and not kwargs:
            return map_elements(ELEMENTWISE[name], args, torch.bool if name in COMPARISONS else torch.float32)
        if name in REDUCTIONS:
            return reduce(REDUCTIONS[name], *args)
        if name in REARRANGEMENTS:
            return rearrange(func, *args)
        if name == "linalg_vector_norm" and args[1] == 2:
            return map_elements(ELEMENTWISE["sqrt"], [reduce(add, map_elements(multiply, args[:1] * 2), *args[2:])])
        if name == "_to_copy" and args[0].dtype == torch.bool:
            return map_elements(select, (args[0], 1.0, 0.0))
        raise NotImplementedError(f"{func} cannot be traced into a kernel: add it to {__name__}")
