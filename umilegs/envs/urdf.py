"""A robot's model as a URDF, for Isaac Gym and Isaac Lab."""

import warnings
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import mujoco
import numpy as np

from umilegs.configs.robot import RobotFiles
from umilegs.envs.robot_files import spec_of
from umilegs.trajectories.episode import rotation

LEG_SPEED_RAD_S = 20  # The slowest of the Go2's motors


def add(parent: Element, tag: str, /, **values: Any) -> Element:
    return SubElement(
        parent, tag, {k: v if isinstance(v, str) else " ".join(f"{x:.9g}" for x in np.ravel(v)) for k, v in values.items()}
    )


def add_origin(parent: Element, pos: Any, quat: Any) -> None:
    with warnings.catch_warnings(action="ignore"):  # At gimbal lock the angles are still right
        add(parent, "origin", xyz=pos, rpy=rotation(np.array(quat)).as_euler("xyz"))


def add_joint(robot: Element, name: str, kind: str, parent: str, child: Any) -> Element:
    add_origin(joint := add(robot, "joint", name=name, type=kind), child.pos, child.quat)
    add(joint, "parent", link=parent)
    add(joint, "child", link=child.name)
    return joint


def add_link(robot: Element, model: mujoco.MjModel, body: Any) -> None:
    """URDF has no capsules, so they are written as the cylinders that Isaac's loaders turn back into them."""
    add_origin(inertial := add(link := add(robot, "link", name=body.name), "inertial"), body.ipos, (1, 0, 0, 0))
    axes = rotation(np.array(body.iquat)).as_matrix()
    inertia = axes * body.inertia @ axes.T
    add(inertial, "mass", value=body.mass)
    add(inertial, "inertia", **{f"i{'xyz'[i]}{'xyz'[j]}": inertia[i, j] for i in range(3) for j in range(i, 3)})
    for geom in map(model.geom, np.flatnonzero(model.geom_bodyid == body.id)):
        tag, size = {
            mujoco.mjtGeom.mjGEOM_BOX: ("box", {"size": 2 * geom.size}),
            mujoco.mjtGeom.mjGEOM_SPHERE: ("sphere", {"radius": geom.size[0]}),
            mujoco.mjtGeom.mjGEOM_CAPSULE: ("cylinder", {"radius": geom.size[0], "length": 2 * geom.size[1]}),
        }[mujoco.mjtGeom(geom.type[0])]
        for role in ("visual", "collision"):
            add_origin(shape := add(link, role), geom.pos, geom.quat)
            add(add(shape, "geometry"), tag, **size)


def as_urdf(files: RobotFiles) -> bytes:
    spec, arm = spec_of(files), files.config.arm
    model, robot = spec.compile(), Element("robot", name=spec.modelname)
    for body in map(model.body, range(1, model.nbody)):
        add_link(robot, model, body)
        if body.parentid[0]:
            hinge = model.joint(body.jntadr[0])
            add(
                joint := add_joint(robot, hinge.name, "revolute", model.body(body.parentid[0]).name, body), "axis", xyz=hinge.axis
            )
            speed = arm[hinge.name].slew_rad_s if hinge.name in arm else LEG_SPEED_RAD_S
            add(
                joint,
                "limit",
                lower=hinge.range[0],
                upper=hinge.range[1],
                effort=model.actuator(hinge.name).forcerange[1],
                velocity=speed,
            )
    for site in map(model.site, range(model.nsite)):
        add(robot, "link", name=site.name)
        add_joint(robot, f"{site.name}_mount", "fixed", model.body(site.bodyid[0]).name, site).set("dont_collapse", "true")
    indent(robot)
    return tostring(robot, "utf-8", xml_declaration=True)
