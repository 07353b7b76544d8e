"""Which records were followed alike, as those of one study are.

One curve of dropout for studies of different lengths would follow the short one's subjects past its end.
So records are split by the column that best explains their dropout, for as long as one plainly does.
"""

import numpy as np
import pandas as pd

from ...binding.design import Design
from ...data import cells

_LEVEL = 0.01  # of the log-rank tests of all columns together. A needless split costs only precision
_MOST_LABELS = 50


def followed_alike(
    design: Design, subjects: np.ndarray, end: np.ndarray, cut_short: np.ndarray, group: np.ndarray
) -> np.ndarray:
    """`group`, split further. All arrays are over records; those not `cut_short` by an event dropped out."""
    if cut_short.all() or not cut_short.any():
        return group
    from scipy.special import chdtri

    columns, group = _first_labels(design)[:, subjects], group.copy()
    pending = [np.flatnonzero(group == k) for k in np.unique(group)]
    while pending:
        own, best, most = pending.pop(), None, 0.0
        for column in columns[:, own]:
            label = np.unique(column, return_inverse=True)[1]
            if label.any() and not _is_outcome(label, end[own], cut_short[own]):
                excess = _log_rank(label, end[own], ~cut_short[own]) - chdtri(
                    label.max(), _LEVEL / len(columns)
                )
                if excess > most:
                    best, most = label, excess
        if best is not None:
            group[own] = group.max() + 1 + best
            pending += [own[best == k] for k in range(best.max() + 1)]
    return group


def _first_labels(design: Design) -> np.ndarray:
    """Codes (columns, subjects) of each subject's first value, in the columns that have few of those."""
    events = design.events
    found = []
    for header, column in events.frame.items():
        if header not in events.names.values():
            codes, texts = cells.distinct(column.iloc[events.row])
            first = pd.Series(codes).mask(codes == texts.index("")).groupby(design.subject).first()
            if 1 < first.nunique(dropna=False) <= _MOST_LABELS:
                found.append(first.fillna(-1).to_numpy(np.int64))
    return np.array(found, np.int64).reshape(len(found), len(events.ids))


def _log_rank(label: np.ndarray, end: np.ndarray, dropped: np.ndarray) -> float:
    """In Peto's form, which needs no inverse and errs on the low side."""
    _, place, ending = np.unique(end, return_inverse=True, return_counts=True)
    hazard = np.bincount(place, dropped) / ending[::-1].cumsum()[::-1]
    observed, expected = np.bincount(label, dropped), np.bincount(label, hazard.cumsum()[place])
    return float(((observed - expected)[expected > 0] ** 2 / expected[expected > 0]).sum())


def _is_outcome(label: np.ndarray, end: np.ndarray, cut_short: np.ndarray) -> bool:
    """Whether the labels tell of the events themselves, as a status, a cause or the year of exit does.

    Such a label's records all end, some in events, before any record of another label ends as they do.
    """
    count = label.max() + 1
    first, last = np.full((2, count), np.inf), np.full(count, -np.inf)
    np.minimum.at(first, (cut_short.astype(int), label), end)
    np.maximum.at(last, label, end)
    (dropout, event), (has_dropout, has_event) = first, np.isfinite(first)
    later = np.where(has_dropout[:, None], np.minimum(dropout, event), event) > last[:, None]
    return bool(later[has_event].any())
