"""LeRobot sets as people have them, and as we write them."""

import json
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pyarrow as arrow
import pyarrow.parquet as parquet
import pytest
from takes import WIDTHS_M, assert_same_poses, reach, with_pictures

from umilegs import data
from umilegs.errors import UserError
from umilegs.trajectories.episode import Field, rotation
from umilegs.trajectories.images import write_film
from umilegs.trajectories.recording import Recording, umi_poses

pytestmark = pytest.mark.usefixtures("elsewhere")
TAKE = replace(reach(), width_m=WIDTHS_M)
POSES, SHARE = umi_poses(TAKE), WIDTHS_M / 0.085
EULER = np.c_[TAKE.tool_pos_w, rotation(TAKE.tool_quat_w).as_euler("xyz")]
STATE, NAMES = "observation.state", "x y z rx ry rz width"
VIDEO = Path("set/videos/chunk-000/observation.images.wrist/episode_000000.mp4")


def saved(columns, fps=50, robot="arm", video=None):
    """A v2.1 set of one episode. Each column is its values, and their names if they have any."""
    for folder in ("meta", "data/chunk-000"):
        Path("set", folder).mkdir(parents=True)
    features = {
        key: {"dtype": "float32", "shape": values.shape[1:], "names": names and {"motors": names.split()}}
        for key, (values, names) in columns.items()
    }
    features |= {"observation.images.wrist": {"dtype": "video", **video}} if video is not None else {}
    template = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    info = {"codebase_version": "v2.1", "fps": fps, "robot_type": robot, "features": features, "video_path": template}
    Path("set/meta/info.json").write_text(json.dumps(info))
    table = {key: values.astype("f4").tolist() for key, (values, _) in columns.items()}
    table |= {"timestamp": (np.arange(101) / fps).astype("f4"), "episode_index": [0] * 101}
    parquet.write_table(arrow.table(table), "set/data/chunk-000/episode_000000.parquet")
    return "set"


def problems(recording):
    return [(finding.severity, finding.message) for finding in data.findings(recording) if finding.severity != "note"]


def assert_is_the_take(episode):
    assert_same_poses(episode, TAKE)
    np.testing.assert_allclose(episode.width_m, WIDTHS_M, atol=1e-7)


@pytest.mark.parametrize(
    ("columns", "gripper_range"),
    [
        ({STATE: (np.c_[POSES, 100 * SHARE], "ee.x ee.y ee.z ee.wx ee.wy ee.wz ee.gripper_pos")}, (0, 100)),
        ({STATE: (np.c_[POSES, WIDTHS_M / 2, -WIDTHS_M / 2], "x y z axis_angle1 axis_angle2 axis_angle3 gripper gripper")}, None),
        ({STATE: (np.c_[EULER, 0 * SHARE, SHARE], "x y z roll pitch yaw pad gripper")}, (0, 1)),
        ({"action": (np.c_[POSES, 0.2 * (1 - SHARE), SHARE], "x y z ax ay az proximal distal")}, (0.2, 0)),
        ({STATE: (POSES, "x y z rx ry rz"), "observation.gripper_width": (WIDTHS_M[:, None], "width")}, None),
        ({STATE: (POSES, "x y z rx ry rz"), "observation.state.gripper_position": (SHARE[:, None], None)}, (0, 1)),
        (
            {
                STATE: (EULER, "joint1 joint2 joint3 joint4 joint5 joint6"),
                "observation.robot0_eef_pos": (POSES[:, :3], None),
                "observation.robot0_eef_rot_axis_angle": (POSES[:, 3:], None),
                "observation.robot0_gripper_width": (WIDTHS_M[:, None], None),
            },
            None,
        ),
        ({STATE: (np.c_[EULER[:, 3:5], POSES[:, :3], TAKE.tool_quat_w, WIDTHS_M], "j1 j2 x y z qw qx qy qz gripper")}, None),
    ],
)
def test_common_state_layouts_need_at_most_the_grippers_range(columns, gripper_range):
    path = saved(columns)
    if gripper_range:
        ((severity, message),) = problems(data.read(path))
        assert severity == "error" and "--gripper-range" in message
    recording = data.read(path, gripper_range=gripper_range)
    assert_is_the_take(recording.episodes[0])
    assert not problems(recording)


def test_unnamed_angles_are_asked_about_and_10_hz_is_believed():
    path = saved({STATE: (np.c_[EULER, WIDTHS_M], None)}, fps=10, robot="umi")
    with pytest.raises(UserError, match="--angles rpy"):
        data.read(path)
    (episode,) = data.read(path, angles="rpy", angle_unit="rad").episodes
    assert_same_poses(episode, replace(TAKE, times_s=5 * TAKE.times_s))


@pytest.mark.parametrize(
    ("key", "names", "robot", "is_asked"),
    [
        ("state", None, "panda", False),
        (STATE, "state", "panda", False),
        (STATE, None, "arm", True),
        (STATE, "x y z roll pitch yaw gripper gripper", "franka", True),
    ],
)
def test_liberos_state_gives_the_whole_width_however_it_is_named(key, names, robot, is_asked):
    path = saved({key: (np.c_[POSES, WIDTHS_M / 2, -WIDTHS_M / 2], names), "actions": (POSES, None)}, robot=robot)
    if is_asked:
        with pytest.raises(UserError, match="--angles rotvec"):
            data.read(path)
    (episode,) = data.read(path, angles="rotvec" if is_asked else None).episodes
    assert_is_the_take(episode)
    assert list(episode.fields) == ["actions"]


def test_poses_in_another_feature_are_chosen_by_name_and_the_joints_are_kept():
    path = saved({STATE: (EULER, None), "observation.hand": (np.c_[POSES, WIDTHS_M], None)})
    with pytest.raises(UserError, match=r"--topic: observation\.hand"):
        data.read(path)
    (episode,) = data.read(path, topic="hand", columns=NAMES.split()).episodes
    assert_is_the_take(episode)
    np.testing.assert_allclose(episode.fields[f"source.{STATE}"].values, EULER, atol=1e-6)


@pytest.mark.parametrize("entries", ["r11 r12 r13 r21 r22 r23", "r11 r21 r31 r12 r22 r32"])
def test_a_6d_rotation_is_read_once_its_entries_are_named(entries):
    axes = rotation(TAKE.tool_quat_w).as_matrix()
    six = np.column_stack([axes[:, int(row) - 1, int(column) - 1] for _, row, column in entries.split()])
    path = saved({STATE: (np.c_[POSES[:, :3], six, WIDTHS_M], "x y z r1 r2 r3 r4 r5 r6 gripper")})
    with pytest.raises(UserError, match="two rows or columns"):
        data.read(path)
    assert_is_the_take(data.read(path, columns=f"x y z {entries} width".split()).episodes[0])


@pytest.mark.parametrize("part", ["meta/info.json", "data/chunk-000/episode_000000.parquet"])
def test_a_part_of_a_set_leads_to_its_folder(part):
    with pytest.raises(UserError, match=r"Pass its folder, .*/set\.$"):
        data.read(Path(saved({STATE: (POSES, "x y z rx ry rz")}), part))


def test_steps_in_action_are_not_taken_for_the_poses_of_a_set_of_joints():
    steps = np.diff(np.c_[POSES, WIDTHS_M], axis=0, prepend=0)
    with pytest.raises(UserError, match="which of the 6 values"):
        data.read(saved({STATE: (EULER, "a b c d e f"), "action": (steps, NAMES)}))


def test_an_action_of_steps_alone_is_not_taken_for_poses():
    with pytest.raises(UserError, match="holds steps"):
        data.read(saved({"action": (np.diff(POSES, axis=0, prepend=POSES[:1]), "x y z rx ry rz")}))


def test_two_unlike_gripper_values_are_asked_about():
    path = saved({STATE: (np.c_[POSES, SHARE, WIDTHS_M], "x y z rx ry rz gripper_open gripper_width")})
    with pytest.raises(UserError, match=r"--gripper: .*observation\.state\.gripper_width"):
        data.read(path)
    assert_is_the_take(data.read(path, gripper="observation.state.gripper_width").episodes[0])


def test_a_field_of_a_set_that_we_wrote_does_not_become_its_widths():
    written(width_m=None, fields={"gripper_button": Field(0 * SHARE)})
    assert [(e.width_m, list(e.fields)) for e in data.read("set").episodes] == [(None, ["gripper_button"])] * 2


def test_two_arms_are_both_read_and_either_is_followed():
    left = np.c_[POSES + np.array([0, 0.4, 0, 0, 0, 0]), WIDTHS_M / 2]
    names = " ".join(f"{side}_{name}" for side in ("left", "right") for name in NAMES.split())
    recording = data.read(saved({STATE: (np.c_[left, POSES, WIDTHS_M], names)}))
    assert_is_the_take(recording.episodes[0])
    assert "the robot follows right" in " ".join(recording.notes)
    (episode,) = data.read("set", arm="left").episodes
    np.testing.assert_allclose(np.c_[episode.tool_pos_w, episode.width_m], left[:, [0, 1, 2, 6]], atol=1e-6)
    assert_is_the_take(episode.other_arms["right"])


@pytest.mark.parametrize(
    ("pictures", "severity", "says"),
    [
        (100, "warning", "100 pictures from wrist for 101 rows"),
        (140, "warning", "140 pictures from wrist for 101 rows"),
        (60, "error", "60 pictures from wrist for 101 rows"),
        (None, "error", "is missing"),
        (b"version https://git-lfs.github.com/spec/v1\n", "error", "Git LFS pointer"),
        (b"\0" * 99, "error", "cut short"),
    ],
)
def test_missing_and_miscounted_pictures_are_findings(umilegs_json, pictures, severity, says):
    saved({STATE: (np.c_[POSES, WIDTHS_M], NAMES)}, video={})
    VIDEO.parent.mkdir(parents=True)
    if isinstance(pictures, int):
        write_film(VIDEO, np.zeros((pictures, 16, 16, 3), np.uint8), 50)
    elif pictures:
        VIDEO.write_bytes(pictures)
    ((found, message),) = problems(data.read("set"))
    assert found == severity and says in message
    assert umilegs_json("data", "convert", "set", "poses.pkl")["episodes"] == 1
    if severity == "error":
        assert "--no-pictures" in umilegs_json("data", "convert", "set", "out", status=2)["error"]
    assert umilegs_json("data", "convert", "set", "out", *["--no-pictures"] * (severity == "error"))["frames"] == 101


def test_a_git_lfs_pointer_is_called_one():
    saved({STATE: (np.c_[POSES, WIDTHS_M], NAMES)})
    next(Path("set/data").rglob("*.parquet")).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(UserError, match=r"000\.parquet is a Git LFS pointer"):
        data.read("set")


def test_depth_video_is_read_in_metres():
    about = {"is_depth_map": True, "video.depth_min": 0.5, "video.depth_max": 8, "video.shift": 0, "video.use_log": True}
    saved({STATE: (np.c_[POSES, WIDTHS_M], NAMES)}, video={"info": about})
    VIDEO.parent.mkdir(parents=True)
    with av.open(VIDEO, "w") as video:
        options = {"x265-params": "lossless=1:log-level=none", "preset": "ultrafast"}
        stream = video.add_stream("libx265", 50, options, width=64, height=64, pix_fmt="gray12le")
        for frame in [av.VideoFrame.from_ndarray(np.full((64, 64), 2048, np.uint16), format="gray12le") for _ in range(101)] + [
            None
        ]:
            video.mux(stream.encode(frame))
    (episode,) = data.read("set").episodes
    assert episode.images is None and episode.other_images["wrist"][7] == pytest.approx(2, abs=0.002)


def written(**changes):
    episodes = [
        with_pictures(replace(TAKE.moved(None, (0.1 * n, 0, 0)), task="pour", success=False, **changes)) for n in range(2)
    ]
    data.write(Recording("made up", episodes), "set")
    return json.loads(Path("set/meta/info.json").read_text()), parquet.read_table("set/data/chunk-000/file-000.parquet")


def test_a_written_set_has_what_lerobot_trains_on_and_edits_by():
    info, table = written()
    state, action = (np.array(table[key].to_pylist()) for key in (STATE, "action"))
    np.testing.assert_array_equal(action, state[np.r_[1:101, 100, 102:202, 201]])
    assert info["features"]["action"]["info"]["umilegs"]["convention"] == "next_state"
    stats = json.loads(Path("set/meta/stats.json").read_text())
    np.testing.assert_allclose([stats["action"]["q01"], stats["action"]["q99"]], np.quantile(action, [0.01, 0.99], axis=0))
    assert np.shape(stats["observation.image"]["q50"]) == (3, 1, 1)
    listed = parquet.read_table("set/meta/episodes/chunk-000/file-000.parquet")
    np.testing.assert_allclose(listed[f"stats/{STATE}/q99"][1].as_py(), np.quantile(state[101:], 0.99, axis=0))
    with av.open(next(Path("set/videos").rglob("*.mp4"))) as video:
        assert (
            video.streams.video[0].codec_context.pix_fmt
            == info["features"]["observation.image"]["info"]["video.pix_fmt"]
            == "yuv444p"
        )
        assert [packet.is_keyframe for packet in video.demux()][101]


def test_the_sources_action_is_kept_and_set_aside_once_it_no_longer_fits(umilegs_json):
    steps = np.diff(POSES, axis=0, prepend=POSES[:1]).astype("f4")
    info, table = written(fields={"action": Field(steps)})
    np.testing.assert_array_equal(table["action"].to_pylist()[:101], steps)
    assert info["features"]["action"]["info"]["umilegs"]["convention"] == "source"
    for name, *options in (["turned", "--heading", 90], ["replaced", "--replace-action"], ["umi.zarr"]):
        assert "`source.action`" in " ".join(umilegs_json("data", "convert", "set", name, *options)["notes"])
    np.testing.assert_array_equal(data.read("turned").episodes[1].fields["source.action"].values, steps)
    assert not Path("umi.zarr/data/action").exists()


def test_edits_made_with_lerobot_beat_the_sidecar_of_umilegs_0_1():
    info, table = written(width_m=np.full(101, 0.085))
    del info["features"][STATE]["info"]
    Path("set/meta/info.json").write_text(json.dumps(info))
    labels = [{"task": "pour", "success": False, "has_width": has_width} for has_width in (True, False)]
    Path("set/meta/umilegs.json").write_text(json.dumps({"format": 1, "rate_hz": 50, "forward": "x", "episodes": labels}))
    parquet.write_table(arrow.table({"task_index": [0], "task": ["wipe"]}), "set/meta/tasks.parquet")
    place = table.column_names.index("next.success")
    parquet.write_table(table.set_column(place, "next.success", [[True] * 202]), "set/data/chunk-000/file-000.parquet")
    recording = data.read("set")
    assert [(e.task, e.success, e.width_m is None) for e in recording.episodes] == [("wipe", True, False), ("wipe", True, True)]
    assert recording.forward == "x"
