"""Read a robot's two files, and refuse one that the kernels would simulate wrongly."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import mujoco
import numpy as np

from umilegs.configs.robot import (
    ARM,
    DEFAULT_ROBOT,
    JOINTS,
    LEG_JOINTS,
    ROBOTS,
    SUBSTEP_S,
    RobotConfig,
    RobotFiles,
    bundled_robots,
)
from umilegs.errors import UserError
from umilegs.files import read_limited, require_file

MOST_BYTES = 2**20
# None of these can name a file or a plugin, so a controller from a stranger reads and runs nothing.
TAGS = {
    *("mujoco", "compiler", "option", "default", "worldbody", "body", "inertial", "freejoint", "joint", "geom", "site"),
    *("contact", "exclude", "actuator", "position", "general", "sensor", "gyro", "accelerometer"),
}
SHAPES = (mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_SPHERE, mujoco.mjtGeom.mjGEOM_CAPSULE)
PARENTS = [0, 1, 2, 3, 1, 5, 6, 1, 8, 9, 1, 11, 12, 1, 14, 15, 16, 17, 18]


def spec_of(files: RobotFiles) -> mujoco.MjSpec:
    try:
        root = ElementTree.fromstring(files.mjcf)
        if unknown := {element.tag for element in root.iter()} - TAGS:
            raise ValueError(f"it has <{min(unknown)}>, and only bodies, joints, plain shapes, motors and sensors are simulated")
        return mujoco.MjSpec.from_string(ElementTree.tostring(root, "unicode"))
    except (ValueError, ElementTree.ParseError) as problem:
        raise UserError(f"the robot's model cannot be used: {problem}. See docs/robots.md.") from None


def faults(model: mujoco.MjModel, config: RobotConfig) -> Iterator[str]:
    """Only the first is to be taken, since each test relies on those before it."""
    if model.body_parentid[1:].tolist() != PARENTS or model.jnt_bodyid.tolist() != list(range(1, 2 + JOINTS)):
        yield "must be a base, four legs of three bodies and then an arm of six, with one joint in each body"
    if model.jnt_type.tolist() != [mujoco.mjtJoint.mjJNT_FREE, *[mujoco.mjtJoint.mjJNT_HINGE] * JOINTS]:
        yield "must have a free base, and hinges elsewhere"
    if model.jnt_pos.any() or model.qpos0[7:].any() or model.jnt_stiffness.any() or not model.jnt_limited[1:].all():
        yield "must give each hinge a range, and no pos, ref or stiffness"
    if not np.isclose(model.opt.timestep, SUBSTEP_S):
        yield f"must have a timestep of {SUBSTEP_S}"
    if model.body_geomnum[0] != 1 or model.geom("floor").bodyid or not np.isin(model.geom_type[1:], SHAPES).all():
        yield "must have the floor alone in its world, and only boxes, spheres and capsules on the robot"
    if model.site("imu").bodyid != 1 or model.site("imu").quat[0] != 1 or model.site("tool").bodyid != model.nbody - 1:
        yield "must have the site imu on its base, unturned, and the site tool on the arm's last body"
    feet = [model.geom(foot) for foot in config.feet]
    if [(*foot.bodyid, *foot.type) for foot in feet] != [(n, mujoco.mjtGeom.mjGEOM_SPHERE) for n in range(4, LEG_JOINTS + 2, 3)]:
        yield "must list a sphere on the last body of each leg as its feet, in the legs' order"
    if any(model.sensor(name).dim != 3 for name in ("gyro", "accel", *config.feet)):
        yield "must have three values from each of the sensors gyro and accel, and from a contact sensor named as each foot"
    names = [model.joint(number).name for number in range(1, model.njnt)]
    for name, motor in zip(names, map(model.actuator, names), strict=True):
        if motor.trnid[0] != model.joint(name).id or not motor.forcelimited or not motor.gainprm[0] == -motor.biasprm[1] > 0:
            yield f"must drive {name} by a position actuator of that name, with a forcerange"
    for table, wanted in (("default_pose", names), ("lying_pose", names), ("arm", names[ARM])):
        if odd := getattr(config, table).keys() ^ set(wanted):
            yield f"must list {', '.join(wanted)} under [{table}], but differs at {min(odd)}"
    for table in ("default_pose", "lying_pose"):
        for name, angle in getattr(config, table).items():
            if not model.joint(name).range[0] <= angle <= model.joint(name).range[1]:
                yield f"has {name} out of its range under [{table}]"
    if odd := ({*config.ik_upper} - {*names[ARM]}) | ({*config.may_touch} - {model.body(n).name for n in range(model.nbody)}):
        yield f"names {min(odd)} under ik_upper or may_touch, and has no such arm joint or body"


def read_robot(name: str | None = None) -> RobotFiles:
    """A bundled robot, or the path of an MJCF with a TOML of the same name beside it."""
    name = name or DEFAULT_ROBOT
    if name not in bundled_robots() and Path(name).suffix.lower() != ".xml":
        raise UserError(f"there is no robot {name!r}. Pass {', '.join(bundled_robots())}, or the path of a NAME.xml.")
    require_file(path := ROBOTS / f"{name}.xml" if name in bundled_robots() else Path(name), MOST_BYTES)
    config_text = read_limited(blamed := path.with_suffix(".toml"), MOST_BYTES)
    try:
        config = msgspec.convert(tomllib.loads(config_text.decode("utf-8-sig")), RobotConfig)
        blamed = path
        files = RobotFiles(mujoco.MjSpec.from_file(str(path)).to_xml(), config)
        fault = next(faults(spec_of(files).compile(), config), None)
    except (ValueError, KeyError) as problem:
        raise UserError(f"{blamed}: {str(problem).replace('$.', '').strip()}") from None
    if fault:
        raise UserError(f"{path}, with its .toml, {fault}. See docs/robots.md.")
    return files
