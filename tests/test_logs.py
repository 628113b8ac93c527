"""Logs and other files, against power cuts, bad disks and a camera that comes and goes."""

import errno
import os
import threading
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest

import umilegs
from umilegs.configs.robot import TICK_S
from umilegs.configs.runtime import Calibration, RunSettings
from umilegs.files import whole_or_not_at_all, write_atomically
from umilegs.sim2real.runtime import logbook as logbooks
from umilegs.sim2real.runtime.logbook import Logbook
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ
from umilegs.trajectories.formats.run_log import MAX_PICTURE_OFFSET_S, TAKEN_OVER, Event, Header, Picture, Tick, read_log
from umilegs.trajectories.images import as_jpeg
from umilegs.trajectories.readers import read_recording

pytestmark = pytest.mark.usefixtures("elsewhere")
LOG, LEVELS_A_SECOND = Path("run.mcap"), 40


@pytest.fixture(scope="module")
def header():
    return Header.of(umilegs.load_controller(), RunSettings(), Calibration())


@pytest.fixture
def synced(monkeypatch):
    """Each fsync: of what, by which thread, and at what size."""
    calls, fsync = [], os.fsync

    def spy(descriptor):
        path, size = Path(os.readlink(f"/proc/self/fd/{descriptor}")), os.fstat(descriptor).st_size
        fsync(descriptor)
        calls.append((path, threading.current_thread(), size))

    monkeypatch.setattr(os, "fsync", spy)
    return calls


def tick_at(time_s, state=TAKEN_OVER):
    """The tool's x says when it was."""
    fields = {field.name: 0.0 if field.type is float else [0.0] for field in msgspec.structs.fields(Tick) if field.required}
    return Tick(**fields | {"time_s": time_s, "state": state, "tool_pose_w": [time_s, 0, 0.4, *LEVEL_TOOL_WXYZ]})


def picture_at(time_s, shown_s):
    """Its brightness says what instant it shows."""
    return Picture(time_s, as_jpeg(np.full((32, 32, 3), round(LEVELS_A_SECOND * shown_s), np.uint8)))


def ticks_between(start_s, end_s, state=TAKEN_OVER):
    return [tick_at(float(time_s), state) for time_s in np.arange(start_s, end_s - 1e-9, TICK_S)]


def write_log(header, messages):
    logbook = Logbook(LOG.open("xb"), header, 0)
    for message in messages:
        logbook.add(message)
    logbook.close()
    return logbook


def wait_for(condition):
    deadline_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


def test_a_log_reaches_the_disk_while_it_is_open_and_at_its_end(header, synced):
    logbook = Logbook(LOG.open("xb"), header, 0)
    logbook.add(Event(0, "the last words before a silence"))
    wait_for(lambda: b"last words" in LOG.read_bytes() and synced[-1][::2] == (LOG.resolve(), LOG.stat().st_size))
    Path("cut.mcap").write_bytes(LOG.read_bytes()[: synced[-1][2]])
    logbook.close()
    assert len(read_log(Path("cut.mcap")).messages[Event]) == 1
    paths, threads, sizes = zip(*synced, strict=True)
    assert Path.cwd() in paths and sizes[-1] == LOG.stat().st_size and threading.current_thread() not in threads
    assert read_log(LOG).is_whole and not logbook.failure


def test_a_hung_disk_never_blocks_and_is_named(header, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: released.wait(60))
    monkeypatch.setattr(logbooks, "CLOSING_S", 0.05)
    few, many = (Logbook(open(name, "xb"), header, 0) for name in ("few.mcap", "many.mcap"))  # noqa: SIM115
    for _ in range(2 * logbooks.MAX_WAITING):
        many.add(Event(0, ""))
    assert (few.failure, many.failure) == ("", "the disk is too slow")
    few.close()
    assert few.failure == "the disk is too slow"
    released.set()
    many.close()
    wait_for(lambda: few.file.closed and many.file.closed)


@pytest.mark.parametrize("bad", [Event(float("nan"), ""), Event(0, object()), RunSettings()])
def test_any_failure_of_the_writer_is_told_and_keeps_what_came_before(header, bad):
    assert "Error" in write_log(header, [tick_at(0.0), bad]).failure
    assert len(read_log(LOG).ticks) == 1


def test_a_failed_sync_is_told(header, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(os, "fsync", fail)
    assert write_log(header, []).failure == os.strerror(errno.EIO)


@pytest.mark.parametrize("tail", ["cut", "zeros", "garbage", "records"])
def test_a_damaged_tail_is_read_up_to_there(header, tail):
    write_log(header, ticks := ticks_between(0, 2))
    content, rng = LOG.read_bytes(), np.random.default_rng(0)
    last_field = msgspec.json.encode(ticks[0]).rpartition(b",")[2]
    for cut in rng.integers(content.index(TAKEN_OVER.encode()), content.rindex(TAKEN_OVER.encode()), 100):
        rest = {"cut": b"", "zeros": bytes(2**16), "garbage": rng.bytes(2**16)}.get(tail)
        if rest is None:  # Garbage that starts like a record of each kind
            cut = content.index(last_field, cut) + len(last_field)
            rest = bytes([rng.integers(1, 15), 200]) + bytes(7) + rng.bytes(2**10)
        LOG.write_bytes(content[:cut] + rest)
        log = read_log(LOG)
        assert log.ticks == ticks[: content[:cut].count(last_field)] and not log.is_whole
    LOG.write_bytes(content[: content.rindex(TAKEN_OVER.encode())])
    assert "stops short" in read_recording(LOG).notes[1]


def test_files_are_on_the_disk_before_their_names_are(synced):
    write_atomically(Path("one"), b"content")
    assert [path for path, *_ in synced[:2]] == [Path(".one.partial").resolve(), Path.cwd()] and synced[0][2] == 7
    synced.clear()
    with whole_or_not_at_all(Path("set")) as partial:
        (partial / "inner").mkdir(parents=True)
        (partial / "inner/file").write_bytes(b"content")
    paths = [path for path, *_ in synced]
    assert set(paths[:3]) == {(partial / name).resolve() for name in ("", "inner", "inner/file")} and paths[3] == Path.cwd()


def test_a_failed_write_leaves_the_old_file_alone(monkeypatch):
    write_atomically(Path("one"), b"old")
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError):
        write_atomically(Path("one"), b"new")
    assert os.listdir() == ["one"] and Path("one").read_bytes() == b"old"


@pytest.mark.parametrize("fault", ["none", "dropped", "frozen", "cycling"])
def test_no_frame_gets_a_picture_of_another_instant(header, fault):
    pictures = []
    for time_s in np.arange(0, 6.01, 0.05).round(2).tolist():
        if fault == "none" or not 2 < time_s < 3.5:
            pictures.append(picture_at(time_s, time_s))
        elif fault == "frozen":
            pictures.append(picture_at(time_s, 2))
        elif fault == "cycling":
            pictures.append(Picture(time_s, pictures[-3].data))
    write_log(header, ticks_between(0, 6) + pictures)
    recording = read_recording(LOG)
    for episode in recording.episodes:
        shown_s = np.array([episode.images[frame][0, 0, 0] for frame in range(len(episode.times_s))]) / LEVELS_A_SECOND
        assert abs(shown_s - episode.tool_pos_w[:, 0]).max() <= MAX_PICTURE_OFFSET_S + 0.5 / LEVELS_A_SECOND
        assert episode.take_ends.tool_pos_w[0, 0] == 0
    durations_s = [episode.duration_s for episode in recording.episodes]
    assert durations_s == pytest.approx([6] if fault == "none" else [2.05, 2.53], abs=0.03)
    assert ("s of takeovers are left out" in recording.notes[-1]) == (fault != "none")


def test_whatever_is_left_out_of_a_log_is_noted(header):
    ticks = ticks_between(0, 1, "holding") + ticks_between(1, 1.2) + ticks_between(1.2, 2, "holding") + ticks_between(2, 4)
    ticks[150].gyro = [float("nan")]
    write_log(header, [*ticks, picture_at(0.0, 0)])
    recording = read_recording(LOG)
    assert [(len(episode.times_s), episode.images) for episode in recording.episodes] == [(99, None)]
    assert all(words in " ".join(recording.notes) for words in ("1 message(s)", "1 takeover(s) under 0.5 s", "have no pictures"))
