"""Events that end all of a subject's observations, such as death or dropout.

Those who are still observed late are the ones at low risk. A new trial gets that by cutting each subject at
its simulated event. A check of a fit keeps the observed rows, and draws effects given the observed events.
"""

from itertools import product

import numpy as np
import pandas as pd

from ...binding.design import Design
from ...errors import DataError, ModelError
from ...kernels.runner import ranges
from ...model.distributions import Censoring, TimeToEvent
from ..predictor import People, Predictor
from .hazards import Occurrences
from .studies import followed_alike


def terminal_events(design: Design) -> np.ndarray:
    """Which events are scored rows of a terminal endpoint."""
    terminal = np.array([getattr(d, "terminal", False) for d in design.spec.distributions])
    return design.events.scored & terminal[design.events.endpoint]


def observed_ends(design: Design) -> np.ndarray:
    """The row of each subject's terminal event, or -1."""
    ends = np.full(len(design.events.ids), -1)
    rows = np.flatnonzero(terminal_events(design) & (design.events.dv == 1))
    np.maximum.at(ends, design.subject[rows], rows)
    return ends


def _studies(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """For each subject, the study that it seems to belong to, and the time of its last observation."""
    events, everyone = design.events, np.arange(len(design.events.ids))
    last = np.full(len(everyone), -np.inf)
    np.maximum.at(last, design.subject[events.scored], events.time[events.scored])
    return followed_alike(design, everyone, last, observed_ends(design) >= 0, 0 * everyone), last


def missed_visits(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Observations that observed events prevented: the row that each follows, and the row that it copies.

    They are the later ones of the study's subject who was observed longest on that endpoint.
    """
    events, ends = design.events, observed_ends(design)
    ends, found = ends[ends >= 0], [(np.zeros(0, np.int64), np.zeros(0, np.int64))]
    # An event that is reported late came some time after the subject was last seen.
    others, seen = np.setdiff1d(np.flatnonzero(events.scored), ends), np.full(len(events.ids), -1)
    np.maximum.at(seen, design.subject[others], others)
    seen = np.where(events.cens[ends] != 0, seen[design.subject[ends]], ends)
    since = np.where(seen < 0, -np.inf, events.time[seen])
    ends = np.maximum(seen, events.start[design.subject[ends]])
    study = _studies(design)[0][design.subject]
    for k, number in product(np.unique(study[ends]), np.flatnonzero(~design.spec.endpoints_of(TimeToEvent))):
        rows = np.flatnonzero(events.scored & (events.endpoint == number) & (study == k))
        own = study[ends] == k
        if len(rows):
            owner = design.subject[rows]
            visits = rows[owner == owner[np.lexsort((np.bincount(owner)[owner], events.time[rows]))[-1]]]
            visits = visits[np.argsort(events.time[visits], kind="stable")]
            done = np.searchsorted(events.time[visits], since[own], "right")
            found.append((ends[own].repeat(len(visits) - done), visits[ranges(done, len(visits) - done)]))
    after, visits = map(np.concatenate, zip(*found, strict=True))
    return after, visits


def require_planned_doses(design: Design, planned: Design) -> None:
    """Refuse to observe a subject past its event if its doses stop there, while survivors got more."""
    ends, (study, last) = observed_ends(design), _studies(design)
    dosed = np.full(len(ends), -np.inf)
    np.maximum.at(dosed, planned.subject[planned.events.dose], planned.events.time[planned.events.dose])
    longest = last == pd.Series(last).groupby(study).transform("max")
    usual = pd.Series(dosed).where(longest).groupby(study).transform("median").to_numpy()
    for end in ends[(ends >= 0) & (dosed > -np.inf) & (np.maximum(dosed, design.events.time[ends]) < usual)]:
        if dosed[design.subject[end]] <= design.events.time[end]:
            raise DataError(
                f"{design.place(end)}: the subject's doses end with this terminal event, so the table does "
                "not say what it would have got later. Simulate a table of the planned doses and visits."
            )


class Deaths:
    """The first terminal event of each subject and replicate."""

    def __init__(self, design: Design, found: Occurrences, replicates: int) -> None:
        self.design, shape = design, (len(design.events.ids), replicates)
        self._period = np.cumsum(np.diff(design.events.time, prepend=0) < 0)
        fatal = np.flatnonzero(terminal_events(design)[found.row])
        fatal = fatal[np.lexsort((found.time[fatal], found.before[fatal]))]
        cells, first = np.unique(np.ravel_multi_index(self.cells(found), shape)[fatal], return_index=True)
        self.before, self.time = np.full(shape, len(design.subject)), np.full(shape, np.inf)
        self.before.flat[cells], self.time.flat[cells] = found.before[fatal[first]], found.time[fatal[first]]

    def cells(self, found: Occurrences) -> tuple[np.ndarray, np.ndarray]:
        return self.design.subject[found.row], found.replicate

    def precede(self, found: Occurrences) -> np.ndarray:
        before, time = self.before[self.cells(found)], self.time[self.cells(found)]
        ours, theirs = np.append(self._period, np.inf)[before], self._period[found.before]
        return (ours < theirs) | ((ours == theirs) & (time < found.time))


class History:
    """The likelihood of each subject's observed terminal events, apart from the endpoint `checked`."""

    def __init__(self, design: Design, checked: int) -> None:
        self.design, events, self._predictors = design, design.events, []
        for number in set(events.endpoint[terminal_events(design)].tolist()) - {checked}:
            kinds = Censoring.NONE, Censoring.BELOW
            cases = [[design.spec.distributions[number].score(kind)[0]] for kind in kinds]
            case = np.where(events.scored & (events.endpoint == number), events.cens, -1)
            self._predictors.append(Predictor(design, cases, case, 1e-6))

    def __bool__(self) -> bool:
        return bool(self._predictors)

    def cumulative_weights(self, people: People) -> np.ndarray:
        """(subjects, draws), rising to 1."""
        total = np.zeros(people.classes.shape)
        for predictor in self._predictors:
            owner = np.repeat(np.arange(len(total)), predictor.runner.row_counts[people.subjects])
            np.add.at(total, owner, predictor(*people, strict=False)[:, 0])
        total[np.isnan(total)] = -np.inf
        for subject in people.subjects[~np.isfinite(total.max(axis=1))]:
            raise ModelError(
                f"Subject {self.design.events.ids[subject]}: at these parameter values, no simulated subject "
                "could have had its terminal event."
            )
        weights = np.exp(total - total.max(axis=1, keepdims=True)).cumsum(axis=1)
        return weights / weights[:, -1:]
