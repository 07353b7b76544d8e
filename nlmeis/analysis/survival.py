"""Curves of observed and simulated event times, for the predictive check."""

from typing import cast

import numpy as np
import pandas as pd

from ..model.distributions import TimeToEvent
from ..sampling.streams import stream
from ..simulation.designs import followed_until
from ..simulation.simulate import Simulator
from .fitted import Fitted

_GRID = 50


def event_curves(
    fitted: Fitted, number: int, stratum: np.ndarray, replicates: int, seed: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Labels, and the curves' values (labels, 1 + replicates), with the observed ones first.

    `stratum` is that of each of the endpoint's rows; a subject belongs to its first row's.
    """
    design, events = fitted.design, fitted.design.events
    repeated = cast(TimeToEvent, fitted.spec.distributions[number]).repeated
    rows = np.flatnonzero(events.scored & (events.endpoint == number))
    subjects, first, owner = np.unique(design.subject[rows], return_index=True, return_inverse=True)
    group, times, happened = stratum[first], events.time[rows], events.dv[rows] == 1
    entry, end = design.entry_times()[subjects], np.maximum.reduceat(times, first)
    visits = np.unique(times)
    grid = np.linspace(entry.min(), visits[-1], _GRID + 1)
    strata = np.unique(group)

    def curves(who: np.ndarray, when: np.ndarray, until: np.ndarray) -> np.ndarray:
        """For all strata, from events and the end of each subject's follow-up."""
        who, when = who[when <= until[who]], when[when <= until[who]]
        if not repeated:
            until = until.copy()
            np.minimum.at(until, who, when)
            who, when = who[when <= until[who]], when[when <= until[who]]
        own = [(group == k, when[group[who] == k]) for k in strata]
        return np.concatenate(
            [_curve(at, entry[members], until[members], grid, repeated) for members, at in own]
        )

    # A record that ends in its only event says nothing of how long the subject would have been followed.
    # Ending simulations there too would drop high-risk subjects early, and make the curve too high.
    cut_short = np.logical_or.reduceat(happened & (times == end[owner]), first) & (not repeated)
    longer = followed_until(design, subjects[cut_short], number, visits[-1])
    simulator, rng = Simulator(longer), np.random.default_rng(stream(seed, "follow-up"))
    at_visits = bool(events.cens[rows].any())
    found = [curves(owner[happened], times[happened], end)]
    for count, key in fitted.batch_sizes(replicates, seed):
        _, occurrences = simulator.draw(fitted.values, count, key, fitted.threads, None, exact=True)
        own = longer.events.endpoint[occurrences.row] == number
        replicate, _, row, when = (column[own] for column in occurrences)
        if at_visits:  # a visit tells that there was an event since the last, not how many
            once = np.unique(row * count + replicate, return_index=True)[1]
            replicate, row, when = replicate[once], row[once], when[once]
        who = np.searchsorted(subjects, longer.subject[row])
        if at_visits:  # an event is seen at the subject's next visit, or after its last at anybody's
            later = visits[np.minimum(np.searchsorted(visits, when), len(visits) - 1)]
            when = np.where(when <= end[who], longer.events.time[row], later)
        order, follow_up = np.argsort(replicate, kind="stable"), _follow_up(end, cut_short, group, count, rng)
        parts = np.split(order, np.searchsorted(replicate[order], np.arange(1, count)))
        found += [curves(who[part], when[part], until) for part, until in zip(parts, follow_up, strict=True)]

    x = np.tile(grid, len(strata))
    at_risk = np.concatenate([_at_risk(entry[group == k], end[group == k], grid) for k in strata])
    statistic = "mean number of events" if repeated else "share without an event"
    labels = {"stratum": strata.repeat(len(grid)), "x": x, "x_from": x, "x_to": x, "n": at_risk}
    # A curve ends with its stratum's follow-up.
    kept = x <= np.repeat([end[group == k].max() for k in strata], len(grid))
    table = pd.DataFrame(labels).assign(statistic=statistic)
    return table[kept].reset_index(drop=True), np.array(found).T[kept]


def _at_risk(entry: np.ndarray, end: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(entry), times, "right") - np.searchsorted(np.sort(end), times)


def _curve(
    when: np.ndarray, entry: np.ndarray, end: np.ndarray, grid: np.ndarray, repeated: bool
) -> np.ndarray:
    """Kaplan and Meier's survival, or for `repeated` events Nelson and Aalen's mean count."""
    times, counts = np.unique(when, return_counts=True)
    hazard = counts / np.maximum(_at_risk(entry, end, times), 1)
    steps = np.append(0.0, hazard.cumsum()) if repeated else np.append(1.0, (1 - hazard).cumprod())
    return steps[np.searchsorted(times, grid, "right")]


def _follow_up(
    end: np.ndarray, cut_short: np.ndarray, group: np.ndarray, replicates: int, rng: np.random.Generator
) -> np.ndarray:
    """Ends of follow-up (replicates, subjects). Those cut short are drawn from their stratum's dropouts."""
    ends = np.tile(end, (replicates, 1))
    for k in np.unique(group[cut_short]):
        own, unknown = group == k, (group == k) & cut_short
        dropouts = end[own & ~cut_short]
        times = np.unique(dropouts)
        staying = np.append(1.0, _curve(dropouts, np.full(own.sum(), -np.inf), end[own], times, False))
        level = staying[np.searchsorted(times, end[unknown])] * rng.random((replicates, unknown.sum()))
        ends[:, unknown] = np.append(times, end.max())[np.searchsorted(-staying[1:], -level)]
    return ends
