"""The wrist camera. FFmpeg's own sources and files stand in for a device."""

import threading
import time

import av
import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest

from umilegs.configs.runtime import RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.drivers import camera as driver
from umilegs.sim2real.drivers.camera import Camera, Mode, watching
from umilegs.sim2real.drivers.picture_check import BLACK, BLANK, FROZEN
from umilegs.trajectories.images import as_jpeg, decode_picture

pytestmark = pytest.mark.filterwarnings("ignore:The demuxer did not use")  # The stand-ins have only one mode
SOURCE = "testsrc=size=640x360:rate=60000/1001,format=yuyv422,realtime"
SCENE = np.broadcast_to(np.linspace(40, 200, 320)[:, None], (240, 320, 3))


def until(is_done):
    deadline_s = time.monotonic() + 30
    while not is_done():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def test_a_camera_is_read_in_the_background():
    with watching(SOURCE, 0.1, "lavfi", Mode("yuyv422", "640x360", 60)) as camera:
        until(lambda: len(camera.recent) >= 4)
        older, newest = camera.pictures((0.1, 0))
    assert decode_picture(newest.data).shape == (224, 224, 3) and older.time_s < newest.time_s < time.monotonic() - 0.1
    until(lambda: not [thread for thread in threading.enumerate() if "capture" in thread.name])
    with pytest.raises(UserError, match="cannot open the camera"), watching("no-such-camera", 0):
        pass


@pytest.mark.parametrize("asked", [{"camera_format": "mjpeg"}, {"camera_size": "1920x1080"}, {"camera_rate_hz": 30.0}])
def test_a_mode_that_the_device_did_not_give_is_refused(asked):
    mode = Mode.of(RunSettings(**asked))
    with pytest.raises(UserError, match=f"gives yuyv422 640x360 at 59.94 Hz, not {mode}"), watching(SOURCE, 0, "lavfi", mode):
        pass


def test_the_size_and_the_rate_reach_ffmpeg(tmp_path):
    """Its raw video input takes them under the same names as its V4L2 input, and cannot be read without them."""
    (device := tmp_path / "video0").write_bytes(bytes([200]) * 64 * 48 * 3)
    with watching(str(device), 0, "rawvideo", Mode(size="64x48", rate_hz=30)) as camera:
        until(lambda: camera.recent)
    assert decode_picture(camera.recent[0].data).mean() > 128


def plug_in(path, level, side=64, codec="mjpeg"):
    """A camera that gives three frames, and drops out."""
    with av.open(partial := path.with_suffix(".partial"), "w", format="nut") as film:
        stream = film.add_stream(codec, 30, width=side, height=side, pix_fmt="yuvj420p")
        for _ in range(3):
            film.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((side, side, 3), level, np.uint8))))
        film.mux(stream.encode())
    partial.replace(path)


@pytest.mark.parametrize("codec", ["mjpeg", "libx264"])
def test_a_camera_that_drops_out_is_reopened_under_its_new_number_and_only_in_its_old_mode(tmp_path, monkeypatch, codec):
    def says(words):
        return lambda: words in camera.problem(time.monotonic() + 1)

    def shows(level):
        return lambda: camera.recent and abs(decode_picture(camera.recent[-1].data).mean() - level) < 5

    monkeypatch.setattr(driver, "LASTING_NAMES", names := tmp_path / "by-id")
    names.mkdir()
    plug_in(first := tmp_path / "video0", 100, codec=codec)
    (link := names / "usb-camera").symlink_to(first)
    with watching(str(first), 0, "nut") as camera:
        until(shows(100))
        link.unlink()
        until(says("gives no pictures: it dropped out, and is being reopened, but cannot open"))
        plug_in(second := tmp_path / "video2", 150, side=32, codec=codec)
        link.symlink_to(second)
        until(says("32x32"))
        plug_in(second, 200, codec=codec)
        until(shows(200))


def problems_of(picture_at, camera=None):
    camera, problems = camera or Camera(0.1), []
    for number in range(40):
        camera.put(np.clip(picture_at(number), 0, 255).round().astype(np.uint8), 0.05 * number)
        problems.append(camera.problem(0.05 * number))
    return problems


def noisy(picture, seed, levels=1.5):
    """As a camera's MJPEG delivers it."""
    return decode_picture(as_jpeg(np.random.default_rng(seed).normal(picture, levels).clip(0, 255).astype(np.uint8)))


def no_signal(colour, number):
    picture = PIL.Image.new("RGB", (320, 240), colour)
    PIL.ImageDraw.Draw(picture).text((20 + 3 * number, 100), "NO SIGNAL", "white", font_size=24)
    return np.asarray(picture)


@pytest.mark.parametrize(
    "picture_at",
    [
        lambda number: noisy(SCENE, number),
        lambda number: noisy(SCENE / 5, number),
        lambda number: noisy(SCENE, number // 4),
        lambda number: noisy(SCENE * (not 10 < number < 18), number),
        lambda number: np.full((48, 64, 3), 41 + 2.5 * number),
    ],
    ids=["still", "dim", "repeating frames", "briefly covered", "plain grey"],
)
def test_a_working_camera_has_no_problem(picture_at):
    assert problems_of(picture_at) == [None] * 40


@pytest.mark.parametrize(
    ("picture_at", "problem"),
    [
        (lambda _: noisy(SCENE, 0), FROZEN),
        (lambda number: noisy(SCENE, number % 4), FROZEN),
        (lambda _: no_signal("grey", 0), FROZEN),
        (lambda number: noisy(0 * SCENE + 12, number, 3), BLACK),
        (lambda number: no_signal((16, 16, 16), number), BLACK),
        (lambda number: no_signal("blue", number), BLANK),
    ],
)
def test_a_camera_that_shows_nothing_is_named_until_it_recovers(picture_at, problem):
    problems = problems_of(lambda number: picture_at(number) if 5 <= number < 35 else noisy(SCENE, 100 + number))
    assert problems[:14] == [None] * 14 and problems[20:] == [problem] * 15 + [None] * 5


def test_rendered_pictures_may_repeat_but_not_be_black_or_late():
    assert problems_of(lambda _: SCENE, camera := Camera(0, has_noise=False)) == [None] * 40
    assert camera.problem(3) == Camera(0).problem(0) == "gives no pictures"
    assert problems_of(lambda _: 0 * SCENE, Camera(0, has_noise=False)) == [BLACK] * 40
