"""The bridge over real sockets."""

import pickle
import stat
from pathlib import Path

import msgspec
import numpy as np
import pytest
import zmq

import umilegs
from umilegs.configs.runtime import BridgeSettings, SafetySettings
from umilegs.errors import UserError
from umilegs.sim2real.bridge import protocol
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.keys import endpoint, read_keys
from umilegs.sim2real.bridge.server import PolicyServer
from umilegs.sim2real.bridge.umi_client import UmiBridge
from umilegs.sim2real.drivers.camera import Camera
from umilegs.sim2real.runtime.plan import History, Plan
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ

pytestmark = pytest.mark.usefixtures("elsewhere")
HOME, LIMITS, ANY_PORT = np.array([0.7, 0, 0.4, *LEVEL_TOOL_WXYZ]), SafetySettings(), "127.0.0.1:0"
TIMES_S = 0.05 * np.arange(16)


def advancing(seen):
    """0.1 m/s along the fingers."""
    poses = np.tile(np.eye(4), (16, 1, 1))
    poses[:, 2, 3] = 0.1 * TIMES_S
    return umilegs.Chunk(TIMES_S, poses, 0.05 * TIMES_S)


def converse(bridge, answer, seconds=1.0):
    """The tool drifts left at 0.05 m/s, and each picture's brightness says when it was taken."""
    plan, tool, reason = Plan(0, HOME, 0, LIMITS), History(0, HOME, 0), None
    bridge.begin(0, plan, tool)
    for now_s in np.arange(0, seconds, 0.01):
        tool.append(now_s, HOME + np.eye(7)[1] * 0.05 * now_s, 0.01)
        if bridge.camera and bridge.camera.is_due(now_s):
            bridge.camera.put(np.full((48, 64, 3), round(50 + 50 * (now_s - 0.17))).astype(np.uint8), now_s)
        if reason := bridge.update(now_s, plan, tool):
            break
        answer()
    bridge.close()
    return plan, reason


def test_observations_are_of_the_cameras_instant_and_chunks_start_from_there():
    seen, needs = [], umilegs.Needs((0.1, 0), (0.1, 0), 32)
    with PolicyServer(lambda now: advancing(seen.append(now)), needs, ANY_PORT) as server:
        plan, reason = converse(
            Bridge(server.address, None, BridgeSettings(blend_s=0.15), Camera(0.17)), lambda: server.answer(0.003)
        )
    last = seen[-1]
    assert reason is None and len(seen) >= 5 and last.pictures.shape == (2, 32, 32, 3) and 0.6 < last.time_s < 0.83
    assert last.pictures.mean((1, 2, 3)) == pytest.approx(50 + 50 * (last.time_s - np.array([0.1, 0])), abs=1.1)
    assert last.tool_poses_w[:, 1, 3] == pytest.approx(0.05 * (last.time_s - np.array([0.1, 0])))
    (pos_w,), _ = plan.at([1.3])
    instant_s = pos_w[1] / 0.05
    assert min(abs(instant_s - each.time_s) for each in seen[-2:]) < 1e-6
    assert (pos_w[0], plan.width_at(1.3)) == pytest.approx((0.7 + 0.1 * (1.3 - instant_s), 0.05 * (1.3 - instant_s)))


def test_no_request_and_no_policy_stops_the_server():
    answers = iter(
        [ZeroDivisionError, umilegs.Chunk([0, 1], np.eye(4), [0, 0]), umilegs.Chunk([0, 1], np.full((2, 4, 4), np.nan), [0, 0])]
    )

    def policy(seen):
        if (chunk := next(answers, None)) is ZeroDivisionError:
            raise chunk
        return chunk or advancing(seen)

    good = msgspec.to_builtins(
        protocol.Request(umilegs.Needs(), 0.0, HOME.tolist(), [HOME.tolist()] * 2, [0.0, 0.0], [], number=7)
    )
    requests = [pickle.dumps(print), b"", {"version": 2}, good | {"widths_m": []}, good | {"start_pose_w": [0] * 7}, *[good] * 4]
    with PolicyServer(policy, address=ANY_PORT) as server, zmq.Context.instance().socket(zmq.DEALER) as client:
        client.connect(server.address)
        replies = []
        for request in requests:
            client.send(request if isinstance(request, bytes) else msgspec.msgpack.encode(request))
            server.answer(5)
            replies.append(protocol.decode(client.recv()))
    assert [type(reply).__name__ for reply in replies] == ["Refusal"] * 8 + ["Reply"]
    assert "version 2" in replies[2].reason and "ZeroDivisionError" in replies[5].reason and "shapes" in replies[6].reason


@pytest.mark.parametrize(
    "address", ["0.0.0.0:1", "*:1", "192.0.2.1:1", "eth0:1", "127.0.0.1.example:1", "127.0.0.1:1;192.0.2.1:1"]
)
def test_only_loopback_goes_without_keys(address):
    with pytest.raises(UserError, match=r"needs keys|no address"):
        endpoint(address, may_leave_loopback=False)


def test_keys_let_in_their_own_robot_alone(umilegs_json):
    for folder in ("ours", "theirs"):
        umilegs_json("keys", folder)
    assert stat.S_IMODE(Path("ours/robot.key").stat().st_mode) == 0o600
    assert "never overwritten" in umilegs_json("keys", "ours", status=2)["error"]
    with pytest.raises(UserError, match=r"Pass the robot\.key"):
        read_keys("ours/policy.key", "robot")
    ours, calls = read_keys("ours/robot.key", "robot"), []
    stranger = msgspec.structs.replace(read_keys("theirs/robot.key", "robot"), peer=ours.peer)
    with PolicyServer(lambda seen: advancing(calls.append(1)), address=ANY_PORT, key="ours/policy.key") as server:
        for keys in (None, stranger, ours):
            assert not calls
            converse(Bridge(server.address, keys, BridgeSettings(), None), lambda: server.answer(0.005), 0.5)
    assert calls


class Harmful:
    def __reduce__(self):
        return Path.touch, (Path("harmed"),)


@pytest.mark.parametrize("kind", ["actions", "traceback", "harmful"])
def test_umis_detached_server_works_unchanged_and_cannot_run_code(kind):
    actions = np.c_[np.zeros((16, 2)), 0.1 * TIMES_S, np.tile([1, 0, 0, 0, 1, 0, 0.03], (16, 1))].astype(np.float32)
    reply, requests = {"actions": actions, "traceback": "Traceback\nKeyError: 'x'\n", "harmful": Harmful()}[kind], []

    def answer():
        if server.poll(2):
            requests.append(server.recv())
            server.send_pyobj(reply)

    with zmq.Context.instance().socket(zmq.REP) as server:
        port = server.bind_to_random_port("tcp://127.0.0.1")
        plan, reason = converse(UmiBridge(f"tcp://127.0.0.1:{port}", BridgeSettings(), Camera(0.17)), answer, 2.2)
    inputs = pickle.loads(requests[-1])
    assert {name.removeprefix("robot0_"): values.shape for name, values in inputs.items()} == {
        "camera0_rgb": (2, 3, 224, 224), "eef_pos": (2, 3), "eef_rot_axis_angle": (2, 6), "eef_rot_axis_angle_wrt_start": (2, 6),
        "gripper_width": (2, 1),
    }  # fmt: skip
    assert b"_core" not in requests[-1] and not Path("harmed").exists()
    if kind == "actions":
        assert reason is None and plan.pose_at(9)[0] == pytest.approx(0.775) and plan.width_at(9) == pytest.approx(0.03)
    else:
        assert ("KeyError" if kind == "traceback" else "not an array") in reason and plan.pose_at(9) == pytest.approx(HOME)
