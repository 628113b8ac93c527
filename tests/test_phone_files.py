"""Record3D, the Stick, Stray Scanner and iPhUMI, and folders that mix formats."""

import json
import pickle
import zipfile
from dataclasses import replace
from datetime import UTC, datetime

import imagecodecs
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from takes import (
    HEADER,
    Y_UP,
    as_text,
    assert_same_poses,
    number_in,
    png,
    reach,
    reading_from,
    table_of,
    through,
    warnings_in,
    write_video,
)

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import rotation
from umilegs.trajectories.poses import as_matrix
from umilegs.trajectories.readers import read_recording, read_sound, split_held_out
from umilegs.trajectories.recording import umi_poses

TAKE = reach()
FRAMES = len(TAKE.times_s)
BACKWARDS = Rotation.from_euler("x", np.pi)  # ARKit's camera looks along -z
DEPTH_M = np.arange(12, dtype=np.float32).reshape(3, 4)


def camera_of(take, tilt_deg=0, roll_deg=0):
    """ARKit's rotations and positions."""
    turn = rotation(take.tool_quat_w) * Rotation.from_euler("XZ", (180 - tilt_deg, roll_deg), degrees=True)
    return Y_UP * turn, Y_UP.apply(take.tool_pos_w)


def metadata_of(turn, pos, **others):
    return json.dumps({"poses": np.c_[turn.as_quat(), pos].tolist(), "fps": 50, "w": 8, "h": 6} | others)


@pytest.mark.parametrize(("tilt_deg", "roll_deg"), [(0, 0), (15, -90)])
def test_a_phone_that_starts_at_no_rotation_is_level_unless_a_tilt_is_given(tmp_path, tilt_deg, roll_deg):
    level = through((0, 0, 0.1, 0, 0, 0), (2, 0.3, 0.1, 0.1, 0, 0, 0.3))
    turn, pos = camera_of(level, tilt_deg, roll_deg)
    with zipfile.ZipFile(path := tmp_path / "take.r3d", "w") as archive:
        archive.writestr("metadata", metadata_of(turn[0].inv() * turn, turn[0].inv().apply(pos - pos[0]), w=6, h=8))
    advice = next(note for note in read_sound(path).notes if "Stick" in note).partition("pass ")[2].rstrip(".")
    assert_same_poses(read_sound(path, reading_from(advice if tilt_deg else "")).episodes[0], level)


@pytest.mark.parametrize("is_portrait", [False, True])
def test_a_sticks_folder_is_read_with_its_tilt(tmp_path, is_portrait):
    take = through((0, 0, 0.1, 0, 0, 0), (2, 0.3, 0.1, 0.2, 0.2, 0.5, 0.3))
    camera, pos = camera_of(take, 15, -90 * is_portrait)
    # Robot Utility Models' pipeline keeps each pose relative to the first, with its axes permuted.
    axes = Rotation.from_matrix([[0, 1, 0], [0, 0, -1], [-1, 0, 0]] if is_portrait else [[1, 0, 0], [0, 0, -1], [0, 1, 0]])
    poses = np.c_[(axes * camera[0].inv()).apply(pos - pos[0]), (axes * camera[0].inv() * camera * axes.inv()).as_quat()]
    (folder := tmp_path / "Door/home/env/take").mkdir(parents=True)
    labels = {frame: {"xyz": row[:3], "quats": row[3:], "gripper": 0.5} for frame, row in enumerate(poses.tolist())}
    (folder / "labels.json").write_text(json.dumps(labels, sort_keys=True))
    assert "30 Hz is assumed" in " ".join(read_sound(tmp_path).notes)
    (episode,) = read_sound(tmp_path, Reading(rate=50)).episodes
    assert_same_poses(episode, take)
    assert episode.width_m[0] == 0.0425


@pytest.mark.parametrize("roll_deg", [0, 90])
@pytest.mark.parametrize("export", ["r3d", "exr"])
def test_record3ds_exports_keep_pictures_and_depth_upright(tmp_path, export, roll_deg):
    picture = np.zeros((6, 8, 3), np.uint8)
    picture[0] = 200
    members = {"metadata" if export == "r3d" else "metadata.json": metadata_of(*camera_of(TAKE, 0, roll_deg)).encode()}
    depth = imagecodecs.lzfse_encode(DEPTH_M.tobytes()) if export == "r3d" else imagecodecs.exr_encode(DEPTH_M)
    for frame in range(FRAMES):
        names = [f"rgbd/{frame}.jpg", f"rgbd/{frame}.depth"] if export == "r3d" else [f"rgb/{frame}.jpg", f"depth/{frame}.exr"]
        members |= dict(zip(names, (png(picture), depth), strict=True))
    with zipfile.ZipFile(path := tmp_path / "take.zip", "w") as archive:
        for name, content in members.items():
            archive.writestr(f"take/{name}", content)
        archive.extractall(tmp_path / "unpacked")
    for source in (path, tmp_path / "unpacked"):
        recording = read_sound(source)
        (episode,) = recording.episodes
        assert_same_poses(episode, TAKE.moved(None, (0, 0, -0.1)))
        # Rolled left, the phone has the top of its picture at the world's left.
        assert (episode.images[9][:, 0] if roll_deg else episode.images[9][0]).min() == 200
        np.testing.assert_array_equal(episode.other_images["depth_m"][9], np.rot90(DEPTH_M, roll_deg // 90))
        assert not warnings_in(recording)
    (tmp_path / "unpacked/take" / names[0]).unlink()
    assert warnings_in(read_recording(tmp_path / "unpacked")) == ["pictures"]


def test_a_face_id_video_has_no_motion(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "take.r3d", "w") as archive:
        archive.writestr("metadata", metadata_of(Rotation.identity(30), np.zeros((30, 3))))
    assert warnings_in(read_recording(path)) == ["no motion"]


def write_stray(folder):
    (folder / "depth").mkdir(parents=True)
    turn, pos = camera_of(TAKE)
    pos[7] = np.nan
    rows = [
        [500 + t, f"{n:06}", *pose, 1400, ""]
        for n, (t, *pose) in enumerate(np.c_[TAKE.times_s, pos, (turn * BACKWARDS).as_quat()])
    ]
    (folder / "odometry.csv").write_text(as_text(rows, ["timestamp", "frame", *HEADER[1:], "fx", "distortion_center_x"], ", "))
    imu = np.arange(250)[:, None] * np.r_[0.01, np.ones(6)] + np.r_[500, np.zeros(6)]
    (folder / "imu.csv").write_text(as_text(imu, ["timestamp", "a_x", "a_y", "a_z", "alpha_x", "alpha_y", "alpha_z"], ", ")[:-50])
    (folder / "camera_matrix.csv").write_text("1400, 0, 960\n0, 1400, 720\n0, 0, 1")
    write_video(folder / "rgb.mp4", FRAMES)
    for frame in range(FRAMES):
        (folder / f"depth/{frame:06}.png").write_bytes(png(np.full((3, 4), 1000 + frame, np.uint16)))


def test_stray_scanner_keeps_each_frames_picture_depth_and_imu(tmp_path):
    write_stray(tmp_path / "71de12f9")
    for path in (tmp_path, tmp_path / "71de12f9/odometry.csv"):
        recording = read_sound(path)
        (episode,) = recording.episodes
        assert_same_poses(episode, TAKE.frames(np.delete(np.arange(FRAMES), 7)))
        assert (number_in(episode.images[20]), episode.other_images["depth_mm"][20][0, 0]) == (21, 1021)
        assert (episode.fields["imu"].values[20, 0], episode.fields["fx"].values[20]) == (42, 1400)
        assert warnings_in(recording) == ["dropped rows"]


def test_iphumi_joins_its_two_phones(tmp_path):
    def dates(times_s):
        return [datetime.fromtimestamp(1.8e9 + time_s, UTC).isoformat() for time_s in times_s]

    left = TAKE.moved(None, (0, 0.3, 0))
    for side, take in (("right", TAKE), ("left", left.resampled(100))):
        (folder := tmp_path / f"2026_123_cups_demonstration_{side}").mkdir()
        turn, pos = camera_of(take)
        document = {"poseTimes": dates(take.times_s), "poseTransforms": as_matrix(pos, turn).tolist()}
        document |= {"taskNames": ["lift", "pour"], "taskStartTimestamps": dates([0, 1]), "taskEndTimestamps": dates([0.99, 2])}
        (folder / f"{folder.name}.json").write_text(json.dumps(document))
        write_video(folder / f"{folder.name}_rgb.mp4", len(take.times_s))
    (calibration := tmp_path / "2026_122_cups_grippercalibration_left").mkdir()
    (calibration / f"{calibration.name}.json").write_text('{"poseTimes": [], "poseTransforms": []}')
    (episode,) = read_sound(tmp_path, Reading(arm="left")).episodes
    assert_same_poses(episode, left.moved(None, (0, 0, -0.1)))
    assert_same_poses(episode.other_arms["right"], TAKE.moved(None, (0, 0, -0.1)))
    assert (number_in(episode.images[10]), episode.tasks) == (20, ["lift", "pour"])


def write_plan(path, take):
    entry = {
        "episode_timestamps": take.times_s,
        "grippers": [{"tcp_pose": umi_poses(take), "gripper_width": np.full(FRAMES, 0.05)}],
    }
    path.write_bytes(pickle.dumps([entry]))


@pytest.mark.parametrize("names", [("a.csv", "b.pkl"), ("b.csv", "a.pkl")])
def test_in_a_mixed_folder_all_face_one_way_whatever_their_names(tmp_path, names):
    (tmp_path / names[0]).write_text(as_text(np.c_[table_of(TAKE), np.full(FRAMES, 50)], [*HEADER, "width"]))
    write_plan(tmp_path / names[1], TAKE.moved(Rotation.from_euler("z", np.pi / 2)))
    (tmp_path / "left.json").write_text('{"K": [1, 0, 0]}')
    (tmp_path / "notes.txt").write_text("Recorded on Monday.\n")
    recording = read_sound(tmp_path, Reading(width_unit="mm"))
    assert (recording.forward, recording.ignored) == ("x", ["notes.txt", "1 file(s) named *.json"])
    for episode in recording.episodes:
        assert_same_poses(episode, TAKE)
        assert episode.width_m[0] == pytest.approx(0.05)


def test_a_folders_options_leave_a_phones_own_axes_alone(tmp_path):
    write_stray(tmp_path / "a")
    (tmp_path / "b.csv").write_text(as_text(table_of(TAKE.moved(Y_UP)) * [1, 1e3, 1e3, 1e3, 1, 1, 1, 1]))
    (tmp_path / "c.csv").write_text(as_text(table_of(TAKE)[:, :7], HEADER[:7]))
    with pytest.raises(UserError, match=r"c\.csv: has columns"):
        read_sound(tmp_path, Reading(up="y", length_unit="mm"))
    recording = read_sound(tmp_path, Reading(up="y", length_unit="mm", skip_faulty=True))
    assert "c.csv is left out" in " ".join(recording.notes)
    for episode in recording.episodes:
        assert_same_poses(episode.frames(np.s_[:7]), TAKE.frames(np.s_[:7]))


@pytest.mark.parametrize("name", ["metadata", "labels.json", "features.json", "right.json", "meta/info.json"])
def test_deep_nesting_is_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"featuresDict": 1, "poseTimes": ' + "[" * 10**6)
    with pytest.raises(UserError, match=r"nested|damaged"):
        read_recording(tmp_path)


def test_deep_folders_are_refused(tmp_path):
    tmp_path.joinpath(*"a" * 40).mkdir(parents=True)
    with pytest.raises(UserError, match="nested over"):
        read_recording(tmp_path)


def test_copies_stay_on_one_side_of_the_split():
    episodes = [replace(TAKE.moved(None, (number % 5, 0, 0))) for number in range(15)]
    training, held_out = ({episode.tool_pos_w[0, 0] for episode in side} for side in split_held_out(episodes, 0))
    assert (len(training), len(held_out), training & held_out) == (4, 1, set())
