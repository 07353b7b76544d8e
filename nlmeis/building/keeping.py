"""Many fits side by side, each kept so that a search can resume."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import DataError, ModelError
from ..estimation.estimate import Estimate, Problem
from ..estimation.parallel.cluster import gathered
from ..estimation.settings import Settings
from ..kernels.threads import thread_count
from ..model.serialization import to_plain
from ..model.specification import Specification
from ..results import storage
from ..results.results import Results
from .ranking import Ranked


class Job(NamedTuple):
    spec: Specification
    data: pd.DataFrame
    start: np.ndarray
    warm: bool
    settings: Settings
    bar: float | None  # see `Ranked`. None for a fit in full


def _estimated(threads: int | None, job: Job) -> Estimate | str:
    """Or why there is no estimate: one bad model must not cost all the others."""
    kind = Problem if job.bar is None else partial(Ranked, job.bar)
    try:
        return kind(job.spec, job.data, job.start, job.settings, threads).estimate(True, False, job.warm)
    except (DataError, ModelError, np.linalg.LinAlgError) as error:
        return " ".join(str(error).split())


class Fitter:
    """A fit is kept under a digest of all that it depends on, so a changed table finds no stale one."""

    def __init__(
        self,
        folder: Path | None,
        kept: Mapping[str, Estimate],
        threads: int | None,
        client: Any,
        progress: bool,
    ) -> None:
        thread_count(threads)
        self.threads, self.client, self.kept, self.count = threads, client, dict(kept), 0
        self._folder, self._progress, self._version = folder, progress, version("nlmeis")
        self._tables: dict[int, tuple[pd.DataFrame, str]] = {}  # it holds each table, so that ids stay apart
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)

    @property
    def where(self) -> tuple[int | None, Any]:
        return self.threads, self.client

    def fitted(self, jobs: Sequence[Job], label: str) -> list[Results | str]:
        names, shown = list(map(self._name, jobs)), label if self._progress else None
        wanted = {name: job for name, job in zip(names, jobs, strict=True) if not self._has(name)}
        # Threads keep each fit as it ends, so that Ctrl-C loses none. A cluster's come back together.
        if self.client is None:
            found = gathered(
                lambda name: self._keep(name, wanted[name], _estimated(self.threads, wanted[name])),
                wanted,
                None,
                self.threads,
                shown,
            )
        else:
            found = gathered(partial(_estimated, 1), wanted.values(), self.client, None, shown)
            found = list(map(self._keep, wanted, wanted.values(), found))
        failures = {
            name: reason for name, reason in zip(wanted, found, strict=True) if isinstance(reason, str)
        }
        self.count += len(jobs)
        return [
            failures[name]
            if name in failures
            else Results(job.spec, job.data, job.settings, self.kept[name], self.threads)
            for name, job in zip(names, jobs, strict=True)
        ]

    def _name(self, job: Job) -> str:
        if id(job.data) not in self._tables:
            text = f"{job.data.dtypes.tolist()}{job.data.to_csv()}"
            self._tables[id(job.data)] = job.data, sha256(text.encode(errors="backslashreplace")).hexdigest()
        parts = to_plain(job.spec), self._tables[id(job.data)][1], job.start.tolist(), job.warm, job.settings
        return sha256(json.dumps([self._version, *parts, job.bar], default=repr).encode()).hexdigest()[:32]

    def _has(self, name: str) -> bool:
        if name not in self.kept and self._folder is not None:
            with suppress(FileNotFoundError, DataError):  # a damaged one is fitted again
                self.kept[name] = storage.load((Results, Results), self._folder / f"{name}.nlmeis").estimate
        return name in self.kept

    def _keep(self, name: str, job: Job, found: Estimate | str) -> Estimate | str:
        if not isinstance(found, str):
            self.kept[name] = found
            if self._folder is not None:
                storage.save(
                    Results(job.spec, job.data, job.settings, found), self._folder / f"{name}.nlmeis"
                )
        return found
