"""The Go2's, the phone's and Motive's packets, against check values, other decoders and real captures."""

import base64
import struct

import natnet as reference
import numpy as np
import pytest
from natnet.packet_buffer import PacketBuffer

from umilegs.configs.runtime import PAPER_PHONE, SafetySettings
from umilegs.sim2real.drivers import go2_messages as go2
from umilegs.sim2real.localisers import iphone, natnet
from umilegs.sim2real.localisers.feed import ClockMap, PoseFeed
from umilegs.sim2real.localisers.locator import Locator
from umilegs.sim2real.samples import Command
from umilegs.sim2real.simulation.senders import iphone_update, natnet_frame

POSE = np.array([1, 2, 3, 0.5, 0.1, -0.7, 0.5])


def test_the_crc_has_unitrees_check_values():
    message = np.zeros(1, go2.LOW_CMD)
    assert (go2.LOW_CMD.itemsize, go2.LOW_STATE.itemsize, go2.crc(message)) == (812, 1180, 0x4B5A4880)
    message = go2.low_cmd(Command(np.full(20, 0.5), np.full(20, 40), np.ones(20), 0), range(20))
    assert message["crc"][0] == 0x94A15F0A


def test_motors_feet_and_the_remote_are_where_unitree_puts_them(robot):
    motors, state = [go2.GO2_MOTORS.index(name) for name in robot.joint_names[:12]], np.zeros(1, go2.LOW_STATE)
    assert motors == [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8]
    state["foot_force"], state["motor_state"]["q"] = (10, 20, 30, 40), np.arange(20)
    state["wireless_remote"] = list(struct.pack("<2xHfff4xf16x", 0x0102, 0.25, 0.5, 0.75, 1))
    (sample,) = go2.leg_samples(state, motors)
    assert (sample["joint_pos"].tolist(), sample["foot_force"].tolist()) == (motors, [20, 10, 40, 30])
    assert (sample["keys"], sample["sticks"].tolist()) == (0x0102, [0.25, 1, 0.5, 0.75])


@pytest.mark.parametrize("dtype", [go2.LOW_CMD, go2.LOW_STATE])
def test_our_cdr_is_cyclones(dtype):
    pytest.importorskip("cyclonedds")
    from umilegs.sim2real.drivers import dds

    def assert_same(theirs, ours):
        for name in ours.dtype.names:
            if ours[name].dtype.names:
                for each, own in zip(np.atleast_1d(getattr(theirs, name)), np.atleast_1d(ours[name]), strict=True):
                    assert_same(each, own)
            else:
                value = getattr(theirs, name)
                np.testing.assert_array_equal(list(value) if isinstance(value, bytes) else value, ours[name])

    record, quick = np.random.default_rng(0).integers(1, 100, dtype.itemsize, np.uint8).view(dtype), dds.quick_type(dtype)
    theirs = dds.idl_of(dtype).deserialize(wire := quick.holding(record).serialize())
    assert_same(theirs, record[0])
    assert theirs.serialize() == wire and quick.deserialize(wire).record == record
    assert not len(quick.deserialize(wire[:-1]).record)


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
