"""A run's lines and its status, printed on a thread of their own, since a stalled terminal must not stall the robot."""

import contextlib
import queue
import shutil
import sys
import threading
import time
from collections.abc import Callable
from typing import Self

from umilegs.errors import printable

ERASE_LINE = "\r\x1b[K"
STATUS_PERIOD_S, PIPED_STATUS_PERIOD_S = 0.25, 5.0


class Terminal:
    def __init__(self) -> None:
        self.status: Callable[[], str] = str
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def say(self, line: str) -> None:
        self._lines.put(line)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._lines.put(None)
        self._thread.join(1)

    def _show(self) -> None:
        """On a terminal the status is redrawn in place. Elsewhere it is a line now and then."""
        erase = ERASE_LINE * sys.stdout.isatty()
        due_s = time.monotonic() + PIPED_STATUS_PERIOD_S
        with contextlib.suppress(OSError):
            while True:
                with contextlib.suppress(queue.Empty):
                    if (line := self._lines.get(timeout=STATUS_PERIOD_S)) is None:
                        return print(erase, end="", flush=True)
                    print(erase + printable(line), flush=True)
                if erase:
                    print(erase + self.status()[: shutil.get_terminal_size().columns - 1], end="", flush=True)
                elif time.monotonic() > due_s and (status := self.status()):
                    due_s = time.monotonic() + PIPED_STATUS_PERIOD_S
                    print(status, flush=True)
