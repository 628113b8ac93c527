"""Play a run's commands on the MuJoCo robot, to see how far the real one is from the model."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import savgol_filter

from umilegs.configs.layers import overridden
from umilegs.configs.robot import TICK_S
from umilegs.configs.runtime import Calibration
from umilegs.errors import UserError
from umilegs.sim2real.runtime.states import CONTROLLED
from umilegs.sim2real.samples import Command
from umilegs.sim2real.simulation.robot import STEP_S
from umilegs.sim2real.simulation.world import lying_robot
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.formats.run_log import Log, column

WINDOW_TICKS, FOOT_SINK_M = 25, 0.0005


@dataclass
class Gap:
    """A row for each tick at which the robot was up."""

    times_s: Floats
    measured: Floats
    simulated: Floats


def replayed(log: Log) -> Gap:
    """Open loop, a walking robot soon goes its own way. So every half second the model is put back where the robot was."""
    ticks = [tick for tick in log.ticks if tick.base_pose_w]
    if len(ticks) < WINDOW_TICKS:
        raise UserError("has no stretch in which the robot stood. Pass the log of a longer run.")
    truth = overridden(Calibration(), log.header.calibration, "its calibration")
    robot = lying_robot(log.header.robot, log.header.joint_names, truth, 0)
    robot.zeros_rad[:] = 0  # The log's angles are the corrected ones
    data, times_s, joint_pos = robot.data, column(ticks, "time_s"), column(ticks, "joint_pos")
    places_w = np.array(
        [(t.base_pose_w if t.state in CONTROLLED else t.base_from_feet_w or ())[:3] for t in ticks if t.base_pose_w]
    )
    joint_vel, base_vel_w = (savgol_filter(values, 5, 2, deriv=1, delta=TICK_S, axis=0) for values in (joint_pos, places_w))
    simulated, since = np.empty_like(joint_pos), WINDOW_TICKS
    for number, tick in enumerate(ticks):
        step_s = times_s[number] - times_s[number - 1] if number else np.inf
        if step_s < 10 * TICK_S:
            robot.advance(max(round(step_s / STEP_S), 1))
        simulated[number], since = data.qpos[robot.qpos_ids], since + 1
        command = Command(np.array(tick.joint_targets), np.array(tick.kp), np.array(tick.kd), tick.target_width_m)
        if not step_s < 10 * TICK_S:
            robot.place((0, 0), 0, command)
            simulated[number], since = joint_pos[number], WINDOW_TICKS
        # The base's place is in another frame once the controller is on, so its speed is unknown just there.
        if since >= WINDOW_TICKS and len({other.state in CONTROLLED for other in ticks[max(number - 4, 0) : number + 4]}) == 1:
            data.qpos[:7], data.qpos[robot.qpos_ids], since = np.r_[0, 0, 0, (tick.base_pose_w or ())[3:]], joint_pos[number], 0
            data.qvel[:6], data.qvel[robot.qvel_ids] = np.r_[base_vel_w[number], tick.gyro], joint_vel[number]
            robot.rest_lowest_foot_at(-FOOT_SINK_M)
        robot.send(command)
    return Gap(times_s - log.ticks[0].time_s, joint_pos, simulated)
