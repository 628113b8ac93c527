"""Many small GPU operations, replayed as one."""

from collections.abc import Callable

import torch


def captured(work: Callable[[], object]) -> Callable[[], None]:
    """All that `work` reads and writes must stay in place. It runs twice beforehand, as capture requires."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
        work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay
