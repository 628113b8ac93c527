"""A limit on a listening thread's work. It shares Python's lock with the control thread, which a flood would starve."""

import time

SHARE = 0.2  # Of one core
BURST_S = 0.001


class Budget:
    """Make it in the thread that it limits, and call `rest` between small pieces of work."""

    def __init__(self) -> None:
        self._used_s, self._paid_at_s = time.thread_time(), time.monotonic()

    def rest(self) -> None:
        """Sleeps if the thread is more than a burst ahead of its share. What it cannot read then, the kernel queues or drops."""
        used_s, now_s = time.thread_time(), time.monotonic()
        self._paid_at_s = max(self._paid_at_s + (used_s - self._used_s) / SHARE, now_s)
        self._used_s = used_s
        if (owed_s := self._paid_at_s - now_s) > BURST_S / SHARE:
            time.sleep(owed_s)
