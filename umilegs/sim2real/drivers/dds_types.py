"""DDS types from NumPy dtypes that are laid out as C structs. This stands in for idlc, Cyclone's IDL compiler."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umilegs.sim2real.drivers.ddsc import TopicDescriptor

Records = NDArray[np.void]

# Cyclone serialises by running a little program, whose instructions are in its dds_opcodes.h.
RETURN = 0
FIELD = 1 << 24
TYPE_SHIFT = 16
ELEMENT_SHIFT = 8
NEXT_SHIFT = 16
NUMBER_CODES = {1: 0x01, 2: 0x02, 4: 0x03, 8: 0x04}  # By size in bytes
NUMBER_FLAGS = {"b": 0, "u": 0, "f": 0x02, "i": 0x04}  # By NumPy's kind
STRING_CODE = 0x05
SEQUENCE_CODE = 0x07
ARRAY_CODE = 0x08
STRUCT_ELEMENT_CODE = 0x0A
STRUCT_CODE = 0x0D
BOOLEAN_CODE = 0x0E


def struct(*fields: tuple[Any, ...]) -> np.dtype[np.void]:
    return np.dtype(list(fields), align=True)


STRING = struct(("address", np.uintp))
BYTE_SEQUENCE = struct(("capacity", np.uint32), ("length", np.uint32), ("address", np.uintp), ("is_cyclones", "?"))


def instruction(code: int, element_code: int = 0, flags: int = 0) -> int:
    return FIELD | code << TYPE_SHIFT | element_code << ELEMENT_SHIFT | flags


def field_ops(dtype: np.dtype[Any], offset: int) -> tuple[list[int], int | None]:
    """A field's instruction and operands. If it holds structs, also which word must point to their program."""
    if dtype == STRING:
        return [instruction(STRING_CODE), offset], None
    if dtype == BYTE_SEQUENCE:
        return [instruction(SEQUENCE_CODE, NUMBER_CODES[1]), offset], None
    if dtype.names:
        return [instruction(STRUCT_CODE), offset, 0], 2
    element = dtype.base
    if element.names:
        return [instruction(ARRAY_CODE, STRUCT_ELEMENT_CODE), offset, dtype.shape[0], 0, element.itemsize], 3
    code = BOOLEAN_CODE if element.kind == "b" else NUMBER_CODES[element.itemsize]
    flags = NUMBER_FLAGS[element.kind]
    if dtype.shape:
        return [instruction(ARRAY_CODE, code, flags), offset, dtype.shape[0]], None
    return [instruction(code, flags=flags), offset], None


def struct_ops(dtype: np.dtype[Any]) -> list[int]:
    """A struct's program, followed by those of the structs within it."""
    assert dtype.fields
    ops: list[int] = []
    calls = []
    for field, offset, *_ in dtype.fields.values():
        words, link = field_ops(field, offset)
        if link is not None:
            calls.append((len(ops), link, len(words), field.base))
        ops += words
    ops.append(RETURN)
    for start, link, length, inner in calls:
        # Two jumps from the instruction's start: to the next field, and to the inner program.
        ops[start + link] = length << NEXT_SHIFT | len(ops) - start
        ops += struct_ops(inner)
    return ops


class MessageType:
    """A final struct without keys. It announces no XTypes description, so peers match it by its name."""

    def __init__(self, name: str, dtype: np.dtype[np.void]) -> None:
        self.dtype = dtype
        ops = struct_ops(dtype)
        self.descriptor = TopicDescriptor(
            size=dtype.itemsize,
            alignment=dtype.alignment,
            type_name=name.encode(),
            op_count=len(ops),
            ops=(ctypes.c_uint32 * len(ops))(*ops),
            xml=b"",
        )
