"""The bridge over real sockets."""

import pickle
import stat
import time
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import zmq

import umilegs
from umilegs.configs.runtime import BridgeSettings, RunSettings, SafetySettings
from umilegs.errors import UserError
from umilegs.sim2real.bridge import protocol
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.keys import Keys, endpoint, read_keys, write_keys
from umilegs.sim2real.bridge.opening import bridge_maker
from umilegs.sim2real.bridge.server import PolicyServer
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


def converse(bridge, answer, seconds=1.0, is_last=True):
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
    if is_last:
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


def test_a_server_may_come_late_and_restart():
    with PolicyServer(advancing, address=ANY_PORT) as first:
        bridge = Bridge(first.address, None, BridgeSettings(), None)
    for _ in range(2):
        time.sleep(0.15)
        assert converse(bridge, lambda: time.sleep(0.001), 2.1, is_last=False)[1] == "the policy does not answer"
        used = bridge.chunks_used
        with PolicyServer(advancing, address=first.address) as server:
            assert converse(bridge, lambda: server.answer(0.005), 1.5, is_last=False)[1] is None
        assert bridge.chunks_used > used
        time.sleep(0.15)
        bridge.receive(9, Plan(0, HOME, 0, LIMITS))
    bridge.close()


class FailingCamera(Camera):
    """It says that its pictures are black for a while."""

    def __init__(self, from_s, until_s):
        super().__init__(0.17)
        self.from_s, self.until_s = from_s, until_s

    def problem(self, now_s):
        return "gives black pictures" if self.from_s <= now_s < self.until_s else super().problem(now_s)


@pytest.mark.parametrize("until_s", [1.0, 9.0])
def test_pictures_that_the_camera_distrusts_are_never_sent(until_s):
    seen, needs = [], umilegs.Needs((0,), (0.2, 0), 32)
    with PolicyServer(lambda now: advancing(seen.append(now)), needs, ANY_PORT) as server:
        bridge = Bridge(server.address, None, BridgeSettings(), FailingCamera(0.5, until_s))
        _, reason = converse(bridge, lambda: server.answer(0.003), 2.8)
    arrivals_s = np.concatenate([(each.pictures.mean((1, 2, 3)) - 50) / 50 + 0.17 for each in seen])
    assert not ((arrivals_s > 0.52) & (arrivals_s < until_s - 0.02)).any() and arrivals_s.min() < 0.5
    assert (reason, arrivals_s.max() > 2) == ((None, True) if until_s == 1 else ("the camera gives black pictures", False))


@pytest.mark.parametrize(
    ("address", "message"), [("192.0.2.1:1", "needs keys"), ("127.0.0.1:0", "no one server"), ("x", "no address")]
)
@pytest.mark.parametrize("is_umi", [False, True])
def test_a_bad_address_is_refused_before_anything_opens(address, message, is_umi):
    with pytest.raises(UserError, match=message):
        bridge_maker(address, None, RunSettings(camera="any", bridge=BridgeSettings(umi_poses="relative")), is_umi)


def test_a_bad_key_is_refused_before_anything_opens():
    write_keys(Path("keys"))
    with pytest.raises(UserError, match="no one server"):
        bridge_maker("*:8770", "keys/robot.key", RunSettings(), False)
    for content in (msgspec.json.encode(Keys(1, "robot", "#" * 40, "#" * 40)), b'{"x":' + b"[" * 10**6, b'{"side": "\xff"}'):
        Path("bad.key").write_bytes(content)
        with pytest.raises(UserError, match="not this side's key"):
            bridge_maker("127.0.0.1:8770", "bad.key", RunSettings(), False)


@pytest.mark.parametrize(("asked_n", "kept_n"), [(None, 30), (12, 12), (500, 30)])
def test_a_chunk_may_lower_the_force_limit_but_not_raise_it(asked_n, kept_n):
    with PolicyServer(lambda seen: replace(advancing(seen), force_limit_n=asked_n), address=ANY_PORT) as server:
        plan, _ = converse(bridge := Bridge(server.address, None, BridgeSettings(), None), lambda: server.answer(0.003), 0.5)
    assert bridge.chunks_used and plan.force_limit_n == kept_n


@pytest.mark.parametrize("asked_n", [0, -20, np.nan])
def test_a_chunk_whose_force_limit_cannot_be_kept_is_dropped(asked_n):
    with PolicyServer(lambda seen: replace(advancing(seen), force_limit_n=asked_n), address=ANY_PORT) as server:
        _, reason = converse(bridge := Bridge(server.address, None, BridgeSettings(), None), lambda: server.answer(0.001), 2.1)
    assert not bridge.chunks_used and "force" in reason


def test_a_reply_of_the_first_release_has_no_force_limit():
    reply = {"kind": "reply", "version": 1, "number": 1, "times_s": [0, 1], "tool_poses": [], "widths_m": [], "is_last": False}
    assert protocol.decode(msgspec.msgpack.encode(reply)).force_limit_n is None
