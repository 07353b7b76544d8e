"""A simulation from start to end: plan the follow-up, draw people and their values, and write the table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import one_of
from ..binding.design import Design
from ..errors import DataError
from ..model.expression import Expr
from ..model.specification import Specification
from .events.plan import Plan
from .limits import MAX_ROWS, MAX_VALUES, checked_size
from .people import Population
from .replicates import Limit, Replicates, refuse_unexplained_limit
from .rules import Rule, checked_visits, follow, refuse_late_samples, written_out
from .running import Running
from .shown import Shown, showing
from .simulate import Simulator


def simulate(
    spec: Specification,
    design_for: Callable[[Sequence[Expr]], Design],
    population_of: Callable[[Design], Population],
    replicates: int,
    running: Running,
    lloq: Limit = None,
    uloq: Limit = None,
    events: str = "exact",
    rule: Rule | None = None,
    visits: Any = None,
) -> pd.DataFrame:
    """The table once for each replicate. `design_for` reads it, with the columns of further expressions."""
    one_of("events", events, ("exact", "interval"))
    design, shown = showing(spec, design_for)
    if design.reading.get("limit") is None:
        refuse_unexplained_limit(design)
    times = None if rule is None and visits is None else checked_visits(rule, visits)
    if times is not None:
        refuse_late_samples(design, times)
        design = written_out(design, list(shown.values()))
    replicates = checked_size(replicates, len(design.events.frame), MAX_ROWS)
    for number in np.unique(design.events.endpoint[design.events.scored]):
        spec.distributions[number].needed()  # refuses one that has no sampler
    plan, exact = Plan(design, extra=list(shown.values())), events == "exact"
    timed = bool(plan.records) and (exact or plan.design is not design)
    if timed and any(note.startswith("clock times") for note in design.events.notes):
        raise DataError("Simulated event times cannot be written as clock times. Give TIME in hours.")
    tables = Replicates(plan.design, lloq, uloq, exact)
    simulator = Simulator(plan.design, checked=None, shown=shown)
    checked_size(replicates, len(plan.design.events.time), MAX_VALUES)
    population = population_of(plan.design)
    names = ["IPRED", *shown]
    if rule is not None and times is not None:
        return follow(rule, times, simulator, population, tables, names, running)
    drawn = simulator.observe(population, running, timed)
    ending = plan.ended(drawn.dv, drawn.occurrences, population.seed, exact)
    between = partial(simulator.shown_at, drawn.people)
    return tables(ending, Shown(names, simulator.rows, drawn.shown, between))
