"""Progress of long work, on standard error."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress

LINE_SECONDS = 10


@contextlib.contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes what is done and the total. A terminal gets a bar, and a log a line now and then."""
    console, shown_s = Console(stderr=True), time.monotonic()
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None)

        def show(done: int, total: int) -> None:
            nonlocal shown_s
            bar.update(task, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - shown_s > LINE_SECONDS:
                print(f"{doing}: {done:,} of {total:,}", file=sys.stderr)
                shown_s = time.monotonic()

        yield show
