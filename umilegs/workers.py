"""A process for each core."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def worker_pool(prepare: Callable[..., object] | None = None, *arguments: Any) -> ProcessPoolExecutor:
    """Spawned, since neither OpenGL nor torch's threads survive a fork."""
    return ProcessPoolExecutor(min(os.process_cpu_count() or 1, 8), multiprocessing.get_context("spawn"), prepare, arguments)
