import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright
from takes import as_text, reach, table_of

import umilegs
from umilegs.cli.viewer import Viewer
from umilegs.sim2real.drill.killed_loop import free_port
from umilegs.sim2real.simulation.shows import Simulation

pytestmark = pytest.mark.usefixtures("elsewhere")


def test_the_robot_walks_after_the_handle_and_rides_out_a_shove():
    viewer = Viewer(
        lambda _, localiser: Simulation(umilegs.load_controller(), localiser, None), ["bundled"], "iphone", free_port(), True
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


def dark_pixels(page):
    """Where the robot stands, clear of the page's own text."""
    picture = page.screenshot(clip={"x": 250, "y": 160, "width": 250, "height": 140}, timeout=120_000)
    return (np.asarray(PIL.Image.open(io.BytesIO(picture)).convert("L")) < 110).sum()


@pytest.mark.needs("chromium")
def test_a_browser_shows_the_robot_and_its_buttons_reach_the_simulation():
    Path("take.csv").write_text(as_text(table_of(reach())))
    command = [sys.executable, "-m", "umilegs", "view", "--data", "take.csv", "--port", str(port := free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            assert any(f"Open http://127.0.0.1:{port}" in line for line in server.stdout)
            software = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=software)
            page, asked = browser.new_page(viewport={"width": 900, "height": 450}), []
            page.on("request", lambda request: asked.append(request.url))
            page.goto(f"http://127.0.0.1:{port}", timeout=120_000)
            expect(state := page.locator("textarea").first).to_have_value(re.compile("finished"), timeout=120_000)
            assert any(dark_pixels(page) > 300 for _ in range(30))  # The scene fades in
            page.get_by_role("button", name="Start again").click(timeout=120_000)
            expect(state).to_have_value("tracking", timeout=120_000)
            assert not [url for url in asked if url.startswith("http") and not url.startswith(f"http://127.0.0.1:{port}")]
        finally:
            server.terminate()


@pytest.mark.needs("opengl")
def test_a_recording_and_a_log_are_filmed(umilegs_json):
    Path("take.csv").write_text(as_text(table_of(reach())))
    umilegs_json("run", "--sim", "--lock-step", "--auto", "--data", "take.csv", "--log", "run.mcap")
    for name, played in (("take.gif", "--data=take.csv"), ("run.gif", "--log=run.mcap")):
        with PIL.Image.open(umilegs_json("view", played, "--video", name)["video"]) as film:
            assert film.n_frames > 40 and np.asarray(film.convert("L")).std() > 10
