import os
import pickle

import numpy as np
import pytest

from umilegs.errors import UserError
from umilegs.trajectories.readers import read_sound


def trajectory(rows=300, **changes):
    times_s = np.arange(rows) / 200
    return {
        "ee_pos": np.c_[0.1 * times_s, 0 * times_s, 0.3 + 0 * times_s],
        "ee_axis_angle": np.tile([-1.2, 1.2, -1.2], (rows, 1)),
    } | changes


def saved(tmp_path, content, protocol=4):
    (path := tmp_path / "take.pkl").write_bytes(content if isinstance(content, bytes) else pickle.dumps(content, protocol))
    return path


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("form", [np.array, np.float32, np.asfortranarray, np.ndarray.tolist, lambda x: x.astype(">f8")])
def test_every_protocol_and_array_layout_reads_alike(tmp_path, protocol, form):
    entry = {key: form(value) for key, value in trajectory().items()} | {"score": np.float32(1), "task": np.array(["cup"])}
    (episode,) = read_sound(saved(tmp_path, [entry], protocol)).episodes
    np.testing.assert_allclose(episode.tool_pos_w[:, [1, 0, 2]], trajectory()["ee_pos"], atol=1e-7)
    assert episode.duration_s == 299 / 200


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(UserError, match=r"mkdir.*could run code"):
        read_sound(saved(tmp_path, [trajectory(note=Trap())]))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cut short"),
        (pickle.dumps([trajectory()])[:500], "cut short"),
        (b"time,x,y,z\n0,0,0,0\n", "not a pickle"),
        ({"ee_pos": 1}, "no list of episodes"),
        ([], "the plan is empty"),
        ([trajectory(), {"other": 1}], "episode 1 has neither"),
        ([3], "episode 0 has neither"),
        ([trajectory(ee_pos=[[[0.0] * 2000] * 2000] * 2000)], "over the size limit"),
        ([trajectory(ee_pos=[[[[[[0.0] * 99] * 99] * 99] * 99] * 99] * 99)], "nested too deeply"),
        ([trajectory(1)], "episode 0 is empty"),
        ([trajectory(), trajectory(0)], "episode 1 is empty"),
        ([trajectory(ee_axis_angle=np.zeros((300, 4)))], r"rotations \(300, 4\)"),
        ([trajectory(ee_axis_angle=np.zeros((310, 3)))], r"rotations \(310, 3\)"),
        ([trajectory(ee_pos=1000 * trajectory()["ee_pos"])], "metres"),
        ([trajectory(ee_pos=trajectory()["ee_pos"] + 0.5 * (np.arange(300)[:, None] > 40))], "at frame 41"),
        ([{"episode_timestamps": [0, 1, 0.5], "grippers": [{"tcp_pose": np.zeros((3, 6))}]}], "does not increase at frame 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_sound(saved(tmp_path, content))
