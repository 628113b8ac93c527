"""No message can delay a tick, or fill either side's memory."""

import contextlib
import itertools
import socket
import time

import msgspec
import numpy as np
import pytest
import zmq
from test_bridge import ANY_PORT, HOME, LIMITS, advancing, converse

import umilegs
from umilegs.configs.robot import TICK_S
from umilegs.configs.runtime import BridgeSettings, RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.bridge import link, protocol
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.connections import MAX_CONNECTIONS
from umilegs.sim2real.bridge.opening import bridge_maker
from umilegs.sim2real.bridge.server import PolicyServer
from umilegs.sim2real.drivers.camera import Camera
from umilegs.sim2real.runtime.plan import History, Plan

MAX_CPU_S = 0.1  # Many times what the worst case takes, and a fraction of what an unbounded one would
NOISE = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
DOUBLING_PICKLE = b"\x80\x04})" + b"2\x86" * 40 + b"Ns."  # A tuple of 2 ** 40 leaves, hashed as a key


def packed(kind, number, **fields):
    return msgspec.msgpack.encode({"version": 1, "kind": kind, "number": number} | fields)


def still(number, points=256, poses=256):
    times_s = np.linspace(0, 4, points).tolist()
    return packed("reply", number, times_s=times_s, tool_poses=[[0, 0, 0, 1, 0, 0, 0]] * poses, widths_m=[0] * points)


def wanting(number, pictures, pixels):
    return packed("want", number, needs={"picture_ages_s": [0] * pictures, "pixels": pixels})


# For a request's number: the messages that answer it, and words of the reason to hold.
ANSWERS = {
    "nested msgpack": (lambda _: [[b"\x81\xa1x" + b"\x91" * 65_000 + b"\0"]] * 4, "malformed"),
    "wide msgpack": (lambda _: [[msgspec.msgpack.encode({"x": [[]] * 65_000, "version": 1})]] * 4, "malformed"),
    "8,000 poses": (lambda number: [[still(number, 2, 8000)]] * 4, "malformed"),
    "long refusal": (lambda number: [[packed("refusal", number, reason="\x1b" * 65_000)]] * 4, "refusal: ???"),
    "200,000 frames": (lambda _: [[b""] * 200_000], "more than the robot can take"),
    "oversized": (lambda _: [[bytes(2**20)]], "does not answer"),
    "large want": (lambda number: [[wanting(number, 16, 1024)]], "fewer pictures"),
}
UMI_ANSWERS = {
    "doubling pickle": DOUBLING_PICKLE,
    "long pickle": b"\x80\x04" + b"N0" * 32_000,
    "huge memo": b"Nr\xff\xff\xff\x7f.",
}


@pytest.fixture
def server():
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.linger = 0
        router.bind(f"tcp://{ANY_PORT}")
        yield router


def drive(bridge, answer, seconds=2.1):
    """The last reason to hold, and the most CPU time and the most chunks of one update."""
    plan, tool, cpu_s, chunks = Plan(0, HOME, 0, LIMITS), History(0, HOME, 0), [], []
    bridge.begin(0, plan, tool)
    with contextlib.closing(bridge):
        for now_s in np.arange(0, seconds, TICK_S):
            if bridge.camera and bridge.camera.is_due(now_s):
                bridge.camera.put(np.roll(NOISE, len(cpu_s)), now_s)
            used, started_s = bridge.chunks_used, time.thread_time()
            reason = bridge.update(now_s, plan, tool)
            cpu_s.append(time.thread_time() - started_s)
            chunks.append(bridge.chunks_used - used)
            answer()
    return reason, max(cpu_s), max(chunks)


def answering(server, messages_for):
    def answer():
        if server.poll(5):
            robot, *request = server.recv_multipart()
            for frames in messages_for(request):
                server.send_multipart([robot, *frames])

    return answer


def plain_bridge(server, camera=None):
    return Bridge(server.last_endpoint.decode(), None, BridgeSettings(), camera)


@pytest.mark.parametrize("kind", ANSWERS)
def test_no_answer_delays_a_tick(server, kind):
    messages_for, words = ANSWERS[kind]
    count = itertools.count()
    answer = answering(server, lambda request: messages_for(protocol.decode(request[0]).number) if next(count) < 3 else [])
    reason, cpu_s, chunks = drive(plain_bridge(server, Camera(0)), answer)
    assert words in reason and len(reason) < 600 and cpu_s < MAX_CPU_S and chunks == 0


@pytest.mark.parametrize("kind", UMI_ANSWERS)
def test_no_pickle_delays_a_tick(server, kind):
    settings = RunSettings(camera="any", bridge=BridgeSettings(umi_poses="relative"))
    bridge = bridge_maker(server.last_endpoint.decode(), None, settings, True)(Camera(0))
    reason, cpu_s, _ = drive(bridge, answering(server, lambda request: [[request[0], b"", UMI_ANSWERS[kind]]]))
    assert "not an array" in reason and cpu_s < MAX_CPU_S


def test_a_burst_of_valid_replies_costs_one_blend_a_tick(server):
    numbers = []

    def hoard(request):
        numbers.append(protocol.decode(request[0]).number)
        return [[still(number, 16, 16)] for number in numbers for _ in range(10)] if len(numbers) % 12 == 0 else []

    reason, cpu_s, chunks = drive(plain_bridge(server), answering(server, hoard))
    assert reason is None and cpu_s < MAX_CPU_S and chunks == 1


def test_wants_do_not_raise_the_rate_of_requests(server):
    numbers = []

    def want(request):
        numbers.append(protocol.decode(request[0]).number)
        return [[wanting(numbers[-1], 0, 16 + len(numbers))]]

    drive(plain_bridge(server), answering(server, want), 2)
    assert 5 < len(numbers) <= 2 * BridgeSettings().rate_hz + 2


def test_a_policy_that_needs_too_many_pixels_is_told_at_once():
    with pytest.raises(UserError, match="fewer pictures"):
        umilegs.Needs(picture_ages_s=(0.1, 0.05, 0), pixels=1024)


def greet(tcp, kind):
    """In ZMTP 3 with no security, since ZeroMQ itself will not send a message that has no end."""
    ready = b"\x05READY\x0bSocket-Type" + len(kind).to_bytes(4) + kind
    tcp.settimeout(30)
    tcp.sendall(b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0"))
    heard = b""
    while b"READY" not in heard:
        heard += tcp.recv(1000) or pytest.fail("no greeting")
    tcp.sendall(bytes([4, len(ready)]) + ready)


def bytes_until_cut(tcp, piece, max_bytes):
    for sent_bytes in range(0, max_bytes, len(piece)):
        try:
            tcp.sendall(piece)
        except ConnectionError:
            return sent_bytes
        time.sleep(0.001)
    return max_bytes


@pytest.mark.parametrize("frame", [b"\x01\x00", b"\x01\xfe" + bytes(254)], ids=["empty", "full"])
def test_an_endless_message_is_cut_even_while_the_robot_holds(frame):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        bridge = Bridge(f"tcp://127.0.0.1:{listener.getsockname()[1]}", None, BridgeSettings(), None)
        with contextlib.closing(bridge), listener.accept()[0] as tcp:
            greet(tcp, b"ROUTER")
            assert link.MAX_ANSWER_BACKLOG_BYTES / 2 < bytes_until_cut(tcp, frame * (2**14 // len(frame)), 2**24) < 2**24
            listener.settimeout(0.5)
            with pytest.raises(TimeoutError):  # Each new connection could leave as much again
                listener.accept()
            assert bridge.link.is_flooded
            bridge.begin(0, Plan(0, HOME, 0, LIMITS), History(0, HOME, 0))
            listener.settimeout(30)
            listener.accept()[0].close()


def test_the_server_cuts_an_endless_message_and_skips_a_long_one():
    with PolicyServer(advancing, address=ANY_PORT) as server:
        address = ("127.0.0.1", int(server.address.rpartition(":")[2]))
        with socket.create_connection(address) as endless, socket.create_connection(address) as long:
            for tcp in (endless, long):
                greet(tcp, b"DEALER")
            server.answer(0.1)
            assert link.MAX_REQUEST_BACKLOG_BYTES / 2 < bytes_until_cut(endless, (b"\x01\xfe" + bytes(254)) * 2**9, 2**27) < 2**27
            long.sendall(b"\x01\x00" * 200_000 + b"\0\0")
            assert server.newest_requests(5) == {}
            assert converse(Bridge(server.address, None, BridgeSettings(), None), lambda: server.answer(0.003), 2.2)[1] is None


def test_a_long_run_of_ordinary_messages_is_never_cut():
    with PolicyServer(advancing, address=ANY_PORT) as server, contextlib.closing(link.Dialler(server.address, None)) as robot:
        assert robot.is_ready(zmq.POLLOUT, 5)
        for _ in range(3 * link.MAX_REQUEST_BACKLOG_BYTES // 2**18):
            robot.send([bytes(2**18)])
            (identity,) = server.newest_requests(5)
            server.socket.send_multipart([identity, bytes(2**15)])
            assert robot.is_ready(zmq.POLLIN, 5) and len(robot.answers()) == 1
            time.sleep(0.001)
        assert not robot.is_down


def test_idle_connections_cannot_crowd_out_a_robot():
    with PolicyServer(advancing, address=ANY_PORT) as server, contextlib.ExitStack() as stack:
        bridge = Bridge(server.address, None, BridgeSettings(), None)
        converse(bridge, lambda: server.answer(0.005), is_last=False)
        address, first_link = ("127.0.0.1", int(server.address.rpartition(":")[2])), bridge.link
        idle = [stack.enter_context(socket.create_connection(address, 10)) for _ in range(3 * MAX_CONNECTIONS)]
        for tcp in idle[: 2 * MAX_CONNECTIONS]:
            while tcp.recv(100):  # Until it is cut
                pass
        assert converse(bridge, lambda: server.answer(0.003), 2.2)[1] is None and bridge.link is first_link


def test_a_flood_of_requests_is_answered_at_a_bounded_rate():
    calls = []
    request = protocol.Request(umilegs.Needs(), 0.0, HOME.tolist(), [HOME.tolist()] * 2, [0.0, 0.0], [], number=7)
    with PolicyServer(lambda seen: advancing(calls.append(1)), address=ANY_PORT) as server:
        with contextlib.closing(link.Dialler(server.address, None)) as robot:
            started_s = time.monotonic()
            for _ in itertools.islice(link.rounds(), 30):
                for _ in range(100):
                    robot.send([protocol.encode(request)])
                server.answer(0.1)
        assert 0 < len(calls) <= 1 + (time.monotonic() - started_s) / link.MIN_ROUND_S
