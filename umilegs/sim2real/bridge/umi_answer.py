"""Reads the one array or string that UMI's server pickles, without unpickling.

Even a pickle that names nothing can take hours to load, since a few bytes can double a nested tuple again and again.
"""

import itertools
import pickletools
from typing import Any

import numpy as np

from umilegs.errors import UserError
from umilegs.trajectories.episode import Floats

MAX_OPCODES = 100  # An array takes about 65
MEMO_AND_FRAMING = {"PROTO", "FRAME", "BINPUT", "BINGET", "GLOBAL"}
TRUTHS = {"NEWTRUE": True, "NEWFALSE": False}
NUMPY_NAMES = {"_reconstruct", "_frombuffer", "ndarray", "dtype"}
FLOAT_CODES = ("f2", "f4", "f8")


def literals_in(content: bytes) -> list[Any]:
    """Its numbers, texts and bytes, in order."""
    opcodes = list(itertools.islice(pickletools.genops(content), MAX_OPCODES))
    if opcodes[-1][0].name != "STOP":
        raise ValueError("too many opcodes")
    values = (TRUTHS.get(opcode.name, argument) for opcode, argument, _ in opcodes if opcode.name not in MEMO_AND_FRAMING)
    return [value for value in values if value is not None]


def is_numpy_name(value: Any) -> bool:
    return isinstance(value, str) and (value in NUMPY_NAMES or value.startswith("numpy"))


def array_of(literals: list[Any]) -> Floats:
    """The patterns are NumPy's two layouts. In each, a dtype is a code, two flags, a version, a byte order and three numbers."""
    match [value for value in literals if not is_numpy_name(value)]:
        case [0, b"b", 1, int(rows), int(columns), code, _, _, 3, "<" | ">" as order, _, _, _, bool(is_fortran), bytes(data)]:
            pass  # Protocols 3 and 4
        case [bytes() | bytearray() as data, code, _, _, 3, "<" | ">" as order, _, _, _, int(rows), int(columns), layout]:
            is_fortran = layout == "F"
        case _:
            raise ValueError("no table")
    if code not in FLOAT_CODES:
        raise ValueError("no floats")
    return np.frombuffer(data, order + code).reshape((rows, columns), order="F" if is_fortran else "C")


def read_answer(content: bytes) -> Floats | str:
    """A table of actions, or the server's traceback."""
    try:
        literals = literals_in(content)
        return literals[0] if len(literals) == 1 and isinstance(literals[0], str) else array_of(literals)
    except ValueError, OverflowError, TypeError:
        raise UserError("is not an array of actions") from None
