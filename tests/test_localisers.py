"""The phone's and Motive's packets, against other decoders, real captures and real sockets."""

import asyncio
import base64
import contextlib
import http.client
import itertools
import json
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import aiohttp
import natnet as reference
import numpy as np
import pytest
import socketio
from aiohttp import web
from floods import FLOODS
from natnet.packet_buffer import PacketBuffer

from umilegs.configs.runtime import PAPER_PHONE, LocaliserSettings
from umilegs.sim2real.localisers import budget, iphone, natnet, natnet_packets
from umilegs.sim2real.localisers.feed import ClockMap, PoseFeed
from umilegs.sim2real.localisers.locator import base_in_marker
from umilegs.sim2real.simulation import senders
from umilegs.sim2real.simulation.senders import free_port, iphone_update, natnet_frame

POSE = np.array([1, 2, 3, 0.5, 0.1, -0.7, 0.5])
POLLING = "/socket.io/?EIO=4&transport=polling"


def moved(number):
    return POSE + np.eye(7)[0] * number * 1e-3


def until(is_done):
    deadline_s = time.monotonic() + 30
    while not (result := is_done()):
        assert time.monotonic() < deadline_s
        time.sleep(0.01)
    return result


def on_loopback(port, peer="127.0.0.1", **settings):
    return LocaliserSettings(address="127.0.0.1", peer=peer, port=port, **settings)


def reference_frame(content, version):
    return reference.DataFrame.read_from_buffer(PacketBuffer(content[4:]), reference.Version(*version))


def assert_as_reference(content, version):
    frame = reference_frame(content, version)
    for body in frame.rigid_bodies:
        decoded = natnet_packets.decode_frame(content, version, body.id_num)
        assert (decoded.pose is not None) == body.tracking_valid and not decoded.is_edit_mode
        assert decoded.bodies == [each.id_num for each in frame.rigid_bodies]
        if body.tracking_valid:
            assert (decoded.stamp_s, *decoded.pose) == (frame.suffix.timestamp, *body.pos, body.rot[3], *body.rot[:3])
    return len(frame.rigid_bodies)


@pytest.fixture
def real_info(outside_data):
    return (outside_data / "natnet3/serverinfo_packet_v3.bin").read_bytes()


@pytest.fixture
def real_frames(outside_data):
    """Of rigid body 2, live at 120 Hz."""
    capture, at, frames = (outside_data / "natnet3/raw/traffic.pcapng").read_bytes(), 0, []
    while at < len(capture):
        kind, size = struct.unpack_from("<II", capture, at)
        datagram = capture[at + 28 + 42 : at + 28 + struct.unpack_from("<I", capture, at + 20)[0]] if kind == 6 else b""
        frames += [datagram] * (natnet_packets.payload_of(datagram, natnet_packets.FRAME) is not None)
        at += size
    return frames


def heard(packets, body=2):
    """The numbers of the packets that gave a pose, and the last problem. They come at 120 Hz, and None is a missing one."""
    stream, numbers = natnet.Stream(body, feed := PoseFeed()), []
    for number, content in enumerate(packets):
        if content:
            stream.hear(content, number / 120)
        numbers += [number] * len(feed.take())
    return numbers, feed.problem


def test_real_natnet_traffic_decodes(outside_data, real_info, real_frames):
    assert natnet_packets.decode_info(real_info) == natnet_packets.ServerInfo((3, 0), 1511, "239.255.42.99")
    frames = [path.read_bytes() for path in (outside_data / "natnet3").glob("mocapframe*")] + real_frames
    assert len(frames) == 2 + 518 and all(assert_as_reference(frame, (3, 0)) for frame in frames)
    assert heard([real_info, *real_frames]) == (list(range(1, 519)), "")


def test_natnet_4_and_the_tracking_flag():
    assert assert_as_reference(natnet_frame(12.5, POSE), (4, 1)) and assert_as_reference(natnet_frame(1, POSE, 1, False), (4, 1))
    assert natnet_packets.decode_frame(natnet_frame(12.5, POSE, body=2), (4, 1), 1).pose is None


@pytest.mark.parametrize(("motive", "version"), [("1.5.0", "2.5"), ("1.7.2", "2.7"), ("1.9.0", "2.9")])
def test_a_real_natnet_2_server_is_refused_by_name(outside_data, real_frames, motive, version):
    numbers, problem = heard([(outside_data / f"natnet2/frame-motive-{motive}-000.bin").read_bytes(), *real_frames[:9]])
    assert not numbers and problem.startswith(f"speaks NatNet {version},")


def test_each_fault_of_a_real_stream_has_its_own_words(real_info, real_frames):
    frame = real_frames[0]
    (body,) = reference_frame(frame, (3, 0)).rigid_bodies
    flags_at = frame.index(struct.pack("<4ff", *body.rot, body.marker_error)) + 20
    untracked = frame[:flags_at] + bytes(2) + frame[flags_at + 2 :]
    assert not reference_frame(untracked, (3, 0)).rigid_bodies[0].tracking_valid
    for packets, body, words in [
        ([real_info, frame], 1, "streams no rigid body 1, only 2."),
        ([real_info, untracked], 2, "is not tracking rigid body 2."),
        ([real_info[:264] + bytes([4, 1]) + real_info[266:], frame], 2, "sends frames that are not those of NatNet 4.1"),
        ([real_info[:264] + bytes([5, 0]) + real_info[266:], frame], 2, "speaks NatNet 5.0"),
        ([frame], 2, "streams frames, but does not answer on its command port"),
    ]:
        numbers, problem = heard(packets, body)
        assert not numbers and problem.startswith(words)


def test_a_take_that_motive_flags_gives_no_pose_until_it_is_live_again(real_info, real_frames):
    flagged = [frame[:-6] + b"\x04" + frame[-5:] for frame in real_frames[:200]]
    assert reference_frame(flagged[0], (3, 0)).suffix.param == 4
    assert heard([real_info, *flagged]) == ([], "is playing a recorded take. Switch Motive from Edit to Live")
    assert heard([real_info, *flagged, *real_frames[200:]]) == (list(range(201, 519)), "")


@pytest.mark.parametrize("frames", [1, 12, 518])
def test_a_take_that_loops_or_pauses_is_dropped_without_the_flag(real_info, real_frames, frames):
    numbers, problem = heard([real_info, *real_frames[:frames] * (2000 // frames)])
    assert numbers == list(range(1, frames + 1)) and problem.startswith("is playing a recorded take")


def test_live_tracking_is_believed_after_disorder_a_take_or_a_restart(real_info, real_frames):
    swapped = [real_info, *real_frames[:50], real_frames[51], real_frames[50], *real_frames[52:100]]
    assert heard(swapped) == ([*range(1, 52), *range(53, 101)], "")
    with_a_take = [real_info, *real_frames[200:250], *real_frames[:200], *real_frames[450:]]
    assert heard(with_a_take) == ([*range(1, 51), *range(251, 319)], "")
    assert heard([real_info, *real_frames[400:450], *[None] * 1200, *real_frames[:50]]) == (
        [*range(1, 51), *range(1251, 1301)],
        "",
    )


def test_a_frames_counts_are_bounded():
    def frame(marker_sets):
        lists = struct.pack("<I", marker_sets) + bytes(5 * min(marker_sets, 12_000) + 8)
        return natnet_packets.packet(natnet_packets.FRAME, bytes(4) + lists + bytes(62))

    decoded = [natnet_packets.decode_frame(frame(count), (3, 0), 1) for count in (1000, 1001, 2**32 - 1)]
    assert decoded[0].bodies == [] and decoded[1:] == [None, None]


def test_the_phones_matrix_is_column_major():
    columns = [0, 1, 0, 0, -1, 0, 0, 0, 0, 0, 1, 0, 4, 5, 6, 1]
    stamp_s, pose = iphone.decode(base64.b64encode(struct.pack("<16fd", *columns, 7.5)).decode())
    assert (stamp_s, *pose) == pytest.approx((7.5, 4, 5, 6, 0.5**0.5, 0, 0, 0.5**0.5))


def test_the_default_mount_is_the_papers():
    base_in_camera = base_in_marker(PAPER_PHONE)
    expected = [[0, 1, 0, 0.036827], [0.5, 0, 0.8660254, -0.08479177], [0.8660254, 0, -0.5, 0.17114034]]
    np.testing.assert_allclose(base_in_camera[:3], expected, atol=1e-4)


def test_mangled_packets_never_raise_or_give_a_bad_pose():
    rng, feed = np.random.default_rng(0), PoseFeed()

    def mangled(content):
        content = np.frombuffer(content, np.uint8).copy()
        content[rng.integers(len(content), size=rng.integers(1, 5))] = rng.choice([0, 127, 255, rng.integers(256)])
        return content.tobytes()[: rng.integers(len(content)) if rng.random() < 0.2 else None]

    for number in range(2000):
        frame, update = mangled(natnet_frame(number, POSE)), mangled(base64.b64decode(iphone_update(number, POSE)))
        natnet_packets.decode_info(frame)
        if (decoded := natnet_packets.decode_frame(frame, (3 + number % 2, 1), 1)) and decoded.pose is not None:
            feed.put(decoded.stamp_s, decoded.pose, 2 * number)
        if decoded := iphone.decode(base64.b64encode(update).decode()):
            feed.put(*decoded, 2 * number)
    poses = np.array([fix.pose for fix in feed.take()])
    assert len(poses) > 50 and np.isfinite(poses).all() and abs(np.linalg.norm(poses[:, 3:], axis=1) - 1).max() < 0.01
    assert all(iphone.decode(junk) is None for junk in (None, 5, {}, "é", "", "AAAA"))


@pytest.mark.parametrize("drift", [-1e-4, 1e-4])
def test_a_senders_clock_is_mapped_through_jitter_drift_and_a_restart(drift):
    rng, clock, errors_s = np.random.default_rng(0), ClockMap(), []
    for sent_s in np.arange(0, 600, 1 / 60):
        if not 300 < sent_s < 302:
            mapped_s = clock((5000 if sent_s < 301 else -300) + sent_s * (1 + drift), sent_s + rng.exponential(0.005))
            errors_s += [mapped_s - sent_s] * bool(sent_s % 301 > 3)
    assert abs(np.array(errors_s)).max() < 0.001
    assert clock(1, 600) is None


@pytest.mark.parametrize("live", [0, 60])
def test_a_backlog_keeps_its_times(live):
    """Whether it is the first thing heard, or follows a long stall and is taken a piece at a time."""
    feed, sent_s, fixes = PoseFeed(), np.arange(live + 400) / 60, []
    for number, time_s in enumerate(sent_s):
        feed.put(5000 + time_s, moved(number), time_s if number < live else sent_s[-1])
        fixes += feed.take() if live else []
    assert [fix.time_s for fix in fixes + feed.take()] == pytest.approx(sent_s, abs=1e-6)


def test_a_frozen_or_impossible_pose_is_named_until_a_good_one_comes():
    feed, problems = PoseFeed(), []
    for number, pose in enumerate([POSE, POSE, POSE * np.nan, moved(1)]):
        feed.put(number, pose, number)
        problems.append(feed.problem[:12])
    assert problems == ["", "repeats one ", "sends poses ", ""] and len(feed.take()) == 2


def send_until(send, is_done):
    numbers = itertools.count()
    until(lambda: (send(time.monotonic() + 1000, moved(next(numbers))), is_done())[1])


@pytest.mark.parametrize(
    ("module", "sender"), [(iphone, senders.iphone), (iphone, lambda port: senders.iphone(port, False)), (natnet, senders.motive)]
)
def test_a_localiser_is_heard_and_heard_again_by_the_next_run(module, sender):
    with sender(port := free_port()) as send:
        for _ in range(2):
            with module.listening(on_loopback(port)) as feed:
                fixes = []
                send_until(send, lambda: fixes.extend(feed.take()) or len(fixes) > 30)  # noqa: B023
            assert fixes[-1].pose[1:3] == pytest.approx(POSE[1:3]) and abs(fixes[-1].pose[3:] @ POSE[3:]) == pytest.approx(1)
            assert fixes[-1].time_s == pytest.approx(time.monotonic(), abs=10) and feed.problem == ""


@pytest.mark.parametrize("transports", [["polling"], ["websocket"], ["polling", "websocket"]])
def test_the_reference_client_is_heard_with_the_apps_origin(transports):
    async def converse():
        async with aiohttp.ClientSession() as http:
            client = socketio.AsyncClient(handle_sigint=False, http_session=http)
            await client.connect(
                f"http://127.0.0.1:{port}", {"Origin": f"ws://127.0.0.1:{port}"}, None, transports, wait_timeout=30
            )
            for number in range(40):
                await client.emit("update", iphone_update(number / 60, moved(number)))
            await asyncio.to_thread(until, lambda: fixes.extend(feed.take()) or len(fixes) == 40)
            transport = client.transport()
            await client.eio.disconnect(abort=True)
            return transport

    with iphone.listening(on_loopback(port := free_port())) as feed:
        fixes = []
        assert asyncio.run(converse()) == transports[-1]
    assert [fix.pose[0] for fix in fixes] == pytest.approx([moved(number)[0] for number in range(40)])


@pytest.mark.parametrize(("origins", "transport"), [("*", "websocket"), (None, "polling")])
def test_the_simulated_phone_fares_with_the_reference_server_as_the_app_does(origins, transport):
    """By default, that server refuses the app's Origin."""

    async def converse():
        server, transports = socketio.AsyncServer(async_mode="aiohttp", cors_allowed_origins=origins), []
        server.on("update", lambda client, text: transports.append(iphone.decode(text) and server.transport(client)))
        server.attach(application := web.Application())
        await (runner := web.AppRunner(application, shutdown_timeout=0.1)).setup()
        await web.TCPSite(runner, "127.0.0.1", port := free_port()).start()
        with senders.iphone(port) as send:
            await asyncio.to_thread(send_until, send, lambda: transports[-30:] == [transport] * 30)
        await runner.cleanup()
        return transports[-1]

    assert asyncio.run(converse()) == transport


def request(port, path, body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()


def polling_path(port):
    return f"{POLLING}&sid={json.loads(request(port, POLLING)[1][1:])['sid']}"


@pytest.mark.parametrize(("sent", "kept"), [(17, 17), (600, 120)])
def test_a_posted_batch_gets_the_times_that_it_was_taken_at(sent, kept, capfd):
    updates = [iphone_update(900 + number / 60, moved(number)).replace("/", "\\/") for number in range(sent)]
    with iphone.listening(on_loopback(port := free_port())) as feed:
        before_s = time.monotonic()
        assert request(port, polling_path(port), "\x1e".join(f'42["update","{update}"]' for update in updates)) == (200, b"ok")
        times_s = [fix.time_s for fix in feed.take()]
    assert np.diff(times_s) == pytest.approx([1 / 60] * (kept - 1)) and before_s < times_s[-1] < time.monotonic()
    assert capfd.readouterr().err == ""


def test_bad_requests_are_refused_quietly_and_named(capfd):
    with iphone.listening(on_loopback(port := free_port())) as feed:
        path, update = polling_path(port), f'42["update","{iphone_update(1, POSE)}"]'
        for origin in ("http://example.com", "null"):
            assert request(port, path, update, Origin=origin)[0] == 403
            assert request(port, path.replace("polling", "websocket"), Origin=origin, Upgrade="websocket")[0] == 403
        assert request(port, f"{POLLING}&sid=stale", update)[0] == 400
        assert request(port, POLLING.replace("4", "3"))[0] == 400 and "Engine.IO 4" in feed.problem
        assert request(port, path, "4" * (2**17 + 1))[0] == 413 and "batches of over" in feed.problem
        assert request(port, path, '42["update",[]]\x1e42[[\x1e\xff\x1e6')[0] == 200 and "not iPhoneVIO's poses" in feed.problem
        with socket.create_connection(("127.0.0.1", port), 30) as raw:
            raw.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
            assert b" 400 " in raw.recv(99)
        assert not feed.take() and request(port, path, update)[0] == 200 and feed.take() and feed.problem == ""
    assert capfd.readouterr().err == ""


def test_another_phone_is_named_and_not_heard():
    with senders.iphone(port := free_port()) as send, iphone.listening(on_loopback(port, "127.0.0.2")) as feed:
        send_until(send, lambda: feed.problem)
    assert feed.problem.startswith("is not heard at 127.0.0.2, but 127.0.0.1 is sending") and not feed.take()


def test_another_motive_is_named_from_its_multicast():
    with socket.socket(type=socket.SOCK_DGRAM) as motive, socket.socket(type=socket.SOCK_DGRAM) as mute:
        mute.bind(("127.0.0.2", 0))
        motive.bind(("127.0.0.3", 0))
        motive.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
        motive.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 0)
        with natnet.listening(on_loopback(port := mute.getsockname()[1], "127.0.0.2")) as feed:
            send_until(lambda *sent: motive.sendto(natnet_frame(*sent), (natnet.USUAL_GROUP, port + 1)), lambda: feed.problem)
    assert feed.problem.startswith("is not heard at 127.0.0.2, but 127.0.0.3 is sending") and not feed.take()


def test_only_the_named_motive_is_believed():
    with socket.socket(type=socket.SOCK_DGRAM) as motive, socket.socket(type=socket.SOCK_DGRAM) as stranger:
        motive.bind(("127.0.0.2", 0))
        motive.settimeout(10)
        with natnet.listening(on_loopback(motive.getsockname()[1], "127.0.0.2")) as feed:
            client = motive.recvfrom(999)[1]
            motive.sendto(natnet_packets.packet(natnet_packets.SERVER_INFO, bytes(260) + bytes([4, 1]) + bytes(17)), client)
            stranger.sendto(natnet_frame(1, POSE), client)
            motive.sendto(natnet_frame(2, POSE + np.eye(7)[0]), client)
            fixes = until(feed.take)
    assert [fix.pose[0] for fix in fixes] == [2] and feed.problem == ""


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_gets_only_its_share_of_the_processor(flood, capfd):
    """By the listening thread's own processor time, which a busy machine can only lower."""
    module, port = natnet if flood.startswith("natnet") else iphone, free_port()
    with module.listening(on_loopback(port)):
        (thread,) = [each for each in threading.enumerate() if each.name == module.__name__.rpartition(".")[2]]
        clock = time.pthread_getcpuclockid(thread.ident)
        with subprocess.Popen([sys.executable, Path(__file__).with_name("floods.py"), flood, str(port)]) as flooding:
            try:
                until(lambda: time.clock_gettime(clock) > 0.1)
                started_s, used_s = time.monotonic(), time.clock_gettime(clock)
                until(lambda: time.clock_gettime(clock) > used_s + 0.2)
                share = (time.clock_gettime(clock) - used_s) / (time.monotonic() - started_s)
            finally:
                flooding.kill()
    assert share < 1.5 * budget.SHARE and capfd.readouterr().err == ""
