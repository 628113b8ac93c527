"""Pictures of a MuJoCo model, with no display."""

import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from umilegs.configs.robot import TICK_S
from umilegs.errors import UserError
from umilegs.trajectories.episode import Floats, Image

FILM_HZ = 10
TICKS_A_FRAME = round(1 / (FILM_HZ * TICK_S))


def gl_context(width: int, height: int) -> Any:
    """On Linux, EGL unless MUJOCO_GL says otherwise."""
    try:
        module = mujoco if "MUJOCO_GL" in os.environ or sys.platform != "linux" else importlib.import_module("mujoco.egl")
        (context := module.GLContext(width, height)).make_current()
    except Exception as problem:  # OpenGL's loaders share no narrower base
        raise UserError(f"MuJoCo cannot render ({problem!r}). Run: apt install libegl1 libegl-mesa0 libgl1-mesa-dri.") from None
    return context


class Eye:
    """Shadows, reflections and multisampling are off, which is 20 times as quick on a CPU."""

    def __init__(self, model: mujoco.MjModel, width: int, height: int) -> None:
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        model.vis.quality.numslices, model.vis.quality.numstacks, model.vis.quality.numquads = 14, 6, 1
        self.model = model
        self.gl = gl_context(width, height)
        self.area = mujoco.MjrRect(0, 0, width, height)
        self.context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self.scene = mujoco.MjvScene(model, 1000)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)
        self.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = self.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self.options, self.view = mujoco.MjvOption(), mujoco.MjvCamera()
        self.options.sitegroup[:] = 0

    def look(self, data: mujoco.MjData, camera: str | None = None, marks: Sequence[Floats] = ()) -> Image:
        """Through one of the model's cameras, or else from `view`."""
        view = self.view
        if camera:
            view = mujoco.MjvCamera()
            view.type = mujoco.mjtCamera.mjCAMERA_FIXED
            view.fixedcamid = self.model.camera(camera).id
        self.gl.make_current()
        mujoco.mjv_updateScene(self.model, data, self.options, None, view, mujoco.mjtCatBit.mjCAT_ALL, self.scene)
        for mark_w in marks:
            ball = self.scene.geoms[self.scene.ngeom]
            mujoco.mjv_initGeom(
                ball, mujoco.mjtGeom.mjGEOM_SPHERE, np.full(3, 0.026), mark_w, np.eye(3).ravel(), np.array([1, 0.2, 0.1, 0.6])
            )
            self.scene.ngeom += 1
        mujoco.mjr_render(self.area, self.scene, self.context)
        mujoco.mjr_readPixels(image := np.empty((self.area.height, self.area.width, 3), np.uint8), None, self.area, self.context)
        return np.ascontiguousarray(image[::-1])

    def close(self) -> None:
        self.gl.make_current()
        self.context.free()
        self.gl.free()
