"""The exact likelihood by importance sampling, with as many draws as the tolerances need."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from ...binding.cohort import Undefined
from ...errors import ModelError
from ...sampling.streams import stream
from ..integrals.adaptation import Trial, adapt, forget
from ..integrals.allocation import MAX_DRAWS, allot, demand
from ..integrals.drawing import Adapted, Chosen
from ..optimizing.climbing import Climb, Point, climb
from ..optimizing.quadratic import COLLINEAR
from ..parallel.workers import total
from ..settings import Settings
from .likelihood import Frozen, Likelihood
from .method import Method, Result, Watch

ESTIMATE_TOLERANCE = 0.045  # an estimate's Monte Carlo error, in its standard errors. We promise 5%
_FIRST_DRAWS, _LEAST_DRAWS = 128, 256  # with derivatives, and for the final value
_MOST_DRAWS, _MOST_WITH_DERIVATIVES = 2**20, 2**14  # per subject, unless tol asks for more
_TRIAL_DRAWS, _HOPELESS_DRAWS = 4096, 4096  # at most: before the maximum is known, and if no number would do
_SHARE = 3  # the derivatives get at least one in so many of the draws that the value needs
_AIM = 0.7  # of the allowed variance, so that fresh draws seldom exceed it
_MOST_GROWTH = 16.0  # of the draws with derivatives at once: a noisy Hessian can exaggerate the need
_STALE = 0.15  # the growth of a subject's unevenness after which proposals are fitted again
_ARRIVED = 0.7  # the gain, with its noise, that a search may leave for proposals to be made for good
_OUTDATED = 20.0  # the rise in log likelihood after which modes are searched for again
_SECOND_ON_RIDGES = 5120  # draws with second differences, in the whole study
_PATIENCE = 4  # steps, after which noise excuses what is left to gain
_MOST_STEPS, _MOST_ADDITIONS = 60, 6


@dataclass(frozen=True, eq=False)
class Planned(Frozen):
    """Plans whose proposals have been adapted."""

    laplace_then: float = 0.0  # where the modes were searched for
    unevenness: float = 0.0  # of the weights in their latest trial
    gain: float = 1.0  # of Sobol points over independent draws
    steps: int = 0  # since the draws with derivatives were last chosen
    settled: bool = False  # whether the proposals and draws have been chosen for the value
    capped: bool = False  # whether more draws with derivatives are beyond the limit


class Exact(Method):
    """Proposals and numbers of draws are chosen from earlier draws, and the value comes from fresh ones."""

    def __init__(self, likelihood: Likelihood, settings: Settings) -> None:
        super().__init__(likelihood, settings)
        subjects = self.study.subjects
        self.tol = settings.tol or 0.1 * max(subjects / 200, 1.0) ** 0.5
        self._most = MAX_DRAWS if settings.tol else _MOST_DRAWS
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
        self._enough = min(0.003 * size, 0.1) if self.study.dim else 1e-7
        # A gradient's bias does not average out over subjects, and falls with the draws as its variance does.
        self._allowed = min(ESTIMATE_TOLERANCE**2, 0.05 / subjects**0.5)

    def refined(self, near: Climb, watch: Watch) -> Climb:
        local = near.point.quadratic
        try:
            first = self._first(near.x, near.point.state, local.gain + local.noise_gain < _ARRIVED)
        except Undefined:  # the search's last step was unchecked
            first = self._first(near.point.x, near.point.state, False)
        top = climb(self._objective, first, self._enough, _MOST_STEPS, watch)
        return top._replace(point=self._sharpened(top.point))

    def derivatives(self, near: Point) -> Point:
        point = self._first(near.x, near.state, True)
        while not point.final:
            point = self._at(point.x, self._with_enough_draws(point), True)
        return self._sharpened(point)

    def _sharpened(self, point: Point) -> Point:
        """Along a ridge, the curvature is a small difference of the direct parameters' large ones."""
        local, direct = point.quadratic, self.study.roles.direct
        ridge, endless = local.inflation > COLLINEAR, local.covariance.diagonal() > (2 * local.room) ** 2
        if not (point.state.settled and point.final and (ridge & ~endless)[direct].any()):
            return point
        fewest = _SECOND_ON_RIDGES // self.study.subjects
        return self.likelihood.derivatives(point.state, self._drawer, self._key, None, True, fewest)

    def _first(self, x: np.ndarray, near: Frozen, arrived: bool) -> Point:
        frozen, draws = self._planned(x, near), self.settings.draws
        if self._chooses and arrived:
            frozen = self._settled(frozen)
        elif self._chooses:
            draws = _FIRST_DRAWS
        return self._judged(
            self.likelihood.derivatives(frozen, self._drawer, self._key, draws, arrived or not self.study.dim)
        )

    def _objective(self, x: np.ndarray, near: Point, careful: bool) -> Point:
        frozen, local = near.state, near.quadratic
        if self._adapts and frozen.laplace > frozen.laplace_then + _OUTDATED:
            return self._first(x, frozen, False)
        # Draws are bought only once their noise is what holds the steps back.
        frozen = replace(frozen, steps=frozen.steps + 1)
        waited = min(frozen.steps / _PATIENCE + near.exact, 2)
        held_back = local.gain < self._enough + local.noise_gain * waited
        if self._chooses and (held_back or frozen.steps > 3 * _PATIENCE):
            frozen = self._with_enough_draws(near)
            if near.exact and self._excess(near)[1] > _MOST_GROWTH**2:  # the step is nothing but noise
                x = near.x
        return self._at(x, frozen, careful and (frozen.settled or not self._chooses))

    def _at(self, x: np.ndarray, frozen: Planned, careful: bool) -> Point:
        frozen = self._moved(x, frozen)
        return self._judged(self.likelihood.derivatives(frozen, self._drawer, self._key, None, careful))

    def _moved(self, x: np.ndarray, frozen: Planned) -> Planned:
        """At `x`. Proposals whose weights have grown uneven on the way are fitted again."""
        stale = self._adapts and frozen.sums.unevenness > frozen.unevenness + _STALE * self.study.subjects
        frozen = replace(frozen, **vars(self.likelihood.located(x, frozen, "keep", frozen.tolerance)))
        if stale:
            frozen = self._adapted_to(self.likelihood.map(forget, frozen)[0], _TRIAL_DRAWS, self._key, False)
            frozen = self._tried(frozen, self._key) if frozen.settled else frozen
        return frozen

    def _judged(self, point: Point) -> Point:
        frozen = point.state
        precise = not self._chooses or (frozen.settled and (frozen.capped or self._excess(point)[1] <= 1))
        return replace(point, final=point.final and precise)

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

    def _settled(self, frozen: Planned) -> Planned:
        """Mass that few draws miss moves the estimates, and shows in no error of theirs. The value's needs
        reveal it."""
        frozen = self._tried(frozen, self._key)
        rate, least = self._rate(frozen)
        most = _MOST_WITH_DERIVATIVES if least < 1 else _HOPELESS_DRAWS // _SHARE
        fewest = _FIRST_DRAWS * (1 + self.study.roles.kinks)  # only those beside a kink show its curvature
        frozen = self.likelihood.map(allot, frozen, frozen.gain, rate / _SHARE, fewest, most)[0]
        return replace(frozen, settled=True, capped=least > 1, steps=0)

    def _with_enough_draws(self, near: Point) -> Planned:
        frozen, (watched, excess) = near.state, self._excess(near)
        if self._chooses and not frozen.settled:
            return self._settled(frozen)
        if not self._chooses or excess <= 1 or frozen.capped:
            return frozen
        roots, least = total(self.likelihood.map(demand, frozen, watched, _MOST_WITH_DERIVATIVES)[1])
        aim = max(_AIM, excess / (_MOST_GROWTH if near.exact else _MOST_GROWTH**0.5))
        frozen = self.likelihood.map(allot, frozen, watched, roots / aim, None, _MOST_WITH_DERIVATIVES)[0]
        # Better proposals cost far less than draws with derivatives.
        if self._adapts and excess > _MOST_GROWTH**0.5:
            frozen = self._adapted_to(frozen, _TRIAL_DRAWS, stream(self._key, frozen.steps), False, True)
        return replace(frozen, steps=0, capped=least > aim)

    def _planned(self, x: np.ndarray, near: Frozen | None) -> Planned:
        """Proposals that are made afresh, from every mode."""
        located = self.likelihood.explored(x, near, 1e-3 if self.study.dim else 1e-7, 0.2 * self.tol)
        frozen = Planned(**vars(located), laplace_then=located.laplace)
        return (
            self._adapted_to(frozen, _TRIAL_DRAWS, stream(self.settings.seed, "first"), False)
            if self._adapts
            else frozen
        )

    def _adapted_to(
        self, frozen: Planned, most: int, key: int, for_tolerance: bool, differenced: bool = False
    ) -> Planned:
        """Until no subject's proposal would gain by trials of up to `most` draws."""
        for number in count():
            rate = self._rate(frozen)[0] if for_tolerance else 0.0
            adapted, results = self.likelihood.map(
                adapt, frozen, Trial(self._adapted, stream(key, number), frozen.gain, rate, most, differenced)
            )
            if not sum(active for _, active in results):
                break
            frozen = _with_gain(replace(adapted, sums=total([sums for sums, _ in results])))
        return frozen

    def _tried(self, frozen: Planned, key: int) -> Planned:
        """With trial draws from which the final number can be foreseen."""
        if self._adapts:
            frozen = self._adapted_to(frozen, self._most // 64, key, True)
        if self._drawer is not self._adapted:
            frozen = _with_gain(self.likelihood.at(frozen.x, frozen, self._drawer, key, 4 * _LEAST_DRAWS))
        return frozen

    def _rate(self, frozen: Planned) -> tuple[float, float]:
        """The draws for each unit of the root of a subject's cost, and the share of the allowed variance that
        the most draws would leave."""
        roots, least = total(self.likelihood.map(demand, frozen, frozen.gain, self._most)[1])
        allowed = (self.tol / 2) ** 2
        return roots / (_AIM * allowed), least / allowed

    def result(self, x: np.ndarray, near: Frozen | None) -> Result:
        likelihood, fixed, seed = self.likelihood, self.settings.draws, self.settings.seed
        frozen = self._moved(x, near) if isinstance(near, Planned) else self._planned(x, near)
        if fixed or not self.study.dim:
            return Result(likelihood.at(x, frozen, self._drawer, stream(seed, "final"), fixed or 1), [])
        frozen = self._tried(frozen, stream(seed, "trial"))
        rate, least = self._rate(frozen)
        if self.settings.tol and least > 1e3:
            raise ModelError(
                f"tol={self.tol:g} would need more than the limit of {self._most:,} draws per subject."
            )
        most = self._most if least < 1 else _HOPELESS_DRAWS
        for number in range(_MOST_ADDITIONS):
            # Draws that miss the tolerance are kept: to discard them would flatter both value and error.
            frozen = likelihood.map(
                allot, frozen, frozen.gain, rate, _LEAST_DRAWS // (1 + (number > 0)), most
            )[0]
            frozen = likelihood.at(x, frozen, self._drawer, stream(seed, "final", number), None, number > 0)
            if (error := 2 * frozen.sums.variance**0.5) <= self.tol:
                return Result(frozen, [])
            rate, least = self._rate(frozen)
            if least > 1 or most < self._most:
                break
            rate *= 1 - _AIM * (self.tol / error) ** 2
        problem = (
            f"The Monte Carlo error of -2 log L is {error:.3g}, above the {self.tol:.3g} wanted, and "
            f"{self._most:,} draws per subject would not be enough. Look at the subjects with the worst "
            "weights; a larger tol= accepts the error."
        )
        return Result(frozen, [problem])


def _with_gain(frozen: Planned) -> Planned:
    sums = frozen.sums
    return replace(frozen, gain=sums.variance / max(sums.noise, 1e-300), unevenness=sums.unevenness)
