"""Writes a run's MCAP file on a thread of its own, so that no disk can stall the loop."""

import contextlib
import queue
import threading
import time
from typing import IO, Any

import msgspec
import numpy as np
from mcap.writer import Writer

from umilegs.trajectories.formats.run_log import TOPICS, Header

MOST_WAITING, FLUSH_S = 5000, 0.1


def plain(values: Any) -> Any:
    return np.round(values, 6).tolist()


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
        if self._waiting.qsize() > MOST_WAITING:
            self.failure = self.failure or "the disk is too slow"
        if not self.failure:
            self._waiting.put(message)

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join(10)

    def _keep(self) -> None:
        try:
            self._write()
        except OSError as problem:
            self.failure = str(problem.strerror)
        with contextlib.suppress(OSError):
            self.file.close()

    def _write(self) -> None:
        # Without chunks, each flushed message is readable however the run ends.
        writer = Writer(self.file, use_chunking=False)
        encoder = msgspec.json.Encoder(enc_hook=plain)
        flushed_s = 0.0
        writer.start(library="umilegs")
        channels: dict[type, int] = {}
        for kind, topic in TOPICS.items():
            schema = msgspec.json.encode(msgspec.json.schema(kind)["$defs"][kind.__name__])
            channels[kind] = writer.register_channel(
                topic, "json", writer.register_schema(f"umilegs.{kind.__name__}", "jsonschema", schema)
            )
        for message in iter(self._waiting.get, None):
            time_ns = round(1e9 * (self._epoch_s + getattr(message, "time_s", self._start_s)))
            writer.add_message(channels[type(message)], time_ns, encoder.encode(message), time_ns)
            if time.monotonic() - flushed_s > FLUSH_S:
                flushed_s = time.monotonic()
                self.file.flush()
        writer.finish()
