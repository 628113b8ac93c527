"""Pictures from videos and files, and UMI's way of cropping them."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from umilegs.errors import UserError
from umilegs.trajectories.episode import Image

UMI_PIXELS = 224
# The left half of the gripper's body, from the picture's centre, in picture heights (UMI, umi/common/cv_util.py).
GRIPPER_OUTLINE = (np.array([(1352, 1730), (1100, 1700), (650, 1500), (0, 1350), (0, 2028), (1352, 2704)]) - (1352, 1014)) / 2028
NEAR_FRAMES = 30


def decode_picture(content: bytes) -> Image:
    import PIL.Image

    try:
        return np.asarray(PIL.Image.open(io.BytesIO(content), formats=["JPEG", "PNG"]).convert("RGB"))
    except (OSError, PIL.Image.DecompressionBombError):
        raise UserError("a picture is cut short, or is neither JPEG nor PNG. Copy the recording again") from None


def as_umi_sees(image: Image, pixels: int = UMI_PIXELS) -> Image:
    """The centre square, with the gripper's body blacked out."""
    import PIL.Image
    import PIL.ImageDraw

    picture, side = PIL.Image.fromarray(image), min(image.shape[:2])
    left, top = (picture.width - side) / 2, (picture.height - side) / 2
    picture = picture.resize((pixels, pixels), PIL.Image.Resampling.BOX, (left, top, left + side, top + side))
    for mirror in (1, -1):
        PIL.ImageDraw.Draw(picture).polygon((pixels * (0.5 + GRIPPER_OUTLINE * (mirror, 1))).ravel().tolist(), "black")
    return np.asarray(picture)


class Video:
    """Frames by number. Reading in order is quickest. Only the video last read is kept open."""

    _open: "Video | None" = None

    def __init__(self, path: Path) -> None:
        self.path, self._number = path, -1
        self._frames: Iterator[Any] = iter(())
        self._container: Any = None

    def __call__(self, number: int) -> Image:
        import av

        try:
            if Video._open is not self:
                if Video._open is not None:
                    Video._open._container.close()
                # Naming the format keeps a file from being a playlist that points elsewhere.
                Video._open, self._container = None, av.open(str(self.path.resolve()), format="mp4")
                Video._open, self._number = self, -NEAR_FRAMES
            stream = self._container.streams.video[0]
            ticks_per_frame, start = 1 / (stream.average_rate * stream.time_base), stream.start_time or 0
            if not 0 <= number - self._number < NEAR_FRAMES:
                self._container.seek(start + int(number * ticks_per_frame), stream=stream)
                self._frames, self._number = self._container.decode(stream), -1
            while self._number < number:
                self._frame = next(self._frames)
                self._number = round((self._frame.pts - start) / ticks_per_frame)
            return np.asarray(self._frame.to_ndarray(format="rgb24"))
        except (av.FFmpegError, StopIteration, IndexError):
            raise UserError(f"{self.path} has no frame {number}: it is cut short or damaged. Copy it again") from None
