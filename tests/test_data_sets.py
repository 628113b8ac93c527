"""Zarr and LeRobot recordings, and converting between formats."""

import io
import json
import pickle
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import av
import imagecodecs.numcodecs
import numcodecs
import numpy as np
import PIL.Image
import pyarrow as arrow
import pyarrow.parquet as parquet
import pytest
import zarr
from scipy.spatial.transform import Rotation
from takes import as_text, assert_same_poses, reach, table_of

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import Images
from umilegs.trajectories.formats.archive import Archive
from umilegs.trajectories.readers import read_recording, read_sound
from umilegs.trajectories.recording import Recording, umi_poses
from umilegs.trajectories.writers import Edits, write_recording

pytestmark = pytest.mark.usefixtures("elsewhere")
TAKE = reach()
STATE = np.c_[umi_poses(TAKE), np.linspace(0.08, 0.02, len(TAKE.times_s))].astype("f4")


def test_the_cup_episode_is_the_same_in_every_form(outside_data):
    plan, buffer, padded, (early,) = (
        read_sound(outside_data / name).episodes
        for name in ("umi-golden/dataset_plan.pkl", "umi-golden/cup.zarr.zip", "umi-golden/trajectories.pkl", "umi-cup-lerobot")
    )
    for episode, rows in zip(
        [*plan, *buffer], [np.s_[80:110], np.s_[188:238], np.s_[:], np.s_[80:110], np.s_[188:238]], strict=True
    ):
        assert_same_poses(episode, early.frames(rows), 1e-6)
        np.testing.assert_allclose(episode.width_m, early.width_m[rows], atol=1e-7)
        np.testing.assert_allclose(episode.take_ends.tool_pos_w, early.take_ends.tool_pos_w, atol=1e-6)
    assert [len(episode.times_s) for episode in padded] == [96, 163, 1331]
    for whole, resampled in zip(plan, padded, strict=True):  # Upstream spreads its rows over the episode, and drops the origin
        pos, quat = whole.at(np.linspace(0, whole.duration_s, len(resampled.times_s)))
        np.testing.assert_allclose(pos - [*pos[0, :2], 0], resampled.tool_pos_w, atol=1e-5)
        np.testing.assert_allclose(abs(np.vecdot(quat, resampled.tool_quat_w)), 1, atol=1e-8)


def test_pictures_agree_with_umis_own_and_with_plain_decoding(outside_data):
    expected, (first, second) = (
        np.load(outside_data / "umi-golden/expected.npz"),
        read_sound(outside_data / "umi-golden/cup.zarr.zip").episodes,
    )
    for picture, theirs in zip((first.images[20], second.images[0], second.images[20]), expected["obs_camera0_rgb"], strict=True):
        assert abs(picture - 255 * theirs[-1].transpose(1, 2, 0)).max() <= 2.01
    with av.open(next(outside_data.glob("umi-cup-lerobot/videos/*.mp4"))) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    images = read_sound(outside_data / "umi-cup-lerobot").episodes[0].images
    for frame in (399, 0, 1, 1, 0, 200, 215, 7):
        np.testing.assert_array_equal(images[frame], frames[frame])


@pytest.mark.parametrize(
    ("name", "episodes", "seconds", "rate_hz", "says"),
    [
        ("umi-golden/dataset_plan.pkl", 3, 477 / 59.94, 59.94, ""),
        ("umi-golden/cup.zarr.zip", 2, 78 / 59.94, 59.94, "59.94 Hz is assumed"),
        ("umi-golden/trajectories.pkl", 3, 1587 / 200, 200, "200 Hz by convention"),
        ("umi-cup-lerobot", 1, 399 / 59.94, 59.94, "labels UMI's 59.94 Hz data as 10 Hz"),
        ("tum-rgbd/freiburg1_xyz-groundtruth.txt", 1, 30.0896, 100, ""),
        ("arkit/ARKit_camera_pose.txt", 1, 46.02, 60, "does not know where the surface is"),
    ],
)
def test_real_samples_raise_no_false_alarm(outside_data, umilegs_json, name, episodes, seconds, rate_hz, says):
    info = umilegs_json("data", "info", outside_data / name)
    assert (info["episodes"], info["seconds"], info["rate_hz"]) == pytest.approx((episodes, seconds, rate_hz), rel=1e-3)
    assert {finding["severity"] for finding in info["findings"]} == {"note"}
    assert says in " ".join(info["notes"])
    if name.startswith("tum"):
        assert info["path_length_m"] == pytest.approx(
            np.linalg.norm(np.diff(np.loadtxt(outside_data / name)[:, 1:4], axis=0), axis=1).sum()
        )


def replay_buffer(path="buffer.zarr", ends=(40, 101), compressor=None, chunks=(7, 2)):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("meta/episode_ends", data=np.array(ends), compressors=None)
    for name, values in (("eef_pos", STATE[:, :3]), ("eef_rot_axis_angle", STATE[:, 3:6]), ("gripper_width", STATE[:, 6:])):
        group.create_array(f"data/robot0_{name}", data=values.copy(), chunks=chunks, compressors=compressor)
    return Path(path)


@pytest.mark.parametrize("compressor", [None, numcodecs.Blosc("lz4"), numcodecs.Blosc("zstd", shuffle=2), numcodecs.Zstd()])
def test_what_zarr_writes_is_read_as_a_folder_or_zipped(compressor):
    folder = replay_buffer(compressor=compressor)
    for path in (folder, shutil.make_archive("inside", "zip", folder), shutil.make_archive("around", "zip", ".", folder.name)):
        second = read_sound(Path(path), Reading(rate=50)).episodes[1]
        assert_same_poses(second, TAKE.frames(np.s_[40:]))
        np.testing.assert_array_equal(second.width_m, STATE[40:, 6])


def test_zip64_members_are_read(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 20)
    with zipfile.ZipFile("wide.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("a/1", "a/10", "b/a/1"):
            archive.writestr(name, name * 30)
    assert [Archive(Path("wide.zip")).read(name) for name in ("a/1", "b/a/1", "a/2")] == [b"a/1" * 30, b"b/a/1" * 30, None]


def edit_json(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def zipped(spoil=lambda content: content):
    path = Path(shutil.make_archive("buffer", "zip", "buffer.zarr"))
    path.write_bytes(spoil(path.read_bytes()))
    return path


def claiming_a_gigabyte(content):
    size_at = content.rindex(b"data/robot0_eef_pos/0.0") - 46 + 24
    return content[:size_at] + (2**30).to_bytes(4, "little") + content[size_at + 4 :]


def sparse_giant():
    with open("buffer.zip", "wb") as file:
        file.truncate(257 * 2**30)
    return Path("buffer.zip")


POSITIONS = "buffer.zarr/data/robot0_eef_pos"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: zipped(lambda content: content[:-500]), "cut short"),
        (lambda: zipped(claiming_a_gigabyte), "1,024 MB, over the limit"),
        (sparse_giant, "over the limit of 262,144 MB"),
        (lambda: Path(POSITIONS, "3.0").write_bytes(b"abc") and None, "cut short"),
        (lambda: replay_buffer(ends=(40, 40, 101)), "episode 1 is empty"),
        (lambda: replay_buffer(ends=(40, 90)), "episode_ends call for"),
        (lambda: replay_buffer(ends=(10**10,)), "over the limit"),
        (lambda: edit_json(f"{POSITIONS}/.zarray", chunks=[10**9, 3]), "over the limit"),
        (lambda: edit_json(f"{POSITIONS}/.zarray", compressor={"id": "pickle"}), "codec pickle"),
        (lambda: edit_json(f"{POSITIONS}/.zarray", filters=[{"id": "pickle"}]), "no filters"),
    ],
)
def test_a_bad_replay_buffer_is_refused(spoil, message):
    folder = replay_buffer()
    with pytest.raises(UserError, match=f"buffer.z.*: .*{message}"):
        read_recording(spoil() or folder)


def png(shade):
    PIL.Image.new("RGB", (6, 4), (shade, 0, 0)).save(content := io.BytesIO(), "png")
    return content.getvalue()


def lerobot_v2(names, fps=50, **columns):
    root = Path("set")
    (root / "meta").mkdir(parents=True)
    (root / "data/chunk-000").mkdir(parents=True)
    features = {"observation.state": {"dtype": "float32", "names": names}, "observation.images.wrist": {"dtype": "image"}}
    (root / "meta/info.json").write_text(
        json.dumps({"codebase_version": "v2.1", "fps": fps, "total_frames": 202, "features": features})
    )
    (root / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "pour"}\n{"task_index": 1, "task": "wipe"}\n')
    for index in range(2):
        table = {
            "observation.state": list(STATE),
            "observation.images.wrist": [{"bytes": png(frame + index), "path": None} for frame in range(101)],
            "timestamp": (np.arange(101) / fps).astype("f4"),
            "next.success": np.arange(101) == 100 + index,
            **{name: [index] * 101 for name in ("episode_index", "task_index")},
            **{name: [value] * 101 for name, value in columns.items()},
        }
        parquet.write_table(arrow.table(table), root / f"data/chunk-000/episode_{index:06d}.parquet")
    return root


def test_lerobot_v2_with_named_values():
    root = lerobot_v2({"axes": ["x", "y", "z", "rx", "ry", "rz", "gripper"]})
    episodes = read_sound(root).episodes
    assert [(e.task, e.success, e.images[5][0, 0, 0]) for e in episodes] == [("pour", True, 5), ("wipe", False, 6)]
    assert_same_poses(episodes[1], TAKE)
    (last := root / "data/chunk-000/episode_000001.parquet").write_bytes(last.read_bytes()[:-99])
    with pytest.raises(UserError, match=r"episode_000001\.parquet is cut short"):
        read_sound(root)
    last.unlink()
    with pytest.raises(UserError, match="101 of its 202 frames"):
        read_sound(root)


def test_joint_angles_are_not_taken_for_a_pose():
    with pytest.raises(UserError, match="does not say which of the 7 values"):
        read_sound(lerobot_v2([f"joint{n}" for n in range(7)]))


def test_umi_data_labelled_10_hz_is_read_at_its_true_rate():
    root = lerobot_v2(None, 10, start_pos=STATE[0, :6], end_pose=STATE[-1, :6])
    assert read_sound(root).episodes[0].duration_s == pytest.approx(100 / 59.94)
    assert read_sound(root, Reading(rate=10)).episodes[0].duration_s == 10


@pytest.mark.parametrize("forward", ["x", "y"])
def test_round_trips_lose_nothing(forward):
    noise = np.random.default_rng(0).integers(0, 256, (101, 16, 24, 3), np.uint8)
    take = replace(TAKE, images=Images(noise.__getitem__, np.arange(101)), take_ends=TAKE.frames([3, 90]))
    episodes = [replace(take, width_m=STATE[:, 6], task="pour <b>", success=False), take.frames(np.s_[20:])]
    recording = Recording("made up", episodes, forward=forward)
    for name, to in (("a.zarr.zip", "zarr"), ("b", "lerobot"), ("c.zarr", "zarr"), ("d.pkl", "pickle")):
        notes = " ".join(write_recording(recording, Path(name), to, Edits())[0].notes)
        recording = read_sound(Path(name))
        assert (recording.notes, recording.forward) == ([], forward)
        assert ("resampled to 200 Hz" in notes and "Pictures are left out" in notes) == (to == "pickle")
        assert "1 episode(s) have no gripper widths" in notes and ("labelled as failed" in notes) == (to == "zarr")
        for ours, original in zip(recording.episodes, episodes, strict=True):
            ours = ours.frames(np.s_[::4]) if to == "pickle" else ours
            assert_same_poses(ours, original)
            np.testing.assert_allclose(ours.take_ends.tool_pos_w, original.take_ends.tool_pos_w, atol=1e-6)
            np.testing.assert_allclose(ours.width_at(ours.times_s), original.width_at(ours.times_s), atol=1e-7)
            assert (ours.task, ours.success, ours.width_m is None) == (original.task, original.success, original.width_m is None)
            assert to == "pickle" or all(abs(ours.images[i].astype(int) - original.images[i]).max() <= 2 for i in (0, 1, 50, -1))

    imagecodecs.numcodecs.register_codecs(verbose=False)
    theirs = zarr.open_group(zarr.storage.ZipStore("a.zarr.zip"), mode="r")
    assert theirs["meta/episode_ends"][:].tolist() == [101, 182]
    np.testing.assert_array_equal(theirs["data/robot0_eef_pos"][:101], STATE[:, :3])
    np.testing.assert_array_equal(theirs["data/camera0_rgb"][102], noise[21])
    assert b"_core" not in Path("d.pkl").read_bytes()


def test_a_converted_plan_is_what_upstreams_scripts_make_of_it(outside_data, umilegs_json):
    for name in ("cup.pkl", "cup.zarr"):
        umilegs_json("data", "convert", outside_data / "umi-golden/dataset_plan.pkl", name)
    ours, theirs = (pickle.loads(path.read_bytes()) for path in (Path("cup.pkl"), outside_data / "umi-golden/trajectories.pkl"))
    for our, their in zip(ours, theirs, strict=True):
        for key in ("ee_pos", "ee_axis_angle", "gripper_width"):
            np.testing.assert_allclose(our[key][[0, -1]], their[key][[0, -1]], atol=1e-5)
    ours, theirs = (
        zarr.open_group("cup.zarr"),
        zarr.open_group(zarr.storage.ZipStore(outside_data / "umi-golden/cup.zarr.zip"), mode="r"),
    )
    for name, array in ours["data"].arrays():
        np.testing.assert_allclose(array[:80], theirs["data"][name][:], atol=1e-6)


def test_convert_places_trims_and_resamples(umilegs_json):
    Path("take.csv").write_text(as_text(table_of(TAKE)))
    options = ["--surface-height", 0.25, "--heading", 90, "--trim", 0, 0.5, "--resample", 10]
    assert "resampled to 10 Hz" in umilegs_json("data", "convert", "take.csv", "out", *options)["notes"][1]
    quarter_turn = Rotation.from_euler("z", 90, degrees=True)
    expected = TAKE.frames(np.s_[:76:5]).moved(None, (-0.1, 0.2, 0)).moved(quarter_turn, (0.1, -0.2, 0.25))
    assert_same_poses(read_sound(Path("out")).episodes[0], expected)


def test_an_output_appears_whole_or_not_at_all():
    def fail_late(frame):
        if frame > 50:
            raise UserError("damaged")
        return np.zeros((8, 8, 3), np.uint8)

    for name, to in (("out", "lerobot"), ("out.zarr.zip", "zarr"), ("out.zarr", "zarr")):
        with pytest.raises(UserError, match="damaged"):
            write_recording(Recording("", [replace(TAKE, images=Images(fail_late, np.arange(101)))]), Path(name), to, Edits())
    assert not list(Path().iterdir())
