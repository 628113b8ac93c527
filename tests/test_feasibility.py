from pathlib import Path

import numpy as np
import pytest
from takes import HEADER, as_text, reach, table_of, through

from umilegs.errors import UserError
from umilegs.sim2real.feasibility import failure_of
from umilegs.sim2real.scene import Obstacles, read_scene
from umilegs.wbc.figures import Trial

pytestmark = pytest.mark.usefixtures("elsewhere")
REST = (0, 0, 0.3, 0, 0.3, 0)


def save(episodes, task="reach"):
    rows = [[*row, str(number), task] for number, episode in enumerate(episodes) for row in table_of(episode)]
    Path("takes.csv").write_text(as_text(rows, [*HEADER, "episode", "task"]))


def test_it_says_whether_when_and_why(umilegs_json):
    shaking = [(0.2, 0, side, 0.3, 0, 0.3, 0) for side in (0.2, -0.2) * 3]
    planted = {
        None: reach(),
        "out of reach": through(REST, (1, *REST), (4, 0, 0, 1.4, 0, 0, 0)),
        "too fast": through(REST, (2, *REST), *shaking, (5, *REST)),
        "obstacle": through(REST, (2, *REST), (2, 0, 0, -0.2, 0, 1, 0)),
    }
    save(planted.values(), "<script>alert(1)</script>")
    before = Path("takes.csv").read_bytes()
    report = umilegs_json("data", "feasible", "takes.csv")
    assert [result["cause"] for result in report["results"]] == list(planted)
    assert [result["time_s"] for result in report["results"][1:3]] == pytest.approx([3.3, 2.1], abs=0.4)

    tracking = np.load("takes.csv.feasibility.npz")
    errors_m = np.split(tracking["position_error_m"], tracking["episode_ends"][:-1])
    assert [len(errors) for errors in errors_m] == [len(episode.times_s) for episode in planted.values()]
    assert errors_m[0].max() < 0.03 and errors_m[1][:100].max() < 0.03 and errors_m[1][-1] > 0.2
    assert tracking["feasible"].tolist() == [True, False, False, False]
    page = Path(report["report"]).read_text()
    assert page.count("<svg") == 4 and "<script" not in page and Path("takes.csv").read_bytes() == before


def test_a_load_that_is_too_heavy_gets_the_blame(umilegs_json):
    save([reach()])
    light, heavy = (umilegs_json("data", "feasible", "takes.csv", "--load", kg)["results"][0] for kg in ("0.3", "6"))
    assert light["feasible"] and heavy["cause"] == "too hard" and "6 kg held" in heavy["detail"]


def test_a_stance_is_found_that_clears_the_scene_unless_none_does(umilegs_json):
    Path("scene.toml").write_text(
        '[[boxes]]\nname = "the bin"\ncentre = [-0.75, 0.2, 0.2]\nsize = [0.6, 0.3, 0.4]\n'
        "[[boxes]]\ncentre = [-1, 5, 0.2]\nsize = [1.6, 3, 0.4]\n"
    )
    take = through((0, 0, 0.5, 0, 0.3, 0), (1.5, 0.1, 0, 0.55, 0, 0.3, 0))
    save([take, take.moved(None, (0, 5, 0)), take.moved(None, (0, -5, 0))])
    beside, walled_in, free = umilegs_json("data", "feasible", "takes.csv", "--scene", "scene.toml")["results"]
    assert beside["feasible"] and "hit the bin" in beside["avoided"]
    assert beside["stance"]["aslant_rad"] > 0 and beside["placement"]["y_m"] < -0.1
    assert (walled_in["cause"], walled_in["time_s"]) == ("obstacle", 0)
    assert free["feasible"] and not any(free["stance"].values())


@pytest.mark.parametrize("name", ["wall.toml", "wall.json", "wall.npy", "wall.xyz", "wall.ply"])
def test_boxes_tables_and_points_are_met_where_they_stand(robot, name):
    y, z = np.meshgrid(np.arange(-0.3, 0.3, 0.01), np.arange(0, 0.4, 0.01))
    points = np.r_[np.c_[np.ones(y.size), y.ravel(), z.ravel()], [[0, 0, 0], [np.nan] * 3]]
    Path("wall.toml").write_text("[table]\ncentre = [1.3, 0]\nsize = [2, 0.6]\nheight = 0.35\nyaw_deg = 90")
    Path("wall.json").write_text('{"boxes": [{"centre": [1.1, 0, 0.2], "size": [0.2, 1, 0.4]}]}')
    np.save("wall.npy", points)
    np.savetxt("wall.xyz", points)
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(points)}\n" + "".join(
        f"property float {a}\n" for a in "xyz"
    )
    Path("wall.ply").write_bytes(f"{header}end_header\n".encode() + points.astype("<f4").tobytes())
    arm_up = [*robot.default_pose[:12], 0, 1.0, 2.0, 0, 0, 0]
    advancing = np.array([[x, 0, 0.33, 1, 0, 0, 0, *arm_up] for x in np.arange(0, 1, 0.01)])
    tick, what = Obstacles(robot, read_scene(Path(name)), advancing[:, :3], 0.02).first_hit(advancing, 0)
    assert what.startswith(("head hit", "lidar hit")) and tick / 100 == pytest.approx(1 - 0.335, abs=0.025)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.toml", "[table]\ncenter = [0, 0]", "unknown field `center`"),
        ("s.toml", "[[boxes]]\ncentre = [0, 0, nan]\nsize = [1, 1, 1]", r"boxes\[0\].centre"),
        ("s.toml", "format = 9", "scene format 9"),
        ("s.ply", "ply\nformat", "cut short"),
        ("s.xyz", "", "no scene"),
        ("s.xyz", "0 0 0\n900 0 500", "in metres"),
    ],
)
def test_a_bad_scene_is_refused(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(UserError, match=message):
        read_scene(Path(name))


def test_a_deeply_nested_scene_is_refused_without_a_traceback(umilegs_json):
    Path("take.csv").write_text(as_text(table_of(reach())))
    Path("s.toml").write_text("boxes = " + "[" * 5000)
    assert "nested too deeply" in umilegs_json("data", "feasible", "take.csv", "--scene", "s.toml", status=2)["error"]


def test_hitting_the_body_or_giving_way_to_it_is_a_self_collision(robot):
    """The bundled controller steps out of the way of any slow motion, so these trials are made up."""
    ticks, standing = np.zeros((50, 6)), np.tile([0, 0, 0.3, 1, 0, 0, 0, *robot.default_pose], (50, 1))
    near, far = (through((x, 0, 0.32, 0, 0, 0), (1, x, 0, 0.32, 0, 0, 0)) for x in (0.55, 1.5))
    assert failure_of(robot, near, Trial(ticks, None, standing)) is None
    ticks[20:, 0] = 0.1
    trials = [(near, None), (far, None), (far, "fingers hit head")]
    failures = [failure_of(robot, episode, Trial(ticks, ending, standing)) for episode, ending in trials]
    assert [(f.cause, f.time_s) for f in failures] == [("self-collision", 0.4), ("out of reach", 0.4), ("self-collision", 0.4)]
