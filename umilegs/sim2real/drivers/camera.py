"""The wrist camera: the last few seconds of it as JPEGs, each at the instant that it shows."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from umilegs.configs.runtime import RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.drivers.picture_check import PictureCheck
from umilegs.trajectories.episode import Image
from umilegs.trajectories.formats.run_log import Picture
from umilegs.trajectories.images import UMI_PIXELS, as_jpeg, centre_square

PERIOD_S, REMEMBERED = 0.05, 50  # UMI's policies see every third frame of 60
STALE_S = 0.3
REOPEN_S = 0.5
RATE_TOLERANCE = 0.01  # So that 59.94 Hz passes for 60
UNCOMPRESSED = ("rawvideo", "wrapped_avframe")  # Their format is named by its pixels
LASTING_NAMES = Path("/dev/v4l/by-id")
DROPPED_OUT = "it dropped out, and is being reopened"


class Camera:
    """One thread puts, another reads. Rendered pictures may repeat exactly, so give those `has_noise=False`."""

    def __init__(self, latency_s: float, has_noise: bool = True) -> None:
        self.latency_s, self.pixels = latency_s, UMI_PIXELS
        self.recent: deque[Picture] = deque(maxlen=REMEMBERED)
        self.outage = ""
        """Why the device gives nothing, while it is being reopened."""
        self._recent_pixels = self.pixels
        self._check, self._arrival_s = PictureCheck(has_noise), -math.inf

    def is_due(self, arrival_s: float) -> bool:
        return not self.recent or arrival_s - self.latency_s - self.recent[-1].time_s > 0.85 * PERIOD_S

    def put(self, image: Image, arrival_s: float) -> None:
        self._check.note(image, arrival_s)
        picture = Picture(arrival_s - self.latency_s, as_jpeg(centre_square(image, pixels := self.pixels)))
        if pixels != self._recent_pixels:
            self.recent.clear()
        self.recent.append(picture)
        self._recent_pixels, self._arrival_s = pixels, arrival_s

    def problem(self, now_s: float) -> str | None:
        """Why its pictures cannot be trusted. It follows "the camera"."""
        if now_s - self._arrival_s > STALE_S:
            return f"gives no pictures: {self.outage}" if self.outage else "gives no pictures"
        return self._check.problem

    def pictures(self, ages_s: Sequence[float]) -> list[Picture]:
        """The nearest to each age, the last being the newest that there is."""
        if self.pixels != self._recent_pixels or not (recent := list(self.recent.copy())):
            return []
        instant_s = recent[-1].time_s + ages_s[-1]
        return [min(recent, key=lambda picture: abs(picture.time_s - instant_s + age_s)) for age_s in ages_s]


@dataclass(frozen=True)
class Mode:
    """What is left empty stays as the device has it."""

    format: str = ""
    size: str = ""
    rate_hz: float | None = None

    @classmethod
    def of(cls, settings: RunSettings) -> Mode:
        return cls(settings.camera_format, settings.camera_size, settings.camera_rate_hz)

    def __str__(self) -> str:
        return " ".join(filter(None, (self.format, self.size, f"at {self.rate_hz:.4g} Hz" if self.rate_hz else "")))

    def options(self) -> dict[str, str]:
        """For FFmpeg's v4l2 input."""
        options = {"input_format": self.format, "video_size": self.size, "framerate": self.rate_hz}
        return {name: str(value) for name, value in options.items() if value}

    def is_met_by(self, given: Mode) -> bool:
        has_rate = not self.rate_hz or math.isclose(self.rate_hz, given.rate_hz or 0, rel_tol=RATE_TOLERANCE)
        return has_rate and self.format in ("", given.format) and self.size in ("", given.size)


ANY_MODE = Mode()


def mode_of(stream: Any) -> Mode:
    decoder, rate_hz = stream.codec_context, stream.average_rate or stream.base_rate
    name = decoder.pix_fmt if decoder.name in UNCOMPRESSED else decoder.name
    return Mode(name, f"{decoder.width}x{decoder.height}", float(rate_hz) if rate_hz else None)


def opened(device: str, kind: str, mode: Mode) -> Any:
    """A V4L2 driver answers a mode that it lacks with the nearest that it has, so what it gave is checked."""
    import av

    modes = f"`v4l2-ctl -d {device} --list-formats-ext` lists its modes."
    try:
        container = av.open(device, format=kind, container_options=mode.options())
    except (av.FFmpegError, ValueError) as problem:
        asked, remedy = (f" as {mode}", f", and {modes}") if mode != ANY_MODE else ("", ".")
        raise UserError(
            f"cannot open the camera {device}{asked} ({problem}). `v4l2-ctl --list-devices` lists the cameras{remedy}"
        ) from None
    given = mode_of(container.streams.video[0]) if container.streams.video else None
    if given is None or not mode.is_met_by(given):
        container.close()
        raise UserError(f"the camera {device} gives {given or 'no video'}, not {str(mode) or 'pictures'}. {modes}")
    return container


def lasting_name(device: str) -> str:
    """A camera that is plugged in again may get another number, and its old one may go to another camera."""
    return next((str(link) for link in LASTING_NAMES.glob("*") if link.resolve() == Path(device).resolve()), device)


def read_until_it_ends(container: Any, camera: Camera, stop: threading.Event) -> None:
    """Where frames stand alone, as a UVC camera's mostly do, only those that are kept are decoded."""
    import av

    stand_alone = container.streams.video[0].codec_context.codec.intra_only
    with container, contextlib.suppress(av.FFmpegError):
        for packet in container.demux(video=0):
            if stop.is_set():
                return
            arrival_s = time.monotonic()
            if stand_alone and not camera.is_due(arrival_s):
                continue
            with contextlib.suppress(av.InvalidDataError):
                for frame in packet.decode():
                    if camera.is_due(arrival_s):
                        height = 2 * camera.pixels
                        width = round(height * frame.width / frame.height)
                        camera.put(frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA"), arrival_s)


def capture(container: Any, device: str, kind: str, camera: Camera, stop: threading.Event) -> None:
    """It is reopened only in the mode that it began in, since another would change what a policy sees."""
    mode = mode_of(container.streams.video[0])
    while container is not None:
        camera.outage = ""
        read_until_it_ends(container, camera, stop)
        container, camera.outage = None, DROPPED_OUT
        while container is None and not stop.wait(REOPEN_S):
            try:
                container = opened(device, kind, mode)
            except UserError as problem:
                camera.outage = f"{DROPPED_OUT}, but {problem}".rstrip(".")


@contextlib.contextmanager
def watching(device: str, latency_s: float, kind: str = "v4l2", mode: Mode = ANY_MODE) -> Iterator[Camera]:
    container, camera, stop = opened(device, kind, mode), Camera(latency_s), threading.Event()
    (thread := threading.Thread(target=capture, args=(container, lasting_name(device), kind, camera, stop), daemon=True)).start()
    try:
        yield camera
    finally:
        stop.set()
        thread.join(1)
