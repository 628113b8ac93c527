"""Pictures that are stored as arrays, in any of the usual layouts."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umilegs.errors import UserError
from umilegs.trajectories.episode import Image

CHANNELS = (1, 3, 4)
MIN_SIDE = 16  # A smaller grid of bytes is a sensor's, unless its name says otherwise
SAMPLED_PICTURES = 5
SOUNDS_LIKE_COLOUR = re.compile("rgb|image|img|colou?r", re.IGNORECASE)
SOUNDS_LIKE_GEOMETRY = re.compile("depth|point|normal|flow|mask|segment", re.IGNORECASE)


def channel_axis(shape: tuple[int, ...]) -> int | None:
    return next((axis for axis in (2, 0) if len(shape) == 3 and shape[axis] in CHANNELS), None)


def holds_colour_pictures(name: str, shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """`shape` is that of one frame."""
    if (axis := channel_axis(shape)) is None or dtype.kind not in "fiu" or SOUNDS_LIKE_GEOMETRY.search(name):
        return False
    looks_like_it = dtype == np.uint8 and shape[axis] > 1 and min(np.delete(shape, axis)) >= MIN_SIDE
    return bool(looks_like_it or SOUNDS_LIKE_COLOUR.search(name))


def value_range(samples: NDArray[Any]) -> tuple[int, int] | None:
    """Of black and white."""
    ranges = [(0, 1), (0, 255), (-1, 1)] if samples.dtype.kind == "f" else [(0, 255), (0, 65535)]
    return next(
        ((black, white) for black, white in ranges if black - 0.01 <= samples.min() <= samples.max() <= white + 0.01), None
    )


def rgb_reader(
    stored: Callable[[int], NDArray[Any]], name: str, shape: tuple[int, ...], dtype: np.dtype, notes: list[str]
) -> Callable[[int], Image]:
    """Makes RGB bytes of each row of an array of this shape, and adds to `notes` how."""
    axis = channel_axis(shape[1:])
    assert axis is not None
    black, white = 0, 255
    if dtype != np.uint8:
        rows = np.linspace(0, shape[0] - 1, SAMPLED_PICTURES).astype(int).tolist()
        black, white = value_range(np.stack([stored(row) for row in rows])) or (black, white)
        notes.append(f"The pictures in {name} are {dtype}, and are read as {black} for black to {white} for white.")
    if axis == 0:
        notes.append(f"The pictures in {name} are read with their channels first.")

    def picture(row: int) -> Image:
        values = np.moveaxis(stored(row), axis, 2)[..., :3]
        if dtype != np.uint8:
            values = (values.astype(np.float32) - black) * (255 / (white - black))
            if not -3 <= values.min() <= values.max() <= 258:
                raise UserError(f"picture {row} of {name} has values outside {black} to {white}. Save the pictures as bytes.")
            values = values.round().clip(0, 255)
        return np.ascontiguousarray(np.broadcast_to(values, (*values.shape[:2], 3)), np.uint8)

    return picture
