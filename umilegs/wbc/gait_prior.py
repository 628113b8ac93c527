"""A trot that carries the base to where the coming targets are easy to reach, and rests once it is there.

The gait's constants are rounded from a cross-entropy search on generated motions, with no network.
"""

import math

import torch
from torch import Tensor

from umilegs.configs.robot import LEG_JOINTS, LEGS, TICK_S
from umilegs.envs.maths.algebra import X, Y, Z, beyond, blend, capped, cross, length, pointing_heading, skew
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.robot import GRAVITY_W, Robot
from umilegs.envs.sensors import Readings
from umilegs.wbc.estimator import Base
from umilegs.wbc.footholds import Footholds
from umilegs.wbc.reflexes import Felt, Reflexes, react

LOOK_AHEAD = torch.tensor([0, 0, 0, 0, 0, 0, 0.12, 0.12, 0.38, 0.38, 0])  # Weights of the previewed targets
SLACK = torch.tensor([0.09, 0.22, 0.7])  # Forward and sideways metres, and radians, that the arm covers unaided
FOOTPRINT_M = torch.tensor([0.13, 0.1])  # A capture point beyond this is a stumble
FASTEST_PACE = torch.tensor([0.95, 0.55, 1.3])
CROWDING_MARGIN_M = 0.02
LOW_WRIST_M, BOW_M = 0.32, 0.08

DIAGONALS = torch.tensor([1.0, -1, -1, 1])
PHASE_LEADS_RAD = torch.tensor([0, 0.65 - math.pi / 2, -0.5])  # Of lifting, striding and unloading
LIFT_M, UNLOADING = 0.06, 1.5
STRIDE_GAINS = torch.tensor([1.1, 1.35, 1.3])
CATCH_S = torch.tensor([0.15, 0.06, 0])  # Feet land further ahead when the base runs faster than its pace
SWAY_DAMPING_S, TILT_RESPONSE = torch.tensor([0.021, 0.016, 0]), torch.tensor([0.05, -0.2, 0])
LOAD_SHIFT = 0.77

# A rugged controller goes faster, stands taller for a high wrist, leans against a force or a slope, and varies its style.
RUGGED_PACE, RISE_M = torch.tensor([1.7, 0.7, 1.6]), 0.05
LEANING_SHARE, MAX_LEAN_M, SLOPE_LEAN_M = 0.8, 0.13, 0.12
WARY_HZ, WARY_UNLOADING, WARY_LEADS_RAD = 0.55, 0.38, torch.tensor([0.31, 0.18, 0.7])
WARY_STUMBLE_SHARE = 0.59  # On a slope the capture point says little
STYLES = 9
STEP_HEIGHTS, CADENCE, POSTURE, WARINESS = slice(4), 4, slice(5, 8), 8  # The posture is the body's height, pitch and lean
STYLE_SCALES = torch.tensor([0.12] * 4 + [1.2, 0.08, 0.06, 0.1, 0.8])
MIN_STYLE = torch.tensor([-0.08] * 4 + [-1.4, -0.1, -0.12, -0.15, -1])
MAX_STYLE = torch.tensor([0.15] * 4 + [1.0, 0.1, 0.12, 0.15, 1])


class Gait(Record):
    phase: Tensor = shaped()  # In turns
    trot: Tensor = shaped()  # From 0, standing, to 1
    need: Tensor = shaped()
    pace: Tensor = shaped(3)  # Forward, sideways, turning
    surplus_m_s: Tensor = shaped(3)
    capture_m: Tensor = shaped(2)
    stumble_m: Tensor = shaped(3)
    bow: Tensor = shaped()
    steadying_m: Tensor = shaped(4)  # Foot lifts that damp rolling and pitching, and that crouch
    load_n: Tensor = shaped(4)  # Grows from zero, so that the first command is no jolt
    loftiness: Tensor = shaped()
    lean_m: Tensor = shaped(3)  # Of all four feet
    style: Tensor = shaped(STYLES)
    reflexes: Reflexes

    def swinging(self) -> Tensor:
        """From zero to one for each foot, at the top of its swing."""
        return ((2 * math.pi * self.phase).sin() * self.trot * DIAGONALS).clamp(min=0.0)


class GaitPrior:
    def __init__(self, robot: Robot, trot_hz: float, is_rugged: bool) -> None:
        self.robot, self.trot_hz, self.is_rugged = robot, trot_hz, is_rugged
        self.fastest_pace = RUGGED_PACE if is_rugged else FASTEST_PACE

        def feet(joint_pos: Tensor) -> Tensor:
            return robot.foot_pos_b(robot.link_poses_b(joint_pos))

        jacobian = torch.autograd.functional.jacobian(feet, robot.default_pose)[..., LEGS]
        self.level_shift_per_joint = jacobian[:, :2]
        self.joints_per_foot_shift = jacobian.reshape(-1, LEG_JOINTS).inverse().round(decimals=4)
        # A loaded leg gives way, mostly at the knee, which would walk the robot backward.
        self.joints_per_load = -(jacobian[:, 2] / robot.kp[LEGS]).T
        stance_b = feet(robot.default_pose)
        self.stance_centre_b, self.is_front = stance_b.mean(0), (stance_b[:, 0] > 0).float()
        spread_b = (stance_b - self.stance_centre_b)[:, :2]
        self.load_per_lean = LOAD_SHIFT * spread_b / spread_b.square().mean(0)
        self.quarter_weight_n = -robot.mass.sum() * GRAVITY_W[2] / 4
        # Half of each foot's stride per unit of pace, for a stance that lasts half a cycle. Shape (4, 3, 3).
        self.strides = torch.stack([X.expand(4, 3), Y.expand(4, 3), cross(Z, stance_b)], -1) * STRIDE_GAINS / (4 * trot_hz)
        self.lift_per_spin = skew(stance_b).mT[:, 2] * SWAY_DAMPING_S
        self.lift_per_tilt = stance_b * TILT_RESPONSE
        self.shift_per_posture = torch.stack([-Z.expand(4, 3), (1 - 2 * self.is_front)[:, None] * Z, X.expand(4, 3)], -1)

    def step(
        self,
        gait: Gait,
        base: Base,
        link_poses_b: Tensor,
        readings: Readings,
        target_to_world: Tensor,
        ground_m: Tensor,
        tool_force_w: Tensor,
    ) -> Gait:
        robot, heading_to_world, height_m = self.robot, base.heading_to_world, base.pos_w[2] - ground_m
        aslant_rad, back_m, crouch_m = readings.stance.unbind()
        wrists_h = (readings.target_pos + target_to_world @ robot.wrist_in_tool[:3] - base.pos_w) @ heading_to_world
        wrist_h = LOOK_AHEAD @ wrists_h
        ahead = LOOK_AHEAD @ pointing_heading(target_to_world) @ heading_to_world[:2, :2]
        # The slack narrows while walking, so that the robot comes to rest well inside it.
        slack, reach_m = SLACK * (1 - 0.6 * gait.trot), robot.config.wrist_reach_m + back_m
        vel_h = base.vel_w @ heading_to_world
        capture_m = robot.capture_offset(link_poses_b, heading_to_world.T @ base.to_world, vel_h)
        if self.is_rugged:
            loftiness = blend(gait.loftiness, robot.loftiness(height_m + wrist_h[2]), 0.1)
            slack, reach_m = slack * (1 - 0.5 * loftiness), robot.wrist_reach_m(loftiness) + back_m
            tipping_m = robot.tipping_m(tool_force_w @ heading_to_world, readings.target_pos[0, 2] - ground_m)
            lean_m = capped(LEANING_SHARE * tipping_m - SLOPE_LEAN_M * base.to_world[2, :2], MAX_LEAN_M)
            gait = gait.replace(
                loftiness=loftiness, lean_m=blend(gait.lean_m, torch.cat([lean_m, -RISE_M * loftiness[None]]), 0.12)
            )
            capture_m = capture_m + tipping_m
        turn = beyond(torch.atan2(ahead[1], ahead[0]) + aslant_rad, slack[2])
        shift = beyond(wrist_h[:2] - reach_m * torch.stack([turn.cos(), turn.sin()]), slack[:2])
        # However far the targets go later, first back away from any that come too near.
        crowding_m = length(robot.way_out(wrists_h[6:10], CROWDING_MARGIN_M)).amax(0)
        shift = shift - X[:2] * (shift[0].clamp(min=0.0) * (crowding_m / 0.02).clamp(max=1.0) + crowding_m)
        lean_b = (robot.com_b(link_poses_b) - self.stance_centre_b)[:2]
        stumble_m = torch.cat([beyond(capture_m, FOOTPRINT_M), torch.zeros(1)]).clamp(-0.2, 0.2)
        wanted_pace = capped(3.4 * torch.cat([shift, turn[None]]) / self.fastest_pace, 1.0) * self.fastest_pace
        phase = gait.phase + self._cadence_hz(gait) * readings.elapsed_s
        return gait.replace(
            phase=phase - phase.floor(),
            need=(length(torch.cat([shift, turn[None] / 4, stumble_m])) / 0.025).clamp(max=1.6),
            pace=blend(gait.pace, wanted_pace, 0.23),
            surplus_m_s=(vel_h - gait.pace).clamp(-0.8, 0.8) * (X + Y),
            capture_m=capture_m,
            stumble_m=stumble_m,
            bow=blend(gait.bow, ((LOW_WRIST_M - height_m - wrist_h[2]) / 0.2).clamp(0.0, 1.0), 0.08),
            steadying_m=self.lift_per_spin @ base.spin_b.clamp(-2.0, 2.0) + self.lift_per_tilt @ base.to_world[2] + crouch_m,
            load_n=blend(gait.load_n, self.quarter_weight_n * (1 + self.load_per_lean @ lean_b), 0.15),
        )

    def react(self, gait: Gait, base: Base, footholds: Footholds, target_pos_w: Tensor) -> Gait:
        felt = Felt(
            held_back_m=self.level_shift_per_joint @ footholds.efforts_rad[0],
            soles_h=(footholds.soles_w - base.pos_w) @ base.heading_to_world,
            feet_vel_h=footholds.travel_w @ base.heading_to_world[:, :2] / TICK_S,
            base_vel_h=base.vel_w @ base.heading_to_world[:, :2],
            way_w=target_pos_w[-1] - target_pos_w[0],
            pitch_sine=base.to_world[2, 0],
            spin_b=base.spin_b,
            surplus_m_s=gait.surplus_m_s,
        )
        return gait.replace(reflexes=react(gait.reflexes, gait.phase, gait.trot, gait.pace, felt, gait.style[WARINESS]))

    def _cadence_hz(self, gait: Gait) -> Tensor | float:
        if not self.is_rugged:
            return self.trot_hz
        return self.trot_hz + gait.style[CADENCE] + WARY_HZ * gait.reflexes.wariness + gait.reflexes.responses.cadence_hz

    def command(self, gait: Gait, urge: Tensor, extra_pace: Tensor, style: Tensor) -> tuple[Gait, Tensor]:
        """Offsets of the leg joints. With `urge` the network starts or holds back the trot."""
        haste = 0.15 + (7 * length(gait.stumble_m)).clamp(max=0.28)
        trot = blend(gait.trot, (gait.need - 0.3 + urge).clamp(0.0, 1.0), haste)
        leads_rad, unloading, reflexes = PHASE_LEADS_RAD, torch.tensor(UNLOADING), gait.reflexes
        stumble_m = gait.stumble_m
        if self.is_rugged:
            leads_rad = leads_rad + reflexes.wariness * WARY_LEADS_RAD
            unloading = unloading + reflexes.wariness * WARY_UNLOADING + reflexes.responses.unloading
            extra_pace = extra_pace + reflexes.responses.pace_m_s * X
            stumble_m = blend(stumble_m, WARY_STUMBLE_SHARE * stumble_m, reflexes.wariness)
        angles_rad = 2 * math.pi * gait.phase + leads_rad
        rise, swing, unload = angles_rad.sin()[:, None] * DIAGONALS
        raised = (1 + rise) / 2
        lift_m = trot * LIFT_M * raised**3 + BOW_M * gait.bow * self.is_front + gait.steadying_m
        stride_b = swing[:, None] * (self.strides @ (gait.pace + extra_pace))
        foot_shift_b = raised[:, None] * stumble_m
        if self.is_rugged:
            gait = gait.replace(style=blend(gait.style, (STYLE_SCALES * style).clamp(MIN_STYLE, MAX_STYLE), 0.25))
            stride_b = stride_b * (self.trot_hz / self._cadence_hz(gait))
            lift_m = lift_m + trot * gait.style[STEP_HEIGHTS] * raised**2
            foot_shift_b = foot_shift_b + gait.lean_m + self.shift_per_posture @ gait.style[POSTURE]
            foot_shift_b = foot_shift_b + reflexes.foot_shift_b(trot, raised, angles_rad[0].cos() * DIAGONALS)
        foot_shift_b = foot_shift_b + trot * (stride_b + CATCH_S * (gait.surplus_m_s - extra_pace)) + lift_m[:, None] * Z
        load_n = gait.load_n * (1 - unloading * trot * unload)
        return gait.replace(trot=trot), self.joints_per_foot_shift @ foot_shift_b.flatten() + self.joints_per_load @ load_n
