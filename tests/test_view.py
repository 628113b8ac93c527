import socket
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from takes import as_text, reach, table_of

import umilegs
from umilegs.cli.viewer import Viewer
from umilegs.sim2real.simulation.shows import Simulation

pytestmark = pytest.mark.usefixtures("elsewhere")


def test_the_robot_walks_after_the_handle_and_rides_out_a_shove():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    viewer = Viewer(
        lambda _, localiser: Simulation(umilegs.load_controller(), localiser, None), ["bundled"], "iphone", port, True
    )
    try:
        viewer.handle.position = goal_w = np.array([1.8, 0.5, 0.2])
        for tick in range(400):
            if tick == 250:
                viewer.wishes.put(viewer.shove)
            viewer.step(tick)
        assert viewer.show.data.site("tool").xpos == pytest.approx(goal_w, abs=0.02) and viewer.status.value == "tracking"
        assert viewer.server.get_host() == "127.0.0.1" and viewer.parts[1].position[0] > 0.9
    finally:
        viewer.server.stop()


def test_a_recording_and_a_log_are_filmed(umilegs_json):
    Path("take.csv").write_text(as_text(table_of(reach())))
    umilegs_json("run", "--sim", "--lock-step", "--auto", "--data", "take.csv", "--log", "run.mcap")
    for name, played in (("take.gif", "--data=take.csv"), ("run.gif", "--log=run.mcap")):
        with PIL.Image.open(umilegs_json("view", played, "--video", name)["video"]) as film:
            assert film.n_frames > 40 and np.asarray(film.convert("L")).std() > 10
