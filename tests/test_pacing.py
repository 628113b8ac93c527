"""A policy that knows only where the tool was, half a second ago."""

import numpy as np
import pytest

from umilegs.configs.runtime import BridgeSettings, SafetySettings
from umilegs.manipulation.pacing import Pacer, WorldChunk
from umilegs.sim2real.runtime.plan import History, Plan
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, Episode, minimum_jerk
from umilegs.trajectories.poses import as_row, from_row

TIMES_S, WIDTHS_M = 0.04 * np.arange(32), np.full(32, 0.04)
TAUGHT_S = np.linspace(0, 3, 3001)
TAUGHT_M = 0.8 * minimum_jerk(0.15 + 0.85 * TAUGHT_S / 3)
TAUGHT_TOP_M_S = np.gradient(TAUGHT_M, TAUGHT_S).max()


def taught(from_s):
    return np.array([(x_m, 0, 0.4, *LEVEL_TOOL_WXYZ) for x_m in np.interp(from_s + TIMES_S, TAUGHT_S, TAUGHT_M)])


def chunk(seen_s, from_s):
    return WorldChunk(seen_s, seen_s + TIMES_S, from_row(taught(from_s)), WIDTHS_M)


def played(pacer, inference_s):
    """The tool's x at each tick, under the runtime's own plan."""
    plan, tool, path_m = Plan(0, taught(0)[0], 0.04, SafetySettings()), History(0, taught(0)[0], 0.04), []
    for tick in range(250):
        tool.append(now_s := 0.02 * tick, plan.pose_at(now_s), 0.04)
        path_m.append(tool.latest[0])
        if tick % round(max(inference_s, 0.1) / 0.02) == 0:
            seen_s = now_s - 0.2 - inference_s
            new = chunk(seen_s, np.interp(tool.at([seen_s])[0][0, 0], TAUGHT_M, TAUGHT_S))
            rows = as_row((new := pacer.paced(new) if pacer else new).poses_w)
            plan.blend_in(now_s, new.times_s[0], Episode(TIMES_S, rows[:, :3], rows[:, 3:], WIDTHS_M), BridgeSettings().blend_s)
    return np.array(path_m)


@pytest.mark.parametrize("inference_s", [0.08, 0.3])
def test_paced_chunks_move_the_tool_as_it_was_taught_where_others_lurch(inference_s):
    paced_m, unpaced_m = played(Pacer(inference_s), inference_s), played(None, inference_s)
    assert paced_m[-1] == pytest.approx(TAUGHT_M[-1], abs=1e-3)
    assert np.diff(paced_m).max() / 0.02 == pytest.approx(TAUGHT_TOP_M_S, rel=0.05)
    assert np.diff(unpaced_m).max() / 0.02 > 1.5 * TAUGHT_TOP_M_S


@pytest.mark.parametrize("next_s", [0.5, 9])
def test_a_new_go_or_a_long_silence_starts_afresh(next_s):
    pacer = Pacer(0.08)
    assert pacer.paced(chunk(1, 1)).times_s[0] == 1 + 0.45
    assert pacer.paced(chunk(1.1, 1)).times_s[0] == pytest.approx(1 + 0.45, abs=0.004)
    assert pacer.paced(chunk(next_s, 2)).times_s[0] == next_s + 0.45


def test_a_stray_chunk_is_ignored_and_a_change_of_mind_is_not():
    pacer = Pacer(0.08)
    first = pacer.paced(chunk(0, 0))
    assert [pacer.paced(chunk(seen_s, 3)) is first for seen_s in (0.1, 0.2, 0.3, 0.4)] == [True, True, True, False]
