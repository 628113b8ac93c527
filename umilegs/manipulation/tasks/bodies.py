"""What carries the gripper through a task: the robot under its real runtime, or nothing at all."""

from dataclasses import replace
from typing import Protocol

import mujoco
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from umilegs.configs.robot import TICK_S
from umilegs.configs.runtime import SafetySettings
from umilegs.manipulation.tasks.catalogue import GOAL, THING
from umilegs.manipulation.tasks.gripper import FINGERS, HOLDER
from umilegs.sim2real.runtime.operator import Press
from umilegs.sim2real.runtime.plan import History, Plan
from umilegs.sim2real.runtime.sources import Source
from umilegs.sim2real.runtime.states import State
from umilegs.sim2real.simulation.robot import GRIPPER_M_S, STEP_S, STEPS_PER_TICK, tool_pose_w
from umilegs.sim2real.simulation.world import ready_loop
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, OPEN_WIDTH_M, rotation, wxyz
from umilegs.trajectories.poses import as_row, from_row
from umilegs.wbc.loading import Controller, Stance

LIMITS = SafetySettings(target_speed_m_s=4, force_n=40)  # For the toss, and to start the kettlebell moving
READY_POS_W, READY_PITCH = (0.6, 0, 0.38), 0.57  # About where the standing robot holds its tool


class Body(Protocol):
    """It has stood up, and holds its tool ready."""

    data: mujoco.MjData

    @property
    def plan(self) -> Plan: ...

    def follow(self, source: Source, stance: Stance) -> None: ...

    def tick(self) -> str | None:
        """Why it has stopped following, if it has."""

    def now(self) -> float: ...

    def accident(self) -> str | None: ...


class Floating:
    def __init__(self, model: mujoco.MjModel, rng: Generator) -> None:
        self.model = model
        self.data = mujoco.MjData(model)
        self.width_m = OPEN_WIDTH_M
        self.steps = 0
        turn = Rotation.from_euler("xyz", rng.normal((0, READY_PITCH, 0), 0.04)) * rotation(LEVEL_TOOL_WXYZ)
        ready_w, tool = np.r_[rng.normal(READY_POS_W, 0.02), wxyz(turn)], model.site("tool")
        self.data.joint("hand").qpos = as_row(from_row(ready_w) @ np.linalg.inv(from_row(np.r_[tool.pos, tool.quat])))
        self.plan = Plan(0, ready_w, self.width_m, LIMITS)
        self.tool = History(0, ready_w, self.width_m)
        self.source: Source | None = None
        for _ in range(10):
            self.tick()

    def now(self) -> float:
        return self.steps * STEP_S

    def follow(self, source: Source, stance: Stance) -> None:
        self.source = source
        self.plan.brake(self.now())
        source.begin(self.now(), self.plan, self.tool)

    def tick(self) -> str | None:
        data = self.data
        holder = self.model.body(HOLDER).mocapid[0]
        times_s = self.now() + STEP_S * np.arange(STEPS_PER_TICK)
        for time_s, pos_w, quat_w in zip(times_s, *self.plan.at(times_s), strict=True):
            self.width_m += np.clip(self.plan.width_at(time_s) - self.width_m, -GRIPPER_M_S * STEP_S, GRIPPER_M_S * STEP_S)
            data.mocap_pos[holder], data.mocap_quat[holder], data.ctrl = pos_w, quat_w, self.width_m
            mujoco.mj_step(self.model, data)
        self.steps += STEPS_PER_TICK
        mujoco.mj_kinematics(self.model, data)
        mujoco.mj_camlight(self.model, data)  # If the camera lagged the fingers, each picture would give away the speed
        self.tool.append(self.now(), np.concatenate(tool_pose_w(data)), self.width_m)
        if reason := self.source and self.source.update(self.now(), self.plan, self.tool):
            self.source = None
            self.plan.brake(self.now())
        return reason or None

    def accident(self) -> str | None:
        return None


class Legged:
    def __init__(self, model: mujoco.MjModel, controller: Controller, localiser: str, seed: int) -> None:
        config = controller.description.robot.config
        config = replace(config, may_touch=[*config.may_touch, *FINGERS, THING, GOAL])
        self.robot, self.loop = ready_loop(controller, localiser, seed, LIMITS, model, config)
        self.data, self.pilot = self.robot.data, self.loop.pilot

    @property
    def plan(self) -> Plan:
        return self.pilot.plan

    def now(self) -> float:
        return self.robot.time_s

    def follow(self, source: Source, stance: Stance) -> None:
        self.pilot.hold("a new attempt")
        self.pilot.source, self.pilot.stance = source, stance
        self.loop.presses.append(Press.GO)

    def tick(self) -> str | None:
        self.loop.tick()
        return None if self.pilot.state is State.TRACKING else self.pilot.reason

    def accident(self) -> str | None:
        return self.robot.collision() or (None if self.pilot.state in (State.HOLDING, State.TRACKING) else self.pilot.reason)


def ticks(seconds: float) -> range:
    return range(round(seconds / TICK_S))
