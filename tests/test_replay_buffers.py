"""UMI's zarr and its kin, as the `zarr` package writes them."""

import shutil
import time
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from takes import PICTURES, WIDTHS_M, assert_same_poses, reach

from umilegs import data
from umilegs.errors import UserError
from umilegs.trajectories.recording import umi_poses

pytestmark = pytest.mark.usefixtures("elsewhere")
TAKE = reach()


def arm(name="robot0", shift_m=0.0, widths_m=WIDTHS_M):
    poses = umi_poses(TAKE)
    parts = {"eef_pos": poses[:, :3] + shift_m, "eef_rot_axis_angle": poses[:, 3:], "gripper_width": widths_m[:, None]}
    return {f"data/{name}_{part}": values.astype("f4") for part, values in parts.items()}


def saved(arrays, ends=(40, 101), version=2, **options):
    group = zarr.open_group("it.zarr", mode="w", zarr_format=version)
    for name, values in ({"meta/episode_ends": np.array(ends)} | arrays).items():
        group.create_array(name, data=values, chunks=(10**6 if "meta" in name else 10, *values.shape[1:]), **options)
    return "it.zarr"


def zipped():
    return shutil.make_archive("it.zarr", "zip", "it.zarr")


def problems(path):
    return [(f.episode, f.kind, f.severity, f.frame) for f in data.findings(data.read(path)) if f.severity != "note"]


@pytest.mark.parametrize("options", [{"version": 3}, {"compressors": numcodecs.Zlib()}, {"compressors": numcodecs.GZip()}])
def test_format_3_and_deflated_chunks_are_read(options):
    for path in (saved(arm() | {"data/camera0_rgb": PICTURES}, **options), zipped()):
        second = data.read(path, rate=50).episodes[1]
        assert_same_poses(second, TAKE.frames(np.s_[40:]))
        assert (second.images[3] == PICTURES[43]).all() and not problems(path)


@pytest.mark.parametrize(
    ("chunk", "kind"),
    [("robot0_gripper_width/5.0", "lost chunk"), ("robot0_eef_pos/5.0", "lost chunk"), ("camera0_rgb/5.0.0.0", "pictures")],
)
def test_a_lost_chunk_is_an_error_in_its_own_episode(umilegs_json, chunk, kind):
    Path(saved(arm() | {"data/camera0_rgb": PICTURES}), "data", chunk).unlink()
    for path in ("it.zarr", zipped()):
        assert problems(path)[0] == (1, kind, "error", 10)
    assert "lacks a chunk" in umilegs_json("data", "convert", "it.zarr", "out", status=2)["error"]
    assert umilegs_json("data", "convert", "it.zarr", "out", "--skip-faulty")["frames"] == 40


def test_an_array_that_lost_its_description_is_not_passed_over():
    Path(saved(arm() | {"data/camera0_rgb": PICTURES}), "data/camera0_rgb/.zarray").unlink()
    assert problems(zipped())[0] == (0, "pictures", "error", 0)
    Path("it.zarr/data/robot0_gripper_width/.zarray").unlink()
    for path in ("it.zarr", zipped()):
        with pytest.raises(UserError, match="chunks of robot0_gripper_width, but not their"):
            data.read(path)


def test_the_advice_on_a_clocks_unit_and_an_oddly_named_width_works():
    arrays = arm() | {"data/timestamp": 1000 * TAKE.times_s}
    arrays["data/jaw_gap"] = arrays.pop("data/robot0_gripper_width")
    recording = data.read(saved(arrays, ends=[101]))
    assert "--time-unit ms" in data.findings(recording)[0].message and "--gripper: jaw_gap" in " ".join(recording.notes)
    (episode,) = data.read("it.zarr", time_unit="ms", gripper="jaw_gap").episodes
    assert_same_poses(episode, TAKE)
    np.testing.assert_allclose(episode.width_m, WIDTHS_M, atol=1e-7)


def test_a_shut_gripper_that_zarr_left_out_is_only_a_warning():
    widths_m = (abs(np.arange(101) - 55) - 6).clip(0) / 1000
    saved(arm(widths_m=widths_m))
    assert not Path("it.zarr/data/robot0_gripper_width/5.0").exists()
    assert problems("it.zarr") == [(1, "lost chunk", "warning", 10)]
    np.testing.assert_allclose(data.read("it.zarr").episodes[1].width_m, widths_m[40:], atol=1e-7)


def test_untracked_rows_are_dropped_with_their_pictures():
    arrays = arm() | {"data/camera0_rgb": PICTURES}
    arrays["data/robot0_eef_pos"][45:47] = np.nan
    assert problems(saved(arrays)) == [(1, "dropped rows", "warning", 5)]
    second = data.read("it.zarr", rate=50).episodes[1]
    assert_same_poses(second, TAKE.frames(np.r_[40:45, 47:101]))
    assert (second.images[5] == PICTURES[47]).all()


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("camera0_gripper_rgb", PICTURES),
        ("wrist", PICTURES.transpose(0, 3, 1, 2)),
        ("camera0_rgb", PICTURES.transpose(0, 3, 1, 2) / np.float32(255)),
        ("img", PICTURES.astype("f4")),
        ("camera0_rgb", PICTURES / 127.5 - 1),
    ],
)
def test_pictures_of_any_name_and_layout_convert(name, stored):
    data.write(data.read(saved(arm() | {f"data/{name}": stored})), "out.zarr")
    np.testing.assert_array_equal(data.read("out.zarr").episodes[1].images[9], PICTURES[49])
    assert Path("out.zarr/data/camera0_rgb").is_dir()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_iphumi_with_two_arms_and_a_slower_camera(umilegs_json):
    cameras = {"left_main_rgb": PICTURES[::-1], "right_main_rgb": PICTURES, "right_ultrawide_rgb": PICTURES[::6]}
    arrays = arm("gripper_left", 0.3) | arm("gripper_right") | {f"data/camera_{name}": own for name, own in cameras.items()}
    arrays |= {"meta/upsample_index_camera_right_ultrawide_rgb": np.arange(101) // 6, "data/calibration": np.eye(3)}
    zarr.open_group(saved(arrays)).create_array("meta/task_names", shape=2, dtype=str)[:] = ["pour", "wipe"]
    second = data.read("it.zarr").episodes[1]
    assert (second.arm, second.images.name, second.task, second.duration_s) == (
        "gripper_right",
        "camera_right_main_rgb",
        "wipe",
        1,
    )
    assert (second.other_images["camera_right_ultrawide_rgb"][3] == PICTURES[42]).all()
    left = data.read("it.zarr", arm="left").episodes[0]
    assert left.images.name == "camera_left_main_rgb" and left.tool_pos_w == pytest.approx(TAKE.tool_pos_w[:40] + 0.3, abs=1e-6)
    info = umilegs_json("data", "info", "it.zarr")
    assert (info["ignored"], info["width_m"]) == (["calibration"], {"min": 0.02, "max": 0.08})
    assert info["pictures"]["camera_left_main_rgb"]["shape"] == [16, 24, 3]
    assert "were not read: calibration" in " ".join(umilegs_json("data", "convert", "it.zarr", "out.zarr")["notes"])


def test_a_million_episodes_are_refused_at_once():
    saved(arm(), 2 * np.arange(1, 10**6 + 1))
    started_s = time.process_time()
    with pytest.raises(UserError, match="1,000,000 episodes, over the limit"):
        data.read("it.zarr")
    assert time.process_time() - started_s < 1
