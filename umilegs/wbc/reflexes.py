"""How a blind trot answers the ground: it grows wary of what it stubs, stands on or is led over, and then steps higher.

The constants are rounded from an evolution-strategy search on generated stairs, kerbs, ramps and level walks.
"""

import math

import torch
from torch import Tensor

from umilegs.envs.maths.algebra import X, Z, blend, length
from umilegs.envs.maths.record import Record, shaped

FRONT, LEFT = torch.tensor([1.0, 1, -1, -1]), torch.tensor([1.0, -1, 1, -1])
BESIDE, IN_LINE = torch.eye(4)[[1, 0, 3, 2]], torch.eye(4)[[2, 3, 0, 1]]

# Each alarm sounds from its threshold on, and is full one span further.
STUB_M, STUB_SPAN_M, STUB_LAG_RAD = 0.033, 0.015, 0.67  # A swinging foot is held back
TWIST_M, TWIST_SPAN_M = 0.029, 0.02  # The footholds are out of level, other than by pitch
CLIMB, CLIMB_SPAN = 0.05, 0.08  # The gradient of the target's path
WALKING_M_S, WALKING_SPAN_M_S = 0.15, 0.1
STUB_MEMORY, CALMING = 0.935, 0.011  # Per tick

WARY_LIFT_M, STUB_LIFT_M = torch.tensor([0.14, 0.14, 0.09, 0.09]), 0.055
BESIDE_LIFT, IN_LINE_LIFT, MAX_LIFT_M = 0.26, 0.13, 0.2  # Per metre that a neighbour stands higher
WARY_STANCE_M = 0.02 * FRONT[:, None] * X - 0.027 * Z  # Longer and taller
LEVELLING = 0.4  # The share of the ground's pitch that the legs take up


class Reflexes(Record):
    alarm: Tensor = shaped()
    wariness: Tensor = shaped()  # The alarm, as the network has raised or calmed it
    stubs: Tensor = shaped(4)
    lift_m: Tensor = shaped(4)
    shift_b: Tensor = shaped(4, 3)


def share(value: Tensor, threshold: float, span: float) -> Tensor:
    return (value / span - threshold / span).clamp(0.0, 1.0)


def react(
    now: Reflexes, phase: Tensor, trot: Tensor, pace: Tensor, held_back_m: Tensor, soles_m: Tensor, way_w: Tensor, urge: Tensor
) -> Reflexes:
    """`held_back_m` is each foot's lag behind its command, forward and sideways, and `way_w` where the target goes next."""
    speed_m_s = length(pace[:2], least=0.1)
    swinging = ((2 * math.pi * phase - STUB_LAG_RAD).sin() * trot * (2 * FRONT * LEFT)).clamp(0.0, 1.0)
    stubs = torch.maximum(STUB_MEMORY * now.stubs, share(held_back_m @ pace[:2] * swinging / speed_m_s, STUB_M, STUB_SPAN_M))
    twist_m = ((BESIDE - torch.eye(4)) @ soles_m).abs().amax(0)
    climb = share(way_w[2].abs() / length(way_w[:2]), CLIMB, CLIMB_SPAN) * share(speed_m_s, WALKING_M_S, WALKING_SPAN_M_S)
    sounding = torch.maximum(torch.maximum(stubs.amax(0), share(twist_m, TWIST_M, TWIST_SPAN_M)), climb)
    alarm = torch.maximum(now.alarm - CALMING, blend(now.alarm, sounding, 0.5))
    wariness = (alarm + urge).clamp(0.0, 1.2)

    higher_m = ((torch.stack([BESIDE, IN_LINE]) - torch.eye(4)) @ soles_m).clamp(min=0.0)
    lift_m = wariness * (WARY_LIFT_M + torch.tensor([BESIDE_LIFT, IN_LINE_LIFT]) @ higher_m) + STUB_LIFT_M * stubs
    shift_b = wariness * WARY_STANCE_M + (FRONT @ soles_m) * (LEVELLING / 4 * FRONT[:, None] * Z)
    return Reflexes(alarm, wariness, stubs, lift_m.clamp(max=MAX_LIFT_M), blend(now.shift_b, shift_b, 0.3))
