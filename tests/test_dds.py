"""Our binding to Cyclone DDS, against a C program that idlc and Cyclone's own headers make."""

import ctypes
import json
import random
import select
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from umilegs.errors import UserError
from umilegs.sim2real.drivers import dds, ddsc, go2_services
from umilegs.sim2real.drivers.dds_types import BYTE_SEQUENCE, STRING
from umilegs.sim2real.drivers.go2_messages import LOW_CMD_TYPE, LOW_STATE, LOW_STATE_TYPE, crcs, low_cmd
from umilegs.sim2real.samples import Command

SOURCES = Path(__file__).parent / "go2_peer"
TYPES = [LOW_CMD_TYPE, LOW_STATE_TYPE, go2_services.REQUEST_TYPE, go2_services.RESPONSE_TYPE]
PATIENCE_S = 20
needs_dds = pytest.mark.needs("dds")
needs_peer = pytest.mark.needs("dds", "idlc")


def compile_c(folder, *arguments):
    headers = Path(shutil.which("idlc")).resolve().parents[1] / "include"
    subprocess.run(["cc", "-I.", f"-I{headers}", *arguments], cwd=folder, check=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, library = tmp_path_factory.mktemp("peer"), ddsc.find_library()
    subprocess.run(["idlc", SOURCES / "go2.idl"], cwd=folder, check=True)
    compile_c(folder, "-o", "peer", SOURCES / "peer.c", "go2.c", library, f"-Wl,-rpath,{library.parent}")
    compile_c(folder, "-o", "types.so", "-shared", "-fPIC", "go2.c")
    return folder


@pytest.fixture
def domain():
    return random.SystemRandom().randrange(20, 100)


@pytest.fixture
def network(domain):
    with dds.Network("lo", domain) as joined:
        yield joined


@pytest.fixture
def peer(built, domain):
    command = [built / "peer", str(domain), dds.configuration("lo")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield process
            process.stdin.close()
            assert process.wait(PATIENCE_S) == 0
        finally:
            process.kill()


def attempts():
    deadline_s = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline_s:
        yield
        time.sleep(0.02)
    pytest.fail("the peer was not heard")


def c_name(kind):
    return kind.descriptor.type_name.decode().replace("::", "_")


def offsets(dtype, path="", start=0):
    """Each field as C names it, and where it is."""
    for name, (field, offset) in dtype.fields.items():
        yield path + name, start + offset
        if field.base.names and field not in (STRING, BYTE_SEQUENCE):
            yield from offsets(field.base, f"{path}{name}{'[0]' if field.shape else ''}.", start + offset)


def randomise(records, rng):
    """Field by field, so that the padding stays zero."""
    for name in records.dtype.names:
        field = records[name]
        if field.dtype.names:
            randomise(field, rng)
        elif field.dtype.kind == "f":
            field[:] = rng.normal(0, 100, field.shape)
        else:
            field[:] = rng.integers(np.iinfo(field.dtype).min, np.iinfo(field.dtype).max, field.shape, endpoint=True)


@needs_peer
@pytest.mark.parametrize("kind", TYPES, ids=c_name)
def test_our_descriptors_are_idlcs(built, kind):
    ours, theirs = kind.descriptor, ddsc.TopicDescriptor.in_dll(ctypes.CDLL(built / "types.so"), f"{c_name(kind)}_desc")
    assert (ours.type_name, ours.size, ours.alignment) == (theirs.type_name, theirs.size, theirs.alignment)
    assert ours.ops[: ours.op_count] == theirs.ops[: ours.op_count]


@needs_peer
def test_our_layouts_and_constants_are_the_compilers(built):
    ours = {f"offsetof({c_name(kind)}, {path})": offset for kind in TYPES for path, offset in offsets(kind.dtype)}
    ours |= {
        "sizeof(dds_topic_descriptor_t)": ctypes.sizeof(ddsc.TopicDescriptor),
        "sizeof(dds_sample_info_t)": ddsc.SAMPLE_INFO.itemsize,
        "offsetof(dds_sample_info_t, valid_data)": ddsc.SAMPLE_INFO.fields["valid_data"][1],
        "DDS_RELIABILITY_BEST_EFFORT": ddsc.BEST_EFFORT,
        "DDS_HISTORY_KEEP_LAST": ddsc.KEEP_LAST,
        "DDS_IGNORELOCAL_PARTICIPANT": ddsc.IGNORE_OWN_PARTICIPANT,
        "DDS_FREE_CONTENTS": ddsc.FREE_CONTENTS,
    }
    prints = "".join(f'printf("%d ", (int){expression});\n' for expression in ours)
    (built / "facts.c").write_text(f'#include <stdio.h>\n#include "dds/dds.h"\n#include "go2.h"\nint main(void) {{\n{prints}}}\n')
    compile_c(built, "-o", "facts", "facts.c")
    assert dict(zip(ours, map(int, subprocess.check_output(built / "facts").split()), strict=True)) == ours


@needs_peer
def test_states_arrive_bit_for_bit_with_the_peers_crc(peer, network):
    reader, sent = dds.Reader(network, "rt/lowstate", LOW_STATE_TYPE, 64), np.zeros(20, LOW_STATE)
    randomise(sent, np.random.default_rng(0))
    for _ in attempts():  # Until discovery is over
        peer.stdin.write(bytes(LOW_STATE.itemsize))
        if len(reader.take()):
            break
    peer.stdin.write(sent.view(np.uint8))
    sent["crc"] = crcs(sent)
    received, expected = b"", sent.view(np.uint8).tobytes()
    for _ in attempts():
        received += reader.take().view(np.uint8).tobytes()
        if len(received) >= len(expected) and received[-4:] == expected[-4:]:
            break
    assert received.endswith(expected)

    peer.stdin.close()
    peer.wait(PATIENCE_S)
    time.sleep(0.1)
    assert not len(reader.take()), "the notice that the writer has gone is no message"


@needs_peer
def test_commands_pass_the_peers_crc(peer, network):
    writer, rng = dds.Writer(network, "rt/lowcmd", LOW_CMD_TYPE), np.random.default_rng(0)
    motors, (targets, kp, kd) = rng.permutation(12), rng.uniform(-50, 50, (3, 12)).astype(np.float32)
    for _ in attempts():
        writer.write(low_cmd(Command(targets, kp, kd, 0), motors))
        if select.select([peer.stdout], [], [], 0)[0]:
            break
    heard, zeros = json.loads(peer.stdout.readline()), np.zeros(12)
    assert heard["is_intact"]
    np.testing.assert_array_equal(np.float32(heard["motors"])[motors].T, [np.ones(12), targets, zeros, zeros, kp, kd])


@needs_peer
def test_calls_carry_text_both_ways_and_name_a_refusal(peer, network, monkeypatch):
    client, rng = go2_services.Client(network, "echo"), random.Random(0)
    for length in (7, 20_000, 0, 300):  # A long one is sent in fragments
        api, parameter = rng.getrandbits(62), "".join(rng.choices('abc{}" é', k=length))
        assert client.call(api, parameter) == f"{api} {parameter}"
    monkeypatch.setattr(go2_services, "ANSWER_S", 1.0)
    with pytest.raises(UserError, match="echo service gave error -7 for call"):
        client.call(-7)
    with pytest.raises(UserError, match="absent service did not answer call 1001"):
        go2_services.Client(network, "absent").call(1001)


@needs_dds
def test_a_network_hears_others_but_not_itself_and_leaves_nothing_behind(domain, elsewhere):
    def threads():
        return set(Path("/proc/self/task").iterdir())

    before = threads()
    with dds.Network("lo", domain) as first, dds.Network("lo", domain) as second:
        own, other = (dds.Reader(each, "rt/lowstate", LOW_STATE_TYPE, 4) for each in (first, second))
        writer = dds.Writer(first, "rt/lowstate", LOW_STATE_TYPE)
        writer.write(np.zeros(3, LOW_STATE))
        assert (len(own.take()), len(other.take())) == (0, 3) and threads() - before
        with pytest.raises(TypeError):
            writer.write(np.zeros(1, LOW_CMD_TYPE.dtype))
    assert not threads() - before and not list(Path().iterdir())
    with pytest.raises(OSError, match="dds_take failed"):
        other.take()


@needs_dds
def test_what_is_left_open_is_deleted_at_exit(domain):
    code = f"""
import atexit, os
atexit.register(lambda: print(len(os.listdir("/proc/self/task")) - threads))
from umilegs.sim2real.drivers import dds, go2_services
threads = len(os.listdir("/proc/self/task"))
client = go2_services.Client(dds.Network("lo", {domain}), "echo")
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "0\n", "")


@pytest.mark.parametrize(
    ("interface", "number", "message"),
    [("none0", 1, "no network interface 'none0'"), ("lo", -1, "0 to 232"), ("lo", 233, "0 to 232")],
)
def test_a_bad_interface_or_domain_is_named(interface, number, message):
    with pytest.raises(UserError, match=message):
        dds.Network(interface, number)


def test_version_11_is_never_found(tmp_path, monkeypatch):
    (folder := tmp_path / "lib").mkdir()
    monkeypatch.setenv("CYCLONEDDS_HOME", str(tmp_path))
    for name in ("libddsc.so", "libddsc.so.11", "libddsc.so.11.0.1", "libddsc.so.0", "libddsc.so.0.11.0"):
        (folder / name).touch()
    assert not (found := ddsc.find_library()) or found.parent != folder
    (folder / "libddsc.so.0.10.5").touch()
    assert ddsc.find_library() == folder / "libddsc.so.0.10.5"
    with pytest.raises(UserError, match=r"does not load .* apt install"):
        ddsc.library.__wrapped__()


def test_without_the_library_everything_imports_and_opening_names_the_fix():
    code = """
from umilegs.sim2real.drivers import ddsc
ddsc.find_library = lambda: None
import umilegs.sim2real.drill.killed_loop, umilegs.sim2real.runtime.watchdog
from umilegs.sim2real.drivers.go2 import Go2
Go2("lo", 1, [])
"""
    last_line = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "UserError: Cyclone DDS 0.10's C library is not installed" in last_line and "apt install" in last_line
