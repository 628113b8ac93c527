"""The wrist camera: the last few seconds of it as JPEGs, each at the instant that it shows."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from umilegs.errors import UserError
from umilegs.trajectories.episode import Image
from umilegs.trajectories.formats.run_log import Picture
from umilegs.trajectories.images import UMI_PIXELS, as_jpeg, centre_square

PERIOD_S, REMEMBERED = 0.05, 50  # UMI's policies see every third frame of 60
STALE_S = 0.3


class Camera:
    """One thread puts, another reads."""

    def __init__(self, latency_s: float) -> None:
        self.latency_s, self.pixels = latency_s, UMI_PIXELS
        self.recent: deque[Picture] = deque(maxlen=REMEMBERED)
        self._recent_pixels = self.pixels

    def is_due(self, arrival_s: float) -> bool:
        return not self.recent or arrival_s - self.latency_s - self.recent[-1].time_s > 0.85 * PERIOD_S

    def put(self, image: Image, arrival_s: float) -> None:
        picture = Picture(arrival_s - self.latency_s, as_jpeg(centre_square(image, pixels := self.pixels)))
        if pixels != self._recent_pixels:
            self.recent.clear()
        self.recent.append(picture)
        self._recent_pixels = pixels

    def problem(self, now_s: float) -> str | None:
        """Why its pictures cannot be trusted. It follows "the camera"."""
        return "gives no pictures" if not self.recent or now_s - self.latency_s - self.recent[-1].time_s > STALE_S else None

    def pictures(self, ages_s: Sequence[float]) -> list[Picture]:
        """The nearest to each age, the last being the newest that there is."""
        if self.pixels != self._recent_pixels or not (recent := list(self.recent.copy())):
            return []
        instant_s = recent[-1].time_s + ages_s[-1]
        return [min(recent, key=lambda picture: abs(picture.time_s - instant_s + age_s)) for age_s in ages_s]


def capture(container: Any, camera: Camera, stop: threading.Event) -> None:
    """A UVC camera's frames stand alone, so only those that are kept are decoded."""
    import av

    with container, contextlib.suppress(av.FFmpegError):  # Unplugged. The bridge notices that pictures have stopped
        for packet in container.demux(video=0):
            if stop.is_set():
                return
            if camera.is_due(arrival_s := time.monotonic()):
                with contextlib.suppress(av.InvalidDataError):
                    for frame in packet.decode():
                        height = 2 * camera.pixels
                        width = round(height * frame.width / frame.height)
                        camera.put(frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA"), arrival_s)


@contextlib.contextmanager
def watching(device: str, latency_s: float, kind: str = "v4l2") -> Iterator[Camera]:
    import av

    try:
        container = av.open(device, format=kind)
    except (av.FFmpegError, ValueError) as problem:
        raise UserError(f"cannot open the camera {device} ({problem}). `v4l2-ctl --list-devices` lists the cameras.") from None
    camera, stop = Camera(latency_s), threading.Event()
    (thread := threading.Thread(target=capture, args=(container, camera, stop), daemon=True)).start()
    try:
        yield camera
    finally:
        stop.set()
        thread.join(1)
