"""One robot in plain MuJoCo at a fine time step, with MuJoCo's own contacts and IMU.

It shares the model and the sizes of the errors with training, but none of the code that simulates them.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from umilegs.configs import sensor_errors as errors
from umilegs.configs.robot import ARM, JOINTS, LEGS, TICK_S, RobotConfig
from umilegs.envs.contacts import forbidden_contacts, harmless_geoms, in_words
from umilegs.sim2real.samples import ARM_SAMPLE, LEG_SAMPLE, USUAL_MOTOR_DELAY_S, Command, Samples
from umilegs.trajectories.episode import OPEN_WIDTH_M, Floats

STEP_S = 0.002
STEPS_PER_TICK = round(TICK_S / STEP_S)
GRIPPER_M_S = 0.3  # The ARX5 SDK's limit
USUAL_GRIPPER_DELAY_S = 0.06
REMEMBERED_S = 0.6
BURIED_M, HIGHEST_START_M = 0.005, 5.0


def quat_product(first: Floats, second: Floats) -> Floats:
    mujoco.mju_mulQuat(result := np.empty(4), first, second)
    return result


# Products of the unit quaternions, with which NumPy turns a tick's attitudes all at once
QUAT_PRODUCTS = np.array([[quat_product(first, second) for second in np.eye(4)] for first in np.eye(4)])
TURN_RATES = QUAT_PRODUCTS[:, 1:].reshape(12, 4) / 2


def integrated(quat: Floats, rotvec_local: Floats) -> Floats:
    result = np.array(quat, float)
    mujoco.mju_quatIntegrate(result, rotvec_local, 1)
    return result


def tool_pose_w(data: mujoco.MjData) -> tuple[Floats, Floats]:
    mujoco.mju_mat2Quat(quat := np.empty(4), (tool := data.site("tool")).xmat)
    return tool.xpos.copy(), quat


class SimulatedRobot:
    """The model may hold more than the robot, whose base comes first. Joint values are in the order of `joint_names`."""

    def __init__(
        self,
        model: mujoco.MjModel,
        config: RobotConfig,
        joint_names: Sequence[str],
        rng: Generator,
        motor_delay_s: ArrayLike = USUAL_MOTOR_DELAY_S,
        gripper_delay_s: float = USUAL_GRIPPER_DELAY_S,
    ) -> None:
        model.opt.timestep = STEP_S
        self.model = model
        self.data = mujoco.MjData(model)
        self.config = config
        self.joint_names = joint_names
        self.rng = rng
        self.qpos_ids, self.qvel_ids = np.array([(*model.joint(n).qposadr, *model.joint(n).dofadr) for n in joint_names]).T
        self.motor_ids = np.array([model.actuator(name).id for name in joint_names])
        self.has_fingers = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_ACTUATOR, "gripper") >= 0
        self.harmless, self.tool = harmless_geoms(model, config), self.data.site("tool")
        self.tool_body = int(model.site("tool").bodyid[0])
        self.before_step: list[Callable[[], object]] = []
        axes = {"gyro": [0, 1, 2], "accel": [0, 1, 2]} | {foot: [2] for foot in config.feet}
        self.sensor_ids = np.concatenate([model.sensor(name).adr + read for name, read in axes.items()])
        starts = np.cumsum([0, model.nq, model.nv, model.nu])
        ids = (self.qpos_ids, self.qvel_ids, self.motor_ids, self.sensor_ids)
        self._read_columns = np.concatenate([start + own for start, own in zip(starts, ids, strict=True)])
        """Where the robot's own readings are among MuJoCo's positions, speeds, motors' forces and sensors."""
        sdk = [config.arm.get(name) for name in joint_names]
        limits = [(arm.lower, arm.upper, arm.slew_rad_s * STEP_S) if arm else (-np.inf, np.inf, np.inf) for arm in sdk]
        self.lowest, self.highest, self.reach = np.array(limits).T
        self.delay_steps = np.round(np.broadcast_to(motor_delay_s, JOINTS) / STEP_S).astype(int)
        self.gripper_delay_steps = round(gripper_delay_s / STEP_S)

        self.kp_scale, self.kd_scale = np.ones(JOINTS), np.ones(JOINTS)
        self.zeros_rad = np.zeros(JOINTS)
        biases = [[errors.GYRO_BIAS], [errors.ACCEL_BIAS], [errors.TILT_BIAS]]
        self.gyro_bias, self.accel_bias, self.tilt_bias = rng.normal(0, biases, (3, 3))
        self.imu_yaw = integrated(np.eye(4)[0], np.array([0, 0, rng.uniform(-np.pi, np.pi)]))
        self.foot_gain, self.foot_offset = rng.uniform(0.7, 1.3, 4), np.zeros(4)
        self.temperature_c = np.full(12, 35.0)
        self.battery_percent = 80.0
        self.has_remote, self.keys = True, 0
        self.sticks = np.zeros(4)

        self.steps, self.width_m, self.wanted_width_m = 0, OPEN_WIDTH_M, OPEN_WIDTH_M
        self.wanted, self.motor_targets = np.zeros(JOINTS), np.zeros(JOINTS)
        self.past_poses: deque[Floats] = deque(maxlen=round(REMEMBERED_S / STEP_S))
        self._in_flight: list[tuple[int, int, NDArray[np.intp], Any]] = []
        self._widths_in_flight: deque[tuple[int, float]] = deque()
        self._order = itertools.count()

    @property
    def time_s(self) -> float:
        return self.steps * STEP_S

    def place(self, xy_w: ArrayLike, yaw: float, held: Command, ground_m: float = 0) -> tuple[Samples, Samples]:
        """Set down with its joints at the targets, and left to settle. The time is then zero."""
        data = self.data
        data.qpos[:7] = np.r_[xy_w, 0, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]
        data.qpos[self.qpos_ids] = held.targets
        data.qvel[:] = 0
        self.rest_lowest_foot_at(ground_m)
        while data.qpos[2] < HIGHEST_START_M and self._has_buried_foot():
            data.qpos[2] += BURIED_M
            mujoco.mj_forward(self.model, data)
        self._in_flight.clear()
        self._widths_in_flight.clear()
        self.motor_targets = held.targets.copy()
        self.width_m = held.width_m
        self.wanted_width_m = held.width_m
        self._obey(np.arange(JOINTS), (held.targets, held.kp, held.kd))
        self.steps = -round(REMEMBERED_S / STEP_S)
        legs, arm = self.advance(-self.steps)
        return legs[-STEPS_PER_TICK:], arm[-STEPS_PER_TICK:]

    def _has_buried_foot(self) -> bool:
        """In a platform or a slope that the scene has put where the robot starts."""
        pairs = self.data.contact.geom[self.data.contact.dist < -BURIED_M]
        is_foot = np.isin(pairs, [self.model.geom(foot).id for foot in self.config.feet])
        return bool((is_foot.any(1) & (self.model.body_weldid[self.model.geom_bodyid[pairs]] == 0).any(1)).any())

    @property
    def ground_m(self) -> float:
        """The mean height of the four soles."""
        return float(np.mean([self.data.geom(foot).xpos[2] - self.model.geom(foot).size[0] for foot in self.config.feet]))

    def rest_lowest_foot_at(self, height_m: float) -> None:
        model, data = self.model, self.data
        mujoco.mj_kinematics(model, data)
        data.qpos[2] += height_m + max(model.geom(foot).size[0] - data.geom(foot).xpos[2] for foot in self.config.feet)
        mujoco.mj_forward(model, data)

    def send(self, command: Command, joints: slice = slice(JOINTS)) -> None:
        """Each motor gets its part after its own delay."""
        numbers, delays = np.arange(JOINTS)[joints], self.delay_steps[joints]
        for delay in set(delays.tolist()):
            own = delays == delay
            parts = ((command.targets - self.zeros_rad[joints])[own], command.kp[own], command.kd[own])
            heapq.heappush(self._in_flight, (self.steps + delay, next(self._order), numbers[own], parts))
        if joints != LEGS and command.kp.any():
            self._widths_in_flight.append((self.steps + self.gripper_delay_steps, min(max(command.width_m, 0), OPEN_WIDTH_M)))

    def _obey(self, joints: NDArray[np.intp], parts: tuple[Floats, Floats, Floats]) -> None:
        (targets, kp, kd), motors = parts, self.motor_ids[joints]
        self.wanted[joints] = targets.clip(self.lowest[joints], self.highest[joints])
        self.model.actuator_gainprm[motors, 0] = stiffness = kp * self.kp_scale[joints]
        self.model.actuator_biasprm[motors, 1] = -stiffness
        self.model.actuator_biasprm[motors, 2] = -kd * self.kd_scale[joints]

    def advance(self, steps: int) -> tuple[Samples, Samples]:
        """What the legs and the arm report after each step."""
        model, data = self.model, self.data
        state = (data.qpos, data.qvel, data.actuator_force, data.sensordata)
        states, controls, backward = np.empty((steps, sum(map(len, state)) + 1)), data.ctrl, -self.reach
        for row in states:
            while self._in_flight and self._in_flight[0][0] <= self.steps:
                self._obey(*heapq.heappop(self._in_flight)[2:])
            while self._widths_in_flight and self._widths_in_flight[0][0] <= self.steps:
                self.wanted_width_m = self._widths_in_flight.popleft()[1]
            self.motor_targets += np.minimum(np.maximum(self.wanted - self.motor_targets, backward), self.reach)
            self.width_m += min(max(self.wanted_width_m - self.width_m, -GRIPPER_M_S * STEP_S), GRIPPER_M_S * STEP_S)
            controls[self.motor_ids], row[-1] = self.motor_targets, self.width_m
            if self.has_fingers:
                data.actuator("gripper").ctrl = self.width_m
            for act in self.before_step:
                act()
            # In this order, all that depends on positions is up to date afterwards.
            mujoco.mj_step2(model, data)
            mujoco.mj_step1(model, data)
            self.steps += 1
            np.concatenate(state, out=row[:-1])
        # The contacts are the new positions', and until they are solved their forces are whatever was left in memory.
        mujoco.mj_forwardSkip(model, data, mujoco.mjtStage.mjSTAGE_VEL, True)
        self.past_poses.extend(states[:, :7])
        return self._sensed(states)

    def _sensed(self, states: Floats) -> tuple[Samples, Samples]:
        """A row holds MuJoCo's state after one step, and then the gripper's width."""
        count, widths_m = len(states), states[:, -1]
        legs, arm = np.zeros(count, LEG_SAMPLE), np.zeros(count, ARM_SAMPLE)
        legs["time_s"] = arm["time_s"] = np.arange(self.steps + 1 - count, self.steps + 1) * STEP_S

        def noisy(values: Floats, size: float) -> Floats:
            return values + size * self.rng.standard_normal(values.shape)

        read = states.take(self._read_columns, 1)
        read[:, :JOINTS] += self.zeros_rad
        sizes = {"joint_pos": errors.JOINT_POS_NOISE, "joint_vel": errors.JOINT_VEL_NOISE, "torque": errors.TORQUE_NOISE}
        for number, (name, size) in enumerate(sizes.items()):
            values = noisy(read[:, number * JOINTS : (number + 1) * JOINTS], size)
            legs[name], arm[name] = values[:, LEGS], values[:, ARM]
        rest = read[:, 3 * JOINTS :]
        legs["gyro"] = noisy(rest[:, :3] + self.gyro_bias, errors.GYRO_NOISE)
        legs["accel"] = noisy(rest[:, 3:6] + self.accel_bias, errors.ACCEL_NOISE * STEPS_PER_TICK**0.5)
        legs["foot_force"] = np.maximum(noisy(rest[:, 6:] * self.foot_gain, errors.FOOT_FORCE_NOISE), 0) + self.foot_offset
        tilts = self.tilt_bias + errors.ATTITUDE_NOISE * self.rng.standard_normal((count, 3))
        legs["imu_quat"] = self._imu_quats(states[:, 3:7], tilts)
        legs["temperature_c"], legs["battery_percent"] = self.temperature_c, self.battery_percent
        legs["has_remote"], legs["keys"], legs["sticks"], arm["width_m"] = self.has_remote, self.keys, self.sticks, widths_m
        return legs, arm

    def _imu_quats(self, quats_w: Floats, tilts: Floats) -> Floats:
        """With the IMU's own heading, and turned by small `tilts` about its axes."""
        turned = quats_w @ (self.imu_yaw @ QUAT_PRODUCTS.reshape(4, 16)).reshape(4, 4)
        tilted = turned + (turned[:, :, None] * tilts[:, None]).reshape(-1, 12) @ TURN_RATES
        return np.asarray(tilted / np.sqrt(np.vecdot(tilted, tilted))[:, None])

    def located(self, age_s: float, noise_m: float) -> Floats:
        """The base's position and quaternion a while ago, as a localiser would give them."""
        pose = self.past_poses[-1 - round(age_s / STEP_S)]
        noise = noise_m * self.rng.standard_normal(6)
        return np.concatenate([pose[:3] + noise[:3], integrated(pose[3:], 2 * noise[3:])])

    def tool_pose_w(self) -> tuple[Floats, Floats]:
        return tool_pose_w(self.data)

    def collision(self) -> str | None:
        pairs = forbidden_contacts(self.harmless, self.data)
        return in_words(self.model, min(pairs)) if pairs else None
