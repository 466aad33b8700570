"""Puts a second core to work: kernels take one piece of a batch there, while Python prepares the next.

Only what runs long without the GIL gains by it. An error in either thread is raised to the caller.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Prepared = TypeVar("Prepared")

# Enough items to pay for waking a thread, and few enough to stay in the processor's cache.
PIECE = 128
_MOST_AHEAD = 2


def overlap(
    items: Sequence[Item], prepare: Callable[[Sequence[Item]], Prepared], work: Callable[[Prepared], None]
) -> None:
    """`work(prepare(piece))` for each piece of the items. `work` may run in another thread, on one piece at a time."""
    pieces = (prepare(items[start : start + PIECE]) for start in range(0, len(items), PIECE))
    if len(items) <= PIECE or len(os.sched_getaffinity(0)) == 1:
        for piece in pieces:
            work(piece)
        return
    with ThreadPoolExecutor(1, "overlap") as thread:
        ahead: deque[Future[None]] = deque()
        for piece in pieces:
            ahead.append(thread.submit(work, piece))
            if len(ahead) > _MOST_AHEAD:
                ahead.popleft().result()
        for future in ahead:
            future.result()
