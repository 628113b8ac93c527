"""UMI's detached policy server: its config, its poses, its answers, and the relay in front of it."""

import contextlib
import pickle
import subprocess
import sys
import threading
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest
import yaml
import zmq
from scipy.spatial.transform import Rotation
from test_bridge import ANY_PORT, HOME, TIMES_S, converse

from umilegs.configs.runtime import BridgeSettings, RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.bridge.keys import read_keys, write_keys
from umilegs.sim2real.bridge.opening import bridge_maker
from umilegs.sim2real.bridge.protocol import Request
from umilegs.sim2real.bridge.umi_answer import read_answer
from umilegs.sim2real.bridge.umi_client import chunk_of, umi_inputs
from umilegs.sim2real.bridge.umi_config import umi_policy
from umilegs.sim2real.bridge.umi_relay import UmiRelay
from umilegs.sim2real.drivers.camera import Camera
from umilegs.trajectories.images import as_jpeg
from umilegs.trajectories.poses import as_matrix, as_row

pytestmark = pytest.mark.usefixtures("elsewhere")


def moving_along(axis):
    """At 0.1 m/s."""
    return np.c_[np.outer(0.1 * TIMES_S, np.eye(3)[axis]), np.tile([1, 0, 0, 0, 1, 0, 0.03], (16, 1))].astype(np.float32)


def series(*shape, horizon=2, stride=3):
    return {"shape": list(shape), "horizon": horizon, "down_sample_steps": stride, "latency_steps": 0.0}


def config(poses="relative", action=None, **inputs):
    """Writes the parts of UMI's YAML that matter. An input of None is left out."""
    usual = {"camera0_rgb": series(3, 224, 224), "robot0_eef_pos": series(3), "robot0_gripper_width": series(1)}
    usual |= {"robot0_eef_rot_axis_angle": series(6), "robot0_eef_rot_axis_angle_wrt_start": series(6)}
    shapes = {"obs": {name: each for name, each in (usual | inputs).items() if each}, "action": action or series(10, horizon=16)}
    named = {"obs_pose_repr": poses, "action_pose_repr": "delta"} if poses else {}
    task = {"shape_meta": shapes, "pose_repr": dict(named), "dataset": {"pose_repr": named, "cache_dir": None}}
    Path("latest.yaml").write_text(yaml.safe_dump({"_target_": "a.workspace", "task": task}))
    return "latest.yaml"


def bridge_to(address, key=None, **settings):
    return bridge_maker(address, key, RunSettings(camera="any", bridge=BridgeSettings(**settings)), True)(Camera(0.17))


@contextlib.contextmanager
def repeating(step):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            step()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def umi_server(answer, address=ANY_PORT):
    """As UMI's is: REP, and one pickle each way."""
    requests = []

    def serve():
        if server.poll(10):
            requests.append(server.recv())
            server.send(pickle.dumps(answer, 4))

    with zmq.Context() as context, context.socket(zmq.REP) as server:
        server.linger = 0
        server.bind("tcp://" + address.removeprefix("tcp://"))
        with repeating(serve):
            yield server.last_endpoint.decode(), requests


def briefly():
    time.sleep(0.004)


@pytest.mark.parametrize(("poses", "axis"), [("relative", 2), ("rel", 1), (None, 1)])
def test_both_pose_forms_move_the_tool_as_they_were_trained_to(poses, axis):
    """Forward is the tool's z, and the y of UMI's world. The robot's is x, and its tool drifts left."""
    with umi_server(moving_along(axis)) as (address, requests):
        plan, reason = converse(bridge_to(address, umi_config=config(poses)), briefly, 2.2)
    assert reason is None and plan.pose_at(9)[[0, 2]] == pytest.approx([0.775, 0.4]) and plan.width_at(9) == pytest.approx(0.03)
    inputs = pickle.loads(requests[-1])
    assert inputs["robot0_eef_pos"] == pytest.approx(np.array([[0.0025, 0, 0], [0, 0, 0]]), abs=1e-6)
    assert b"_core" not in requests[-1] and inputs["camera0_rgb"].shape == (2, 3, 224, 224) and len(inputs) == 5


@pytest.mark.parametrize("heading_rad", [0, 2])
@pytest.mark.parametrize("poses", ["relative", "rel"])
def test_a_demonstration_comes_back_as_it_was_made_whichever_way_the_robot_faces(poses, heading_rad):
    rng, policy = np.random.default_rng(0), umi_policy(BridgeSettings(umi_config=config(poses, camera0_rgb=None)))
    start = as_matrix([0.1, 0.2, 0.3], Rotation.from_euler("x", -120, degrees=True))  # Along y, and dipping
    path = start @ as_matrix(rng.normal(0, 0.1, (17, 3)), Rotation.from_rotvec(rng.normal(0, 0.4, (17, 3))))
    if poses == "rel":
        taught = as_matrix(path[:, :3, 3] - path[1, :3, 3], path[:, :3, :3] @ path[1, :3, :3].T)
    else:
        taught = np.linalg.inv(path[1]) @ path
    rows = np.c_[taught[:, :3, 3], taught[:, :2, :3].reshape(-1, 6), np.zeros(17)]
    to_robot = as_matrix([3, -1, 0], Rotation.from_euler("z", heading_rad))
    path_w, start_w = to_robot @ path, to_robot @ start
    inputs = umi_inputs(Request(policy.needs, 0, as_row(start_w), as_row(path_w[:2]), [0, 0], [], number=1), policy)
    assert np.c_[inputs["robot0_eef_pos"], inputs["robot0_eef_rot_axis_angle"]] == pytest.approx(rows[:2, :9])
    assert path_w[1] @ chunk_of(rows[1:], policy, path_w[1], start_w).tool_poses == pytest.approx(path_w[1:])


def test_umis_own_inputs_and_actions_are_reproduced(outside_data):
    golden, policy = np.load(outside_data / "umi-golden/expected.npz"), umi_policy(BridgeSettings(umi_poses="relative"))
    jpegs = [as_jpeg(np.zeros((224, 224, 3), np.uint8))] * 2
    for sample, widths_m in enumerate(golden["gripper_width"]):
        rows = np.r_[golden["tcp_pose"][sample], golden["start_pose"][sample, None]].astype(float)
        poses = as_matrix(rows[:, :3], Rotation.from_rotvec(rows[:, 3:]))
        inputs = umi_inputs(
            Request(policy.needs, 0, as_row(poses[2]), as_row(poses[:2]), widths_m.ravel(), jpegs, number=1), policy
        )
        for name in inputs.keys() - {"camera0_rgb"}:
            assert inputs[name] == pytest.approx(golden[f"obs_{name}"][sample], abs=1e-5)
        taught = golden["dataset_action"][sample]
        assert chunk_of(taught, policy, poses[1], poses[2]).tool_poses[:, :3, 3] == pytest.approx(taught[:, :3], abs=1e-6)


def test_horizons_strides_and_picture_size_come_from_the_config():
    changes = {"camera0_rgb": series(3, 96, 96, horizon=1), "robot0_eef_pos": series(3, horizon=3, stride=6)}
    path = config("relative", series(10, horizon=16, stride=6), robot0_eef_rot_axis_angle_wrt_start=None, **changes)
    with umi_server(moving_along(2)) as (address, requests):
        plan, reason = converse(bridge_to(address, umi_config=path), briefly, 2.2)
    inputs = pickle.loads(requests[-1])
    assert {name.removeprefix("robot0_"): values.shape for name, values in inputs.items()} == {
        "camera0_rgb": (1, 3, 96, 96), "eef_pos": (3, 3), "eef_rot_axis_angle": (2, 6), "gripper_width": (2, 1)
    }  # fmt: skip
    assert inputs["robot0_eef_pos"][:, 0] == pytest.approx([0.01, 0.005, 0], abs=1e-6) and reason is None
    assert plan.pose_at(3.1)[0] - plan.pose_at(2.9)[0] == pytest.approx(0.01, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda: {}, "--bridge.umi-config.*--bridge.umi-poses"),
        (lambda: {"umi_poses": "abs"}, "`abs` poses"),
        (lambda: {"umi_config": config("abs")}, "`abs` poses"),
        (lambda: {"umi_config": config("delta")}, "`delta` poses"),
        (lambda: {"umi_config": config("rel"), "umi_poses": "relative"}, "not agree with bridge.umi_poses"),
        (lambda: {"umi_config": config(), "umi_pictures": 1}, "not agree with bridge.umi_pictures"),
        (lambda: {"umi_config": config(robot1_eef_pos=series(3))}, "needs robot1_eef_pos"),
        (lambda: {"umi_config": config(action=series(20))}, "one arm takes"),
        (lambda: {"umi_config": config(camera0_rgb=series(3, 240, 320))}, "camera0_rgb of shape"),
        (lambda: {"umi_config": config(camera0_rgb=series())}, "camera0_rgb of shape"),
        (lambda: {"umi_config": config(camera0_rgb=series(3, 1024, 1024))}, "than fit in a request"),
        (lambda: {"umi_config": config(camera0_rgb=series(3, 224, 224, stride=1))}, "--bridge.slowing 3 or more"),
        (lambda: {"umi_config": config(robot0_eef_pos=series(3, horizon=99))}, "cannot be met"),
        (lambda: {"umi_config": config(robot0_eef_pos=series(3, horizon="${eval:1}"))}, "not a UMI checkpoint's config"),
        (lambda: {"umi_config": "absent.yaml"}, "does not exist"),
    ],
)
def test_what_cannot_be_played_rightly_is_refused_by_name(settings, message):
    with pytest.raises(UserError, match=message):
        bridge_maker("127.0.0.1:8766", None, RunSettings(camera="any", bridge=BridgeSettings(**settings())), True)


def test_a_missing_camera_is_found_before_anything_opens():
    with pytest.raises(UserError, match="--camera"):
        bridge_maker("127.0.0.1:8766", None, RunSettings(bridge=BridgeSettings(umi_poses="rel")), True)


BAD_YAML = {
    "code": b"task: !!python/object/apply:os.mkdir [harmed]",
    "aliases": b"a0: &a0 {x: 1}\n" + b"".join(b"a%d: &a%d {<<: [*a%d, *a%d]}\n" % (n + 1, n + 1, n, n) for n in range(60)),
    "deep": b"[" * 500_000,
    "long": b"[" + b"1," * 400_000 + b"]",
    "base 60": b"task: 1" + b":1" * 200_000,
    "binary": bytes(range(256)),
    "escape": b'task: "\\UFFFFFFFF"',
    "list as key": b"{[1]: 2}",
    "empty": b"",
}


@pytest.mark.parametrize("kind", BAD_YAML)
def test_no_config_runs_code_or_blows_up(kind):
    Path("bad.yaml").write_bytes(BAD_YAML[kind])
    started_s = time.thread_time()
    with pytest.raises(UserError, match="not a UMI checkpoint's config"):
        umi_policy(BridgeSettings(umi_config="bad.yaml"))
    assert time.thread_time() - started_s < 10 and not Path("harmed").exists()


class Harmful:
    def __reduce__(self):
        return Path.touch, (Path("harmed"),)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("Traceback\nKeyError: 'x'\n", "is a refusal: KeyError"),
        (Harmful(), "not an array"),
        (moving_along(2).astype(object), "not an array"),
        (moving_along(2) + np.eye(10)[1] * 0.4, "are not `relative`"),
        (np.tile([0, 0, 0, 1, 0, 0, 0, 0, 1, 0.03], (16, 1)), "are not `relative`"),
        (np.tile(moving_along(2), 2), "one arm takes"),
        (moving_along(2)[:8], "another checkpoint"),
        (np.zeros((16, 10)), "no rotations"),
        (moving_along(2) * np.r_[np.ones(9), np.nan], "malformed"),
    ],
)
def test_a_bad_answer_moves_nothing_and_is_named(answer, message):
    with umi_server(answer) as (address, _):
        plan, reason = converse(bridge_to(address, umi_config=config()), briefly, 2.2)
    assert message in reason and plan.pose_at(9) == pytest.approx(HOME) and not Path("harmed").exists()


@pytest.mark.parametrize("version", [3, 4, 5])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "f8", "f2"])
@pytest.mark.parametrize("order", "CF")
def test_any_servers_array_is_read_without_unpickling(version, dtype, order):
    actions = np.asarray(np.random.default_rng(0).normal(size=(16, 10)), dtype, order)
    content = pickle.dumps(actions, version)
    assert np.array_equal(read_answer(content), actions)
    if version == 3:  # As NumPy 1 names it
        assert np.array_equal(read_answer(content.replace(b"numpy._core", b"numpy.core")), actions)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_damaged_answer_is_only_ever_refused():
    rng, refused = np.random.default_rng(0), 0
    for version in rng.integers(3, 6, 3000):
        content = np.frombuffer(pickle.dumps(moving_along(0)[:2], version), np.uint8).copy()
        content[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        try:
            assert isinstance(read_answer(content.tobytes()), np.ndarray | str)
        except UserError:
            refused += 1
    assert refused > 1000


def test_the_relay_lets_its_own_robot_alone_reach_the_server():
    for pair in ("ours", "theirs"):
        write_keys(Path(pair))
    ours = read_keys("ours/robot.key", "robot")
    stranger = msgspec.structs.replace(read_keys("theirs/robot.key", "robot"), peer=ours.peer)
    Path("stranger.key").write_bytes(msgspec.json.encode(stranger))
    with umi_server(moving_along(2)) as (address, requests):
        command = [sys.executable, "-c", "from umilegs.cli.main import main; main()", "policy", "relay", address]
        options = ["--address", ANY_PORT, "--key", "ours/policy.key"]
        with subprocess.Popen(command + options, stderr=subprocess.PIPE, text=True) as relay:
            try:
                front = relay.stderr.readline().removeprefix("Serving on ").strip()
                for key in (None, "stranger.key", "ours/robot.key"):
                    assert not requests
                    plan, reason = converse(bridge_to(front, key, umi_poses="relative"), briefly, 2.2)
            finally:
                relay.kill()
    assert reason is None and plan.pose_at(9)[0] == pytest.approx(0.775)


def test_the_relay_outlives_its_server_and_passes_on_no_odd_envelope():
    with umi_server("") as (address, _):
        pass
    with UmiRelay(address, ANY_PORT, None) as relay, repeating(lambda: relay.answer(0.01)):
        for _ in range(2):
            with umi_server(moving_along(2), address) as (_, requests), zmq.Context.instance().socket(zmq.DEALER) as odd:
                odd.linger = 0
                odd.connect(relay.address)
                for frames in ([b"odd"], [b"", b"odd", b"odd"], [b"", b"", b"odd"], [b"1", b"", b"odd", b"odd"]):
                    odd.send_multipart(frames)
                    time.sleep(0.05)
                assert converse(bridge_to(relay.address, umi_poses="relative"), briefly, 2.2)[1] is None
            assert b"odd" not in requests


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("127.0.0.1:8766 --address 192.0.2.1:1", "needs keys"), ("192.0.2.1:8766", "server's own computer")],
)
def test_the_relay_leaves_loopback_only_at_its_front_and_with_keys(umilegs_json, arguments, message):
    assert message in umilegs_json("policy", "relay", *arguments.split(), status=2)["error"]
