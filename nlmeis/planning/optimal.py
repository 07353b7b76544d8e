"""The sampling times that tell most."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.inferring.refitting import printed
from ..binding.design import Design
from ..errors import DataError, ModelError
from ..sampling.streams import stream
from ..simulation.running import ALONE, Running
from .exact import Sample
from .exchange import Effort, Space, exchange
from .expected import TOL, exact_information, first_order_information
from .first_order import linearized
from .information import Information, chosen_parameters
from .protocol import Protocol
from .visits import Visits

_FIRST_ORDER = Effort(starts=8, far=12, near=(0.3, 1.0, 3.0), rounds=60, enough=1e-5)
_EXACT = Effort(starts=1, far=4, near=(2.0,), rounds=6, enough=0.01)
_SEARCH_TOL = 0.02  # of standard errors. Designs share their random numbers, so it mostly cancels
_ROWS_AT_ONCE, _ROWS_OF_ALL_STARTS = 30_000, 4000
_MOST_VISITS = 200
_RIDGE = 1e-10  # so that of two singular designs, the one that estimates more is the better
_TOO_CLOSE = -1e9


@dataclass(frozen=True, eq=False, repr=False)
class OptimalTimes:
    """The best design found.

    Attributes
    ----------
    data : DataFrame
        The table with its samples moved, and sorted again.
    times : DataFrame
        For each visit that could move: its `planned` time, its window (`lower`, `upper`), and its `time`.
    information : Information
        Of the new design.
    efficiency : float
        Against the planned one, in the parameters that were chosen.

    Examples
    --------
    >>> best = model.optimize_times(nl.regimen(320, times=[4, 8, 12]), fit.params, windows=(0.25, 24))
    >>> times = best.times["time"]
    """

    data: pd.DataFrame
    times: pd.DataFrame
    information: Information
    efficiency: float

    def __repr__(self) -> str:
        title = f"Optimal times, with efficiency {self.efficiency:.3g} against the planned ones"
        return printed(title, self.times, "", repr(self.information))


def optimal_times(
    visits: Visits,
    by: str | None,
    parameters: Any,
    spacing: float,
    method: str,
    prior: np.ndarray,
    seed: int,
    running: Running,
) -> OptimalTimes:
    protocol, table = visits.protocol, visits.table
    chosen, moves = chosen_parameters(protocol.spec.free_names, parameters), table["lower"] < table["upper"]
    if not (isinstance(spacing, Real) and 0 <= float(spacing) < np.inf):
        raise ModelError(f"spacing must be a number, 0 or more, not {spacing!r}.")
    if moves.sum() > _MOST_VISITS:
        raise DataError(
            f"The table has {moves.sum():,} visits to move, and the limit is {_MOST_VISITS}. Samples move "
            "together if they are planned at the same time, so give nominal times and not observed ones."
        )
    space = Space(table["lower"].to_numpy(), table["upper"].to_numpy(), visits.doses, spacing)
    if any("ar1" in d.arguments for d in protocol.spec.distributions):  # which allows no two at one time
        space = space._replace(spacing=max(spacing, (1 / space.digits)[moves].max()))

    def information(own: Protocol) -> Information:
        if method == "fo":
            return first_order_information(own, prior, running.threads)
        return exact_information(own, prior, TOL, seed, running)

    before, planned = information(protocol), table["planned"].to_numpy()
    matrices = partial(_first_order if method == "fo" else partial(_exact, seed), visits, running)
    crowding, scale = _Crowding(visits, space), np.sqrt(np.diag(before.matrix))
    scale[scale == 0] = 1.0

    def value(times: np.ndarray) -> np.ndarray:
        times, same = np.unique(times, axis=0, return_inverse=True)
        found = _TOO_CLOSE * crowding(times)
        if (apart := found == 0).any():
            found[apart] = _criterion((matrices(times[apart]) + prior) / np.outer(scale, scale), chosen)
        return found[same.ravel()]

    rows = np.diff(protocol.start)[protocol.first].sum() * moves.sum()
    starts = int(np.clip(_ROWS_OF_ALL_STARTS // rows, 2, _FIRST_ORDER.starts))
    effort = _FIRST_ORDER._replace(starts=starts) if method == "fo" else _EXACT
    with running.bar("optimizing", unit=" rounds") as bar:
        times = exchange(value, planned, space, effort, stream(seed, "exchange"), bar.update)
    if crowding(times[None]).any():
        raise ModelError(f"No times were found within the windows that are spacing={spacing:g} apart.")

    times = visits.in_planned_order(times)
    moved = visits.moved(times)
    data = moved.frame.iloc[protocol.design.events.row[moved.listed]].reset_index(drop=True)
    after = information(protocol.like(data))
    if lost := [name for name in after.params.index[chosen] if name in after.unidentified]:
        raise ModelError(
            f"No times within these windows can estimate {', '.join(lost)}. Add samples or an arm, fix a "
            "parameter, or choose the others with names=."
        )
    idle = ["group"] * (by is None) + ["period"] * bool(table["period"].max() == 1)
    shown = table.assign(time=times)[moves].drop(columns=idle).rename(columns={"group": by})
    return OptimalTimes(data, shown.reset_index(drop=True), after, after.efficiency(before, parameters))


class _Crowding:
    """For designs (n, visits), the number of pairs of one subject's visits that are too close."""

    def __init__(self, visits: Visits, space: Space) -> None:
        moves, period = space.lower < space.upper, visits.table["period"].to_numpy()
        schedules = {tuple(own) for own in visits.of_kinds} if space.spacing else ()
        pairs = {pair for own in schedules for pair in combinations(own, 2)}
        pairs = {(a, b) for a, b in pairs if period[a] == period[b] and (moves[a] or moves[b])}
        self._pairs, self._least = np.array(list(pairs), np.int64).reshape(-1, 2), space.spacing * (1 - 1e-9)

    def __call__(self, times: np.ndarray) -> np.ndarray:
        return (np.abs(np.diff(times[:, self._pairs])[..., 0]) < self._least).sum(axis=1)


def _criterion(matrices: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """ln det of the information on the chosen parameters, while the others are estimated too."""
    defined, found = np.isfinite(matrices).all(axis=(1, 2)), np.full(len(matrices), _TOO_CLOSE / 2)
    ridged = matrices[defined] + _RIDGE * np.eye(len(chosen))
    signs, whole = np.linalg.slogdet(ridged)
    rest = np.linalg.slogdet(ridged[:, ~chosen][:, :, ~chosen])[1]
    found[defined] = np.where(signs > 0, whole - rest, _TOO_CLOSE / 2)
    return found


def _first_order(visits: Visits, running: Running, times: np.ndarray) -> np.ndarray:
    """Each design's matrix. A kind of subject is evaluated once for each distinct set of its own times."""
    protocol, size = visits.protocol, len(visits.protocol.spec.free_names)
    distinct = [np.unique(times[:, own], True, True, axis=0)[1:] for own in visits.of_kinds]
    designs, counts = np.concatenate([first for first, _ in distinct]), [len(first) for first, _ in distinct]
    kinds, uses = np.repeat(np.arange(len(counts)), counts), np.array([same.ravel() for _, same in distinct])
    uses += (np.cumsum(counts) - counts)[:, None]
    load = np.cumsum(np.diff(protocol.start)[protocol.first[kinds]] + size**2 / 50) // _ROWS_AT_ONCE
    parts = np.split(np.arange(len(kinds)), np.flatnonzero(np.diff(load)) + 1)
    piece = partial(_first_order_piece, visits, kinds, times, designs, uses, running.threads)
    return sum(running.map(piece, parts, "designs"), np.zeros((len(times), size, size)))


def _first_order_piece(
    visits: Visits,
    kinds: np.ndarray,
    times: np.ndarray,
    designs: np.ndarray,
    uses: np.ndarray,
    threads: int,
    part: np.ndarray,
) -> np.ndarray:
    """What some of the distinct subjects add to each design's matrix."""
    protocol = visits.protocol
    table = visits.subjects(kinds[part], times[designs[part]])
    found = linearized(Design(protocol.spec, table, False, **protocol.reading), protocol.values, threads)
    total = np.zeros((len(times), *found.matrices.shape[1:]))
    for kind in np.unique(kinds[part]):
        here = (part[0] <= uses[kind]) & (uses[kind] <= part[-1])
        total[here] += protocol.sizes[kind] * found.matrices[uses[kind, here] - part[0]]
    return total


def _exact(seed: int, visits: Visits, running: Running, times: np.ndarray) -> np.ndarray:
    return np.array(running.map(partial(_exact_one, visits, stream(seed, "search")), times, "designs"))


def _exact_one(visits: Visits, seed: int, times: np.ndarray) -> np.ndarray:
    sample = Sample(visits.moved(times), _SEARCH_TOL, seed, ALONE)
    try:
        sample.add(sample.first)
    except ModelError:  # at these times, the model gives values that it could not fit
        return np.full((len(visits.protocol.spec.free_names),) * 2, np.nan)
    return sample.information().matrix
