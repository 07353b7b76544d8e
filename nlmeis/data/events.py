"""What a model asks of a table, and what it gets back."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Endpoint:
    """One observed quantity, and the values that it can take."""

    key: int | str | None  # its value in the column `Needs.by`; None for a model's only distribution
    support: str  # completes "DV must be ..."
    allows: Callable[[Floats, dict[str, np.ndarray]], Mask]  # of DV and the model's columns on the same rows
    censoring: bool
    natural_zero: bool = False  # an amount, as a concentration is and its log is not
    counts_events: bool = False  # time to event
    repeated: bool = False  # a subject can have several events
    terminal: bool = False  # an event ends all of the subject's observations
    ignores: frozenset[str] = frozenset()  # the columns of `Needs` on which its rows do not depend
    categories: range = range(0)  # the values of DV, if text may name them
    nominal: bool = False  # those have no order


@dataclass(frozen=True)
class Needs:
    """All that the data layer knows of a model."""

    states: tuple[str, ...] = ()  # in CMT order
    default_dose: int = 0  # the 0-based state that CMT 0 doses
    rival_dose: str | None = None  # another state that a dose without CMT may be meant for
    sources: tuple[frozenset[int], ...] = ()  # the states whose doses each needs; none if it fills alone
    hazards: tuple[int, ...] = ()  # 0-based states, after `states`, that hold cumulative hazards
    needs_doses: bool = False  # nothing happens without them
    uses_doses: bool = False  # reads the time or amount of the latest dose
    uses_time: bool = False
    ordered: bool = False  # row order matters even without states
    linear: bool = True
    modelled_rate: frozenset[int] = frozenset()  # 0-based states that accept RATE=-1
    modelled_duration: frozenset[int] = frozenset()  # and RATE=-2
    numeric: tuple[str, ...] = ()  # columns used in arithmetic
    labels: tuple[str, ...] = ()  # columns only compared with text, or used as occasions
    compared: tuple[tuple[str, str], ...] = ()  # (column, text)
    levels: tuple[tuple[str, tuple], ...] = ()  # a column, and the only values that it may have
    occasions: tuple[str, ...] = ()
    categories: frozenset[str] = frozenset()  # columns that are only tested for equality
    tested: frozenset[str] = frozenset()  # columns that are compared with a number
    spare: frozenset[str] = frozenset()  # columns that may be absent, if every row's endpoint ignores them
    by: str = "DVID"
    endpoints: tuple[Endpoint, ...] = field(kw_only=True)
    needs_dv: bool = True  # False to predict or simulate
    needs_id: bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.numeric, *self.labels, *(name for name, _ in self.compared))))

    @property
    def dosed(self) -> bool:
        return bool(self.states) or self.uses_doses

    @property
    def sequential(self) -> bool:
        """Whether a row depends on the rows before it."""
        return self.dosed or self.ordered


@dataclass(frozen=True, eq=False)
class Events:
    """Flat arrays with one entry per event.

    Subjects are contiguous, in order of first appearance, and their events are in the order they act.
    Most events are rows. The others are implied by a row: its ADDL doses, the emptying of an output
    compartment that it switches on, or the start of its risk. Those are never reported or scored.
    """

    frame: pd.DataFrame  # a private copy of the table as given
    names: dict[str, Hashable]  # standard name -> the frame's column, for those present
    ids: pd.Index  # one per subject
    keys: list[str]  # canonical text of each ID, which keys its random stream
    start: Ints  # subject i has events start[i]:start[i + 1]

    row: Ints  # position in `frame` of the row that the event came from
    origin: Ints  # index of that row's own event
    time: Floats  # falls only at a reset
    reset: Mask
    entry: Floats  # when the subject's risk starts; without time to event, the time of its first row
    own_clocks: bool  # whether each row of time to event is at risk from its own time 0

    dose: Mask
    state: Ints  # 0-based state dosed or switched, else -1
    amount: Floats
    rate: Floats  # 0 for a bolus or a given duration; -1 and -2 ask the model
    duration: Floats
    interval: Floats
    steady: Ints  # 0, 1 or 2; with amount 0 and interval 0, an endless infusion
    switch: Ints  # -1 turns `state` off (after an observation is read), +1 turns it on

    reported: Mask  # rows with EVID 0 or 2
    scored: Mask
    counted: Mask  # the scored rows that are observations in their own right, for BIC
    endpoint: Ints  # index into `Needs.endpoints`; -1 where unknown, which is never on a scored row
    dv: Floats  # NaN where missing
    cens: Ints
    limit: Floats  # NaN where there is no bound
    truncate: bool  # whether `limit` truncates the distribution, or only bounds a censored value

    columns: dict[str, np.ndarray]  # by the model's spelling; one value per row of `frame`, gaps filled
    at_row: Ints  # the row whose covariates hold at the event
    before_row: Ints  # the row whose covariates hold over the interval that ends at the event
    dose_time: Floats  # of the latest dose up to and including the event; else of the first or reset row
    dose_amount: Floats

    notes: dict[str, int]  # what was skipped or filled in, and how often; no zero counts

    @property
    def is_row(self) -> Mask:
        """The events that are rows of the table, and not implied by one."""
        return self.origin == np.arange(len(self.row))
