"""Curves of observed and simulated event times, for the predictive check."""

import numpy as np
import pandas as pd

from ...simulation.events.follow_up import Records, at_risk, curve
from ...simulation.events.plan import Plan
from ...simulation.running import Running
from ...simulation.simulate import Simulator
from ..fitted import Fitted

_GRID = 50


def event_curves(
    fitted: Fitted, number: int, stratum: np.ndarray, replicates: int, seed: int, running: Running
) -> tuple[pd.DataFrame, np.ndarray]:
    """Labels, and the curves' values (labels, 1 + replicates), with the observed ones first.

    `stratum` is that of each of the endpoint's rows.
    """
    records, events = Records(fitted.design, number, stratum), fitted.design.events
    group, entry, end, repeated = records.stratum, records.entry, records.end, records.repeated
    grids = {
        k: np.linspace(entry[group == k].min(), end[group == k].max(), _GRID + 1) for k in np.unique(group)
    }

    def curves(who: np.ndarray, when: np.ndarray, until: np.ndarray) -> np.ndarray:
        """For all strata, from events and the end of each subject's follow-up."""
        if not repeated:
            until = until.copy()
            np.minimum.at(until, who, when)
        return np.concatenate(
            [
                curve(when[group[who] == k], entry[group == k], until[group == k], grid, repeated)
                for k, grid in grids.items()
            ]
        )

    happened = events.dv[records.rows] == 1
    found = [curves(records.owner[happened], events.time[records.rows[happened]], end)]
    plan = Plan(fitted.design, [records])
    planned, simulator = plan.design, Simulator(plan.design, redraw=True, checked=number)
    for drawn, key in fitted.replicate_batches(simulator, replicates, seed, running, exact=True):
        count, occurrences = drawn.dv.shape[1], drawn.occurrences
        own = planned.events.endpoint[occurrences.row] == number
        replicate, _, row, when = (column[own] for column in occurrences)
        who, until = plan.owners(records, row), records.until(count, key)
        # A visit tells that there was an event since the last, but not when, nor how many.
        once = np.isin(np.arange(len(row)), np.unique(row * count + replicate, return_index=True)[1])
        seen = np.flatnonzero((when <= until[who, replicate]) & (once | ~records.at_visits[who]))
        when = np.where(
            records.at_visits[who], np.minimum(planned.events.time[row], until[who, replicate]), when
        )
        order = seen[np.argsort(replicate[seen], kind="stable")]
        parts = np.split(order, np.searchsorted(replicate[order], np.arange(1, count)))
        found += [curves(who[part], when[part], ends) for part, ends in zip(parts, until.T, strict=True)]

    x = np.concatenate(list(grids.values()))
    n = np.concatenate([at_risk(entry[group == k], end[group == k], grid) for k, grid in grids.items()])
    labels = {"stratum": np.repeat(list(grids), _GRID + 1), "x": x, "x_from": x, "x_to": x, "n": n}
    statistic = "mean number of events" if repeated else "share without an event"
    return pd.DataFrame(labels).assign(statistic=statistic), np.array(found).T
