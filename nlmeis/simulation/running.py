"""Where a long call computes, and whether it shows its progress. Neither changes a result."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self, TypeVar

from tqdm import tqdm

from ..arguments import flag
from ..bars import progress_bar
from ..estimation.parallel.cluster import gathered
from ..kernels.threads import thread_count

T = TypeVar("T")
R = TypeVar("R")


class Running(NamedTuple):
    threads: int = 1
    client: Any = None
    progress: bool = False

    @classmethod
    def of(cls, threads: int | None, client: Any, progress: bool) -> Self:
        """From a caller's options."""
        return cls(thread_count(threads), client, flag("progress", progress))

    def map(self, function: Callable[[T], R], items: Iterable[T], label: str) -> list[R]:
        """In threads or on the client, behind a bar."""
        return gathered(function, items, self.client, self.threads, label if self.progress else None)

    def bar(self, label: str, items: Iterable | None = None, **options: Any) -> tqdm:
        return progress_bar(label, self.progress, items, **options)


ALONE = Running()  # for one of many jobs that run side by side
