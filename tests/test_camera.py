"""The wrist camera."""

import threading
import time

import pytest

from umilegs.errors import UserError
from umilegs.sim2real.drivers.camera import watching
from umilegs.trajectories.images import decode_picture


def test_a_camera_is_read_in_the_background():
    with watching("testsrc=size=640x360:rate=60,realtime", 0.1, "lavfi") as camera:
        deadline_s = time.monotonic() + 20
        while len(camera.recent) < 4 and time.monotonic() < deadline_s:
            time.sleep(0.05)
        older, newest = camera.pictures((0.1, 0))
    assert decode_picture(newest.data).shape == (224, 224, 3) and older.time_s < newest.time_s < time.monotonic() - 0.1
    assert not [thread for thread in threading.enumerate() if "capture" in thread.name]
    with pytest.raises(UserError, match="cannot open the camera"), watching("no-such-camera", 0):
        pass
