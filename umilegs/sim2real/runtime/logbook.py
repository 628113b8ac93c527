"""Writes a run's MCAP file on a thread of its own, so that no disk can stall the loop."""

import contextlib
import io
import queue
import threading
import time
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
from mcap.writer import Writer

from umilegs.files import sync_descriptor, sync_name
from umilegs.trajectories.formats.run_log import TOPICS, Header

MAX_WAITING = 5000
FLUSH_S = 0.1  # What a killed process can lose
SYNC_S = 1.0  # What a power cut can lose, beside the time that the disk takes
CLOSING_S = 10.0


def plain(values: Any) -> Any:
    return np.round(values, 6).tolist()


def register_channels(writer: Writer) -> dict[type, int]:
    channels: dict[type, int] = {}
    for kind, topic in TOPICS.items():
        schema = msgspec.json.encode(msgspec.json.schema(kind)["$defs"][kind.__name__])
        schema_id = writer.register_schema(f"umilegs.{kind.__name__}", "jsonschema", schema)
        channels[kind] = writer.register_channel(topic, "json", schema_id)
    return channels


class Logbook:
    """Messages may hold NumPy values, which must not change afterwards. `failure` says why writing has stopped."""

    def __init__(self, file: IO[bytes], header: Header, now_s: float) -> None:
        self.file, self.failure = file, ""
        self._start_s, self._epoch_s = now_s, time.time() - now_s
        self._waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._waiting.put(header)
        self._thread = threading.Thread(target=self._keep, daemon=True)
        self._thread.start()

    def add(self, message: msgspec.Struct) -> None:
        if self._waiting.qsize() > MAX_WAITING:
            self._fail("the disk is too slow")
        if not self.failure:
            self._waiting.put(message)

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join(CLOSING_S)
        if self._thread.is_alive():
            self._fail("the disk is too slow")

    def _fail(self, reason: str) -> None:
        self.failure = self.failure or reason

    def _keep(self) -> None:
        try:
            with self.file:
                try:
                    self._write()
                finally:
                    self._sync()  # After a failure too, so that what came before it is kept
        except Exception as problem:  # Whatever it is, the loop must learn that nothing more is recorded
            self._fail(getattr(problem, "strerror", None) or repr(problem))

    def _sync(self) -> None:
        self.file.flush()
        with contextlib.suppress(io.UnsupportedOperation):  # A log in memory
            sync_descriptor(self.file.fileno())

    def _write(self) -> None:
        # Without chunks, each flushed message is readable however the run ends.
        writer = Writer(self.file, use_chunking=False)
        writer.start(library="umilegs")
        channels = register_channels(writer)
        if isinstance(name := getattr(self.file, "name", None), str | Path):
            sync_name(Path(name))
        encoder = msgspec.json.Encoder(enc_hook=plain)
        flushed_s = synced_s = -np.inf
        while True:
            with contextlib.suppress(queue.Empty):  # The last messages before a silence must reach the disk too
                if (message := self._waiting.get(timeout=FLUSH_S)) is None:
                    break
                time_ns = round(1e9 * (self._epoch_s + getattr(message, "time_s", self._start_s)))
                writer.add_message(channels[type(message)], time_ns, encoder.encode(message), time_ns)
            if time.monotonic() - synced_s >= SYNC_S:
                self._sync()
                synced_s = time.monotonic()  # Counted from its end, or a slow disk would be synced after every message
            elif time.monotonic() - flushed_s >= FLUSH_S:
                self.file.flush()
                flushed_s = time.monotonic()
        writer.finish()
