"""UMI on Legs' three tasks: a random layout, a demonstrator who knows where things are, and what counts as success."""

from abc import ABC, abstractmethod
from typing import Any

import mujoco
import numpy as np
from numpy.random import Generator
from scipy.constants import g as GRAVITY_M_S2
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from umilegs.manipulation.tasks.gripper import FINGERS
from umilegs.sim2real.simulation.robot import GRIPPER_M_S
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, OPEN_WIDTH_M, Episode, Floats, rotation, wxyz

Geom = mujoco.mjtGeom
THING, GOAL, OPEN, SCRIPT_S, AT_REST_M_S = "thing", "goal", OPEN_WIDTH_M, 0.01, 0.03
RED, BLUE = (0.85, 0.1, 0.1, 1), (0.1, 0.25, 0.9, 1)
Waypoint = tuple[float, Floats, float, float, float]  # Seconds to get there, position, pitch, yaw and width


def along(heading: float) -> Floats:
    return np.array([np.cos(heading), np.sin(heading), 0])


def bearing(offset: Floats) -> float:
    return float(np.arctan2(offset[1], offset[0]))


def at_height(pos: Floats, height_m: float) -> Floats:
    return np.r_[pos[:2], height_m]


def smooth_step(shares: Floats) -> Floats:
    shares = shares.clip(0, 1)
    return shares**2 * (3 - 2 * shares)


class Task(ABC):
    """In a world where the robot stands at the origin, facing x."""

    question: str
    seconds: float
    goal_w: Floats

    def __init__(self, spec: mujoco.MjSpec, rng: Generator) -> None:
        self.rng = rng
        goal = spec.worldbody.add_body(name=GOAL)
        thing = spec.worldbody.add_body(name=THING)
        thing.add_freejoint(name=THING)
        thing.explicitinertial, thing.ipos = True, (0, 0, 0)
        self.lay_out(thing, goal)
        goal.pos = self.goal_w

    @abstractmethod
    def lay_out(self, thing: Any, goal: Any) -> None: ...

    @abstractmethod
    def waypoints(self, thing_w: Floats) -> list[Waypoint]: ...

    @abstractmethod
    def shortfall(self, thing_w: Floats, upright: float) -> str | None: ...

    def failure(self, data: mujoco.MjData) -> str | None:
        """None once the thing is where it belongs, at rest and let go."""
        thing, model = data.body(THING), data.model
        if shortfall := self.shortfall(thing.xpos, thing.xmat[8]):
            return shortfall
        touching = [{model.body(body).name for body in model.geom_bodyid[pair]} for pair in data.contact.geom]
        if any(THING in bodies and bodies & set(FINGERS) for bodies in touching):
            return "not let go"
        return "still moving" if np.linalg.norm(data.joint(THING).qvel[:3]) > AT_REST_M_S else None

    def script(self, data: mujoco.MjData, tool_pose_w: Floats) -> Episode:
        """From where the tool and the thing are now."""
        angles = (rotation(tool_pose_w[3:]) * rotation(LEVEL_TOOL_WXYZ).inv()).as_euler("xyz")
        rows = [np.r_[0, tool_pose_w[:3], angles, OPEN]]
        rows += [
            np.r_[seconds, pos, 0, pitch, yaw, width] for seconds, pos, pitch, yaw, width in self.waypoints(data.body(THING).xpos)
        ]
        knots_s, knots = np.cumsum(np.array(rows)[:, 0]), np.array(rows)[:, 1:]
        times_s = np.arange(0, knots_s[-1], SCRIPT_S)
        # A knot either side brings both ends to rest.
        path = PchipInterpolator(np.r_[-1, knots_s, knots_s[-1] + 1], np.r_[knots[:1], knots, knots[-1:]])(times_s)
        return Episode(
            times_s, path[:, :3], wxyz(Rotation.from_euler("xyz", path[:, 3:6]) * rotation(LEVEL_TOOL_WXYZ)), path[:, 6]
        )

    def grasp(self, held_w: Floats, pitch: float, yaw: float, grip_m: float) -> list[Waypoint]:
        """The approach and the hold are a little off, as a person's are, so that a policy learns to correct."""
        above = held_w - 0.1 * along(yaw) + (0, 0, 0.1) + self.rng.normal(0, 0.015, 3)
        at = held_w + self.rng.uniform(-0.007, 0.007) * along(yaw) + (0, 0, self.rng.uniform(-0.004, 0.005))
        pitch += self.rng.normal(0, 0.04)
        return [
            (1.2, above, self.rng.normal(pitch, 0.04), self.rng.normal(yaw, 0.04), OPEN),
            (0.9, at, pitch, yaw, OPEN),
            (0.4, at, pitch, yaw, grip_m),
        ]


class Cup(Task):
    question, seconds = "Is the red cup standing on the blue saucer, and has the gripper let go of it?", 11

    def lay_out(self, thing: Any, goal: Any) -> None:
        middle, side = self.rng.uniform((0.88, -0.05, 0), (0.98, 0.05, 0)), self.rng.choice((-1, 1))
        apart = 0.1 * along(side * self.rng.uniform(1.0, 1.6))
        thing.pos = at_height(middle - apart, 0.04)
        thing.mass = 0.12
        thing.inertia = (9e-5, 9e-5, 6e-5)
        self.goal_w = middle + apart
        thing.add_geom(name="cup", type=Geom.mjGEOM_CYLINDER, size=(0.025, 0.04, 0), rgba=RED)
        goal.add_geom(name="saucer", type=Geom.mjGEOM_CYLINDER, size=(0.07, 0.005, 0), pos=(0, 0, 0.005), rgba=BLUE)

    def waypoints(self, thing_w: Floats) -> list[Waypoint]:
        pitch, grip_m, over = 0.75, 0.033, self.goal_w + 0.012 * along(0)
        return [
            *self.grasp(at_height(thing_w + 0.011 * along(0), 0.05), pitch, 0, grip_m),
            (0.6, at_height(thing_w, 0.14) + self.rng.normal(0, 0.01, 3), pitch, 0, grip_m),
            (1.0, at_height(over, 0.12) + self.rng.normal(0, 0.008, 3), pitch, 0, grip_m),
            (0.7, at_height(over, 0.062), pitch, 0, grip_m),
            (0.4, at_height(over, 0.062), pitch, 0, OPEN),
            (0.9, at_height(over - 0.1 * along(0), 0.2), pitch, 0, OPEN),
        ]

    def shortfall(self, thing_w: Floats, upright: float) -> str | None:
        is_on = np.linalg.norm((thing_w - self.goal_w)[:2]) < 0.045 and thing_w[2] < 0.055
        return "knocked over" if upright < 0.95 else None if is_on else "not on the saucer"


class Push(Task):
    question, seconds = "Is the red kettlebell standing inside the blue circle?", 11

    def lay_out(self, thing: Any, goal: Any) -> None:
        thing.pos = self.rng.uniform((0.95, -0.12, 0.05), (1.1, 0.12, 0.05))
        thing.mass = 4.5
        thing.inertia = (0.012, 0.012, 0.008)
        self.goal_w = at_height(thing.pos + self.rng.uniform(0.4, 0.6) * along(self.rng.uniform(-0.4, 0.4)), 0)
        iron = {"rgba": RED, "friction": (0.3, 0.005, 0.0001), "priority": 1}
        thing.add_geom(name="kettlebell", type=Geom.mjGEOM_CYLINDER, size=(0.06, 0.05, 0), **iron)
        for ends in ((0, -0.04, 0.05, 0, -0.04, 0.1), (0, -0.04, 0.1, 0, 0.04, 0.1), (0, 0.04, 0.1, 0, 0.04, 0.05)):
            thing.add_geom(type=Geom.mjGEOM_CAPSULE, size=(0.01, 0, 0), fromto=ends, **iron)
        goal.add_geom(type=Geom.mjGEOM_CYLINDER, size=(0.12, 0.001, 0), rgba=BLUE, contype=0, conaffinity=0)

    def waypoints(self, thing_w: Floats) -> list[Waypoint]:
        """The open fingers cage it, so that it cannot slide off sideways."""
        yaw, pitch, width_m = bearing(self.goal_w - thing_w), 0.5, 0.07
        behind = at_height(thing_w - 0.14 * along(yaw), 0.06)
        there = at_height(self.goal_w - 0.05 * along(yaw), 0.055)
        touching = at_height(thing_w - 0.065 * along(yaw), 0.055)
        poses = [
            (1.6, behind + self.rng.normal(0, 0.008, 3)),
            (0.6, touching),
            (3.0, there),
            (1.0, at_height(there - 0.12 * along(yaw), 0.15)),
        ]
        return [(seconds, pos, pitch, yaw, width_m) for seconds, pos in poses]

    def shortfall(self, thing_w: Floats, upright: float) -> str | None:
        return (
            "knocked over"
            if upright < 0.95
            else None
            if np.linalg.norm((thing_w - self.goal_w)[:2]) < 0.06
            else "not in the goal"
        )


class Toss(Task):
    question, seconds = "Is the red ball in the blue bin?", 9
    HALF_M, RIM_M = 0.18, 0.15
    SPEEDING_S, FLYING_S, BRAKING_S = 0.24, 0.03, 0.13  # Any longer, and a throw ends out of reach
    RISE_RAD, RELEASE_PITCH = 0.7, 0.33
    FLICK_RAD_S = 4.6  # A flick of the wrist gives speed that the slew-limited shoulder cannot
    AIM_PAST_M = 0.04  # The ball leaves the fingers a little slower than they go

    def lay_out(self, thing: Any, goal: Any) -> None:
        thing.pos = self.rng.uniform((0.85, -0.1, 0.028), (0.95, 0.1, 0.028))
        thing.mass = 0.06
        thing.inertia = (2e-5,) * 3
        self.goal_w = at_height(thing.pos + self.rng.uniform(0.6, 0.72) * along(self.rng.uniform(-0.25, 0.25)), 0)
        thing.add_geom(name="ball", type=Geom.mjGEOM_SPHERE, size=(0.028, 0, 0), rgba=RED, condim=6, friction=(1, 0.005, 0.002))
        for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            size = (0.005 + self.HALF_M * abs(y), 0.005 + self.HALF_M * abs(x), self.RIM_M / 2)
            goal.add_geom(type=Geom.mjGEOM_BOX, size=size, pos=(x * self.HALF_M, y * self.HALF_M, self.RIM_M / 2), rgba=BLUE)

    def swing(self, release_w: Floats, yaw: float, grip_m: float) -> list[Waypoint]:
        """Around the release the hand flies as the ball will, so it hardly matters just when the fingers open."""
        range_m = np.linalg.norm((self.goal_w - release_w)[:2]) + self.AIM_PAST_M
        fall_m = release_w[2] - self.RIM_M + range_m * np.tan(self.RISE_RAD)
        launch_w = range_m * np.sqrt(GRAVITY_M_S2 / 2 / fall_m) * at_height(along(yaw), np.tan(self.RISE_RAD))
        times_s = np.arange(-self.SPEEDING_S - self.FLYING_S, self.FLYING_S + self.BRAKING_S, SCRIPT_S)
        effort = smooth_step(1 + (times_s + self.FLYING_S) / self.SPEEDING_S)
        effort *= smooth_step(1 - (times_s - self.FLYING_S) / self.BRAKING_S)
        flight_w = launch_w - np.outer(times_s.clip(-self.FLYING_S, self.FLYING_S), (0, 0, GRAVITY_M_S2))
        rates = effort[:, None] * np.c_[flight_w, np.full(len(times_s), -self.FLICK_RAD_S)]
        path = cumulative_trapezoid(rates, dx=SCRIPT_S, axis=0, initial=0)
        path += np.r_[release_w, self.RELEASE_PITCH] - path[abs(times_s).argmin()]
        widths_m = (0.062 + GRIPPER_M_S * times_s).clip(grip_m, OPEN)
        return [(SCRIPT_S, row[:3], row[3], yaw, width_m) for row, width_m in zip(path, widths_m, strict=True)]

    def waypoints(self, thing_w: Floats) -> list[Waypoint]:
        """It draws back with the bin in the camera's view, and only then cocks the wrist."""
        release_w = at_height(thing_w + 0.08 * along(bearing(self.goal_w - thing_w)), 0.44) + self.rng.uniform(-0.025, 0.025, 3)
        yaw, grip_m = bearing(self.goal_w - release_w), self.rng.uniform(0.036, 0.043)
        cocked, *swing = self.swing(release_w, yaw, grip_m)
        aiming_w = cocked[1] + 0.06 * along(yaw) + self.rng.normal(0, 0.018, 3)
        return [
            *self.grasp(at_height(thing_w + 0.009 * along(yaw), 0.022), 0.7, yaw, grip_m),
            (1.1, aiming_w, self.rng.normal(0.3, 0.05), self.rng.normal(yaw, 0.05), grip_m),
            (0.67, *cocked[1:]),
            *swing,
            (0.6, swing[-1][1] - 0.08 * along(yaw), 0.1, yaw, OPEN),
        ]

    def shortfall(self, thing_w: Floats, upright: float) -> str | None:
        return None if abs(thing_w - self.goal_w)[:2].max() < self.HALF_M and thing_w[2] < self.RIM_M else "not in the bin"


TASKS: dict[str, type[Task]] = {"cup": Cup, "push": Push, "toss": Toss}
