"""Sharing work out over threads. The pieces never depend on how many threads there are."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, TypeVar

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

from ..arguments import whole_number

T = TypeVar("T")
R = TypeVar("R")

_SHORTEST, _LONGEST = 3e5, 5e7  # nanoseconds: worth a hand-over, and quick to interrupt
_NUMBERS = 1_600_000  # of memory for one piece, so that it stays in the CPU's last cache
_worker = threading.local()


def thread_count(threads: int | None) -> int:
    if threads is None:
        return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return whole_number("threads", threads)


@lru_cache(maxsize=4)
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Keyed by process, because threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "nlmeis")


class _Blas:
    """The limit is process-wide, so the first user sets it and the last one lifts it."""

    def __init__(self) -> None:
        self.libraries = ThreadpoolController().select(user_api="blas")
        self.lock = threading.Lock()
        self.users = 0
        self.limit: Any = None


@cache
def _blas(process: int) -> _Blas:
    return _Blas()


@contextmanager
def without_blas_threads() -> Iterator[None]:
    """Our matrices are small, and BLAS's own threads would spin against ours: three times slower."""
    blas = _blas(os.getpid())
    with blas.lock:
        blas.users += 1
        blas.limit = blas.libraries.limit(limits=1) if blas.users == 1 else blas.limit
    try:
        yield
    finally:
        with blas.lock:
            blas.users -= 1
            if not blas.users:
                blas.limit.restore_original_limits()


def stop_if_ended() -> None:
    """In a worker, raise once the call that it works for has ended. Only the main thread hears Ctrl-C."""
    if hasattr(_worker, "ended") and _worker.ended.is_set():
        raise CancelledError


def in_threads(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """A call from a worker runs in that worker, and ends at its next item once the outer call has ended.

    Otherwise the workers would go on for minutes after Ctrl-C or an error, and keep Python from exiting.
    """

    def run(item: T) -> R:
        stop_if_ended()
        return function(item)

    if threads == 1 or len(items) < 2 or hasattr(_worker, "ended"):
        return [run(item) for item in items]
    ended = threading.Event()

    def run_as_worker(item: T) -> R:
        _worker.ended = ended
        return run(item)

    try:
        return list(_pool(os.getpid(), threads).map(run_as_worker, items))
    finally:
        ended.set()


def pieces(cost: np.ndarray, memory: np.ndarray | float, share: float = 1.0) -> list[slice]:
    """Runs of tasks, from each task's rough nanoseconds and the numbers that it holds in memory.

    Tasks that are a `share` of a job get that share of its pieces, for each piece spends time under the GIL.
    """
    total = float(cost.sum())
    wanted = 2 * int((total * share / _SHORTEST) ** 0.5 / 2) or 1
    load = np.cumsum(np.maximum(cost * max(wanted / total, 1 / _LONGEST), memory / _NUMBERS))
    count = max(int(load[-1] + 0.99), 1)
    if count == 1:
        return [slice(0, len(cost))]
    edges = np.unique(np.searchsorted(load, np.arange(count + 1) * (load[-1] * (1 + 1e-9) / count), "right"))
    return [slice(low, high) for low, high in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True)]
