import pickle
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from takes import HEADER, Y_UP, as_text, assert_same_poses, reach, reading_from, table_of, through

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, Field, rotation
from umilegs.trajectories.findings import findings_in
from umilegs.trajectories.formats import table
from umilegs.trajectories.poses import from_row
from umilegs.trajectories.readers import read_recording, read_sound
from umilegs.trajectories.recording import Recording
from umilegs.trajectories.writers import Edits, write_recording

TAKE = reach()
ROWS = table_of(TAKE)
CLEAN = as_text(ROWS)
LINES = CLEAN.splitlines()
TURN = rotation(TAKE.tool_quat_w)
SHUFFLE = [7, 3, 0, 5, 1, 6, 2, 4]
MATRICES = from_row(np.c_[TAKE.tool_pos_w, TAKE.tool_quat_w]).reshape(-1, 16)
X_FORWARD = TURN * rotation(LEVEL_TOOL_WXYZ).inv()
ROS_POSE = [*(f"field.pose.position.{a}" for a in "xyz"), *(f"field.pose.orientation.{a}" for a in "xyzw")]
RPY = ["roll", "pitch", "yaw"]
FASTUMI = ["Timestamp", "Pos X", "Pos Y", "Pos Z", "Q_X", "Q_Y", "Q_Z", "Q_W"]


def read(tmp_path, text, reader=read_sound, **reading):
    (path := tmp_path / "take.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return reader(path, Reading(**reading))


def changed(rows, columns, values):
    rows = ROWS.copy() if rows is None else rows.copy()
    rows[columns] = values
    return rows


SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "in a code fence": f"```csv\n{CLEAN}```\n",
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": "\n".join(
        '"' + line.replace(",", '";"').replace(".", ",").replace(";", ",") + '"' for line in LINES
    ),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "blank, empty and comment rows": "\n".join(
        ["", "# take 3", LINES[0], ",,,,,,,", *LINES[1:9], " ", "# oops", *LINES[9:], ",,"]
    ),
    "title": "Cup take 3, 12 May 2026,,,\nsep=,\n\n" + CLEAN,
    "upper case": CLEAN.upper(),
    "other order": as_text(ROWS[:, SHUFFLE], [HEADER[i] for i in SHUFFLE]),
    "flipping signs": as_text(ROWS * np.where((np.arange(len(ROWS))[:, None] % 3 == 1) & (np.arange(8) > 3), -1, 1)),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "repeated header": "\n".join([*LINES[:20], LINES[0], *LINES[20:]]),
    "index column": as_text(np.c_[np.arange(len(ROWS)), ROWS], ["", *HEADER]),
    "unix time": as_text(ROWS + np.eye(8)[0] * 1.7e9),
    "tum": "# ground truth\n# timestamp tx ty tz qx qy qz qw\n" + as_text(ROWS, None, " "),
    "ros": as_text(ROWS, ["%time", *ROS_POSE]),
    "units in names": as_text(ROWS * [1e3, 1e3, 1e3, 1e2, 1, 1, 1, 1], ["Time (ms)", "pos_x_mm", "Y [mm]", "z cm", *HEADER[4:]]),
    "units row": as_text([["ms", "mm", "mm", "mm", "", "", "", ""], *ROWS * [1e3, 1e3, 1e3, 1e3, 1, 1, 1, 1]]),
    "rot with w": as_text(ROWS, [*HEADER[:4], "RotX", "RotY", "RotZ", "RotW"]),
    "rotation vector": as_text(np.c_[ROWS[:, :4], TURN.as_rotvec()], [*HEADER[:4], "rotvec_x", "rotvec_y", "rotvec_z"]),
    "large degrees": as_text(np.c_[ROWS[:, :4], TURN.as_euler("xyz", True)], [*HEADER[:4], "roll", "pitch", "yaw"]),
    "unix milliseconds": as_text(np.c_[1.7e12 + 1e3 * ROWS[:, 0], ROWS[:, 1:]]),
    "dates": as_text([[f"2026-05-12T10:30:{row[0]:06.3f}Z", *row[1:]] for row in ROWS]),
    "rostopic": as_text(
        [[str(10**18 + round(3e9 * t)), "7", str(round(1e9 * (t + 5))), "map", *pose] for t, *pose in ROWS],
        ["%time", *(f"field.header.{name}" for name in ("seq", "stamp", "frame_id")), *ROS_POSE],
    ),
    "ros2 topic echo": as_text([[str(int(t + 1e-9)), str(round(t * 1e9) % 10**9), "map", *pose] for t, *pose in ROWS], None),
    "timed matrices": as_text(np.c_[ROWS[:, 0], MATRICES[:, :12]], None, " "),
    "timed 4 by 4": as_text(np.c_[ROWS[:, 0], MATRICES], None),
    "fastumi": as_text(np.c_[ROWS[:, :4], X_FORWARD.as_quat()], FASTUMI),
    "fastumi in our axes": as_text(ROWS, FASTUMI),
    "plotjuggler": as_text(ROWS, ["__time", *(name.replace("field", "/vicon/grip").replace(".", "/") for name in ROS_POSE)]),
    "an object beside it": as_text(np.c_[ROWS, np.nan * ROWS[:, 1:]], [*HEADER, *(f"cup.{name}" for name in HEADER[1:])]),
    "euroc": as_text(
        np.c_[1e9 * ROWS[:, 0], ROWS[:, [1, 2, 3, 7, 4, 5, 6, 1]]],
        ["#timestamp [ns]", *(f"p_RS_R_{a} [m]" for a in "xyz"), *(f"q_RS_{a} []" for a in "wxyz"), "v_RS_R_x [m s^-1]"],
    ),
    "a rule under the header": "\n".join([LINES[0], "---," * 8, *LINES[1:]]),
    "quote in a comment": "\n".join([*LINES[:9], '# the 5" cup', *LINES[9:]]),
    "unicode minus": CLEAN.replace("-", "\u2212"),
    "zeros after a power cut": CLEAN + "\0" * 500,
    "degrees": as_text(np.c_[ROWS[:, :4], TURN.as_euler("xyz", True)], [*HEADER[:4], "roll (deg)", "pitch (deg)", "yaw (deg)"]),
}


@pytest.mark.parametrize("block", [300, table.BLOCK_CHARACTERS])
@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_result(tmp_path, monkeypatch, how, block):
    monkeypatch.setattr(table, "BLOCK_CHARACTERS", block)
    (episode,) = read(tmp_path, SAVED[how]).episodes
    assert_same_poses(episode, TAKE)
    assert np.vecdot(episode.tool_quat_w[1:], episode.tool_quat_w[:-1]).min() > 0.99


@pytest.mark.parametrize(
    ("text", "message", "reading"),
    [
        (as_text(ROWS, None, " "), "columns 5 to 8 look like a quaternion", {"quaternion": "xyzw"}),
        (
            as_text(ROWS[:, [0, 1, 2, 3, 7, 4, 5, 6]], [*HEADER[:4], "q0", "q1", "q2", "q3"]),
            "first or last",
            {"quaternion": "wxyz"},
        ),
        (as_text(ROWS[:, 1:], HEADER[1:]), "no column named time", {"rate": 50}),
        (as_text(np.c_[ROWS, ROWS[:, 1]], [*HEADER, "pos_x"]), "'x' and 'pos_x' both", {"columns": [*HEADER, "_"]}),
        (as_text(ROWS[:, SHUFFLE], list("abcdefgh")), "quaternion|no header", {"columns": [HEADER[i] for i in SHUFFLE]}),
        (as_text(ROWS * [1, 1e3, 1e3, 1e3, 1, 1, 1, 1]), "--length-unit", {"length_unit": "mm"}),
        (as_text(ROWS * [1, 1e2, 1e2, 1e2, 1, 1, 1, 1]), "--length-unit", {"length_unit": "cm"}),
        (as_text(ROWS * [1e9, 1, 1, 1, 1, 1, 1, 1]), "--time-unit", {"time_unit": "ns"}),
        (as_text(MATRICES[:, :12], None, " "), "--rate", {"rate": 50}),
        (as_text(np.c_[ROWS[:, :4], TURN.as_rotvec()], [*HEADER[:4], "rx", "ry", "rz"]), "--angles", {"angles": "rotvec"}),
        (
            as_text(np.c_[ROWS[:, :4], TURN.as_euler("YXZ", True)[:, [1, 0, 2]]], [*HEADER[:4], "rot_x", "rot_y", "rot_z"]),
            "--angles",
            {"angles": "YXZ"},
        ),
        (as_text(np.c_[ROWS[:, :4], TURN.as_euler("xyz")], [*HEADER[:4], *RPY]), "--angle-unit", {"angle_unit": "rad"}),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_an_ambiguity_is_named_and_its_option_settles_it(tmp_path, text, message, reading):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
    assert_same_poses(read(tmp_path, text, **reading).episodes[0], TAKE)


def in_frames(world, tool):
    return as_text(np.c_[ROWS[:, 0], world.apply(ROWS[:, 1:4]), (world * TURN * tool).as_quat()])


NO_TURN, TO_X_FORWARD = Rotation.identity(), rotation(LEVEL_TOOL_WXYZ).inv()


@pytest.mark.parametrize(
    ("world", "tool", "options"),
    [
        (Y_UP, NO_TURN, "--up y"),
        (TO_X_FORWARD, NO_TURN, "--up -y"),
        (Rotation.from_euler("x", np.pi), NO_TURN, "--up -z"),
        (NO_TURN, TO_X_FORWARD, "--tool-axes x-forward"),
        (NO_TURN, Rotation.from_euler("x", np.pi), "--tool-axes z-back"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("given", ["", "--up x"])
def test_other_axes_are_noticed_and_all_advice_levels_them(tmp_path, world, tool, options, given):
    (path := tmp_path / "take.csv").write_text(in_frames(world, tool))
    assert_same_poses(read_sound(path, reading_from(options)).episodes[0], TAKE)
    found = [f for f in findings_in(read_sound(path, reading_from(given))) if f.kind == "up axis"]
    assert found or given
    for finding in found:
        advised = finding.message.partition("pass ")[2].partition(", in place")[0].split("; or ")
        assert options in advised
        for advice in advised:
            assert "up axis" not in [f.kind for f in findings_in(read_sound(path, reading_from(advice)))]


def test_poses_relative_to_the_first_frame_are_levelled_by_the_first_advice(tmp_path):
    level = through((0, 0, 0, 0, 0, 0), (2, 0.3, 0.1, 0.05, 0, 0.3, 0.4))
    (path := tmp_path / "take.csv").write_text(as_text(table_of(level.moved(TO_X_FORWARD))))
    (finding,) = (f for f in findings_in(read_sound(path)) if f.kind == "up axis")
    assert_same_poses(read_sound(path, reading_from(re.search("pass ([^;]*)", finding.message)[1])).episodes[0], level)


def test_the_tool_is_tilted_and_then_moved(tmp_path):
    (moved,) = read(
        tmp_path, in_frames(NO_TURN, Rotation.from_euler("x", -0.2)), tool_offset=(0, 0, 0.2), camera_tilt=np.degrees(0.2)
    ).episodes
    np.testing.assert_allclose(moved.tool_pos_w - TAKE.tool_pos_w, 0.2 * TURN.as_matrix()[..., 2], atol=1e-6)


def test_small_angles_are_never_taken_for_radians(tmp_path):
    text = as_text(np.c_[ROWS[:, :4], ROWS[:, :1] * [0, 1.5, 1]], [*HEADER[:4], *RPY])
    with pytest.raises(UserError, match="--angle-unit"):
        read(tmp_path, text)
    assert np.degrees(
        rotation(read(tmp_path, text, angle_unit="deg").episodes[0].tool_quat_w[-1]).as_euler("xyz")
    ) == pytest.approx([0, 3, 2])


def test_the_advised_columns_settle_a_clash(tmp_path):
    (path := tmp_path / "take.csv").write_text(as_text(np.c_[ROWS, ROWS[:, 0] + 7], [*HEADER, "Time stamp"]))
    with pytest.raises(UserError, match="--columns") as refusal:
        read_sound(path)
    recording = read_sound(path, reading_from(re.search("--columns[^.]*", str(refusal.value))[0]))
    assert_same_poses(recording.episodes[0], TAKE)
    assert recording.ignored == ["Time stamp"]


def test_tum_text_has_w_last_unless_it_looks_otherwise(tmp_path):
    (path := tmp_path / "take.tum").write_text(as_text(np.insert(ROWS, 40, ROWS[40], 0), None, " "))
    recording = read_sound(path)
    assert_same_poses(recording.episodes[0], TAKE)
    assert "w last" in " ".join(recording.notes)
    path.write_text(as_text(ROWS[:, [0, 1, 2, 3, 7, 4, 5, 6]], None, " "))
    with pytest.raises(UserError, match="--quaternion wxyz"):
        read_sound(path)
    assert_same_poses(read_sound(path, Reading(quaternion="wxyz")).episodes[0], TAKE)


def test_kitti_poses_take_the_times_beside_them(tmp_path):
    (tmp_path / "times.txt").write_text(as_text(ROWS[:, :1], None))
    (tmp_path / "poses.txt").write_text(as_text(MATRICES[:, :12], None, " "))
    recording = read_sound(tmp_path)
    assert_same_poses(recording.episodes[0], TAKE)
    assert recording.format == "KITTI poses"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of poses"),
        (LINES[0], "no rows of poses"),
        (CLEAN.replace(LINES[50], LINES[50][:-40]), "line 51 has 5 values"),
        (CLEAN.replace(LINES[7], LINES[7] + ',"a').replace(LINES[20], LINES[20] + ',b"'), "line 8 opens a quote"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("1," * 2**21, "a line of over"),
        (CLEAN.replace(LINES[7], LINES[7].replace(",", ",n/a", 1)), "line 8 has 'n/a"),
        (CLEAN.replace(".", ","), "line 2 has 16 values in place of 8"),
        (SAVED["decimal commas"].replace("0,020000000", "1.000,02"), "thousands"),
        (as_text(ROWS[:, :7], HEADER[:7]), "but not qx qy qz qw"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("[" * 200_000, "no rows of poses"),
        ("1" * 100_000 + "x", "no rows of poses"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_broken_file_is_refused_by_name_and_line(tmp_path, text, message):
    with pytest.raises(UserError, match=f"take.csv: .*{message}"):
        read(tmp_path, text)


def test_episodes_widths_tasks_and_labels_come_from_their_columns(tmp_path):
    rows = [[*row, 0.05, name, '"pour, then; stop"', label] for name, label in (("b", "TRUE"), ("a", "0")) for row in ROWS]
    recording = read(tmp_path, as_text(rows, [*HEADER, "gripper_width", "Episode", "task", "success"]))
    assert [(e.task, e.success, e.width_m[3]) for e in recording.episodes] == [
        ("pour, then; stop", ok, 0.05) for ok in (True, False)
    ]
    assert [(finding.episode, finding.kind) for finding in findings_in(recording)] == [(1, "failed attempt"), (1, "duplicate")]
    assert_same_poses(recording.episodes[1], TAKE)


@pytest.mark.parametrize("seed", range(10))
def test_planted_faults_are_found_at_their_frames(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame, way = int(rng.integers(2, 80)), Rotation.random(rng=rng).as_matrix()[0]
    later, turned = np.s_[frame:], (Rotation.from_rotvec(rng.uniform(0.7, 3) * way) * TURN[frame:]).as_quat()
    planted = [
        ("time", "error", changed(None, (frame, 0), ROWS[frame - 2, 0] - 0.001)),
        ("gap", "warning", np.delete(ROWS, np.s_[frame : frame + rng.integers(9, 18)], 0)),
        ("jump", "error", changed(None, (later, slice(1, 4)), ROWS[later, 1:4] + rng.uniform(0.13, 1) * way)),
        ("jump", "warning", changed(None, (frame, slice(1, 4)), ROWS[frame, 1:4] + 0.06 * way)),
        ("jump", "error", changed(None, (later, slice(4, 8)), turned)),
        ("quaternion", "error", changed(None, (frame, slice(4, 8)), ROWS[frame, 4:] * rng.choice([0.9, 1.5]))),
    ]
    for kind, severity, rows in [(None, None, ROWS), *planted]:
        findings = findings_in(read(tmp_path, as_text(rows), read_recording))
        found = [(f.kind, f.severity, f.frame) for f in findings if f.kind not in ("missing label", "up axis")]
        assert found == ([(kind, severity, frame)] if kind else [])


def test_a_folder_is_one_recording_and_faulty_takes_can_be_left_out(tmp_path):
    (tmp_path / "a.csv").write_text(as_text(np.c_[ROWS, ROWS[:, 3] / 10], [*HEADER, "width"]))
    (tmp_path / "b.csv").write_text(as_text(ROWS[::-1]))
    assert (1, "missing label") in [(finding.episode, finding.kind) for finding in findings_in(read_recording(tmp_path))]
    with pytest.raises(UserError, match=r"episode 1 \(b.csv\) has a time.*--skip-faulty"):
        read_sound(tmp_path)
    assert len(read_sound(tmp_path, Reading(skip_faulty=True)).episodes) == 1


def test_a_folder_lists_whatever_it_passes_over(tmp_path):
    (tmp_path / "a.csv").write_text(as_text(np.c_[ROWS, ROWS[:, 3] / 10], [*HEADER, "finger gap"]))
    (tmp_path / "config.pkl").write_bytes(pickle.dumps({}))
    for name in ("a.mp4", "b.MP4", "a.csv.feasibility.npz"):
        (tmp_path / name).touch()
    recording = read_sound(tmp_path)
    assert recording.ignored == ["config.pkl", "2 file(s) named *.mp4"] and "--gripper: finger gap" in " ".join(recording.notes)


@pytest.mark.parametrize("quarter_turns", range(4))
def test_an_arkit_log_gives_an_upright_tool_however_the_phone_was_held(tmp_path, quarter_turns):
    camera = Y_UP * TURN * Rotation.from_euler("zx", (90 * quarter_turns, 180), degrees=True)
    matrices = np.concatenate([camera.as_matrix(), Y_UP.apply(ROWS[:, 1:4])[..., None]], 2).reshape(-1, 12)
    (episode,) = read(tmp_path, "# Created at 2019\n" + as_text(np.c_[1e14 + 1e9 * ROWS[:, 0], matrices], None, " ")).episodes
    assert_same_poses(episode, TAKE.moved(None, (0, 0, -0.1)))


@pytest.mark.parametrize("rate", [None, 50])
@pytest.mark.parametrize("flaw", ["#N/A", "#REF!", "#DIV/0!", "#####", "", "nan", "n/a", "inf", "lost", "zeros", "cut"])
def test_an_untracked_row_is_dropped_and_reported(tmp_path, flaw, rate):
    rows, bad = [[*row[[1, 0, 2, 3, 4, 5, 6, 7]], "false"] for row in ROWS], 100 if flaw == "cut" else 5
    rows[bad] = {"lost": [*rows[5][:-1], "TRUE"], "zeros": [0, 0.1, *[0] * 6, "false"], "cut": rows[100][:4]}.get(
        flaw, [flaw, *rows[5][1:]]
    )
    recording = read(tmp_path, as_text(rows, ["x", "time", *HEADER[2:], "is_lost"]), rate=rate)
    assert_same_poses(recording.episodes[0], TAKE.frames(np.delete(np.arange(101), bad)))
    assert [f.kind for f in findings_in(recording) if f.severity == "warning"] == ["dropped rows"]


@pytest.mark.parametrize("lost", [[0, 1], [40], [40, 41, 70], [100]])
def test_rows_that_a_tracker_filled_with_its_origin_are_dropped(tmp_path, lost):
    recording = read(tmp_path, as_text(changed(None, (lost, slice(1, 8)), [0, 0, 0, 0, 0, 0, 1])))
    assert_same_poses(recording.episodes[0], TAKE.frames(np.delete(np.arange(101), lost)))
    assert [f.kind for f in findings_in(recording) if f.severity == "warning"] == ["dropped rows"]


def test_a_rest_at_the_origin_is_kept(tmp_path):
    resting = through((0, 0, 0, 0, 0, 0), (0.5, 0, 0, 0, 0, 0, 0), (1, 0.3, 0.1, 0.05, 0, 0.3, 0.4))
    assert_same_poses(read(tmp_path, as_text(table_of(resting))).episodes[0], resting)


def test_rows_that_were_logged_twice_are_dropped_and_a_coarse_clock_is_asked_about(tmp_path):
    assert_same_poses(read(tmp_path, as_text(ROWS.repeat(2, 0))).episodes[0], TAKE)
    coarse = as_text(changed(None, (slice(None), 0), ROWS[:, 0].round(1)))
    with pytest.raises(UserError, match="--rate"):
        read(tmp_path, coarse)
    assert_same_poses(read(tmp_path, coarse, rate=50).episodes[0], TAKE)


def test_a_stamp_in_two_columns_beats_the_time_of_arrival(tmp_path):
    arrivals_s = 5.3 + ROWS[:, 0] ** 2
    rows = np.c_[arrivals_s, ROWS[:, 0] // 1, ROWS[:, 0] % 1 * 1e9, ROWS[:, 1:], np.arange(101)]
    header = ["Time", "header.stamp.secs", "header.stamp.nsecs", *HEADER[1:], "header.seq"]
    (episode,) = read(tmp_path, as_text(rows, header)).episodes
    assert_same_poses(episode, TAKE)
    assert list(episode.fields) == ["Time", "header.seq"]


def test_the_kind_of_euler_angles_is_asked_for_and_a_rotation_vectors_unit_is_said(tmp_path):
    text = as_text(np.c_[ROWS[:, :4], TURN.as_euler("xyz")], [*HEADER[:4], *(f"euler_{axis}_rad" for axis in "xyz")])
    with pytest.raises(UserError, match="--angles rpy"):
        read(tmp_path, text)
    assert_same_poses(read(tmp_path, text, angles="rpy").episodes[0], TAKE)
    text = as_text(np.c_[ROWS[:, :4], TURN.as_rotvec()], [*HEADER[:4], *(f"rotvec_{axis}" for axis in "xyz")])
    assert "--angle-unit deg" in " ".join(read(tmp_path, text).notes)


@pytest.mark.parametrize("option", [{"up": "Y"}, {"length_unit": "inch"}, {"rate": 0}, {"rate": np.nan}])
def test_a_bad_option_is_refused_in_python_too(option):
    with pytest.raises(UserError, match="cannot be"):
        Reading(**option)


def test_an_episode_that_was_never_tracked_is_left_out_and_named(tmp_path):
    rows = [[name, *row] for name, own in (("a", ROWS), ("b", ROWS * [1, *[np.nan] * 7])) for row in own]
    recording = read(tmp_path, as_text(rows, ["episode", *HEADER]))
    assert len(recording.episodes) == 1 and "left out: episode 'b'" in " ".join(recording.notes)


def test_our_own_csv_keeps_fields_of_any_name(tmp_path):
    fields = {"timestamp": Field(ROWS[:, 0] + 5), "odom": Field(ROWS[:, 1:] * np.nan, tuple(HEADER[1:]))}
    take = replace(TAKE, fields=fields, other_arms={"head": TAKE.moved(None, (0, 0, 1))}, task="=1+1")
    write_recording(Recording("made up", [take], forward="y"), tmp_path / "take.csv", "csv", Edits())
    recording = read_sound(tmp_path / "take.csv")
    (episode,) = recording.episodes
    assert_same_poses(episode.other_arms["head"], take.other_arms["head"])
    assert (list(episode.fields), episode.task, recording.forward) == (["timestamp", "odom"], "=1+1", "y")


def test_an_episode_may_be_named_like_a_comment(tmp_path):
    rows = [[name, *row] for name in ("1", "#2") for row in ROWS]
    rows.insert(150, ["# a remark"])
    assert [len(episode.times_s) for episode in read(tmp_path, as_text(rows, ["episode", *HEADER])).episodes] == [101, 101]
    recording = read(tmp_path, CLEAN.replace(LINES[5], "#" + LINES[5]))
    assert len(recording.episodes[0].times_s) == 100 and "1 row(s) of numbers are comments" in " ".join(recording.notes)


@pytest.mark.parametrize("block", [300, table.BLOCK_CHARACTERS])
@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (";", ","), ("\t", "."), (" ", "."), (", ", ".")])
def test_every_task_text_and_other_column_is_kept(tmp_path, monkeypatch, delimiter, mark, block):
    monkeypatch.setattr(table, "BLOCK_CHARACTERS", block)
    tasks = ["pick 2 cups, v1.5\n# then wait"] * 30 + ["=place"] * 71
    lines = as_text(np.c_[ROWS, ROWS[:, 1:3]], None, delimiter).replace(".", mark).splitlines()
    labels = [[f'"{task}"'.replace("=", "'="), str(row < 30), "7" if row < 99 else "end"] for row, task in enumerate(tasks)]
    header = [*HEADER, "force.x", "force.y", "task", "success", "phase"]
    (episode,) = read(
        tmp_path, as_text([[line, *own] for line, own in zip(lines, labels, strict=True)], header, delimiter)
    ).episodes
    assert_same_poses(episode, TAKE)
    assert episode.frame_tasks.tolist() == tasks and episode.success is False
    np.testing.assert_allclose(episode.fields["force"].values, ROWS[:, 1:3], atol=1e-8)
    assert episode.fields["force"].names == ("x", "y") and episode.fields["phase"].values[[0, -1]].tolist() == ["7", "end"]


@pytest.mark.parametrize("name", ["{}_{}", "gripper_{}.{}", "{1} {0}"])
def test_two_arms_are_kept_and_either_can_be_followed(tmp_path, name):
    left = TAKE.moved(None, (0, 0.3, 0))
    header = ["time", *(name.format(side, each) for side in ("left", "right") for each in [*HEADER[1:], "width"])]
    text = as_text(np.c_[table_of(left), np.full(101, 20), ROWS[:, 1:], np.full(101, 70)], header)
    (episode,) = read(tmp_path, text, arm="right", width_unit="mm").episodes
    (other,) = episode.other_arms.values()
    assert_same_poses(episode, TAKE)
    assert_same_poses(other, left)
    assert (episode.width_m[0], other.width_m[0]) == pytest.approx((0.07, 0.02))


@pytest.mark.parametrize(
    ("closed", "opened", "options"),
    [
        (0, 0.08, ""),
        (0, 80, ""),
        (0, 8, "--width-unit cm"),
        (0, 1, "--gripper-range 0 1 --open-width 0.08"),
        (255, -5, "--gripper-range 255 -5 --open-width 0.08"),
    ],
)
def test_widths_have_a_unit_of_their_own(tmp_path, closed, opened, options):
    share = np.linspace(0.1, 1, 101)
    rows = np.c_[ROWS * [1, 1e3, 1e3, 1e3, 1, 1, 1, 1], closed + share * (opened - closed)]
    (path := tmp_path / "take.csv").write_text(as_text(rows, [*HEADER, "gripper"]))
    np.testing.assert_allclose(read_sound(path, reading_from(f"--length-unit mm {options}")).episodes[0].width_m, 0.08 * share)
    if opened == 1:
        with pytest.raises(UserError, match="--gripper-range"):
            read_sound(path, Reading(length_unit="mm"))


def motive(bodies, order="Quaternion", unit="Meters"):
    """`bodies` are names with their rows of time, position and xyzw, which are written y-up."""
    rows = [["Format Version", "1.23", "Take Name", "a", "Rotation Type", order, "Length Units", unit], [""]]
    axes = [*("XYZW" if order == "Quaternion" else "XYZ"), *"XYZ", ""]
    quantities = ["Rotation"] * (len(axes) - 4) + ["Position"] * 3 + ["Mean Marker Error"]
    rows.append(["", "Type", *["Rigid Body"] * len(axes) * len(bodies), *["Marker"] * 3])
    rows.append(["", "Name", *(name for name in bodies for _ in axes), *["Unlabeled 1"] * 3])
    rows.append(["", "ID", *['"A1"'] * (len(axes) * len(bodies) + 3)])
    rows += [["", "", *quantities * len(bodies), *["Position"] * 3], ["Frame", "Time (Seconds)", *axes * len(bodies), *"XYZ"]]
    for frame, time_s in enumerate(ROWS[:, 0]):
        rows.append([str(frame), time_s])
        for row in (own[frame] for own in bodies.values()):
            if np.isnan(row).any():
                rows[-1] += [""] * len(axes)
                continue
            turn = Y_UP * Rotation.from_quat(row[4:])
            turned = turn.as_quat() if order == "Quaternion" else turn.as_euler(order, True)[[order.index(a) for a in "XYZ"]]
            rows[-1] += [*turned, *Y_UP.apply(row[1:4]) * (1 if unit == "Meters" else 1e3), 1e-4]
        rows[-1] += [1, 2, 3]
    return as_text(rows, None)


@pytest.mark.parametrize(("order", "unit"), [("Quaternion", "Meters"), ("YXZ", "Millimeters")])
def test_motive_asks_for_the_body_and_up_axis_and_drops_only_its_own_occluded_rows(tmp_path, order, unit):
    text = motive({"table": changed(None, np.s_[:60], np.nan), "grip": changed(None, [0, 50, 51], np.nan)}, order, unit)
    with pytest.raises(UserError, match="--body: table, grip"):
        read(tmp_path, text)
    with pytest.raises(UserError, match="--up y"):
        read(tmp_path, text, body="grip")
    recording = read(tmp_path, text, body="grip", up="y")
    assert_same_poses(recording.episodes[0], TAKE.frames(np.delete(np.arange(101), [0, 50, 51])))
    assert "3 row(s)" in findings_in(recording)[0].message
    assert "table" in recording.episodes[0].fields and recording.ignored == ["markers"]
    assert_same_poses(read(tmp_path, "Take 3\n" + motive({"grip": ROWS}, order, unit), up="y").episodes[0], TAKE)


def test_too_many_rows_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr("umilegs.trajectories.recording.MOST_FRAMES", 300_000)
    (path := tmp_path / "take.csv").write_text(LINES[0] + "\n" + "0,0,0,0,0,0,0,1\n" * 600_000)
    tracemalloc.start()
    with pytest.raises(UserError, match="600,000 frames, over the limit"):
        read_recording(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < path.stat().st_size / 2
