"""FastUMI's HDF5, UMI sessions, RLDS and ROS bags."""

import json
import os
import pickle
import struct
import zlib

import h5py
import mcap.writer
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from scipy.spatial.transform import Rotation
from takes import as_text, assert_same_poses, number_in, png, reach, reading_from, table_of, warnings_in, write_video

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, rotation
from umilegs.trajectories.formats.bags import standard_types
from umilegs.trajectories.formats.tfrecords import example_type, masked_checksum
from umilegs.trajectories.poses import as_matrix
from umilegs.trajectories.readers import read_recording, read_sound

TAKE = reach()
ROWS, FRAMES = table_of(TAKE), len(TAKE.times_s)
X_FORWARD = rotation(TAKE.tool_quat_w) * rotation(LEVEL_TOOL_WXYZ).inv()
SHARES = np.linspace(0.1, 1, FRAMES)
PICTURES = np.arange(FRAMES, dtype=np.uint8)[:, None, None, None] + np.zeros((4, 6, 1), np.uint8) + np.uint8([0, 50, 100])


def write_hdf5(path, tables, **attributes):
    with h5py.File(path, "w") as file:
        file.update(tables)
        file.attrs.update(attributes)
    return path


def test_fastumis_folder_gets_its_times_from_its_log_and_its_axes_from_its_layout(tmp_path):
    qpos = np.c_[TAKE.tool_pos_w, X_FORWARD.as_quat()].round(9)
    tables = {"observations/qpos": qpos, "action": qpos, "observations/images/front": PICTURES[..., ::-1]}
    path = write_hdf5(tmp_path / "episode_1.hdf5", tables, sim=False)
    with pytest.raises(UserError, match="--rate"):
        read_sound(path)
    header = [
        "Index",
        "Start Time",
        "Trajectory Timestamp",
        "Frame Timestamp",
        "Pos X",
        "Pos Y",
        "Pos Z",
        "Q_X",
        "Q_Y",
        "Q_Z",
        "Q_W",
    ]
    log = [
        [n, start, start + t + 0.001, start + t, *poses[n]]
        for start, poses in ((1e3, qpos[::-1]), (2e3, qpos))
        for n, t in enumerate(ROWS[:, 0])
    ]
    (tmp_path / "states.csv").write_text(as_text(log, header))
    (episode,) = read_sound(tmp_path).episodes
    assert_same_poses(episode, TAKE)
    np.testing.assert_array_equal(episode.images[7], PICTURES[7])
    np.testing.assert_array_equal(episode.fields["action"].values, qpos)
    assert_same_poses(read_sound(tmp_path / "states.csv").episodes[1], TAKE)


def test_an_hdf5_file_is_read_while_the_caller_has_it_open(tmp_path):
    path = write_hdf5(tmp_path / "a.hdf5", {"observations/qpos": np.c_[TAKE.tool_pos_w, X_FORWARD.as_quat()]})
    with h5py.File(path):
        assert_same_poses(read_sound(path, Reading(rate=50)).episodes[0], TAKE)


@pytest.mark.parametrize("roll_deg", [0, -90])
def test_fastumis_tool_poses_have_widths(tmp_path, roll_deg):
    turn = rotation(TAKE.tool_quat_w) * Rotation.from_euler("z", roll_deg, degrees=True)
    path = write_hdf5(tmp_path / "a.hdf5", {"observations/qpos": np.c_[TAKE.tool_pos_w, turn.as_quat(), SHARES]})
    (episode,) = read_sound(path, Reading(rate=50, open_width=0.1)).episodes
    assert_same_poses(episode, TAKE)
    np.testing.assert_allclose(episode.width_m, 0.1 * SHARES)
    write_hdf5(path, {"observations/qpos": np.c_[TAKE.tool_pos_w, turn.as_quat(), 0.08 * SHARES]})
    with pytest.raises(UserError, match="--width-unit m"):
        read_sound(path, Reading(rate=50))
    assert read_sound(path, Reading(rate=50, width_unit="m")).episodes[0].width_m[-1] == 0.08


def test_joint_angles_are_not_taken_for_poses_and_other_tables_can_be_named(tmp_path):
    (other := tmp_path / "other.bin").write_bytes(bytes(8 * FRAMES))
    tables = {"observations/qpos": ROWS[:, 1:] * 2, "eef/pos": ROWS[:, 1:4], "eef/quat": ROWS[:, 4:], "timestamp": ROWS[:, 0]}
    path = write_hdf5(tmp_path / "a.h5", tables | {"jaw": 0.08 * SHARES}, task="wipe", success=True)
    with h5py.File(path, "a") as file:
        file.create_dataset("elsewhere", (FRAMES,), float, external=[(str(other), 0, 8 * FRAMES)])
    with pytest.raises(UserError, match="not joint angles"):
        read_sound(path)
    (episode,) = read_sound(path, reading_from("--topic eef/pos,eef/quat --columns x y z qx qy qz qw --gripper jaw")).episodes
    assert_same_poses(episode, TAKE)
    assert (episode.task, episode.success, episode.width_m[-1], list(episode.fields)) == (
        "wipe",
        True,
        0.08,
        ["observations.qpos"],
    )


def test_an_hdf5_file_that_claims_too_much_or_is_cut_is_refused(tmp_path):
    with h5py.File(path := tmp_path / "a.hdf5", "w") as file:
        file.create_dataset("observations/qpos", (10**10, 7), float, chunks=(100, 7))
    with pytest.raises(UserError, match="over the limit"):
        read_recording(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match="cut short"):
        read_recording(path)


def test_a_umi_session_without_a_plan_gives_what_its_plan_would(tmp_path):
    tag_turn, tag_pos = Rotation.from_euler("xyz", (0.1, 2, 0.5)), np.array([1, 2, 0.3])
    camera_pos = TAKE.tool_pos_w - rotation(TAKE.tool_quat_w).apply([0, 0.086, 0.21965])
    poses = np.c_[tag_turn.apply(camera_pos) + tag_pos, (tag_turn * rotation(TAKE.tool_quat_w)).as_quat()]
    header = ["frame_idx", "timestamp", "state", "is_lost", "is_keyframe", "x", "y", "z", "q_x", "q_y", "q_z", "q_w"]
    for name, lost in (("mapping", 0), ("demo_a", 3), ("demo_b", FRAMES), ("gripper_calibration_a", 0)):
        (folder := tmp_path / "demos" / name).mkdir(parents=True)
        rows = [[str(n), t, "2", str(n < lost).lower(), "false", *poses[n] * (n >= lost)] for n, t in enumerate(ROWS[:, 0])]
        (folder / "camera_trajectory.csv").write_text(as_text(rows, header))
    (tmp_path / "demos/mapping/tx_slam_tag.json").write_text(json.dumps({"tx_slam_tag": as_matrix(tag_pos, tag_turn).tolist()}))
    (folder / "gripper_range.json").write_text(json.dumps({"gripper_id": 1, "min_width": 0.04, "max_width": 0.13}))
    tags = [
        {
            6 + side: {"tvec": np.array([(side - 0.5) * (0.04 + 0.08 * share), 0, 0.07]), "corners": np.zeros((4, 2))}
            for side in (0, 1)
        }
        for share in SHARES
    ]
    tags[20], tags[30] = {}, {7: tags[30][7]}
    (tmp_path / "demos/demo_a/tag_detection.pkl").write_bytes(pickle.dumps([{"tag_dict": each} for each in tags]))
    write_video(tmp_path / "demos/demo_a/raw_video.mp4", FRAMES)
    recording = read_sound(tmp_path)
    (episode,) = recording.episodes
    assert_same_poses(episode, TAKE.frames(np.s_[3:]))
    np.testing.assert_allclose(episode.width_m, 0.08 * SHARES[3:])
    assert (number_in(episode.images[10][:100]), recording.forward, recording.ignored) == (13, "y", ["demo_b"])
    assert_same_poses(read_sound(tmp_path / "demos/demo_a").episodes[0], episode)


def write_rlds(folder, name, observations, episodes=2):
    """The force is stored as packed bytes, as some data sets do."""

    def tensor(values, **others):
        return {"tensor": {"shape": {"dimensions": [str(size) for size in values.shape[1:]]}, "dtype": "float32", **others}}

    def group(features):
        return {"featuresDict": {"features": features}}

    force = np.float32(ROWS[:, 1:4])
    seen = {key: tensor(values) for key, values in observations.items()} | {"force": tensor(force, encoding="zlib")}
    seen["wrist_image"] = {"image": {"shape": {"dimensions": ["4", "6", "3"]}, "dtype": "uint8"}}
    steps = group({"observation": group(seen), "language_instruction": {"text": {}}, "sound": {"audio": {}}})
    metadata = group({"file_path": {"text": {}}, "success": {"tensor": {"shape": {}, "dtype": "bool"}}})
    (folder / "features.json").write_text(
        json.dumps(group({"steps": {"sequence": {"feature": steps}}, "episode_metadata": metadata}))
    )
    (folder / "dataset_info.json").write_text(json.dumps({"name": name, "splits": [{"name": "train", "shardLengths": [2, 2]}]}))
    with (path := folder / f"{name}-train.tfrecord-00000-of-00002").open("wb") as file:
        for number in range(episodes):
            record = (example := example_type()()).features.feature
            for key, values in observations.items():
                record[f"steps/observation/{key}"].float_list.value.extend(values.ravel())
            record["steps/observation/force"].bytes_list.value.extend(zlib.compress(row.tobytes()) for row in force)
            record["steps/observation/wrist_image"].bytes_list.value.extend(png(picture + number) for picture in PICTURES)
            record["steps/language_instruction"].bytes_list.value.extend([b"open it"] * FRAMES)
            record["episode_metadata/file_path"].bytes_list.value.append(b"a.npy")
            record["episode_metadata/success"].int64_list.value.append(number)
            for part in (struct.pack("<Q", len(content := example.SerializeToString())), content):
                file.write(part + struct.pack("<I", masked_checksum(part)))
    return path


def test_bridge_is_read_with_its_own_rate_axes_and_gripper(tmp_path):
    angles = (X_FORWARD * Rotation.from_euler("y", -np.pi / 2)).as_euler("xyz")  # All zero for a gripper that points down
    shard = write_rlds(tmp_path, "bridge_dataset", {"state": np.c_[TAKE.tool_pos_w, angles, SHARES]})
    assert read_sound(tmp_path).episodes[0].duration_s == 20
    recording = read_sound(tmp_path, Reading(rate=50))
    episode = recording.episodes[1]
    assert_same_poses(episode, TAKE)
    np.testing.assert_allclose(episode.width_m, 0.085 * SHARES, rtol=1e-6)
    np.testing.assert_allclose(episode.fields["observation.force"].values, ROWS[:, 1:4], rtol=1e-6)
    np.testing.assert_array_equal(episode.images[5], PICTURES[6])
    assert (episode.task, [e.success for e in recording.episodes], recording.ignored) == (
        "open it",
        [False, True],
        ["steps/sound"],
    )
    assert "2 shard(s) of the split train, 1 are here" in " ".join(recording.notes)
    content = bytearray(shard.read_bytes())
    content[900] ^= 1
    shard.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        read_recording(tmp_path)


def test_an_unknown_rlds_set_asks_until_it_is_read(tmp_path):
    write_rlds(tmp_path, "kitchen", {"tcp": ROWS[:, 1:], "joints": ROWS[:, 1:] * 2, "closed": 1 - SHARES[:, None]}, 1)
    options = ""
    for question, answer in (
        (r"steps/observation/tcp \(7\).*--topic", "--topic tcp"),
        ("--rate", "--rate 50"),
        ("--columns", "--columns x y z qx qy qz qw --gripper closed"),
        ("--gripper-range", "--gripper-range 1 0"),
    ):
        with pytest.raises(UserError, match=question):
            read_sound(tmp_path, reading_from(options))
        options += f" {answer}"
    (episode,) = read_sound(tmp_path, reading_from(options)).episodes
    assert_same_poses(episode, TAKE)
    np.testing.assert_allclose(episode.width_m, 0.085 * SHARES, rtol=1e-5)


class Recorder:
    """Makes messages of ROS 1 or 2, and writes them in any container. They arrive 5 ms after their stamps."""

    def __init__(self, container):
        self.container, self.messages = container, []
        self.encoding = "ros1" if container.startswith("ros1") else "cdr"
        self.store = standard_types(self.encoding)

    def make(self, kind, *values):
        return self.store.types[kind.replace("/", "/msg/")](*values)

    def header(self, time_s, frame="world"):
        stamp = self.make("builtin_interfaces/Time", *divmod(10**18 + round(time_s * 1e9), 10**9))
        return self.make("std_msgs/Header", *[0] * (self.encoding == "ros1"), stamp, frame)

    def add(self, topic, time_s, kind, *values):
        self.messages.append((10**18 + round((time_s + 0.005) * 1e9), topic, self.make(kind, *values)))

    def add_poses(self, topic, rows):
        for time_s, *row in rows:
            pose = self.make(
                "geometry_msgs/Pose", self.make("geometry_msgs/Point", *row[:3]), self.make("geometry_msgs/Quaternion", *row[3:])
            )
            self.add(topic, time_s, "geometry_msgs/PoseStamped", self.header(time_s), pose)

    def add_links(self, topic, parent, child, rows):
        for time_s, *row in rows:
            parts = self.make("geometry_msgs/Vector3", *row[:3]), self.make("geometry_msgs/Quaternion", *row[3:])
            link = self.make(
                "geometry_msgs/TransformStamped", self.header(time_s, parent), child, self.make("geometry_msgs/Transform", *parts)
            )
            self.add(topic, time_s, "tf2_msgs/TFMessage", [link])

    def write(self, folder):
        pack = self.store.serialize_ros1 if self.encoding == "ros1" else self.store.serialize_cdr
        kinds = {topic: message.__msgtype__ for _, topic, message in self.messages}
        packed = [
            (topic, log_ns, bytes(pack(m, m.__msgtype__))) for log_ns, topic, m in sorted(self.messages, key=lambda m: m[0])
        ]
        if self.container.endswith(".mcap"):
            with (folder / "take.mcap").open("wb") as file:
                (writer := mcap.writer.Writer(file, chunk_size=2000)).start()
                names = {topic: kind.replace("/msg/", "/") if self.encoding == "ros1" else kind for topic, kind in kinds.items()}
                channels = {
                    t: writer.register_channel(t, self.encoding, writer.register_schema(n, "", b"")) for t, n in names.items()
                }
                for topic, log_ns, content in packed:
                    writer.add_message(channels[topic], log_ns, content, log_ns)
                writer.finish()
            return folder / "take.mcap"
        path = folder / ("take.bag" if self.encoding == "ros1" else "take")
        plugin = rosbag2.StoragePlugin.MCAP if "mcap" in self.container else rosbag2.StoragePlugin.SQLITE3
        with (
            rosbag1.Writer(path) if self.encoding == "ros1" else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer
        ):
            connections = {topic: writer.add_connection(topic, kind, typestore=self.store) for topic, kind in kinds.items()}
            for topic, log_ns, content in packed:
                writer.write(connections[topic], log_ns, content)
        return path


@pytest.mark.parametrize("container", ["ros1", "ros1.mcap", "ros2 sqlite", "ros2 mcap", "ros2.mcap"])
def test_a_bag_keeps_its_widths_pictures_forces_and_task(tmp_path, container):
    bag = Recorder(container)
    bag.add_poses("/gripper/pose", ROWS)
    bag.add("/task", 0, "std_msgs/String", "stack")
    bag.add("/heartbeat", 0, "std_msgs/Char", 1)
    for frame, time_s in enumerate(ROWS[:, 0]):
        bag.add("/gripper/width", time_s, "std_msgs/Float64", 0.08 * SHARES[frame])
        push = bag.make("geometry_msgs/Vector3", 0, 0, frame)
        bag.add("/ft", time_s, "geometry_msgs/WrenchStamped", bag.header(time_s), bag.make("geometry_msgs/Wrench", push, push))
        bag.add(
            "/wrist/image",
            time_s,
            "sensor_msgs/Image",
            bag.header(time_s),
            4,
            6,
            "bgr8",
            0,
            18,
            PICTURES[frame, ..., ::-1].ravel(),
        )
        content = np.frombuffer(png(PICTURES[frame]), np.uint8)
        bag.add("/room/compressed", time_s, "sensor_msgs/CompressedImage", bag.header(time_s - 500), "png", content)
    bag.write(tmp_path)
    recording = read_sound(tmp_path)
    (episode,) = recording.episodes
    assert_same_poses(episode, TAKE)
    np.testing.assert_allclose(episode.width_m, 0.08 * SHARES)
    assert episode.fields["ft"].values[:, episode.fields["ft"].names.index("wrench_force_z")].tolist() == list(range(FRAMES))
    for frame in (0, 1, 90, 3, 3, 4):
        np.testing.assert_array_equal(
            [episode.images[frame], episode.other_images["room_compressed"][frame]], [PICTURES[frame]] * 2
        )
    assert (episode.task, recording.ignored, warnings_in(recording)) == ("stack", ["/heartbeat"], [])


def test_a_tf_frame_is_followed_through_its_tree_and_a_joint_is_the_gripper_only_if_named(tmp_path):
    bag, turn = Recorder("ros1"), Rotation.from_euler("z", 0.7)
    wrist = table_of(TAKE.moved(None, (-1, 0, 0)).moved(turn.inv()))
    wrist[:, 1:4] -= Rotation.from_quat(wrist[:, 4:]).apply([0, 0, 0.1])
    bag.add_links("/tf", "odom", "base", [[time_s, 1, 0, 0, *turn.as_quat()] for time_s in np.arange(22) / 10])
    bag.add_links("/tf", "base", "wrist", wrist)
    bag.add_links("/tf_static", "wrist", "tcp", [[0, 0, 0, 0.1, 0, 0, 0, 1]])
    for time_s, share in zip(ROWS[:, 0], SHARES, strict=True):
        parts = np.array([0.3, 0.04 * share]), np.empty(0), np.empty(0)
        bag.add("/joint_states", time_s, "sensor_msgs/JointState", bag.header(time_s), ["elbow", "finger"], *parts)
    path = bag.write(tmp_path)
    with pytest.raises(UserError, match=r"--topic: .*tcp"):
        read_sound(path)
    recording = read_sound(path, Reading(topic="tcp"))
    assert_same_poses(recording.episodes[0], TAKE)
    assert recording.episodes[0].width_m is None and "--gripper with one of /joint_states/finger" in " ".join(recording.notes)
    (episode,) = read_sound(path, reading_from("--topic tcp --gripper finger --gripper-range 0 0.04 --open-width 0.08")).episodes
    np.testing.assert_allclose(episode.width_m, 0.08 * SHARES)


def test_a_bags_two_arms_are_kept(tmp_path):
    bag, left = Recorder("ros2.mcap"), TAKE.moved(None, (0, 0.4, 0))
    for side, take, width_m in (("left", left.resampled(100), 0.02), ("right", TAKE, 0.06)):
        bag.add_poses(f"/{side}/pose", table_of(take))
        bag.add(f"/{side}/width", 0, "std_msgs/Float64", width_m)
    (episode,) = read_sound(bag.write(tmp_path), Reading(arm="left")).episodes
    assert_same_poses(episode, left)
    assert_same_poses(episode.other_arms["right"], TAKE)
    assert (episode.width_m[9], episode.other_arms["right"].width_m[9]) == (0.02, 0.06)


@pytest.mark.parametrize("container", ["ros1", "ros2.mcap"])
def test_a_bag_that_was_cut_off_is_read_as_far_as_it_can_be(tmp_path, container):
    (bag := Recorder(container)).add_poses("/pose", ROWS)
    os.truncate(path := bag.write(tmp_path), path.stat().st_size // 2)
    if container == "ros1":
        with pytest.raises(UserError, match="rosbag reindex"):
            read_sound(path)
        return
    recording = read_sound(path)
    frames = len(recording.episodes[0].times_s)
    assert_same_poses(recording.episodes[0], TAKE.frames(np.s_[:frames]))
    assert frames > 20 and warnings_in(recording) == ["dropped rows"]


def test_real_samples_are_read(outside_data):
    bridge = read_sound(outside_data / "rlds-bridge")
    assert len(bridge.episodes) == 25 and "up axis" not in warnings_in(bridge)
    assert bridge.episodes[0].images[0].shape == (64, 64, 3) and "cup" in bridge.episodes[0].task
    assert rotation(bridge.episodes[0].tool_quat_w[0]).apply([0, 0, 1])[2] < -0.9
    birds = read_recording(outside_data / "motive", Reading(body="device03", up="y"))
    assert birds.episodes[0].tool_pos_w[0] == pytest.approx([-0.059679, -0.221613, 0.245431])
    phone = read_sound(outside_data / "record3d/data.r3d")
    assert len(phone.episodes[0].times_s) == 49 and "up axis" not in warnings_in(phone)
