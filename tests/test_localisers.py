"""The phone's and Motive's packets, against other decoders, real captures and real sockets."""

import base64
import socket
import struct
import time
import urllib.error
import urllib.request

import natnet as reference
import numpy as np
import pytest
from natnet.packet_buffer import PacketBuffer

from umilegs.configs.runtime import PAPER_PHONE, LocaliserSettings, SafetySettings
from umilegs.sim2real.localisers import iphone, natnet
from umilegs.sim2real.localisers.feed import ClockMap, PoseFeed
from umilegs.sim2real.localisers.locator import Locator
from umilegs.sim2real.simulation import senders
from umilegs.sim2real.simulation.senders import free_port, iphone_update, natnet_frame

POSE = np.array([1, 2, 3, 0.5, 0.1, -0.7, 0.5])


def reference_frame(content, version):
    return reference.DataFrame.read_from_buffer(PacketBuffer(content[4:]), reference.Version(*version))


def assert_as_reference(content, version):
    frame = reference_frame(content, version)
    for body in frame.rigid_bodies:
        decoded = natnet.decode_frame(content, version, body.id_num)
        assert bool(decoded) == body.tracking_valid
        if decoded:
            assert (decoded[0], *decoded[1]) == (frame.suffix.timestamp, *body.pos, body.rot[3], *body.rot[:3])
    return len(frame.rigid_bodies)


def test_real_natnet_traffic_decodes(outside_data):
    folder = outside_data / "natnet3"
    assert natnet.decode_info((folder / "serverinfo_packet_v3.bin").read_bytes()) == natnet.ServerInfo(
        (3, 0), 1511, "239.255.42.99"
    )
    frames = [path.read_bytes() for path in folder.glob("mocapframe*")]
    capture, at = (folder / "raw/traffic.pcapng").read_bytes(), 0
    while at < len(capture):
        kind, size = struct.unpack_from("<II", capture, at)
        datagram = capture[at + 28 + 42 : at + 28 + struct.unpack_from("<I", capture, at + 20)[0]] if kind == 6 else b""
        frames += [datagram] * (natnet.payload_of(datagram, natnet.FRAME) is not None)
        at += size
    assert len(frames) == 2 + 518 and all(assert_as_reference(frame, (3, 0)) for frame in frames)


def test_natnet_4_and_the_tracking_flag():
    assert assert_as_reference(natnet_frame(12.5, POSE), (4, 1)) and assert_as_reference(natnet_frame(1, POSE, 1, False), (4, 1))
    assert natnet.decode_frame(natnet_frame(12.5, POSE, body=2), (4, 1), 1) is None


def test_the_phones_matrix_is_column_major():
    columns = [0, 1, 0, 0, -1, 0, 0, 0, 0, 0, 1, 0, 4, 5, 6, 1]
    stamp_s, pose = iphone.decode(base64.b64encode(struct.pack("<16fd", *columns, 7.5)).decode())
    assert (stamp_s, *pose) == pytest.approx((7.5, 4, 5, 6, 0.5**0.5, 0, 0, 0.5**0.5))


def test_the_default_mount_is_the_papers():
    base_in_camera = Locator(PAPER_PHONE, "y", SafetySettings()).base_in_marker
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
        natnet.decode_info(frame)
        for decoded in (natnet.decode_frame(frame, (3 + number % 2, 1), 1), iphone.decode(base64.b64encode(update).decode())):
            if decoded:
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


@pytest.mark.parametrize(("module", "sender"), [(iphone, senders.iphone), (natnet, senders.motive)])
def test_a_localiser_is_heard(module, sender):
    port, fixes = free_port(), []
    with sender(port) as send, module.listening(LocaliserSettings(address="127.0.0.1", peer="127.0.0.1", port=port)) as feed:
        for number in range(2000):
            send(time.monotonic() + 1000, POSE + np.eye(7)[0] * number * 1e-4)
            time.sleep(0.01)
            if len(fixes := fixes + feed.take()) > 10:
                break
    assert fixes[-1].pose[1:3] == pytest.approx(POSE[1:3]) and abs(fixes[-1].pose[3:] @ POSE[3:]) == pytest.approx(1)
    assert fixes[-1].time_s == pytest.approx(time.monotonic(), abs=3)


def test_only_the_named_phone_may_connect():
    port, direct = free_port(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    listening = iphone.listening(LocaliserSettings(address="127.0.0.1", peer="127.0.0.2", port=port))
    with listening, pytest.raises(urllib.error.HTTPError, match="403"):
        direct.open(f"http://127.0.0.1:{port}/socket.io/?EIO=4&transport=polling")


def test_only_the_named_motive_is_believed():
    with socket.socket(type=socket.SOCK_DGRAM) as motive, socket.socket(type=socket.SOCK_DGRAM) as stranger:
        motive.bind(("127.0.0.2", 0))
        motive.settimeout(10)
        with natnet.listening(LocaliserSettings(address="127.0.0.1", peer="127.0.0.2", port=motive.getsockname()[1])) as feed:
            client, fixes = motive.recvfrom(999)[1], []
            motive.sendto(natnet.packet(natnet.SERVER_INFO, bytes(260) + bytes([4, 1]) + bytes(17)), client)
            stranger.sendto(senders.natnet_frame(1, POSE), client)
            motive.sendto(senders.natnet_frame(2, POSE + np.eye(7)[0]), client)
            while not (fixes := feed.take()):
                time.sleep(0.01)
    assert [fix.pose[0] for fix in fixes] == [2]
