"""Pictures from videos and files, and UMI's way of cropping them."""

import functools
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw

from umilegs.errors import UserError
from umilegs.files import require_content, require_free, whole_or_not_at_all
from umilegs.trajectories.episode import PICTURES, Flaw, Image, Images

UMI_PIXELS = 224
# On the left of a 2704 by 2028 picture (UMI, umi/common/cv_util.py).
GRIPPER_OUTLINE = [(1352, 1730), (1100, 1700), (650, 1500), (0, 1350), (0, 2028), (1352, 2704)]
MIRROR_OUTLINE = [(540, 1700), (680, 1450), (590, 1070), (290, 1130), (290, 1770), (550, 1770)]
MASKS = {"none": [], "gripper": [GRIPPER_OUTLINE], "gripper-and-mirrors": [GRIPPER_OUTLINE, MIRROR_OUTLINE]}
NEAR_FRAMES = 30
MAX_PICTURES_SHORT = 2  # A recorder often stops the camera a frame or two early


def decode_picture(content: bytes, pixels: int | None = None) -> Image:
    """With `pixels`, one of another size is refused before it is decoded."""
    try:
        picture = PIL.Image.open(io.BytesIO(content), formats=["JPEG", "PNG"])
        if pixels and picture.size != (pixels, pixels):
            raise UserError(f"a picture is {picture.width} by {picture.height} pixels, where {pixels} by {pixels} are needed")
        return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
    except OSError, PIL.Image.DecompressionBombError:
        raise UserError("a picture is cut short, or is neither JPEG nor PNG") from None


def decode_array(content: bytes) -> np.ndarray:
    """With the channels and depth that it has, as for a depth map."""
    try:
        return np.asarray(PIL.Image.open(io.BytesIO(content), formats=["JPEG", "PNG", "TIFF"]))
    except OSError, PIL.Image.DecompressionBombError:
        raise UserError("a map is cut short, or is not JPEG, PNG or TIFF") from None


def as_jpeg(image: Image) -> bytes:
    PIL.Image.fromarray(image).save(content := io.BytesIO(), "JPEG", quality=92)
    return content.getvalue()


def centre_square(image: Image, pixels: int) -> Image:
    if image.shape[:2] == (pixels, pixels):
        return image
    picture, side = PIL.Image.fromarray(image), min(image.shape[:2])
    left, top = (picture.width - side) / 2, (picture.height - side) / 2
    return np.asarray(picture.resize((pixels, pixels), PIL.Image.Resampling.BOX, (left, top, left + side, top + side)))


def filled(image: Image, outlines: list[list[tuple[int, int]]]) -> Image:
    """With each outline and its reflection blacked out."""
    picture = PIL.Image.fromarray(image)
    for outline, side in itertools.product(outlines, (1, -1)):
        from_centre = (np.array(outline) - (1352, 1014)) / 2028 * (side, 1)
        PIL.ImageDraw.Draw(picture).polygon((np.divide(picture.size, 2) + picture.height * from_centre).ravel().tolist(), "black")
    return np.asarray(picture)


def as_umi_sees(image: Image, pixels: int = UMI_PIXELS, mask: str = "gripper") -> Image:
    """The centre square, with the gripper's body blacked out."""
    return filled(centre_square(image, pixels), MASKS[mask])


def require_film_name(path: Path) -> None:
    require_free(path)
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UserError(f"the video cannot go to {path}. End its name in .mp4 or .gif.")


def write_film(path: Path, frames: Iterable[Image], rate_hz: int) -> None:
    """A GIF or an MP4, as the name says, for people to watch."""
    first = next(rest := iter(frames))
    with whole_or_not_at_all(path) as partial:
        if path.suffix.lower() == ".gif":
            others = map(PIL.Image.fromarray, rest)
            return PIL.Image.fromarray(first).save(partial, save_all=True, append_images=others, duration=1000 // rate_hz, loop=0)
        import av

        with av.open(str(partial.resolve()), "w", format="mp4") as film:
            stream: Any = film.add_stream("libx264", rate_hz, {"preset": "veryfast"}, width=first.shape[1], height=first.shape[0])
            for frame in itertools.chain([first], rest):
                film.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
            film.mux(stream.encode())


class Header(NamedTuple):
    frames: int
    rate_hz: float


class Video:
    """Frames by number. Reading in order is quickest. Only the video last read is kept open."""

    _open: Video | None = None

    def __init__(self, path: Path, pixel_format: str = "rgb24") -> None:
        self.path, self.pixel_format, self._number = path, pixel_format, -1
        self._frames: Iterator[Any] = iter(())
        self._container: Any = None

    @functools.cached_property
    def header(self) -> Header | str:
        """Or what is wrong with the file. It decodes nothing."""
        import av

        try:
            require_content(self.path)
            with av.open(str(self.path.resolve()), format="mp4", options={"probesize": "32"}) as container:
                stream: Any = container.streams.video[0]
                frames = stream.frames or sum(packet.size > 0 for packet in container.demux(stream))  # Fragments hold no count
                return Header(frames, float(stream.average_rate))
        except UserError as problem:
            return f"{self.path.name} {problem}"
        except av.FFmpegError, IndexError, TypeError:
            return f"{self.path.name} is cut short, or is not an MP4 video. Copy it again"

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
            return np.asarray(self._frame.to_ndarray(format=self.pixel_format))
        except av.FFmpegError, StopIteration, IndexError:
            raise UserError(f"{self.path} has no frame {number}: it is cut short or damaged. Copy it again") from None


def picture_error(camera: str, problem: str) -> Flaw:
    return Flaw(PICTURES, "error", None, f"lacks its pictures from {camera}: {problem}")


def count_flaws(camera: str, pictures: int, rows: int) -> tuple[Flaw, ...]:
    """Where there are too few, the caller shows the last one again."""
    counts = f"has {pictures:,} pictures from {camera} for {rows:,} rows"
    if pictures > rows:
        return (Flaw(PICTURES, "warning", None, f"{counts}. They are taken to start together, and may be out of step"),)
    if pictures < max(rows - MAX_PICTURES_SHORT, 1):
        return (Flaw(PICTURES, "error", None, f"{counts}. Copy its video again"),)
    return (Flaw(PICTURES, "warning", pictures, f"{counts}, so the last is shown again"),) if pictures < rows else ()


def video_images(path: Path, rows: int, camera: str = "camera") -> tuple[Images | None, tuple[Flaw, ...]]:
    """From a video that should have a picture for each row."""
    video = Video(path)
    if isinstance(header := video.header, str):
        return None, (picture_error(camera, header),)
    return Images(video, np.arange(rows).clip(max=header.frames - 1), camera), count_flaws(camera, header.frames, rows)
