"""The exact likelihood by importance sampling, with as many draws as the tolerances need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from math import log2

import numpy as np

from ...binding.cohort import Undefined
from ...errors import ModelError
from ...sampling.streams import stream
from ..integrals.adaptation import Trial, adapt
from ..integrals.allocation import MAX_DRAWS, Need, allot, demand
from ..integrals.drawing import Adapted, Chosen
from ..integrals.scores import AT_KINKS, BLOCK
from ..optimizing.climbing import Climb, Point, climb
from ..parallel.workers import total
from ..settings import Settings
from .likelihood import OUTDATED, Frozen, Likelihood
from .method import Method, Result, Watch

ESTIMATE_TOLERANCE = 0.045  # an estimate's Monte Carlo error, in its standard errors. We promise 5%
_FIRST_DRAWS, _LEAST_DRAWS = 128, 256  # with derivatives, and for the final value
_MOST_DRAWS = 2**20  # per subject, unless tol asks for more
# A subject gets as many draws with derivatives as take so many rough nanoseconds, within these limits.
_LONGEST, _MOST_WITH_DERIVATIVES = 1e7, (1024, 2**14)
_TRIAL_DRAWS, _HOPELESS_DRAWS = 4096, 4096  # at most: before the maximum is known, and if no number would do
_FOR_EACH_CORRELATION = 600  # first draws with derivatives, in the whole study
_SHARE = 6  # the derivatives get at least one in so many of the draws that the value needs
_WITH_DERIVATIVES = 4  # about the cost of such a draw, in plain ones
_AIM = 0.7  # of the allowed variance, so that fresh draws seldom exceed it
_MOST_GROWTH = 3.0  # of the draws with derivatives at once: a noisy Hessian can exaggerate the need
_OUT_OF_REACH = 1e6  # times the variance allowed: better proposals will not close such a gap
# In the whole study, draws with second differences: for each squared inflation of a variance, and at most.
# A curvature differs by about a fifth between draws, so that leaves a standard error good to 3%.
_SECOND_BY_INFLATION, _MOST_SECOND = 10, 5120
_SOLVER_SHARE = 0.2  # of the tolerance, that the ODE solver's error may be
_NEAR = 0.3  # a gain after which one more step should arrive
_PATIENCE = 8  # steps, after which noise is taken to be what holds them back
_MOST_STEPS, _MOST_ADDITIONS = 60, 6


@dataclass(frozen=True, eq=False)
class Planned(Frozen):
    """Plans whose proposals have been adapted."""

    gain: float = 1.0  # see `Need`
    steps: int = 0  # since the draws with derivatives were last chosen
    settled: bool = False  # whether those have been chosen for the value's sake
    capped: bool = False  # whether more of them are beyond the limit
    second: int = 0  # the fewest of a subject's draws that get second differences


class Exact(Method):
    """Proposals and numbers of draws are chosen from earlier draws, and the value comes from fresh ones."""

    def __init__(self, likelihood: Likelihood, settings: Settings) -> None:
        super().__init__(likelihood, settings)
        subjects = self.study.subjects
        self.tol = settings.tol or 0.1 * max(subjects / 200, 1.0) ** 0.5
        self._most = MAX_DRAWS if settings.tol else _MOST_DRAWS
        self._most_with_derivatives = int(
            np.clip(_LONGEST * subjects / self.study.cost, *_MOST_WITH_DERIVATIVES)
        )
        self._adapted = Adapted(settings.qmc, 4 if subjects >= 8 else 16)
        self._drawer: Adapted | Chosen = self._adapted
        if settings.proposal is not None or settings.scheme != "N3":
            self._drawer = Chosen(settings.proposal, settings.scheme, settings.qmc)
        self._adapts = bool(self.study.dim) and (
            settings.proposal is None or isinstance(settings.proposal, dict)
        )
        self._chooses = bool(self.study.dim) and not settings.draws  # the number of draws
        self._key = stream(settings.seed, "derivatives")
        # The last step is unchecked. The larger the study, the better its likelihood's quadratic holds.
        size = max(subjects / 30, len(self.study.design.coordinates.free) / 4, 1.0)
        self._enough = settings.slack * min(0.003 * size, 0.1) if self.study.dim else 1e-7
        # A Hessian's noise grows with its size, and a block's is mostly a difference of noisy terms.
        wanted = _FOR_EACH_CORRELATION * len(self.study.design.coordinates.angles) / subjects
        self._first_draws = 2 ** round(log2(np.clip(wanted, _FIRST_DRAWS, _TRIAL_DRAWS)))
        # A gradient's bias does not average out over subjects, and falls with the draws as its variance does.
        self._allowed = settings.slack * min(ESTIMATE_TOLERANCE**2, 0.05 / subjects**0.5)

    def refined(self, near: Climb, watch: Watch) -> Climb:
        try:
            first = self._first(near.x, near.point.state)
        except Undefined:  # the search's last step was unchecked
            first = self._first(near.point.x, near.point.state)
        return climb(self._objective, first, self._enough, _MOST_STEPS, watch)

    def derivatives(self, near: Point) -> Point:
        frozen = self.planned(near.x, near.state)
        frozen = self._settled(frozen) if self._chooses else frozen
        for _ in range(_PATIENCE):
            point = self._at(frozen, True, stays=True)
            if point.final:
                break
            frozen = point.state
        return point

    def _second_draws(self, point: Point) -> int:
        """Along a ridge, the curvature is a small difference of the direct parameters' large ones."""
        local, direct = point.quadratic, self.study.roles.direct
        told = local.covariance.diagonal() < (2 * local.room) ** 2
        wanted = _SECOND_BY_INFLATION * (local.inflation * told)[direct].max(initial=0.0) ** 2
        return int(min(wanted, _MOST_SECOND)) // self.study.subjects // BLOCK * BLOCK

    def _first(self, x: np.ndarray, near: Frozen) -> Point:
        return self._at(self.planned(x, near), not self.study.dim)

    def _objective(self, x: np.ndarray, near: Point, careful: bool) -> Point:
        frozen = near.state
        if self._adapts and frozen.laplace > frozen.searched + OUTDATED:
            return self._first(x, frozen)
        if frozen.second > BLOCK and not near.exact and x is not near.x and frozen.steps < _PATIENCE:
            # The true Hessian is costly here, so it waits until the information's steps have arrived.
            careful &= near.quadratic.gain < self._enough + near.quadratic.noise_gain
        return self._at(self._moved(x, frozen), careful and (frozen.settled or not self._chooses))

    def _moved(self, x: np.ndarray, frozen: Planned) -> Planned:
        return replace(frozen, **vars(self.likelihood.located(x, frozen, "keep", frozen.tolerance)))

    def _at(self, frozen: Planned, exact: bool, stays: bool = False) -> Point:
        """The point's state has the draws for the next one. If it `stays`, no step is to follow."""
        draws = None if frozen.settled else self.settings.draws or self._first_draws
        options = {"mends": self._drawer is self._adapted, "fewest": frozen.second}
        point = self.likelihood.derivatives(frozen, self._drawer, self._key, draws, exact, **options)
        if not self._chooses:
            return point
        frozen, local, (watched, excess) = point.state, point.quadratic, self._excess(point)
        precise, second = frozen.settled and (frozen.capped or excess <= 1), self._second_draws(point)
        sharp = second <= 2 * max(frozen.second, BLOCK / 2)
        frozen = replace(frozen, steps=frozen.steps + 1, second=max(second, frozen.second * exact))
        # Draws are bought only once their noise is what holds the steps back.
        held_back = stays or frozen.steps > _PATIENCE or local.gain < _NEAR + 2 * local.noise_gain
        if held_back and not frozen.settled:
            frozen = self._settled(frozen)
        elif held_back and not precise and (stays or frozen.steps > 2 or local.length(local.full_step) < 1):
            frozen = self._with_more_draws(_with_gain(frozen), watched, excess)
        return point.but(state=frozen, final=point.final and precise and sharp)

    def _excess(self, point: Point) -> tuple[np.ndarray, float]:
        """A map from the gradient to the errors that matter, and the largest variance among the estimates
        as a multiple of the one allowed. The squares of the map's errors add up to that."""
        jacobian = point.chart.jacobian()  # type: ignore[attr-defined]
        response = jacobian @ point.quadratic.covariance
        variance = (response * jacobian).sum(axis=1)
        # An error of several times a bounded parameter's size says only that the data do not tell it.
        size = np.maximum(np.abs(point.x), self.likelihood.typical)[self.study.design.coordinates.free]
        told = (variance > 0) & ((point.quadratic.room == np.inf) | (variance < (2 * size) ** 2))
        watched = response[told] / np.sqrt(self._allowed * variance[told, None])
        excess = ((watched @ point.gradient_cov) * watched).sum(axis=1)
        worst = excess.max(initial=0.0)
        return watched * np.sqrt(excess * worst / (excess @ excess + 1e-300))[:, None], worst

    def _needed(self, frozen: Frozen, need: Need, variance: float, most: int) -> tuple[Need, float]:
        """With the rate that leaves `variance`; and the multiple of that which `most` draws would leave."""
        terms, least = total(self.likelihood.map(demand, frozen, need, most)[1])
        return need._replace(rate=(terms / variance) ** (1 / need.power)), least / variance

    def _for_value(self, frozen: Planned, adds: bool = False) -> tuple[Need, bool]:
        """Also whether the limit on draws allows it."""
        need, least = self._needed(
            frozen, Need(frozen.gain, adds=adds), _AIM * (self.tol / 2) ** 2, self._most
        )
        if self.settings.tol and least > _OUT_OF_REACH:
            raise ModelError(
                f"tol={self.tol:g} would need more than the limit of {self._most:,} draws per subject."
            )
        return need, _AIM * least < 1

    def _settled(self, frozen: Planned) -> Planned:
        """Mass that few draws miss moves the estimates, and shows in no error of theirs. The value's needs
        reveal it."""
        frozen = self._tried(frozen, self._key)
        need, possible = self._for_value(frozen)
        most = self._most_with_derivatives if possible else _HOPELESS_DRAWS // _SHARE
        fewest = self._first_draws * (AT_KINKS if self.study.roles.kinks else 1)
        frozen = self.likelihood.map(allot, frozen, need._replace(rate=need.rate / _SHARE), fewest, most)[0]
        return replace(frozen, settled=True, capped=not possible, steps=0)

    def _with_more_draws(self, frozen: Planned, watched: np.ndarray, excess: float) -> Planned:
        need = Need(frozen.gain, watched)
        aim = max(_AIM, excess / _MOST_GROWTH**need.power)
        need, least = self._needed(frozen, need, aim, self._most_with_derivatives)
        if self._adapts:  # better proposals cost far less than draws with derivatives
            costed = need._replace(rate=_WITH_DERIVATIVES * need.rate)
            frozen = self._adapted_to(frozen, lambda _: costed, _TRIAL_DRAWS, stream(self._key, frozen.steps))
        frozen = self.likelihood.map(allot, frozen, need, None, self._most_with_derivatives)[0]
        return replace(frozen, steps=0, capped=least > 1)

    def planned(self, x: np.ndarray, near: Frozen | None) -> Planned:
        """With an earlier call's proposals, or else with new ones from every mode."""
        likelihood, allowed = self.likelihood, _SOLVER_SHARE * self.tol
        carried = likelihood.carried if self._adapts else None
        if carried and (x != carried.x).any():
            carried = likelihood.kept(x, carried, carried.tolerance)
        if carried:
            frozen = Planned(**vars(likelihood.solved(carried, allowed)))
        else:
            frozen = Planned(**vars(likelihood.explored(x, near, 1e-3 if self.study.dim else 1e-7, allowed)))
        key = stream(self.settings.seed, "first")
        return self._adapted_to(frozen, lambda _: Need(), _TRIAL_DRAWS, key) if self._adapts else frozen

    def _adapted_to(self, frozen: Planned, need: Callable[[Planned], Need], most: int, key: int) -> Planned:
        """Until no subject's proposal would gain by trials of up to `most` draws."""
        for number in count():
            trial = Trial(self._adapted, stream(key, number), need(frozen), most)
            adapted, results = self.likelihood.map(adapt, frozen, trial)
            frozen = _with_gain(replace(adapted, sums=total([sums for sums, _ in results])))
            if not sum(active for _, active in results):
                break
        return frozen

    def _tried(self, frozen: Planned, key: int) -> Planned:
        """With trial draws from which the final number can be foreseen."""
        if self._adapts:
            frozen = self._adapted_to(frozen, lambda at: self._for_value(at)[0], self._most // 64, key)
        if self._drawer is not self._adapted:
            frozen = _with_gain(self.likelihood.at(frozen.x, frozen, self._drawer, key, 4 * _LEAST_DRAWS))
        return frozen

    def result(self, x: np.ndarray, near: Frozen | None) -> Result:
        likelihood, fixed, seed = self.likelihood, self.settings.draws, self.settings.seed
        frozen = self._moved(x, near) if isinstance(near, Planned) else self.planned(x, near)
        if fixed or not self.study.dim:
            return Result(likelihood.at(x, frozen, self._drawer, stream(seed, "final"), fixed or 1), [])
        frozen = self._tried(frozen, stream(seed, "trial"))
        need, possible = self._for_value(frozen)
        most = self._most if possible else _HOPELESS_DRAWS
        for number in range(_MOST_ADDITIONS):
            # Draws that miss the tolerance are kept: to discard them would flatter both value and error.
            frozen = likelihood.map(allot, frozen, need, _LEAST_DRAWS // (1 + (number > 0)), most)[0]
            frozen = likelihood.at(x, frozen, self._drawer, stream(seed, "final", number), None, number > 0)
            if (error := 2 * frozen.sums.variance**0.5) <= self.tol:
                return Result(frozen, [], self._drawer is self._adapted)
            need, possible = self._for_value(frozen, adds=True)
            if not possible or most < self._most:
                break
            need = need._replace(rate=need.rate * (1 - _AIM * (self.tol / error) ** 2))
        problem = (
            f"The Monte Carlo error of -2 log L is {error:.3g}, above the {self.tol:.3g} wanted, and "
            f"{self._most:,} draws per subject would not be enough. Look at the subjects with the worst "
            "weights; a larger tol= accepts the error."
        )
        return Result(frozen, [problem], self._drawer is self._adapted)


def _with_gain(frozen: Planned) -> Planned:
    return replace(frozen, gain=frozen.sums.variance / max(frozen.sums.noise, 1e-300))
