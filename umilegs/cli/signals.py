"""Signals that let the present step finish."""

import contextlib
import signal
from collections.abc import Iterator

INTERRUPTS = (signal.SIGINT, signal.SIGTERM)
EVERY_STOP = (*INTERRUPTS, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)  # A robot may not be left mid-stride by any of them


@contextlib.contextmanager
def caught(numbers: tuple[signal.Signals, ...]) -> Iterator[list[str]]:
    """The names of those that have come so far."""
    names: list[str] = []
    before = {number: signal.signal(number, lambda got, _: names.append(signal.Signals(got).name)) for number in numbers}
    try:
        yield names
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
