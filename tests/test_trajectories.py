import os
import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from umilegs.errors import UserError
from umilegs.trajectories.generator import generate_episodes
from umilegs.trajectories.readers import read_episodes, split_held_out


def trajectory(rows=300, **changes):
    times_s = np.arange(rows) / 200
    return {
        "ee_pos": np.c_[0.1 * times_s, 0 * times_s, 0.3 + 0 * times_s],
        "ee_axis_angle": np.tile([-1.2, 1.2, -1.2], (rows, 1)),
    } | changes


def saved(tmp_path, content, protocol=4):
    (path := tmp_path / "take.pkl").write_bytes(content if isinstance(content, bytes) else pickle.dumps(content, protocol))
    return path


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


def test_umis_plan_and_the_pickle_made_from_it_hold_the_same_motion(outside_data):
    plans, pickles = (read_episodes(outside_data / "umi-golden" / name) for name in ("dataset_plan.pkl", "trajectories.pkl"))
    assert [len(episode.times_s) for episode in pickles] == [96, 163, 1331]
    assert [len(episode.times_s) for episode in plans] == [30, 50, 400]
    for plan, resampled in zip(plans, pickles, strict=True):
        pos, quat = plan.at(np.linspace(0, plan.duration_s, len(resampled.times_s)))
        np.testing.assert_allclose(pos - [*pos[0, :2], 0], resampled.tool_pos_w, atol=1e-5)
        np.testing.assert_allclose(abs((quat * resampled.tool_quat_w).sum(1)), 1, atol=1e-8)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("form", [np.array, np.float32, np.asfortranarray, np.ndarray.tolist, lambda x: x.astype(">f8")])
def test_every_protocol_and_array_layout_reads_alike(tmp_path, protocol, form):
    entry = {key: form(value) for key, value in trajectory().items()} | {"score": np.float32(1), "task": np.array(["cup"])}
    (episode,) = read_episodes(saved(tmp_path, [entry], protocol))
    np.testing.assert_allclose(episode.tool_pos_w, trajectory()["ee_pos"], atol=1e-7)
    assert episode.duration_s == 299 / 200


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(UserError, match=r"mkdir.*could run code"):
        read_episodes(saved(tmp_path, [trajectory(note=Trap())]))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cut short"),
        (pickle.dumps([trajectory()])[:500], "cut short"),
        (b"time,x,y,z\n0,0,0,0\n", "not a pickle"),
        ({"ee_pos": 1}, "no list of episodes"),
        ([], "no list of episodes"),
        ([trajectory(), {"other": 1}], "episode 1 has neither"),
        ([3], "episode 0 has neither"),
        ([trajectory(1)], "under two"),
        ([trajectory(ee_axis_angle=np.zeros((300, 4)))], r"rotations \(300, 4\)"),
        ([trajectory(ee_axis_angle=np.zeros((310, 3)))], r"rotations \(310, 3\)"),
        ([trajectory(ee_pos=1000 * trajectory()["ee_pos"])], "metres"),
        ([trajectory(ee_pos=np.where(np.arange(300)[:, None] == 7, np.nan, trajectory()["ee_pos"]))], "not finite at frame 7"),
        ([trajectory(ee_pos=trajectory()["ee_pos"] + 0.5 * (np.arange(300)[:, None] > 40))], "at frame 41"),
        ([{"episode_timestamps": [0, 1, 1], "grippers": [{"tcp_pose": np.zeros((3, 6))}]}], "does not increase at frame 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_episodes(saved(tmp_path, content))


@pytest.mark.parametrize(("count", "held"), [(1, 0), (2, 1), (3, 1), (20, 4)])
def test_held_out_episodes_are_never_trained_on(count, held):
    training, held_out = split_held_out(list(range(count)), 0)
    assert len(held_out) == held
    assert sorted(training + held_out) == list(range(count))
