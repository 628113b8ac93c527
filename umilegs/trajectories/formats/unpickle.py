"""Read pickles of plain data and NumPy arrays without running anything that they name."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from umilegs.errors import UserError
from umilegs.files import read_limited
from umilegs.trajectories.recording import MOST_BYTES


class Dtype:
    """NumPy's own unpickling trusts a dtype's flags and an array's shape, so both are rebuilt from checked parts."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def from_buffer(data: bytes, dtype: Dtype, shape: tuple[int, ...] = (), order: Any = "C") -> np.ndarray:
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


class Array:
    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        self.values = from_buffer(data, dtype, shape, "F" if is_fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)


ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): Array,
    ("numpy", "dtype"): Dtype,
    ("numpy.core.multiarray", "_reconstruct"): Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: from_buffer(data, dtype).item(),
    ("numpy.core.numeric", "_frombuffer"): from_buffer,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
    ("collections", "OrderedDict"): dict,
}


class AllowListUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (allowed := ALLOWED.get((module.replace("numpy._core", "numpy.core"), name))) is None:
            raise UserError(f"{module}.{name}")
        return lambda *arguments: allowed(*arguments)  # A fresh wrapper, since a pickle can set attributes on what it gets


def load_pickle(path: Path) -> Any:
    """Arrays come back as objects that `np.asarray` takes."""
    content = read_limited(path, MOST_BYTES)
    try:
        return AllowListUnpickler(io.BytesIO(content)).load()
    except UserError as named:
        raise UserError(f"{path} names {str(named)!r}, which could run code. Save only lists, dicts and NumPy arrays.") from None
    except Exception:  # A broken pickle can raise anything
        raise UserError(
            f"{path} is cut short, or is not a pickle. Pass a UMI dataset_plan.pkl or a UMI-on-Legs pickle."
        ) from None
