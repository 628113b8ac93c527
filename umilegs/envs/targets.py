"""Where the tool should be: a glide from where it starts into a stretch of motion, and the preview given of that."""

import torch
from torch import Tensor

from umilegs.configs.robot import TICK_S
from umilegs.envs.maths.algebra import blend, chance, quat_blend, within
from umilegs.envs.maths.kernel import Table, look_up
from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.sensors import PREVIEW_S
from umilegs.trajectories.episode import minimum_jerk

SHORTEST_PREVIEW_S = 0.15
REVISION_M_S = 0.08  # How fast a remote policy's plan strays from what it will really ask for


class Script(Record):
    clock_s: Tensor = shaped()
    end_s: Tensor = shaped()
    first_row: Tensor = shaped()
    last_row: Tensor = shaped()
    glide_s: Tensor = shaped()
    wait_s: Tensor = shaped()  # Before the motion plays
    start_pos_w: Tensor = shaped(3)
    start_quat_w: Tensor = shaped(4)
    preview_s: Tensor = shaped()
    revision_w: Tensor = shaped(3)
    stance: Tensor = shaped(3)

    def ticks_played(self, at_s: Tensor) -> Tensor:
        return ((at_s - self.wait_s) / TICK_S).clamp(min=0).minimum(self.last_row - self.first_row - 1)


def random_preview_s(short_share: Tensor) -> Tensor:
    return torch.where(chance(short_share), SHORTEST_PREVIEW_S + 0.6 * torch.rand(()) ** 3, PREVIEW_S[-1] + TICK_S)


def targets_at(table: Tensor | Table, script: Script, at_s: Tensor) -> tuple[Tensor, Tensor]:
    """Positions (times, 3) and quaternions (times, 4)."""
    ticks = script.ticks_played(at_s)
    row = script.first_row + ticks.floor()
    pose = blend(look_up(table, row), look_up(table, row + 1), (ticks - ticks.floor())[:, None])
    glided = minimum_jerk((at_s / script.glide_s).clamp(0.0, 1.0))[:, None]
    return blend(script.start_pos_w, pose[:, :3], glided), quat_blend(script.start_quat_w, pose[:, 3:7], glided)


def preview(table: Tensor | Table, script: Script, times_s: Tensor, clock_error_s: Tensor) -> tuple[Script, Tensor, Tensor]:
    """What the controller is told. A short preview holds its last pose, and its far end changes with each new plan."""
    replanned = (script.preview_s < PREVIEW_S[-1]) & chance(0.07)
    script = script.replace(revision_w=torch.where(replanned, within(REVISION_M_S, 3), script.revision_w))
    ahead_s = torch.minimum(times_s, script.preview_s)
    pos_w, quat_w = targets_at(table, script, script.clock_s + clock_error_s + ahead_s)
    return script, pos_w + (ahead_s - SHORTEST_PREVIEW_S).clamp(min=0)[:, None] * script.revision_w, quat_w
