"""How a blind trot answers the ground: it grows wary of what it stubs, stands on or is led over, and then changes its step.

The constants are rounded from `benchmarks/tune_reflexes.py`. PPO's noise lasts a tick, so it is slow to find a new step.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from umilegs.envs.maths.algebra import X, Y, Z, blend, length
from umilegs.envs.maths.record import Record, shaped

FRONT, LEFT = torch.tensor([1.0, 1, -1, -1]), torch.tensor([1.0, -1, 1, -1])
BESIDE, IN_LINE = torch.eye(4)[[1, 0, 3, 2]], torch.eye(4)[[2, 3, 0, 1]]
EACH_END = torch.eye(2)[[0, 0, 1, 1]]  # From a front and a hind value to the four feet
MIN_WHEELBASE_M = 0.3

# Each of these counts from its threshold on, and in full one span further.
STUB_M, STUB_SPAN_M, STUB_LAG_RAD = 0.033, 0.015, 0.93  # A swinging foot is held back. On the level it often is, by its own mass
STRIKE_M, STRIKE_SPAN_M, STALLED_M_S = 0.09, 0.04, 0.15  # It is held back this far, and has stopped
TWIST_M, TWIST_SPAN_M = 0.037, 0.02  # The footholds lie on no plane
CLIMB, CLIMB_SPAN = 0.04, 0.06  # The gradient of the target's path
SLOPE, SLOPE_SPAN = 0.051, 0.08  # That of the ground underfoot
OVERRUN_M, OVERRUN_SPAN_M = 0.12, 0.07  # The body has come this near to being over its front footholds
WALKING_M_S, WALKING_SPAN_M_S = 0.12, 0.1
STUB_MEMORY, CALMING, SMOOTHING, CRUISE_SMOOTHING = 0.935, 0.01, 0.3, 0.04  # Per tick

WARY_LIFT_M, MAX_LIFT_M = torch.tensor([0.14, 0.14, 0.09, 0.09]), 0.25
NEIGHBOUR_LIFT = torch.tensor([0.19, 0.5])  # Per metre that the foot beside, or the one in line, stands higher
STUB_STEP_M = torch.tensor([0.068, 0.019, -0.018])  # The stubbed foot's own lift, pull and reach
WARY_STANCE_M = 0.02 * FRONT[:, None] * X - 0.027 * Z  # Longer and taller
LEVELLING = 0.35  # The share of the ground's pitch that the legs take up


class Responses(Record):
    """Changes to a forward trot. Pairs are for the front and the hind feet."""

    pace_m_s: Tensor = shaped()
    cadence_hz: Tensor = shaped()
    unloading: Tensor = shaped()
    lean_m: Tensor = shaped()
    height_m: Tensor = shaped()
    length_m: Tensor = shaped()
    lift_m: Tensor = shaped(2)
    pull_m: Tensor = shaped(2)  # Back as the foot rises and forward as it falls, which clears an edge
    reach_m: Tensor = shaped(2)
    push_m: Tensor = shaped(2)  # Down, in stance


# A row for each of those. The cues are: always, a climb ahead, a descent ahead, a front stub, a hind stub, an overrun,
# standing uphill, standing downhill, and the nose lower than the ground explains.
RESPONSE_GAINS = torch.tensor([
    [0.036, -0.084, -0.003, 0.059, 0.014, -0.15, 0.29, -0.14, 0.023],
    [0.15, -0.25, 0.18, -0.82, 0.038, 0.063, 0.007, 0.54, 0.4],
    [-0.12, 0.013, -0.034, 0.42, 0.19, -0.17, 0.076, 0.21, -0.34],
    [0.015, 0.003, -0.016, 0.001, -0.019, -0.023, -0.032, -0.013, 0.001],
    [-0.013, -0.012, -0.003, -0.017, -0.006, 0.01, 0.001, 0.008, 0.006],
    [0.005, 0.007, 0.004, -0.003, 0.001, 0.018, -0.023, 0.021, -0.007],
    [0.015, 0.022, 0.033, 0.046, -0.003, 0.004, -0.012, 0, -0.007],
    [0.064, -0.023, 0.008, 0.029, 0.04, -0.04, -0.007, 0.011, -0.028],
    [0.076, 0.078, -0.015, -0.002, -0.02, 0.06, 0.003, 0.006, 0.045],
    [-0.002, -0.035, -0.026, 0.02, -0.023, 0.022, 0.043, -0.066, 0.019],
    [-0.022, -0.009, -0.009, -0.07, -0.035, 0.011, -0.028, 0.066, -0.015],
    [-0.003, 0.041, 0.025, 0.016, 0.002, 0.072, 0.001, 0.009, 0.013],
    [-0.009, 0.013, -0.015, 0.002, -0.006, 0.018, -0.008, 0.055, 0.024],
    [0.003, -0.007, -0.005, -0.001, 0.004, -0.011, 0.015, -0.016, -0.003],
])  # fmt: skip

# Balance acts at once, and whichever way the robot walks. The cues are: always, the roll and pitch rates, how much higher
# the left feet stand, and the forward speed beyond the pace.
BALANCE_GAINS = torch.tensor([
    [0, 0.008, 0, 0.12, 0],
    [0, 0, -0.022, 0, 0],
    [0, 0.005, 0, -0.089, 0],
    [0.017, 0, 0, 0, 0],
    [0, 0, 0, -0.24, 0],
    [0, -0.015, 0, -0.12, 0],
    [0, 0, 0.003, 0, 0.079],
])  # fmt: skip
# What its rows do to the four feet: roll, pitch, shift and widen the stance; then roll, shift and lengthen the swing.
BALANCE_SHIFTS = torch.stack([LEFT[:, None] * Z, FRONT[:, None] * Z, Y.expand(4, 3), LEFT[:, None] * Y], -1)
BALANCE_SWINGS = torch.stack([LEFT[:, None] * Z, Y.expand(4, 3), X.expand(4, 3)], -1)


class Reflexes(Record):
    alarm: Tensor = shaped()
    wariness: Tensor = shaped()  # The alarm, as the network has raised or calmed it
    cruise_h: Tensor = shaped(2)  # The base's velocity, over about half a second
    stubs: Tensor = shaped(4)
    responses: Responses
    posture_b: Tensor = shaped(4, 3)
    # What each foot is to do
    shift_b: Tensor = shaped(4, 3)
    swing_b: Tensor = shaped(4, 3)
    pull_m: Tensor = shaped(4)

    def foot_shift_b(self, trot: Tensor, raised: Tensor, rising: Tensor) -> Tensor:
        """`raised` runs from zero to one with each foot's swing, and `rising` from one to minus one."""
        pulled_m, pushed_m = 1.5 * self.pull_m * raised * rising, (EACH_END @ self.responses.push_m) * (1 - raised) ** 2
        return self.shift_b + trot * (self.swing_b * (raised**2)[:, None] - pulled_m[:, None] * X - pushed_m[:, None] * Z)


@dataclass
class Felt:
    held_back_m: Tensor  # (4, 2), each foot's lag behind its command, forward and sideways
    soles_h: Tensor  # (4, 3), the footholds from the base
    feet_vel_h: Tensor  # (4, 2)
    base_vel_h: Tensor
    way_w: Tensor  # Where the target goes next
    pitch_sine: Tensor  # Positive with the nose up
    spin_b: Tensor
    surplus_m_s: Tensor


def share(value: Tensor, threshold: float, span: float) -> Tensor:
    return (value / span - threshold / span).clamp(0.0, 1.0)


def alarming(felt: Felt, struck_m: Tensor, cruise_h: Tensor, gradient: Tensor, gradient_ahead: Tensor) -> Tensor:
    """A hand that is only lifted is no climb, and nor is a ramp once the feet have found it even."""
    twist_m = ((FRONT * LEFT) @ (felt.soles_h[:, 2] - gradient * felt.soles_h[:, 0])).abs()
    is_led_on = share(length(felt.way_w[:2]), WALKING_M_S, WALKING_SPAN_M_S)
    climb = share(gradient_ahead.abs(), CLIMB, CLIMB_SPAN) * is_led_on * (1 - share(gradient.abs(), SLOPE, SLOPE_SPAN))
    signs = torch.stack([share(struck_m.amax(0), STRIKE_M, STRIKE_SPAN_M), share(twist_m, TWIST_M, TWIST_SPAN_M), climb])
    return signs.amax(0) * share(length(cruise_h), WALKING_M_S, WALKING_SPAN_M_S)


def cues(felt: Felt, stubs: Tensor, gradient: Tensor, gradient_ahead: Tensor) -> Tensor:
    """Each is about one on stairs."""
    either_way = torch.tensor([1.0, -1])
    overrun = (OVERRUN_M - felt.soles_h[:2, 0].sum() / 2) / OVERRUN_SPAN_M
    sensed = torch.cat([4 * gradient_ahead * either_way, stubs.reshape(2, 2).amax(1), overrun[None], 3 * gradient * either_way])
    nose_down = (3.6 * gradient - 6 * felt.pitch_sine).clamp(-1.0, 2.0)
    return torch.cat([torch.ones(1), sensed.clamp(0.0, 1.5), nose_down[None]])


def react(now: Reflexes, phase: Tensor, trot: Tensor, pace: Tensor, felt: Felt, urge: Tensor) -> Reflexes:
    heading_h, soles_m = pace[:2] / length(pace[:2], least=0.1), felt.soles_h[:, 2]
    swinging = ((2 * math.pi * phase - STUB_LAG_RAD).sin() * trot * (2 * FRONT * LEFT)).clamp(0.0, 1.0)
    stubbed_m = felt.held_back_m @ heading_h * swinging
    stubs = torch.maximum(STUB_MEMORY * now.stubs, share(stubbed_m, STUB_M, STUB_SPAN_M))
    gradient = FRONT @ soles_m / (FRONT @ felt.soles_h[:, 0]).clamp(min=MIN_WHEELBASE_M * 2)
    gradient_ahead = felt.way_w[2] / length(felt.way_w[:2], least=0.1)
    cruise_h = blend(now.cruise_h, felt.base_vel_h, CRUISE_SMOOTHING)
    struck_m = stubbed_m * (felt.feet_vel_h @ heading_h < STALLED_M_S).float()
    sounding = alarming(felt, struck_m, cruise_h, gradient, gradient_ahead)
    alarm = torch.maximum(now.alarm - CALMING, blend(now.alarm, sounding, 0.5))
    wariness = (alarm + urge).clamp(0.0, 1.2)

    care = wariness.clamp(max=1.0)
    wanted = RESPONSE_GAINS @ cues(felt, stubs, gradient, gradient_ahead) * (care * share(pace[0], 0, WALKING_M_S))
    responses = Responses.unpack(blend(now.responses.pack()[: len(wanted)], wanted, SMOOTHING))
    stance_b = (responses.lean_m + responses.length_m * FRONT)[:, None] * X - responses.height_m * Z
    posture_b = wariness * WARY_STANCE_M + (FRONT @ soles_m) * (LEVELLING / 4 * FRONT[:, None] * Z) + stance_b
    posture_b = blend(now.posture_b, posture_b, SMOOTHING)

    unsteadiness = [torch.ones(1), felt.spin_b[:2].clamp(-4.0, 4.0), (LEFT / 2 @ soles_m)[None], felt.surplus_m_s[:1]]
    balance = care * (BALANCE_GAINS @ torch.cat(unsteadiness))
    steps_m = torch.stack([responses.lift_m, responses.pull_m, responses.reach_m]) @ EACH_END.T + STUB_STEP_M[:, None] * (
        care * stubs
    )
    higher_m = ((torch.stack([BESIDE, IN_LINE]) - torch.eye(4)) @ soles_m).clamp(min=0.0)
    lift_m = (wariness * (WARY_LIFT_M + NEIGHBOUR_LIFT @ higher_m) + steps_m[0]).clamp(max=MAX_LIFT_M)
    swing_b = lift_m[:, None] * Z + steps_m[2][:, None] * X + BALANCE_SWINGS @ balance[4:]
    return Reflexes(
        alarm, wariness, cruise_h, stubs, responses, posture_b, posture_b + BALANCE_SHIFTS @ balance[:4], swing_b, steps_m[1]
    )
