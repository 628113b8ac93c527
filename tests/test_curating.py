"""Selecting, cutting, relabelling and merging, and conversions that keep what they can."""

import csv
import pickle
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from takes import PICTURES, WIDTHS_M, assert_same_poses, reach, with_pictures

from umilegs import data
from umilegs.errors import UserError
from umilegs.trajectories.duplicates import originals
from umilegs.trajectories.episode import Field, Images
from umilegs.trajectories.images import write_film
from umilegs.trajectories.recording import Recording, umi_poses
from umilegs.trajectories.tracking import Conditions, NamedFile, free_paths_beside, read_tracking, write_tracking

pytestmark = pytest.mark.usefixtures("elsewhere")
TAKE = replace(reach(), width_m=WIDTHS_M)
FRAMES = np.arange(101)


def takes(count=4):
    return [replace(TAKE.moved(None, (0.05 * number, 0, 0)), task=f"take {number}") for number in range(count)]


def saved(episodes, name="in.zarr"):
    data.write(Recording("made up", episodes), name)
    return name


def tasks_in(path):
    return [episode.task for episode in data.read(path).episodes]


def jumping(episode, *frames):
    return replace(episode, tool_pos_w=episode.tool_pos_w + np.outer(np.isin(FRAMES, frames).cumsum(), (0, 0.2, 0)))


def test_episodes_are_chosen_by_number_finding_and_feasibility(umilegs_json):
    episodes = takes()
    episodes[1:3] = replace(episodes[1], success=False), jumping(episodes[2], 30)
    saved([*episodes, replace(episodes[0], task="copy")])
    stored = data.read("in.zarr").episodes
    conditions = Conditions(0, NamedFile("it.onnx", ""), None, 0)
    write_tracking(Path("it.npz"), stored, [np.zeros((101, 2))] * 5, [True, True, False, False, True], conditions)
    for number, (command, kept) in enumerate(
        {
            "select --episodes 3 0-1": ["take 3", "take 0", "take 1"],
            "drop --finding duplicate failed-attempt": ["take 0", "take 2", "take 3"],
            "drop --finding error --episodes 0": ["take 1", "take 3", "copy"],
            "select --feasible it.npz": ["take 0", "take 1", "copy"],
            "select --infeasible it.npz": ["take 2", "take 3"],
        }.items()
    ):
        action, *options = command.split()
        umilegs_json("data", action, "in.zarr", f"{number}.zarr", *options)
        assert tasks_in(f"{number}.zarr") == kept
    for options, says in {
        "--episodes 5": "no episode 5",
        "--episodes 0-4": "leave no",
        "--finding x": "Choose from",
        "": "say which",
    }.items():
        assert says in umilegs_json("data", "drop", "in.zarr", "out", *options.split(), status=2)["error"]
    assert not Path("out").exists()


def test_the_advice_to_split_works_at_every_jump_and_loses_no_frame(umilegs_json):
    saved([with_pictures(jumping(TAKE, 2, 30, 70))])
    error = umilegs_json("data", "convert", "in.zarr", "out.zarr", status=2)["error"]
    action, *options = error.split("`")[1].split()[2:]
    umilegs_json("data", action, "in.zarr", "out.zarr", *options)
    pieces = data.read("out.zarr").episodes
    assert [len(piece.times_s) for piece in pieces] == [2, 28, 40, 31] and (pieces[2].images[0] == PICTURES[30]).all()
    assert umilegs_json("data", "info", "out.zarr")["faulty_episodes"] == 0


def test_gaps_spikes_and_steps_back_in_time_are_split_at():
    spike = replace(TAKE, tool_pos_w=TAKE.tool_pos_w + 0.3 * (FRAMES == 20)[:, None])
    restarted = replace(TAKE, times_s=FRAMES % 60 / 50)
    result = data.split_at_findings(Recording("made up", [spike, TAKE.frames(np.r_[:40, 60:101]), restarted]))
    assert [len(episode.times_s) for episode in result.episodes] == [20, 80, 40, 41, 60, 41]
    assert "1 lone frame(s)" in result.notes[0] and result.name(3) == "episode 3 (was 1)"


def test_splitting_trimming_and_relabelling_touch_only_the_chosen_episodes(umilegs_json):
    saved([TAKE, replace(takes()[1], width_m=None)])
    umilegs_json("data", "split", "in.zarr", "a", "--episodes", 0, "--at-time", 0.5)
    umilegs_json("data", "trim", "a", "b.zarr", "--episodes", 1, "--start", 0.1, "--end", 0.2)
    umilegs_json("data", "relabel", "b.zarr", "c", "--episodes", "1-2", "--task", "wipe", "--success", "true", "--width", 0.01)
    episodes = data.read("c").episodes
    assert [(e.task, e.success) for e in episodes] == [(None, None), ("wipe", True), ("wipe", True)]
    assert [e.width_m[0] for e in episodes] == pytest.approx([0.08, WIDTHS_M[30], 0.01])
    assert_same_poses(episodes[1], TAKE.frames(np.s_[30:91]))
    assert [len(episode.times_s) for episode in episodes] == [25, 61, 101]


def test_merging_keeps_what_only_some_parts_have(umilegs_json):
    saved([replace(TAKE, fields={"force": Field(WIDTHS_M)})], "a.zarr")
    saved(takes(2)[1:], "b")
    assert "force" in " ".join(umilegs_json("data", "merge", "a.zarr", "b", "both")["notes"])
    first, second = data.read("both").episodes
    assert first.fields["force"].values.ravel() == pytest.approx(WIDTHS_M) and np.isnan(second.fields["force"].values).all()
    assert_same_poses(second, takes(2)[1])


def test_copies_are_found_through_rounding_and_near_misses_are_not():
    rounded = replace(TAKE, tool_pos_w=TAKE.tool_pos_w.round(5), tool_quat_w=-TAKE.tool_quat_w.astype("f4"))
    nudged = replace(TAKE, tool_pos_w=TAKE.tool_pos_w + 0.001 * (FRAMES == 33)[:, None])
    turned = replace(TAKE, tool_quat_w=TAKE.tool_quat_w[::-1])
    assert originals([nudged, TAKE, turned, rounded, TAKE.frames(np.s_[1:]), TAKE]) == [0, 1, 2, 1, 4, 1]


def test_a_copy_at_another_rate_is_found_and_a_similar_take_is_not():
    through_a_pickle = data.read(saved([TAKE], "it.pkl")).episodes[0]
    similar, shorter = TAKE.moved(None, (0, 0.01, 0)).resampled(30), TAKE.frames(np.s_[:90])
    assert originals([similar, TAKE, through_a_pickle, shorter, TAKE.resampled(10), through_a_pickle]) == [0, 1, 1, 3, 1, 1]


def test_a_frozen_pose_is_a_finding():
    frozen = replace(TAKE.frames(0 * FRAMES), times_s=TAKE.times_s)
    for episode, severity in ((frozen, "warning"), (with_pictures(frozen), "error")):
        assert [f.severity for f in data.findings(Recording("", [episode])) if f.kind == "no motion"] == [severity]


def rich():
    rng = np.random.default_rng(0)
    depth, tactile = rng.integers(0, 3000, (101, 12, 16, 1), np.uint16), rng.random((101, 12, 8), np.float32)
    streams = [
        Images(PICTURES[::-1].__getitem__, FRAMES, "front"),
        *(Images(a.__getitem__, FRAMES, name, False) for name, a in (("depth", depth), ("tactile", tactile))),
    ]
    return replace(
        TAKE,
        arm="right",
        other_arms={"left": replace(TAKE.moved(None, (0, 0.3, 0)), arm="left", width_m=WIDTHS_M / 2)},
        images=Images(PICTURES.__getitem__, FRAMES, "wrist"),
        other_images={images.name: images for images in streams},
        fields={
            "force": Field(rng.random((101, 3)), ("fx", "fy", "fz")),
            "image_phase": Field(np.where(FRAMES < 9, "reach", "grasp")),
        },
        task="pour",
        frame_tasks=np.where(FRAMES < 50, "pour", "wipe").astype(object),
        success=False,
    )


def test_every_arm_camera_field_and_label_survives_a_chain_of_conversions():
    original = rich()
    recording = Recording("made up", [original])
    for name in ("a.zarr.zip", "b", "c.zarr"):
        data.write(recording, name)
        recording = data.read(name)
        (episode,) = recording.episodes
        assert (episode.arm, episode.images.name, episode.success) == ("right", "wrist", False)
        assert episode.frame_tasks.tolist() == original.frame_tasks.tolist()
        assert_same_poses(episode.other_arms["left"], original.other_arms["left"])
        assert episode.other_arms["left"].width_m == pytest.approx(WIDTHS_M / 2)
        for field, (values, names) in original.fields.items():
            assert episode.fields[field].values.tolist() == values.tolist() and episode.fields[field].names == names
        for stream, images in original.all_images.items():
            np.testing.assert_allclose(episode.all_images[stream][77].astype(float), images[77], atol=2 * images.is_colour)


def test_what_a_format_cannot_hold_is_listed_and_the_rest_is_kept():
    notes = " ".join(data.write(Recording("made up", [rich()]), "it.pkl"))
    assert "wrist, front, depth, tactile" in notes and "a pickle holds one: left" in notes
    (episode,) = data.read("it.pkl").episodes
    assert episode.tasks == ["pour", "wipe"] and (episode.fields["force"].values[::4] == rich().fields["force"].values).all()

    assert "wrist, front, depth, tactile" in " ".join(data.write(Recording("made up", [rich()], forward="y"), "it.csv"))
    recording = data.read("it.csv")
    (episode,) = recording.episodes
    assert_same_poses(episode, TAKE)
    assert_same_poses(episode.other_arms["left"], rich().other_arms["left"])
    assert (episode.tasks, episode.success, recording.forward) == (["pour", "wipe"], False, "y")
    assert episode.fields["force"].values == pytest.approx(rich().fields["force"].values)


def test_a_gap_that_a_conversion_fills_is_announced():
    recording = Recording("made up", [TAKE.frames(np.r_[:30, 60:101])])
    assert "gaps of up to 0.62 s" in " ".join(data.write(recording, "filled.zarr"))
    assert not data.write(recording, "kept.csv") + data.write(data.split_at_findings(recording, ["gap"]), "split.zarr")


@pytest.mark.parametrize("name", ["it", "it.zarr", "it.pkl", "it.csv"])
@pytest.mark.parametrize("some_have_them", [False, True])
def test_missing_widths_stay_missing(name, some_have_them):
    saved([replace(TAKE, width_m=None), *takes(2)[1:] * some_have_them], name)
    assert [episode.width_m is None for episode in data.read(name).episodes] == [True] + [False] * some_have_them
    assert not Path("it.zarr/data/robot0_gripper_width").exists() or some_have_them
    assert name != "it.pkl" or "gripper_width" not in pickle.loads(Path(name).read_bytes())[0]


def test_a_tasks_text_stays_text_in_a_spreadsheet():
    texts = ["=1+2", "+pour", "-1", "@home", "'quoted", 'say "hi",\nthen räum auf']
    saved([replace(episode, task=text) for episode, text in zip(takes(6), texts, strict=True)], "it.csv")
    with open("it.csv", encoding="utf-8-sig", newline="") as file:
        cells = {row["task"] for row in csv.DictReader(file.readlines()[1:])}
    assert cells == {f"'{text}" for text in texts[:5]} | {texts[5]}
    assert tasks_in("it.csv") == texts


def test_a_plans_pictures_take_umis_steps(umilegs_json):
    frames = np.full((101, 120, 160, 3), 200, np.uint8)
    frames[:, 20:40, 70:90], frames[:, 60:, :80] = 0, 100  # A tag, and a darker left mirror
    (demo := Path("session/demos/one")).mkdir(parents=True)
    write_film(demo / "raw_video.mp4", frames, 50)
    gripper = {"tcp_pose": umi_poses(TAKE), "gripper_width": WIDTHS_M}
    camera = {"video_path": "one/raw_video.mp4", "video_start_end": (0, 101)}
    plan = [{"episode_timestamps": TAKE.times_s, "grippers": [gripper, gripper], "cameras": [camera]}]
    Path("session/dataset_plan.pkl").write_bytes(pickle.dumps(plan))

    def tag_and_mirror(name, *options):
        umilegs_json("data", "convert", "session", name, "--pixels", 60, *options)
        (episode,) = data.read(name).episodes
        assert episode.images[5].shape == (60, 60, 3) and list(episode.other_arms) == ["robot1"]
        return pytest.approx((episode.images[5][15, 30, 0], episode.images[5][42, 3, 0]), abs=6)

    assert (
        "no session/demos/one/tag_detection.pkl"
        in umilegs_json("data", "convert", "session", "x", "--inpaint-tags", status=2)["error"]
    )
    tags = {"tag_dict": {13: {"corners": np.array([[70, 20], [90, 20], [90, 40], [70, 40]], "f4")}}}
    (demo / "tag_detection.pkl").write_bytes(pickle.dumps([tags] * 101))
    assert tag_and_mirror("a.zarr") == (200, 100)
    assert tag_and_mirror("b.zarr", "--no-inpaint-tags", "--mask", "gripper-and-mirrors") == (0, 0)
    assert tag_and_mirror("c.zarr", "--swap-mirrors") == (200, 200)


def test_sigterm_leaves_nothing_behind():
    script = (
        "import os, pathlib, signal; from umilegs.files import whole_or_not_at_all\n"
        "with whole_or_not_at_all(pathlib.Path('out')) as partial: partial.mkdir(); signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 128 + signal.SIGTERM
    assert not list(Path().iterdir())


def test_tracking_files_are_never_overwritten_and_say_what_they_are_for():
    Path("scene.toml").write_text("")
    for height_m in (0.2, 0.4):
        path, _ = free_paths_beside(Path("takes.csv"))
        conditions = Conditions(height_m, NamedFile("it.onnx", "abc"), NamedFile.of(Path("scene.toml")), 0)
        write_tracking(path, [TAKE], [np.full((101, 2), height_m)], [True], conditions)
    first, second = (read_tracking(Path(f"takes.csv.feasibility{run}.npz"), [TAKE]) for run in ("", "-2"))
    assert "0.2 m above the floor, the scene scene.toml (e3b0c442)" in str(first) and second.conditions.surface_height_m == 0.4

    stored = {name: values for name, values in np.load(path).items() if name != "conditions"}
    np.savez("released.npz", **stored | {"format": 1})
    released = read_tracking(Path("released.npz"), [TAKE])
    assert released.conditions is None and released.errors_m[0] == pytest.approx(0.4)
    with pytest.raises(UserError, match="made from other episodes"):
        read_tracking(path, takes()[1:])
