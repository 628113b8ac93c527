"""The simulated robot as a rig in the runtime's own process."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.robot import ARM, JOINTS, LEGS, RobotConfig, RobotFiles
from umilegs.configs.runtime import Calibration, LocaliserSettings, RunSettings, SafetySettings
from umilegs.envs.robot_files import spec_of
from umilegs.sim2real.drivers.arm_liveness import Liveness
from umilegs.sim2real.drivers.camera import Camera
from umilegs.sim2real.localisers.feed import PoseFeed
from umilegs.sim2real.runtime.ground import EVEN_M
from umilegs.sim2real.runtime.loop import Loop
from umilegs.sim2real.runtime.operator import Operator, Press
from umilegs.sim2real.runtime.pilot import Pilot
from umilegs.sim2real.runtime.rehearsal import AbsentLimb, Rehearsal
from umilegs.sim2real.runtime.rig import Rig, sleep_until
from umilegs.sim2real.runtime.states import State
from umilegs.sim2real.runtime.zeros import zeros_rad
from umilegs.sim2real.samples import ARM_SAMPLE, DAMPING_KD, LEG_SAMPLE, USUAL_MOTOR_DELAY_S, Command, Samples
from umilegs.sim2real.simulation.localiser import MARKERS, SIMULATED_CALIBRATION, SimulatedLocaliser
from umilegs.sim2real.simulation.robot import STEP_S, SimulatedRobot
from umilegs.sim2real.simulation.scenery import WristCamera, furnished
from umilegs.trajectories.episode import OPEN_WIDTH_M, Floats
from umilegs.trajectories.poses import as_matrix, from_row, heading_of
from umilegs.wbc.loading import Controller

JOINT_DAMPING, JOINT_FRICTION_N_M = 0.1, 0.05
KEPT_TICKS, HOISTED_M = 50, 0.5


def lying_robot(
    files: RobotFiles,
    names: Sequence[str],
    truth: Calibration,
    seed: int,
    model: mujoco.MjModel | None = None,
    config: RobotConfig | None = None,
) -> SimulatedRobot:
    """Slack on the floor, as it is switched on. `truth` gives the delays and the encoders' zeros that it really has."""
    model, config = model or spec_of(files).compile(), config or files.config
    delays_s = [truth.joint_delay_ms.get(joint, 1000 * USUAL_MOTOR_DELAY_S) / 1000 for joint in names]
    robot = SimulatedRobot(model, config, names, np.random.default_rng(seed), delays_s, truth.gripper_delay_ms / 1000)
    robot.zeros_rad = zeros_rad(truth, names)
    model.dof_damping[robot.qvel_ids], model.dof_frictionloss[robot.qvel_ids] = JOINT_DAMPING, JOINT_FRICTION_N_M
    kd = -model.actuator_biasprm[robot.motor_ids, 2]
    kd[LEGS] = DAMPING_KD
    robot.place((0, 0), 0, Command(np.array([config.lying_pose[joint] for joint in names]), np.zeros(JOINTS), kd, OPEN_WIDTH_M))
    return robot


@dataclass
class SimulatedLimb:
    robot: SimulatedRobot
    joints: slice
    dtype: np.dtype[np.void]
    is_silent: bool = False
    is_deaf: bool = False
    problem: str = ""
    unread: list[Samples] = field(default_factory=list)

    def read(self) -> Samples:
        parts, self.unread = self.unread, []
        return np.frombuffer(b"".join(part.tobytes() for part in parts if not self.is_silent), self.dtype)

    def write(self, command: Command) -> None:
        if not self.is_deaf:
            self.robot.send(command, self.joints)


class SimulatedArm(SimulatedLimb):
    """Like the real one's SDK, once frozen it stamps its last values anew."""

    def __init__(self, robot: SimulatedRobot) -> None:
        super().__init__(robot, ARM, ARM_SAMPLE)
        self.is_frozen, self._liveness, self._last = False, Liveness(), np.zeros(1, ARM_SAMPLE)

    def read(self) -> Samples:
        samples = super().read()
        if self.is_frozen:
            times_s, samples = samples["time_s"], self._last.repeat(len(samples))
            samples["time_s"] = times_s
        self._last = samples[-1:] if len(samples) else self._last
        samples, self.problem = self._liveness.fresh(samples), self._liveness.problem
        return samples

    def write(self, command: Command) -> None:
        self._liveness.commanded(command)
        super().write(command)


class World:
    """Time passes only while the loop waits. In real time, the wait also takes as long on the wall clock."""

    def __init__(
        self, robot: SimulatedRobot, localiser: str, truth: Calibration = SIMULATED_CALIBRATION, is_real_time: bool = False
    ) -> None:
        self.robot = robot
        self.localiser = SimulatedLocaliser(robot, localiser, getattr(truth, localiser) or MARKERS)
        self.legs = SimulatedLimb(robot, LEGS, LEG_SAMPLE)
        self.arm = SimulatedArm(robot)
        self.poses, self.is_real_time = PoseFeed(), is_real_time
        self.onlookers: list[Callable[[], object]] = []
        """Called whenever time has passed."""
        self._epoch_s: float | None = None

    def wait_until(self, time_s: float) -> None:
        if (steps := round((time_s - self.robot.time_s) / STEP_S)) > 0:
            for limb, samples in zip((self.legs, self.arm), self.robot.advance(steps), strict=True):
                limb.unread = [*limb.unread[-KEPT_TICKS:], samples]
            for arrival_s, stamp_s, pose in self.localiser.due():
                self.poses.put(stamp_s, pose, arrival_s)
            for onlooker in self.onlookers:
                onlooker()
        if self.is_real_time:  # After a stall it goes on from there, rather than racing
            self._epoch_s = max(self._epoch_s or 0, time.monotonic() - time_s - 0.1)
            sleep_until(self._epoch_s + time_s)

    def rig(self, camera: Camera | None = None) -> Rig:
        return Rig(self.legs, self.arm, self.poses, camera, lambda: self.robot.time_s, self.wait_until)


def runtime_to_world(robot: SimulatedRobot, pilot: Pilot) -> Floats:
    """From the runtime's world to MuJoCo's. It is truest just as the controller starts."""
    base_w, anchored = from_row(robot.data.qpos[:7]), pilot.tracker.base_pose_w
    turn = Rotation.from_euler("z", heading_of(base_w) - heading_of(anchored))
    shift_w = base_w[:3, 3] - turn.apply(anchored[:3, 3])
    shift_w[2] = robot.ground_m * (abs(robot.ground_m) > EVEN_M)  # Not the bases' difference, which would hide an error
    return as_matrix(shift_w, turn)


@contextlib.contextmanager
def simulated_rig(
    settings: RunSettings, truth: Calibration, controller: Controller, rehearsal: Rehearsal, seed: int, is_real_time: bool
) -> Iterator[Rig]:
    spec = furnished(files := controller.description.robot)
    if rehearsal.is_hoisted:
        hook = spec.worldbody.add_site(name="hook", pos=(0, 0, HOISTED_M))
        spec.add_equality(type=mujoco.mjtEq.mjEQ_WELD, objtype=mujoco.mjtObj.mjOBJ_SITE, name1=hook.name, name2="imu")
    robot = lying_robot(files, controller.joint_names, truth, seed, spec.compile())
    world = World(robot, settings.localiser.kind, truth, is_real_time)
    rig = world.rig()
    if not rehearsal.has_legs:
        rig.legs = AbsentLimb(LEGS, controller.lying_pose, rig.now)
    if not rehearsal.has_arm:
        rig.arm = AbsentLimb(ARM, controller.lying_pose, rig.now)
    with contextlib.ExitStack() as stack:
        if settings.camera:
            wrist = stack.enter_context(contextlib.closing(WristCamera(robot.data, rig.now, truth.camera_latency_ms / 1000)))
            world.onlookers.append(wrist.tick)
            rig.camera = wrist.camera
        yield rig


def lock_step_loop(
    controller: Controller,
    settings: RunSettings,
    seed: int,
    model: mujoco.MjModel,
    config: RobotConfig | None = None,
    truth: Calibration = SIMULATED_CALIBRATION,
) -> tuple[World, Loop]:
    """Lying down, with no source yet. The pilot has the usual calibration, whatever the `truth`."""
    robot = lying_robot(controller.description.robot, controller.joint_names, truth, seed, model, config)
    world, pilot = World(robot, settings.localiser.kind, truth), Pilot(controller, settings, SIMULATED_CALIBRATION, None)
    return world, Loop(world.rig(), pilot, Operator(), None, lambda _: None).__enter__()


def ready_loop(
    controller: Controller,
    localiser: Any,
    seed: int,
    limits: SafetySettings,
    model: mujoco.MjModel,
    config: RobotConfig | None = None,
) -> tuple[SimulatedRobot, Loop]:
    """In lock-step, stood up and holding, unless the controller cannot. The pilot still needs its source."""
    world, loop = lock_step_loop(
        controller, RunSettings(localiser=LocaliserSettings(kind=localiser), safety=limits), seed, model, config
    )
    robot, pilot = world.robot, loop.pilot
    for press, state, then_s in ((Press.STAND, State.STANDING, 0), (Press.GO, State.HOLDING, 0.5)):
        loop.presses.append(press)
        while robot.time_s < 20 and not (pilot.state is state and pilot.now_s - pilot.since_s >= then_s):
            loop.tick()
    return robot, loop
