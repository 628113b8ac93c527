"""Feel the force on the tool through the arm's motors, and give way rather than exceed a limit."""

import torch
from torch import Tensor

from umilegs.configs.robot import ARM, ARM_JOINTS, TICK_S
from umilegs.envs.maths.algebra import blend, length, solve
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.robot import Robot

ARRIVED_SHARES = torch.tensor([0.2, 0.8])  # Of the last tick, for which the motors held the last command and the one before
SMOOTHING, STARTING_S = 0.3, 0.09
# Gains are learned against gravity while the tool is still free. The prior counts as this much torque, squared.
CALIBRATING_S, GAIN_PRIOR_NM2, MAX_GAIN_ERROR = 1.0, 40.0, 0.2
SINGULAR_DAMPING = 5e-4

GIVING_SHARE = 0.8  # Of the limit, which leaves room for the estimate's error
DOUBT_N_S_RAD = 4.0  # A quick arm's estimate is rougher
# It takes more to start giving way in a swing, or while hard footfalls shake the arm.
SWING_DOUBT_N_S2_RAD2, SHAKE_DOUBT_N_S4_M2, SHAKE_SMOOTHING = 1.0, 0.4, 0.2
GIVING_N_S_M, MAX_GIVING_M_S, MAX_CREEP_M_S = 130.0, 0.5, 0.07
CATCHING_UP_M_S2, MAX_CATCHING_UP_M_S = 1.0, 1.8
PRESSING_BAND_N, FREEING_SPAN_N = 4.0, 4.0  # Below the force at which it gives way
CAUGHT_UP_M, LEAVING_M = 0.004, 0.025  # The second is for a target that has come back out


class ToolForce(Record):
    force_w: Tensor = shaped(3)  # The world's, on the tool
    age_s: Tensor = shaped()
    gain_sums: Tensor = shaped(2, ARM_JOINTS)  # Of the modelled torque times itself, and times the reported one
    past_commands: Tensor = shaped(2, ARM_JOINTS)


class GivingWay(Record):
    is_active: Tensor = shaped()
    anchor_w: Tensor = shaped(3)  # Stands in for the target meanwhile
    speed_m_s: Tensor = shaped()
    shake_m2_s4: Tensor = shaped()  # The base's mean squared acceleration


class ForceEstimator:
    def __init__(self, robot: Robot) -> None:
        self.kp, self.kd = robot.kp[ARM], robot.kd[ARM]
        self.torque_limit = robot.torque_limit[ARM]
        # A strong motor's torque is known less exactly.
        self.weights = self.torque_limit.max() / self.torque_limit

    def first(self, joint_pos: Tensor) -> ToolForce:
        return ToolForce.zeros().replace(past_commands=joint_pos[ARM].expand(2, ARM_JOINTS))

    def step(
        self, felt: ToolForce, joint_pos: Tensor, joint_vel: Tensor, free_torque: Tensor, sweeps_w: Tensor, elapsed_s: Tensor
    ) -> ToolForce:
        """Solve Jᵀ force = free_torque - motor torque by weighted least squares, over the tick that has just ended.

        `free_torque` is what the arm would need with nothing at the tool, and `sweeps_w` is Jᵀ, of shape (joints, 3).
        """
        reported = self.kp * (ARRIVED_SHARES @ felt.past_commands - joint_pos) + (self.kp * TICK_S / 2 - self.kd) * joint_vel
        gain_sums = felt.gain_sums + torch.stack([free_torque, reported]) * (free_torque * (felt.age_s < CALIBRATING_S).float())
        modelled, own = (gain_sums + GAIN_PRIOR_NM2).unbind()
        gain = (modelled / own.clamp(min=1.0)).clamp(1 - MAX_GAIN_ERROR, 1 + MAX_GAIN_ERROR)
        unexplained = (free_torque - (gain * reported).clamp(-self.torque_limit, self.torque_limit)) * (
            felt.age_s > STARTING_S
        ).float()
        normal = (sweeps_w.T * self.weights) @ torch.cat([sweeps_w, unexplained[:, None]], 1)
        force_w = solve(normal + SINGULAR_DAMPING * torch.eye(3, 4))[:, 0]
        return felt.replace(force_w=blend(felt.force_w, force_w, SMOOTHING), age_s=felt.age_s + elapsed_s, gain_sums=gain_sums)

    def command(self, felt: ToolForce, arm_command: Tensor) -> ToolForce:
        return felt.replace(past_commands=torch.cat([arm_command[None], felt.past_commands[:1]]))


def undoubted(force_w: Tensor, arm_vel: Tensor) -> Tensor:
    """What is left of a force once the errors of a quick arm are taken off."""
    arm_rad_s = length(arm_vel)
    return force_w * (1 - (DOUBT_N_S_RAD + SWING_DOUBT_N_S2_RAD2 * arm_rad_s) * arm_rad_s / length(force_w)).clamp(min=0.0)


def give_way(
    now: GivingWay,
    force_w: Tensor,
    limit_n: Tensor,
    arm_vel: Tensor,
    base_accel: Tensor,
    tool_pos_w: Tensor,
    target_pos_w: Tensor,
    preview_s: Tensor,
) -> tuple[GivingWay, Tensor]:
    """The targets to follow instead of `target_pos_w`, which are the same unless the force has reached the limit.

    Then an anchor takes the tool's place. It moves with the force while that is too high, and else toward the target: at a
    creep while the tool still presses, and ever faster the freer it is. So how far the target has gone makes no difference.
    """
    force_n, arm_rad_s = length(force_w), length(arm_vel)
    shake_m2_s4 = blend(now.shake_m2_s4, base_accel @ base_accel, SHAKE_SMOOTHING)
    excess_n = force_n - DOUBT_N_S_RAD * arm_rad_s - GIVING_SHARE * limit_n
    starts = excess_n > SWING_DOUBT_N_S2_RAD2 * arm_rad_s**2 + SHAKE_DOUBT_N_S4_M2 * shake_m2_s4
    was_active = now.is_active > 0
    anchor_w = torch.where(was_active, now.anchor_w, tool_pos_w)
    freedom = ((-excess_n - PRESSING_BAND_N) / FREEING_SPAN_N).clamp(max=1.0)
    speed_m_s = torch.where(freedom > 0, now.speed_m_s + CATCHING_UP_M_S2 * TICK_S * freedom, 0.5 * now.speed_m_s)
    speed_m_s = speed_m_s.clamp(max=MAX_CATCHING_UP_M_S)
    giving_m_s = (excess_n / GIVING_N_S_M).clamp(-MAX_CREEP_M_S, MAX_GIVING_M_S)

    toward_w = target_pos_w - anchor_w
    distances_m = length(toward_w, keepdim=True)
    ranges_m = (speed_m_s - giving_m_s).clamp(min=0.0) * (preview_s[:, None] + TICK_S)
    anchors_w = (
        anchor_w + toward_w * (ranges_m / distances_m).clamp(max=1.0) + force_w * (giving_m_s.clamp(min=0.0) * TICK_S / force_n)
    )
    slack_m = torch.where(toward_w[0] @ force_w > 0, LEAVING_M, CAUGHT_UP_M)
    is_active = starts | (was_active & (distances_m[0, 0] > ranges_m[0, 0] + slack_m))
    active = is_active.float()
    return GivingWay(active, anchors_w[0], active * speed_m_s, shake_m2_s4), torch.where(is_active, anchors_w, target_pos_w)
