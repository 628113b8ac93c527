import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from umilegs.trajectories.generator import generate_episodes
from umilegs.trajectories.poses import as_row, from_row
from umilegs.trajectories.readers import split_held_out


def test_the_generator_is_seeded_and_keeps_its_held_out_episodes_apart():
    first, again, held_out = ({e.fingerprint() for e in generate_episodes(20, 3, apart)} for apart in (False, False, True))
    assert first == again
    assert not first & held_out


def test_generated_motions_are_smooth_above_the_floor_and_varied():
    episodes = generate_episodes(100, 0)
    pos = np.array([episode.tool_pos_w for episode in episodes])
    peak_m_s, travel = np.linalg.norm(np.diff(pos, axis=1), axis=2).max(1) / 0.02, pos[:, -1] - pos[:, 0]
    assert 0.02 < pos[..., 2].min() < pos[..., 2].max() < 0.9
    assert peak_m_s.max() < 4 and (peak_m_s > 2).sum() > 10
    assert travel[:, 0].max() > 2 and travel[:, 0].min() < -0.7 and travel[:, 1].max() > 1 and travel[:, 1].min() < -1
    for episode in episodes:
        assert (episode.tool_quat_w[1:] * episode.tool_quat_w[:-1]).sum(1).min() > 0.99


def test_sampling_agrees_with_slerp_and_holds_the_ends():
    episode, times_s = generate_episodes(1, 0)[0], np.random.default_rng(0).uniform(-1, 15, 200)
    pos, quat = episode.at(times_s)
    truth = Slerp(episode.times_s, Rotation.from_quat(episode.tool_quat_w, scalar_first=True))(times_s.clip(0, 14))
    assert (truth.inv() * Rotation.from_quat(quat, scalar_first=True)).magnitude().max() < 1e-5
    np.testing.assert_allclose(pos[:, 0], np.interp(times_s, episode.times_s, episode.tool_pos_w[:, 0]))


@pytest.mark.parametrize(("count", "held"), [(1, 0), (2, 1), (3, 1), (20, 4)])
def test_held_out_episodes_are_never_trained_on(count, held):
    episodes = generate_episodes(count, 0, False)
    training, held_out = split_held_out(episodes, 0)
    assert len(held_out) == held
    assert sorted(map(id, training + held_out)) == sorted(map(id, episodes))


@pytest.mark.parametrize("shape", [(), (1,), (50, 3)])
def test_rows_and_matrices_are_scipys(shape):
    rows = np.random.default_rng(0).normal(size=(*shape, 7))
    matrices, turn = from_row(rows), Rotation.from_quat(rows[..., 3:], scalar_first=True)
    np.testing.assert_allclose(matrices[..., :3, :3], turn.as_matrix(), atol=1e-12)
    expected = Rotation.from_matrix(turn.as_matrix()).as_quat(scalar_first=True)
    np.testing.assert_allclose(as_row(matrices), np.concatenate([rows[..., :3], expected], -1), atol=1e-12)
