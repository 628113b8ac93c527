"""What is added to a robot's model: a user's own scene, or a camera with its light and a floor with a pattern."""

from collections import deque
from collections.abc import Callable

import mujoco
import numpy as np

from umilegs.configs.robot import RobotFiles
from umilegs.envs.robot_files import spec_of
from umilegs.errors import UserError
from umilegs.sim2real.drivers.camera import PERIOD_S, Camera
from umilegs.sim2real.simulation.rendering import Eye
from umilegs.trajectories.episode import Image

WRIST, WRIST_DIP_RAD, WRIST_FIELD_DEG = "wrist", 0.3, 80
LIGHT, DARK = (0.85, 0.86, 0.88, 1), (0.15, 0.15, 0.17, 1)
WRIST_IN_HAND = (0.04, 0, 0.085)  # The hand's x is along the fingers, and its z is up


def edited_model(robot: RobotFiles, edit: Callable[[mujoco.MjSpec], object] | None) -> mujoco.MjModel:
    """A body that `edit` adds gets its mass from its geoms, as MuJoCo's do by default, and the feet's sensors feel it."""
    spec = spec_of(robot)
    if spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE:
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    for sensor in map(spec.sensor, robot.config.feet):
        if sensor.objname == "world":
            sensor.objtype, sensor.objname = mujoco.mjtObj.mjOBJ_UNKNOWN, ""
    if edit:
        edit(spec)
    try:
        return spec.compile()
    except ValueError as problem:
        raise UserError(f"the edited world does not compile: {problem}") from None


def furnish(spec: mujoco.MjSpec, hand: mujoco.MjsBody) -> mujoco.MjSpec:
    kind, pattern = mujoco.mjtTexture.mjTEXTURE_2D, mujoco.mjtBuiltin.mjBUILTIN_CHECKER
    spec.add_texture(
        name="tiles", type=kind, builtin=pattern, rgb1=(0.62, 0.62, 0.6), rgb2=(0.55, 0.55, 0.54), width=64, height=64
    )
    spec.add_material(name="tiles", textures=["", "tiles"], texuniform=True, texrepeat=(3, 3))
    spec.geom("floor").material = "tiles"
    spec.worldbody.add_light(
        dir=(0.3, 0.2, -1), type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, diffuse=(0.5,) * 3, specular=(0,) * 3
    )
    light = spec.visual.headlight
    light.ambient, light.diffuse, light.specular = (0.45,) * 3, (0.2,) * 3, (0,) * 3
    spec.stat.extent, spec.visual.map.zfar = 1, 20
    axes = (0, -1, 0, np.sin(WRIST_DIP_RAD), 0, np.cos(WRIST_DIP_RAD))
    hand.add_camera(name=WRIST, pos=WRIST_IN_HAND, xyaxes=axes, fovy=WRIST_FIELD_DEG)
    return spec


def furnished(robot: RobotFiles) -> mujoco.MjSpec:
    spec = spec_of(robot)
    hand = spec.site("tool").parent
    for geom in spec.geoms:
        geom.rgba = geom.rgba if geom.parent.name == "world" else DARK if geom.name.endswith(("foot", "calf", "lidar")) else LIGHT
    for body in spec.bodies[1:]:  # The colliders leave gaps between joints, so each link gets a rod that is only for the eye
        for child in body.bodies:
            look = {"contype": 0, "conaffinity": 0, "rgba": DARK, "size": (0.018, 0, 0)}
            body.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, fromto=(0, 0, 0, *child.pos), **look)
    hand.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=(0.02, 0, 0), size=(0.035, 0.04, 0.02), contype=0, conaffinity=0, rgba=DARK)
    return furnish(spec, hand)


class WristCamera:
    """Delivers each picture `latency_s` after it was taken."""

    def __init__(
        self, data: mujoco.MjData, now: Callable[[], float], latency_s: float, pixels: int = 224, period_s: float = PERIOD_S
    ) -> None:
        self.data = data
        self.now = now
        self.eye = Eye(data.model, pixels, pixels)
        self.camera = Camera(latency_s, has_noise=False)
        self.period_s = period_s
        self._due_s = now()
        self.camera.pixels = pixels
        self._in_flight: deque[tuple[Image, float]] = deque()

    def tick(self) -> None:
        if (now_s := self.now()) >= self._due_s - 1e-6:
            self._due_s = max(self._due_s + self.period_s, now_s)
            self._in_flight.append((self.eye.look(self.data, WRIST), now_s + self.camera.latency_s))
        while self._in_flight and self._in_flight[0][1] <= now_s:
            self.camera.put(*self._in_flight.popleft())

    def close(self) -> None:
        self.eye.close()
