"""Computing on the workers of a dask.distributed client.

Nothing is scattered: dask cannot recover scattered data. Whatever stays on a worker is the result of a task
that the scheduler remembers, so a dead worker's share is computed again elsewhere.
"""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import cycle, zip_longest
from typing import Any, TypeVar
from uuid import uuid4

from ...bars import progress_bar
from ...binding.cohort import Cohort, Undefined
from ...errors import ModelError
from ...kernels.threads import in_threads, thread_count
from .workers import Step, Workers

T = TypeVar("T")
R = TypeVar("R")


def shard_count(client: Any) -> int:
    """How many tasks the client's workers can run at once."""
    return len(_slots(client))


def gathered(
    function: Callable[[T], R],
    items: Iterable[T],
    client: Any = None,
    threads: int | None = None,
    progress: str | None = None,
) -> list[R]:
    """`function` of each item, in order: on the client's workers, or else in this process's threads.

    `function` reaches each worker once, so bind large shared arguments to it with `functools.partial`.
    `progress` labels a bar that appears if the work takes long.
    """
    items = list(items)
    with progress_bar(progress, bool(progress), total=len(items)) as bar:

        def counted(item: T) -> R:
            result = function(item)
            bar.update()
            return result

        if client is None:
            return in_threads(counted, items, thread_count(threads))
        slots = _slots(client)
        from distributed import as_completed

        shared, name = _send(client, function, slots[0]), _name("item")
        futures = [
            _submit(client, _apply, shared, _packed(item), key=(name, number), **slot)
            for number, (item, slot) in enumerate(zip(items, cycle(slots)))
        ]
        try:
            for future in as_completed(futures):
                if future.status != "finished":
                    future.result()
                bar.update()
            return client.gather(futures)
        finally:
            client.cancel(futures)  # after an error or Ctrl-C, the traceback would keep them running


class Cluster:
    """`Workers` on a cluster. Each thread there keeps a shard of the cohorts, and their states."""

    def __init__(self, cohorts: list[Cohort], client: Any) -> None:
        self.cohorts, self._client = cohorts, client
        slots = _slots(client)[: len(cohorts)]
        self._shards = [
            _send(client, Workers(cohorts[first :: len(slots)]), slot) for first, slot in enumerate(slots)
        ]

    def map(self, step: Step, states: Any, *args: Any) -> tuple[Any, list[Any]]:
        """As `Workers.map`. The states are futures: only `args` and the results travel."""
        from dask.task_spec import Task, TaskRef

        call, graph, count = _packed((step, args)), {}, len(self._shards)
        kept, sent = ([(name, i) for i in range(count)] for name in (_name("step"), _name("result")))
        for i, shard in enumerate(self._shards):
            graph[kept[i]] = Task(
                kept[i], _advance, TaskRef(shard.key), states and TaskRef(states[i].key), call
            )
            graph[sent[i]] = Task(sent[i], _results, TaskRef(kept[i]))
        futures = self._client.get(graph, [*kept, *sent], sync=False)
        by_shard = self._client.gather(futures[count:])
        for results in by_shard:
            if isinstance(results, Undefined):
                raise results
        return futures[:count], [by_shard[i % count][i // count] for i in range(len(self.cohorts))]


@dataclass(frozen=True)
class _Held:
    """A value on a worker. Dask weighs moving it by `size`, and would take an unknown class for tiny."""

    value: Any
    size: int

    def __sizeof__(self) -> int:
        return self.size


def _slots(client: Any) -> list[dict[str, Any]]:
    """For each thread of each worker, the options that start a task there. Workers take turns."""
    if not hasattr(client, "nthreads"):
        raise ModelError(f"client must be a dask.distributed Client, not a {type(client).__name__}.")
    turns = zip_longest(*([address] * threads for address, threads in sorted(client.nthreads().items())))
    slots: list[dict[str, Any]] = [
        {"workers": [address], "allow_other_workers": True} for turn in turns for address in turn if address
    ]
    return slots or [{}]  # an adaptive cluster starts its first worker when a task waits


def _name(kind: str) -> str:
    return f"nlmeis-{kind}-{uuid4().hex}"


def _packed(value: Any) -> bytes:
    """Dask would search a tuple or list for keys and tasks, and rebuild it. Bytes pass untouched."""
    import cloudpickle

    return cloudpickle.dumps(value)


def _send(client: Any, value: Any, slot: dict[str, Any]) -> Any:
    return _submit(client, _receive, _packed(value), key=_name("data"), **slot)


def _submit(client: Any, *task: Any, **options: Any) -> Any:
    import dask

    # The warning advises scattering.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        return client.submit(*task, **options)


def _receive(packed: bytes) -> _Held:
    return _Held(pickle.loads(packed), len(packed))


def _apply(function: _Held, item: bytes) -> Any:
    return function.value(pickle.loads(item))


def _advance(shard: _Held, before: _Held | None, call: bytes) -> _Held:
    step, args = pickle.loads(call)
    try:
        return _Held(shard.value.map(step, before and before.value[0], *args), shard.size)
    except Undefined as error:  # an optimizer's trial step, which the worker should not log as a failure
        return _Held((None, error), 0)


def _results(after: _Held) -> Any:
    return after.value[1]
