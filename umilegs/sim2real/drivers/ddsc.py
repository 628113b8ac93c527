"""Cyclone DDS 0.10's C library, which is what the Go2 runs. Its own Python binding does not import on Python 3.14."""

import ctypes
import functools
import os
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from umilegs.errors import UserError

HOW_TO_INSTALL = (
    "On Debian 12, apt install libddsc0debian. Elsewhere, build 0.10.2 as docs/deploy.md shows, and set CYCLONEDDS_HOME."
)

# Values of the library's enumerations.
BEST_EFFORT = 0
KEEP_LAST = 0
IGNORE_OWN_PARTICIPANT = 1
FREE_CONTENTS = 3

SAMPLE_INFO = np.dtype({"names": ["valid_data"], "formats": ["?"], "offsets": [12], "itemsize": 64})
"""The one field of dds_sample_info_t that we read."""


class TopicDescriptor(ctypes.Structure):
    """dds_topic_descriptor_t."""

    _fields_ = [
        ("size", c_uint32),
        ("alignment", c_uint32),
        ("flags", c_uint32),
        ("key_count", c_uint32),
        ("type_name", c_char_p),
        ("keys", c_void_p),
        ("op_count", c_uint32),
        ("ops", POINTER(c_uint32)),
        ("xml", c_char_p),
        ("type_information", c_void_p),
        ("type_information_size", c_uint32),
        ("type_mapping", c_void_p),
        ("type_mapping_size", c_size_t),  # 32 bits, and the padding that ends the struct which holds them
        ("data_representations", c_uint32),
    ]


Entity = ReturnCode = c_int32
# Each function's result, then its arguments.
SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "dds_create_domain": (Entity, [c_uint32, c_char_p]),
    "dds_create_participant": (Entity, [c_uint32, c_void_p, c_void_p]),
    "dds_create_topic": (Entity, [Entity, POINTER(TopicDescriptor), c_char_p, c_void_p, c_void_p]),
    "dds_create_reader": (Entity, [Entity, Entity, c_void_p, c_void_p]),
    "dds_create_writer": (Entity, [Entity, Entity, c_void_p, c_void_p]),
    "dds_delete": (ReturnCode, [Entity]),
    "dds_take": (ReturnCode, [Entity, c_void_p, c_void_p, c_size_t, c_uint32]),
    "dds_write": (ReturnCode, [Entity, c_void_p]),
    "dds_sample_free": (None, [c_void_p, POINTER(TopicDescriptor), c_int]),
    "dds_create_qos": (c_void_p, []),
    "dds_delete_qos": (None, [c_void_p]),
    "dds_qset_history": (None, [c_void_p, c_int, c_int32]),
    "dds_qset_ignorelocal": (None, [c_void_p, c_int]),
    "dds_qset_reliability": (None, [c_void_p, c_int, c_int64]),
    "dds_strretcode": (c_char_p, [ReturnCode]),
}


def find_library() -> Path | None:
    """By its full version, so that no other is ever loaded: 11 crashes a 0.10 peer as soon as they meet."""
    homes = [Path(home) for home in (os.environ.get("CYCLONEDDS_HOME"), "/usr/local", "/usr") if home]
    found = (
        path for home in homes for folder in ("lib*", "lib/*-linux-gnu") for path in home.glob(f"{folder}/libddsc.so.0.10.*")
    )
    return next(found, None)


def _checked(result: int, function: Any, _arguments: Any) -> int:
    if result < 0:
        raise OSError(f"{function.__name__} failed: {library().dds_strretcode(result).decode()}")
    return result


@functools.cache
def library() -> ctypes.CDLL:
    """Its functions raise OSError in place of returning an error code."""
    path = find_library()
    if path is None:
        raise UserError(f"Cyclone DDS 0.10's C library is not installed, and no other version will do. {HOW_TO_INSTALL}")
    try:
        loaded = ctypes.CDLL(path)
        for name, (result, arguments) in SIGNATURES.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
            if result is ReturnCode:
                function.errcheck = _checked
    except (OSError, AttributeError) as error:
        raise UserError(f"Cyclone DDS's C library does not load ({error}). {HOW_TO_INSTALL}") from None
    return loaded
