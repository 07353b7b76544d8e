"""A design with its likelihood kernel, the role of each parameter, and its subjects in cohorts."""

from dataclasses import dataclass
from functools import cached_property
from math import log, pi

import numpy as np

from ..errors import DataError, ModelError
from ..model.distributions import Censoring, LogNormal, Normal
from ..sampling.streams import streams
from .cohort import Cohort
from .design import Design
from .roles import Roles, reduced

COHORT_SIZE = 512  # subjects at most, so that memory does not grow with the study
MAX_PARAMETERS = 1000  # free ones: each step holds, and decomposes, matrices over them


@dataclass(frozen=True)
class Study:
    design: Design
    cohorts: list[Cohort]
    censoring: np.ndarray  # of each event

    @classmethod
    def of(cls, design: Design, x: np.ndarray, threads: int, shards: int = 1) -> "Study":
        """`x` is where estimation starts; `shards`, the least number of cohorts wanted."""
        events, free = design.events, len(design.coordinates.free)
        if not events.scored.any():
            raise DataError("The table has no observation to score: no row has EVID 0, MDV 0 and a DV.")
        if free > MAX_PARAMETERS:
            raise ModelError(f"The model estimates {free:,} parameters; the limit is {MAX_PARAMETERS:,}.")
        if design.spec.level:
            raise ModelError(
                f"This call takes subjects as independent, so it cannot use level={design.spec.level!r}."
            )
        censoring = _censoring(design)
        kinds, case = np.unique(
            np.where(events.scored, events.endpoint * len(Censoring) + censoring, -1), return_inverse=True
        )
        case = case - (kinds[0] < 0)
        pairs = [divmod(kind, len(Censoring)) for kind in kinds[kinds >= 0].tolist()]
        model = reduced(design, [(endpoint, Censoring(kind)) for endpoint, kind in pairs], x)
        readouts = [[own[:1] for own in model.cases], model.cases]
        runner = design.runner(readouts, case, model.kernel)

        # An order of their own makes sums independent of the order of the table.
        keys = streams(events.keys)
        order = np.lexsort((keys, *design.occasion_counts.T))
        changes = np.flatnonzero(np.diff(design.occasion_counts[order], axis=0).any(axis=1)) + 1
        size = min(COHORT_SIZE, -(-len(order) // shards))
        cohorts = [
            Cohort(
                design.coordinates,
                model.roles,
                runner.take(subjects),
                subjects,
                events.ids[subjects],
                keys[subjects],
                {name: values[subjects] for name, values in design.constants.items()},
                *design.layout(subjects[0]),
                threads,
                len(subjects) / len(order),
            )
            for group in np.split(order, changes)
            for subjects in np.array_split(group, -(-len(group) // size))
        ]
        return cls(design, cohorts, censoring)

    @property
    def roles(self) -> Roles:
        return self.cohorts[0].roles

    @property
    def subjects(self) -> int:
        return sum(len(cohort.subjects) for cohort in self.cohorts)

    @cached_property
    def cost(self) -> int:
        """Rough nanoseconds for one draw of every subject, however they are shared out."""
        return sum(int(cohort.runner.cost.astype(np.int64).sum()) for cohort in self.cohorts)

    @property
    def dim(self) -> int:
        """The most effects that a subject has."""
        return max(cohort.dim for cohort in self.cohorts)

    def ofv_constant(self) -> float:
        """-2 log L less NONMEM's objective value: 2π for normal rows, and the Jacobian of logged ones."""
        events, constant = self.design.events, 0.0
        for number, distribution in enumerate(self.design.spec.distributions):
            rows = events.scored & (events.endpoint == number) & (events.cens == 0)
            if isinstance(distribution, Normal | LogNormal):
                constant += log(2 * pi) * rows.sum()
            if isinstance(distribution, LogNormal):
                constant += 2 * np.log(np.sort(events.dv[rows])).sum()
        return float(constant)


def _censoring(design: Design) -> np.ndarray:
    events = design.events
    limited = ~np.isnan(events.limit)
    between = Censoring.BETWEEN_TRUNCATED if events.truncate else Censoring.BETWEEN
    conditions = [limited & (events.cens == 0), limited, events.cens == 1, events.cens == -1]
    return np.select(
        conditions, [Censoring.TRUNCATED, between, Censoring.BELOW, Censoring.ABOVE], Censoring.NONE
    )
