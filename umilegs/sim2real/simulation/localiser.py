"""A phone or a motion capture system on the simulated robot, with a y-up world and a clock of its own."""

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.runtime import PAPER_PHONE, Calibration, Mount
from umilegs.configs.sensor_errors import LOCALISER_LATENCY_S, LOCALISER_NOISE_M
from umilegs.sim2real.simulation.robot import USUAL_GRIPPER_DELAY_S, SimulatedRobot
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.formats.phone import Y_UP_TO_WORLD
from umilegs.trajectories.poses import as_matrix, as_row, from_row

RATE_HZ, CLOCK_RATE = {"iphone": 60, "mocap": 120}, 1 + 50e-6
MARKERS = Mount(latency_ms=1000 * LOCALISER_LATENCY_S["mocap"], position_m=(-0.08, 0.02, 0.1), quat_wxyz=(0.5, 0.5, 0.5, 0.5))
SIMULATED_CALIBRATION = Calibration(gripper_delay_ms=1000 * USUAL_GRIPPER_DELAY_S, iphone=PAPER_PHONE, mocap=MARKERS)


class SimulatedLocaliser:
    def __init__(self, robot: SimulatedRobot, kind: str, mount: Mount) -> None:
        self.robot, self.kind, self.latency_s = robot, kind, mount.latency_ms / 1000
        self.marker_in_base = from_row([*mount.position_m, *mount.quat_wxyz])
        heading = Rotation.from_euler("z", robot.rng.uniform(-np.pi, np.pi))
        self.from_world = as_matrix(robot.rng.uniform(-2, 2, 3), Y_UP_TO_WORLD.inv() * heading)
        self.uptime_s, self._due_s = robot.rng.uniform(100, 1e5), 0.0
        self.frozen: Floats | None = None
        self.last = np.zeros(7)

    def due(self) -> list[tuple[float, float, Floats]]:
        """Each pose that has arrived since the last call: when, its stamp, and itself."""
        robot, poses = self.robot, []
        self._due_s = max(self._due_s, robot.time_s - 0.1)
        while self._due_s <= robot.time_s:
            arrival_s = round(self._due_s / robot.model.opt.timestep) * robot.model.opt.timestep
            base_w = robot.located(max(robot.time_s - arrival_s, 0) + self.latency_s, LOCALISER_NOISE_M[self.kind])
            self.last = as_row(self.from_world @ from_row(base_w) @ self.marker_in_base) if self.frozen is None else self.frozen
            poses.append((arrival_s, self.uptime_s + CLOCK_RATE * arrival_s, self.last))
            self._due_s += 1 / RATE_HZ[self.kind]
        return poses
