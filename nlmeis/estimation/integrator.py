"""What the four methods share: a cheap objective to get near the maximum, and the report on subjects."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..sampling.streams import stream
from . import rounds
from .cohort import Cohort, Undefined
from .conditional import Position, best_of, find_modes
from .drawing import Adapted
from .optimizer import Optimizer, Point
from .rounds import Round
from .scores import weak_part
from .settings import Settings
from .study import Study
from .workers import Workers, total

SEARCH_TOLERANCE = 1e-3  # of the ODE solver
_FINEST_TOLERANCE = 1e-10


class Report(NamedTuple):
    """For each of a cohort's subjects."""

    llf: np.ndarray
    variance: np.ndarray
    draws: np.ndarray
    ess: np.ndarray
    failures: np.ndarray
    risk: np.ndarray
    classes: np.ndarray  # (subjects, classes): their probabilities
    mode: np.ndarray  # of the effects, in the most probable class
    mean: np.ndarray
    sd: np.ndarray


@dataclass(frozen=True)
class Likelihood:
    """The final value at one point."""

    reports: list[Report]  # one for each cohort
    problems: list[str]  # reasons not to trust it
    states: Any
    tolerance: float

    def is_below(self, point: Point) -> bool:
        """By more than chance can explain."""
        llf, variance = (sum(getattr(r, name).sum() for r in self.reports) for name in ("llf", "variance"))
        return llf < point.sums.llf - 0.05 - 6 * (variance + point.sums.variance) ** 0.5


def report(cohort: Cohort, state: Round) -> tuple[Round, Report]:
    conditionals, found, _ = state
    assert found is not None
    classes, dim = cohort.roles.classes, cohort.dim
    mode = best_of(find_modes(cohort, conditionals.position, conditionals.mode[:, None], 1e-7))[0]
    cholesky = cohort.cholesky(conditionals.position.x)

    def summed(values: np.ndarray) -> np.ndarray:
        return values.reshape(len(cohort.subjects), classes, *values.shape[1:]).sum(axis=1)

    moments = summed(found.share[:, None, None] * found.moments)
    mean = moments[:, 1:, 0] @ cholesky.T
    square = ((cholesky @ moments[:, 1:, 1:]) * cholesky).sum(axis=2)
    shares = found.share.reshape(-1, classes)
    likeliest = mode.reshape(len(shares), classes, dim)[np.arange(len(shares)), shares.argmax(axis=1)]
    return state, Report(
        np.logaddexp.reduce(found.llf.reshape(-1, classes), axis=1),
        summed(found.variance),
        summed(found.draws),
        1 / summed(np.where(found.share > 0, found.share**2 / found.ess, 0.0)),
        summed(found.failures),
        summed(found.risk),
        shares,
        likeliest @ cholesky.T,
        mean,
        np.sqrt(np.maximum(square - mean**2, 0.0)),
    )


class Integrator:
    """A way to compute the marginal likelihood. Subclasses give `polish`, `objective` and `likelihood`."""

    tolerance: float  # of the ODE solver; made finer if the data need it

    def __init__(self, study: Study, settings: Settings, workers: Workers) -> None:
        self.study, self.settings, self.workers = study, settings, workers
        self.subjects = len(study.design.events.ids)
        self.dim = max(cohort.dim for cohort in study.cohorts)
        self._search_draws = 32 if self.dim <= 2 else 64 if self.dim <= 5 else 128
        self._search_key = stream(0, "search")  # so that no seed or method picks another maximum

    def polish(self, optimizer: Optimizer, x: np.ndarray, near: Point, optimize: bool) -> tuple[Point, bool]:
        """The point from which one more Newton step reaches the maximum, and whether it was found.

        Without `optimize`, the point at `x`.
        """
        raise NotImplementedError

    def objective(self, x: np.ndarray, steps: np.ndarray, near: Point | None) -> Point:
        """This method's value, gradient and Hessian, close to a point that `polish` has reached."""
        raise NotImplementedError

    def likelihood(self, x: np.ndarray, near: Point | None) -> Likelihood:
        raise NotImplementedError

    def search(self, x: np.ndarray, steps: np.ndarray | None, near: Point | None) -> Point:
        """An objective with few, fixed draws from one component at each mode."""
        position = Position(x, steps, SEARCH_TOLERANCE if self.dim else self.tolerance)
        states, variance = self.move(near and near.states, position, plain=True)
        return self.weigh(states, position, variance, Adapted(fewest=1), self._search_key, self._search_draws)

    def rough_llf(self, x: np.ndarray, near: Point) -> float:
        """The value of `search` alone; -inf where there is none."""
        try:
            return self.search(x, None, near).sums.llf
        except Undefined:
            return -np.inf

    def careful_llf(self, point: Point) -> float:
        """A value from every mode and more draws. That of `search` can be far too low."""
        position = Position(point.x, None, SEARCH_TOLERANCE)
        states, variance = self.move(point.states, position, search=True)
        return self.weigh(states, position, variance, Adapted(fewest=1), self._search_key, 512).sums.llf

    def move(
        self, states: Any, position: Position, search: bool = False, plain: bool = False
    ) -> tuple[Any, np.ndarray]:
        states, variances = self.workers.map(rounds.move, states, position, search, plain)
        summed, counts = total(variances)
        return states, summed / np.maximum(counts, 1e-300)

    def weigh(
        self, states: Any, position: Position, variance: np.ndarray, drawer: Any, key: int, draws: int | None
    ) -> Point:
        weak = None if position.steps is None else weak_part(variance)
        states, results = self.workers.map(rounds.weigh, states, position, drawer, key, weak, draws)
        return Point(position.x, position.steps, total(results), states, key)

    def calibrate_solver(self, states: Any, position: Position, allowed: float) -> Position:
        """Make the ODE tolerance fine enough to move -2 log L by less than `allowed`."""
        while self.study.design.system.method == "steps" and self.tolerance > _FINEST_TOLERANCE:
            bias, squares = total(self.workers.map(rounds.solver_error, states, self.tolerance)[1])
            error = 2 * max(abs(bias), squares**0.5)
            if error <= allowed:
                break
            self.tolerance = max(self.tolerance / max(3.0, 2 * error / allowed), _FINEST_TOLERANCE)
        return position._replace(tolerance=self.tolerance)

    def reported(self, states: Any, problems: list[str]) -> Likelihood:
        return Likelihood(self.workers.map(report, states)[1], problems, states, self.tolerance)
