"""What a blind robot knows of the ground: where its feet have stood, and what they have run into."""

import torch
from torch import Tensor

from umilegs.configs.robot import LEG_JOINTS, LEGS
from umilegs.configs.sensor_errors import MAX_FOOT_OFFSET_N
from umilegs.envs.maths.algebra import blend
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.robot import Robot

STRIDES = 3  # A hind foot comes to where a front one stood about this many strides later
PLANTED_N, ZERO_DRIFT_N = 14.0, 0.05
STANDING_TROT = 0.1
MOTOR_DELAY_S = 0.012
STUB_MEMORY = 0.985  # Per tick: about as long as the hind feet take to get there


class Footholds(Record):
    force_zeros_n: Tensor = shaped(4)  # The lowest recent readings, since a real sensor has an offset
    force_n: Tensor = shaped(4)
    feet_w: Tensor = shaped(4, 3)
    travel_w: Tensor = shaped(4, 3)  # Over the last tick
    soles_w: Tensor = shaped(4, 3)  # Where each foot last bore weight
    past_soles_w: Tensor = shaped(STRIDES, 4, 3)
    efforts_rad: Tensor = shaped(3, LEG_JOINTS)  # The motors' torques over their gains: now, a tick ago, and smoothed
    stubs_rad: Tensor = shaped(2, LEG_JOINTS)  # Recent peaks of effort in mid-air, each way

    @property
    def ground_m(self) -> Tensor:
        return self.soles_w[:, 2].sum() / 4


class FootholdTracker:
    def __init__(self, robot: Robot) -> None:
        self.lag_s = (robot.kd / robot.kp)[LEGS] + MOTOR_DELAY_S
        self.leg_of_joint = torch.eye(4).repeat_interleave(LEG_JOINTS // 4, 1)

    def first(self) -> Footholds:
        return Footholds.zeros().replace(force_zeros_n=torch.full((4,), MAX_FOOT_OFFSET_N))

    def stand(self, known: Footholds, soles_w: Tensor, foot_force: Tensor, trot: Tensor) -> Footholds:
        zeros_n = torch.minimum(known.force_zeros_n + ZERO_DRIFT_N, foot_force).clamp(max=MAX_FOOT_OFFSET_N)
        force_n = foot_force - zeros_n
        is_planted = (force_n > PLANTED_N) | (trot < STANDING_TROT)
        return known.replace(
            force_zeros_n=zeros_n,
            force_n=force_n,
            feet_w=soles_w,
            travel_w=soles_w - known.feet_w,
            soles_w=torch.where(is_planted[:, None], soles_w, known.soles_w),
        )

    def remember(
        self, known: Footholds, error_rad: Tensor, joint_vel: Tensor, swinging: Tensor, is_new_stride: Tensor, is_first: Tensor
    ) -> Footholds:
        """`error_rad` is the legs' commanded less their measured angles, and `swinging` how far each should be off the ground."""
        effort_rad = error_rad - self.lag_s * joint_vel
        in_air_rad = torch.tensor([[1.0], [-1]]) * (effort_rad * (swinging @ self.leg_of_joint))
        shifted_w = torch.cat([known.soles_w[None], known.past_soles_w[:-1]])
        return known.replace(
            past_soles_w=torch.where(is_first, known.soles_w, torch.where(is_new_stride, shifted_w, known.past_soles_w)),
            efforts_rad=torch.stack([effort_rad, known.efforts_rad[0], blend(known.efforts_rad[2], effort_rad, 0.12)]),
            stubs_rad=torch.maximum(STUB_MEMORY * known.stubs_rad, in_air_rad),
        )
