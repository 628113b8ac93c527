"""The plan that every source's targets are blended into."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from takes import through

from umilegs.configs.runtime import SafetySettings
from umilegs.errors import UserError
from umilegs.sim2real.runtime.plan import Plan
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, Episode, rotation, with_continuous_sign, wxyz

HOME, LIMITS = np.array([0.7, 0, 0.4, *LEVEL_TOOL_WXYZ]), SafetySettings()
TIMES_S = 0.05 * np.arange(16)


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_chunks_the_target_never_jumps_or_leaves_the_fence(seed):
    rng, limits, path, outcomes = np.random.default_rng(seed), SafetySettings(radius_m=0.8, floor_m=0.3), [], []
    plan = Plan(0, HOME, 0, limits)
    for now_s in np.arange(0, 8, 0.02):
        before = plan.pose_at(now_s)
        if rng.random() < 0.3:
            times_s, size = np.r_[0, np.cumsum(rng.uniform(0.002, 0.15, rng.integers(1, 20)))], rng.choice([0.003, 0.03, 1])
            walk = np.cumsum(rng.normal(0, size, (len(times_s), 6)), 0)
            quat = with_continuous_sign(wxyz(Rotation.from_rotvec(walk[:, 3:]) * rotation(before[3:]))) * rng.choice([-1, 1])
            try:
                soon = plan.pose_at(now_s + 0.1)
                plan.blend_in(now_s, now_s + rng.uniform(-0.6, 0.3), Episode(times_s, before[:3] + walk[:, :3], quat), 0.2)
                outcomes.append(True)
                assert plan.pose_at(now_s + 0.1) == pytest.approx(soon)
            except UserError:
                outcomes.append(False)
        elif rng.random() < 0.02:
            plan.brake(now_s)
        path.append(plan.pose_at(now_s))
        assert path[-1] == pytest.approx(before)
    path = np.array(path)
    assert 10 < sum(outcomes) < len(outcomes) - 10
    assert np.linalg.norm(path[2:, :3] - path[:-2, :3], axis=1).max() / 0.04 < 1.1 * limits.target_speed_m_s
    assert (rotation(path[2:, 3:]).inv() * rotation(path[:-2, 3:])).magnitude().max() / 0.04 < 1.1 * limits.target_spin_rad_s
    assert path[:, 2].min() > 0.3 - 1e-9 and np.linalg.norm(path[:, :2], axis=1).max() < 0.8 + 1e-9


def test_chunks_of_one_motion_give_that_motion():
    motion, plan = (
        through((0.7, 0, 0.4, 0, 0, 0), (1, 0.9, 0.2, 0.3, 0.5, 0.3, 0), (1, 0.7, 0, 0.5, 0, 0, 0.4)),
        Plan(0, HOME, 0, LIMITS),
    )
    for now_s in np.arange(0, 2, 0.1):
        plan.blend_in(now_s, now_s - 0.23, Episode(TIMES_S, *motion.at(now_s - 0.23 + TIMES_S)), 0.2)
        soon_s = now_s + np.arange(0, 0.1, 0.02)
        assert now_s < 0.35 or abs(plan.at(soon_s)[0] - motion.at(soon_s)[0]).max() < 0.0002  # Once the first has blended in
