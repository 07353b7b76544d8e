"""A model at values that come from elsewhere, such as a paper, in the place of a fit."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np

from ...binding.counting import counted_as_in
from ...binding.design import Design
from ...binding.needs import Reads
from ...data import Reading, cells
from ...errors import DataError
from ...estimation.conditionals import Conditionals
from ...estimation.estimate import Problem
from ...estimation.settings import Settings
from ...kernels.threads import thread_count
from ...model.expression import Expr
from ...model.specification import Specification
from ..fitted import Fitted
from ..inferring.uncertainty import centred

READING = [field.name for field in fields(Reading)]


class Published(Fitted):
    """It has no `fit`, and so no table that others are read like."""

    def __init__(
        self, spec: Specification, values: np.ndarray, threads: int | None, data: Any = None, **reading: Any
    ) -> None:
        self.spec, self.values, self.threads = spec, values, thread_count(threads)
        self._data, self._reading = data, reading

    def where(self, threads: int | None = None, client: Any = None) -> tuple[int | None, Any]:
        return self.threads if threads is None else threads, client

    def given(self, data: Any, **reading: Any) -> Fitted:
        made = Published(self.spec, self.values, self.threads, data, **reading)
        try:
            made.design  # noqa: B018
        except DataError:
            # A fit's table must have observations. That of a patient who has given no sample yet need not.
            design = Design(self.spec, data, False, **reading)
            frame, dv = design.events.frame, design.events.names.get("DV")
            if dv is None or set(cells.distinct(frame[dv])[1]) != {""}:
                raise
            made.design = Design(self.spec, design.new(frame), True, **reading)
        return made

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.spec, self._data, self.values, Settings(**self._reading), self.threads)

    @cached_property
    def design(self) -> Design:
        return self.problem.design

    def design_for(
        self, data: Any, expressions: Sequence[Expr], reads: Reads = "all", **changes: Any
    ) -> Design:
        return Design(self.spec, self._data if data is None else data, False, expressions, reads, **changes)


def at(fitted: Fitted, values: np.ndarray) -> Fitted:
    """The same subjects and observations, at other parameters."""
    if np.array_equal(values, fitted.values) or not len(fitted.scored):
        return fitted
    design = fitted.design
    made = Published(fitted.spec, values, fitted.threads, design.new(design.events.frame), **design.reading)
    # At once, since Python 3.11 computes a cached property for one thread at a time, across all instances.
    made.posterior = Conditionals(made.problem)
    return made


def published(spec: Specification, data: Any, params: Any, uncertainty: Any, **options: Any) -> Published:
    """For a model's call. Its categories are counted as in the table with samples, or else in `data`."""
    reading = {name: options[name] for name in READING if name in options}
    given = options.get("given")
    spec = counted_as_in(spec, data if given is None else given, reading, scored=given is not None)
    return Published(spec, centred(spec, params, uncertainty), options.get("threads"))
