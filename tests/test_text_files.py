import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from takes import HEADER, as_text, assert_same_poses, reach, table_of

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, rotation
from umilegs.trajectories.findings import findings_in
from umilegs.trajectories.readers import read_recording, read_sound

TAKE = reach()
ROWS = table_of(TAKE)
CLEAN = as_text(ROWS)
LINES = CLEAN.splitlines()
TURN = rotation(TAKE.tool_quat_w)
SHUFFLE = [7, 3, 0, 5, 1, 6, 2, 4]


def read(tmp_path, text, reader=read_sound, **reading):
    (path := tmp_path / "take.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return reader(path, Reading(**reading))


def changed(rows, columns, values):
    rows = ROWS.copy() if rows is None else rows.copy()
    rows[columns] = values
    return rows


SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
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
    "ros": as_text(
        ROWS, ["%time", *(f"field.pose.position.{a}" for a in "xyz"), *(f"field.pose.orientation.{a}" for a in "xyzw")]
    ),
    "units in names": as_text(ROWS * [1e3, 1e3, 1e3, 1e2, 1, 1, 1, 1], ["Time (ms)", "pos_x_mm", "Y [mm]", "z cm", *HEADER[4:]]),
    "units row": as_text([["ms", "mm", "mm", "mm", "", "", "", ""], *ROWS * [1e3, 1e3, 1e3, 1e3, 1, 1, 1, 1]]),
    "rot with w": as_text(ROWS, [*HEADER[:4], "RotX", "RotY", "RotZ", "RotW"]),
    "rotation vector": as_text(np.c_[ROWS[:, :4], TURN.as_rotvec()], [*HEADER[:4], "rx", "ry", "rz"]),
    "degrees": as_text(np.c_[ROWS[:, :4], TURN.as_euler("xyz", True)], [*HEADER[:4], "roll (deg)", "pitch (deg)", "yaw (deg)"]),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_result(tmp_path, how):
    (episode,) = read(tmp_path, SAVED[how]).episodes
    assert_same_poses(episode, TAKE)
    assert np.vecdot(episode.tool_quat_w[1:], episode.tool_quat_w[:-1]).min() > 0.99


Y_UP = Rotation.from_euler("x", -90, degrees=True) * Rotation.from_euler("z", 90, degrees=True)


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
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_an_ambiguity_is_named_and_its_option_settles_it(tmp_path, text, message, reading):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
    assert_same_poses(read(tmp_path, text, **reading).episodes[0], TAKE)


def test_other_axes_are_noticed_and_can_be_named(tmp_path):
    y_up = as_text(np.c_[ROWS[:, 0], Y_UP.apply(ROWS[:, 1:4]), (Y_UP * TURN).as_quat()])
    x_forward = as_text(np.c_[ROWS[:, :4], (TURN * rotation(LEVEL_TOOL_WXYZ).inv()).as_quat()])
    for text, reading in ((y_up, {"up": "y"}), (x_forward, {"tool_axes": "x-forward"})):
        assert "up axis" in [finding.kind for finding in findings_in(read(tmp_path, text))]
        assert_same_poses(read(tmp_path, text, **reading).episodes[0], TAKE)
    (moved,) = read(tmp_path, CLEAN, tool_offset=(0, 0, 0.2)).episodes
    np.testing.assert_allclose(moved.tool_pos_w - TAKE.tool_pos_w, 0.2 * TURN.as_matrix()[..., 2], atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of poses"),
        (LINES[0], "no rows of poses"),
        (CLEAN[:-40], "line 102 has 5 values"),
        (CLEAN.replace(LINES[1], "0,,,,0,0,0,1"), "line 2 has '' in column 2"),
        (CLEAN.replace(LINES[7], LINES[7].replace(",", ",n/a", 1)), "line 8 has 'n/a"),
        (as_text(changed(None, (5, 2), np.nan)), "episode 0, from line 2, is not finite at frame 5"),
        (CLEAN.replace(".", ","), "line 2 has 16 values in place of 8"),
        (SAVED["decimal commas"].replace("0,020000000", "1.000,02"), "thousands"),
        (as_text(ROWS[:, :7], [*HEADER[:4], "rot_x", "rot_y", "rot_z"]), "but not qx qy qz qw"),
        (as_text(np.c_[ROWS[:, :4], TURN.as_euler("xyz", True)], [*HEADER[:4], "roll", "pitch", "yaw"]), "degrees"),
        (CLEAN.encode("utf-16"), "UTF-8"),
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
    assert [(finding.episode, finding.kind) for finding in findings_in(recording)] == [(1, "failed attempt")]
    assert_same_poses(recording.episodes[1], TAKE)


@pytest.mark.parametrize("seed", range(10))
def test_planted_faults_are_found_at_their_frames(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame, way = int(rng.integers(2, 80)), Rotation.random(rng=rng).as_matrix()[0]
    later, turned = np.s_[frame:], (Rotation.from_rotvec(rng.uniform(0.7, 3) * way) * TURN[frame:]).as_quat()
    planted = [
        ("time", "error", changed(None, (frame, 0), ROWS[frame - rng.integers(1, 3), 0])),
        ("gap", "warning", np.delete(ROWS, np.s_[frame : frame + rng.integers(9, 18)], 0)),
        ("jump", "error", changed(None, (later, slice(1, 4)), ROWS[later, 1:4] + rng.uniform(0.13, 1) * way)),
        ("jump", "warning", changed(None, (frame, slice(1, 4)), ROWS[frame, 1:4] + 0.06 * way)),
        ("jump", "error", changed(None, (later, slice(4, 8)), turned)),
        ("quaternion", "error", changed(None, (frame, slice(4, 8)), ROWS[frame, 4:] * rng.choice([0, 0.9, 1.5]))),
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


@pytest.mark.parametrize("quarter_turns", range(4))
def test_an_arkit_log_gives_an_upright_tool_however_the_phone_was_held(tmp_path, quarter_turns):
    camera = Y_UP * TURN * Rotation.from_euler("zx", (90 * quarter_turns, 180), degrees=True)
    matrices = np.concatenate([camera.as_matrix(), Y_UP.apply(ROWS[:, 1:4])[..., None]], 2).reshape(-1, 12)
    (episode,) = read(tmp_path, "# Created at 2019\n" + as_text(np.c_[1e14 + 1e9 * ROWS[:, 0], matrices], None, " ")).episodes
    assert_same_poses(episode, TAKE.moved(None, (0, 0, -0.1)))


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#####"])
def test_a_spreadsheets_error_is_not_taken_for_a_comment(tmp_path, error):
    rows = table_of(reach()).tolist()
    rows[5][0] = error
    (tmp_path / "take.csv").write_text(as_text(rows))
    with pytest.raises(UserError, match="line 7"):
        read_recording(tmp_path / "take.csv")
