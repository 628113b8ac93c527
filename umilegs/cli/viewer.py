"""The page that `umilegs view` serves, on loopback."""

import queue
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
import trimesh
import viser

from umilegs.configs.robot import TICK_S
from umilegs.errors import UserError
from umilegs.sim2real.runtime.rig import sleep_until
from umilegs.sim2real.simulation.shows import LoggedRun, Simulation

TRAIL_POINTS, TICKS_A_DRAWING, TICKS_A_PLOT = 250, 2, 10
TARGET_RGB, TOOL_RGB = (230, 60, 40), (30, 110, 220)


def mesh_of(geom: Any) -> trimesh.Trimesh:
    if geom.type == mujoco.mjtGeom.mjGEOM_BOX:
        return trimesh.creation.box(2 * geom.size)
    return trimesh.creation.capsule(2 * geom.size[1], geom.size[0], (12, 12))  # A sphere is one of no length


class Viewer:
    """The page's events are queued, so that only this thread touches the simulation."""

    def __init__(
        self,
        make_show: Callable[[str, str], Simulation | LoggedRun],
        controllers: list[str],
        localiser: str,
        port: int,
        is_draggable: bool,
    ) -> None:
        self.make_show, self.show = make_show, make_show(controllers[0], localiser)
        self.wishes: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.server = server = viser.ViserServer("127.0.0.1", port, label="umilegs", verbose=False)
        gui, scene, is_live = server.gui, server.scene, isinstance(self.show, Simulation)
        gui.configure_theme(show_share_button=False, show_logo=False)  # Sharing would open it to the internet
        server.initial_camera.position, server.initial_camera.look_at = (1.2, -1.4, 0.8), (0.75, 0, 0.25)
        scene.add_grid("/floor", 20, 20, cell_size=0.25)
        self.status: Any = gui.add_text("State", "", disabled=True, multiline=True)
        self.controller = gui.add_dropdown("Controller", controllers, visible=is_live)
        self.localiser = gui.add_dropdown("Localiser", ["mocap", "iphone"], initial_value=localiser, visible=is_live)
        for choice in (self.controller, self.localiser):
            choice.on_update(lambda _: self.wishes.put(self.restart))
        gui.add_button("Start again").on_click(lambda _: self.wishes.put(self.restart))
        gui.add_button("Shove", visible=is_live).on_click(lambda _: self.wishes.put(self.shove))
        series: Any = ({"label": "s"}, {"label": "Error, cm", "stroke": f"rgb{TOOL_RGB}"})
        self.plot = gui.add_uplot((np.arange(2.0), np.zeros(2)), series, scales={"x": {"time": False}}, aspect=1.4)
        self.handle = scene.add_transform_controls("/handle", 0.15, visible=is_draggable)
        self.parts = {}
        for geom in map(self.show.model.geom, np.flatnonzero(self.show.model.geom_bodyid)):
            mesh = mesh_of(geom)
            self.parts[geom.id] = scene.add_mesh_simple(
                f"/robot/{geom.id}", mesh.vertices, mesh.faces, color=tuple(geom.rgba[:3].tolist())
            )
        self._begin()

    def _begin(self) -> None:
        self.trail: deque[Any] = deque(maxlen=TRAIL_POINTS)
        self.handle.position, self.handle.wxyz = self.show.target_w[:3], self.show.target_w[3:]

    def restart(self) -> None:
        try:
            self.show = self.make_show(self.controller.value, self.localiser.value)
        except UserError as problem:
            print(problem)
        self._begin()

    def shove(self) -> None:
        if isinstance(self.show, Simulation):
            self.show.shove()

    def step(self, tick: int) -> None:
        while not self.wishes.empty():
            self.wishes.get()()
        show, quat = self.show, np.empty(4)
        if isinstance(show, Simulation):
            show.drag_to(np.r_[self.handle.position, self.handle.wxyz])
        show.step()
        if tick % TICKS_A_DRAWING == 0:
            self.trail.append(np.r_[tick * TICK_S, show.target_w[:3], show.data.site("tool").xpos])
            with self.server.atomic():
                for number, part in self.parts.items():
                    mujoco.mju_mat2Quat(quat, show.data.geom_xmat[number])
                    part.position, part.wxyz = show.data.geom_xpos[number].copy(), quat.copy()
        if tick % TICKS_A_PLOT == 0 and len(self.trail) > 1:
            rows, self.status.value = np.array(self.trail), show.status
            self.plot.data = (rows[:, 0], 100 * np.linalg.norm(rows[:, 1:4] - rows[:, 4:], axis=1))
            for name, path, colour in (("target", rows[:, 1:4], TARGET_RGB), ("tool", rows[:, 4:], TOOL_RGB)):
                self.server.scene.add_line_segments(f"/paths/{name}", np.stack([path[:-1], path[1:]], 1), colour)

    def run(self) -> None:
        print(f"Open http://127.0.0.1:{self.server.get_port()}. The target's path is red, and the tool's blue.", flush=True)
        tick, due_s = 0, time.monotonic()
        while True:
            self.step(tick := tick + 1)
            sleep_until(due_s := max(due_s + TICK_S, time.monotonic() - 0.1))
