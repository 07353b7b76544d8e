"""Prior times an unbiased estimate of the likelihood, at any points, on threads or a cluster."""

from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..binding.cohort import Undefined
from ..estimation.estimate import Problem
from ..estimation.methods.likelihood import Frozen
from ..estimation.parallel.cluster import gathered
from ..priors.prior import total
from ..sampling.skewed import SkewedT
from ..sampling.streams import stream
from .likelihoods import Estimator, OneByOne, anchored, refined
from .space import Space
from .together import Values

NOISE = 0.4  # the variance of a log likelihood that the draws aim at, if they were independent
_LEAST_DRAWS, _MOST_DRAWS = 8, 2**14  # of a subject, for each point
_STEADY_DRAWS = 64
_TRIAL = (
    256  # a trial of a subject's proposal has the draws of so many points, and so costs less than a pilot
)
_MOST_FAILED = 0.02
NO_LIKELIHOOD = "No draw of the parameters had a likelihood. Check the prior and the bounds."
_TASK, _MOST_POINTS = 2e7, 512  # nanoseconds. Not chosen by the number of workers, which would change results


class Heights(NamedTuple):
    """At each of some points. The last two are as in `Values`."""

    log_target: np.ndarray
    undefined: np.ndarray  # whether the prior allows the point, and it has no likelihood
    noise: np.ndarray
    failed: np.ndarray


class Target:
    def __init__(
        self,
        problem: Problem,
        space: Space,
        first: SkewedT,
        near: Frozen | None,
        threads: int | None,
        client: Any,
    ) -> None:
        """The first anchor is at the mean of `first`, and `near` is a plan for a point close to that."""
        self.problem, self.space, self._threads, self.client = problem, space, threads, client
        self._factors = [*problem.settings.prior.factors(problem.design.spec), space.factor]
        self._near, self._least = near, _LEAST_DRAWS
        self._anchors = [(first.mean, anchored(problem, space, first, near))]
        cohorts = problem.study.cohorts
        # Nanoseconds for one draw of each subject.
        self.costs = np.concatenate([(c.runner.cost + 15 * c.dim + 20) * c.roles.classes for c in cohorts])
        self.draws = np.ones(len(self.costs), int)
        self.allot(np.zeros(len(self.costs)), self._anchors[0][1])

    def portable(self) -> "Target":
        """A copy that a client's task can take along."""
        other = copy(self)
        other.client = None
        return other

    @property
    def moving(self) -> np.ndarray:
        """The coordinates along which effects are carried only to first order: those that the kernel reads,
        but for the errors' sds."""
        roles, free = self.problem.study.roles, self.space.coordinates.free
        return np.flatnonzero(np.isin(self.space.places, free[np.setdiff1d(roles.direct, roles.error_sds)]))

    def estimator(self, part: SkewedT, fresh: bool = False) -> Estimator:
        """That of the nearest anchor. The part's mean becomes one if none is near, or with `fresh`."""
        distances = [(part.standardized(u[None])[0] ** 2).sum() for u, _ in self._anchors]
        if self.problem.design.spec.effects and (fresh or min(distances) > 1 + len(part.mean) / 3):
            with suppress(Undefined):
                self._anchors.append((part.mean, anchored(self.problem, self.space, part, self._near)))
                distances.append(0.0)
        return self._anchors[int(np.argmin(distances))][1]

    def allot(self, noise: np.ndarray, estimator: Estimator) -> None:
        """Draws for each subject, for the least cost at which these noises add up to `NOISE`."""
        if self.problem.design.spec.effects:
            noise = np.maximum(noise, 1.3 * estimator.noise)  # which few draws understate
            wanted = np.sqrt(noise / self.costs) * np.sqrt(noise * self.costs).sum() / NOISE
            self.draws = (2 ** np.round(np.log2(wanted.clip(self._least, _MOST_DRAWS)))).astype(int)

    def steady(self) -> None:
        """Heavy weights may come from rare draws of a subject, which no estimate of its noise has seen.

        More draws only thin those out. A proposal that was made for one rough likelihood may miss an arm of
        the subject's mass, which a long run is sure to meet, so the proposals learn from longer trials too.
        """
        self._least = min(2 * self._least, _STEADY_DRAWS)
        self._anchors = [(u, refined(self.problem, own, _TRIAL * self._least)) for u, own in self._anchors]

    def log_prior(self, x: np.ndarray) -> np.ndarray:
        """As a density of the points whose coordinates these are."""
        found = total(self._factors, self.space.coordinates.values(x))
        return np.where(np.isfinite(found), found, -np.inf)

    def height(self, u: np.ndarray) -> float:
        """At one point, from proposals that are made there and owe nothing to an anchor."""
        x = self.space.x(u[None])
        with suppress(Undefined):
            return self.log_prior(x)[0] + self.problem.method().result(x[0], self._near).frozen.sums.llf
        return -np.inf

    def __call__(
        self,
        estimator: Estimator,
        u: np.ndarray,
        key: int,
        progress: str | None = None,
        draws: int | None = None,
    ) -> Heights:
        """Any estimator is unbiased. `draws` for each subject replace those that were allotted."""
        x, counts = self.space.x(u), self.draws if draws is None else np.full(len(self.draws), draws)
        log_target, noise, failed = self.log_prior(x), np.zeros((len(u), len(counts))), np.zeros(len(u))
        most = 32 if isinstance(estimator, OneByOne) else _MOST_POINTS
        size = int(np.clip(_TASK / (self.costs @ counts), 1, most))
        allowed = np.flatnonzero(log_target > -np.inf)
        tasks = [allowed[first : first + size] for first in range(0, len(allowed), size)]
        items = [(x[own], stream(key, number)) for number, own in enumerate(tasks)]
        done = gathered(partial(_values, estimator, counts), items, self.client, self._threads, progress)
        undefined = np.zeros(len(u), bool)
        for own, values in zip(tasks, done, strict=True):
            undefined[own] = ~np.isfinite(values.llf)
            log_target[own] = np.where(undefined[own], -np.inf, log_target[own] + values.llf)
            noise[own], failed[own] = np.nan_to_num(values.noise, posinf=0.0), values.failed
        return Heights(log_target, undefined, noise, failed)


def _values(estimator: Estimator, draws: np.ndarray, item: tuple[np.ndarray, int]) -> Values:
    with np.errstate(all="ignore"):  # points far in the tails overflow as a matter of course
        return estimator(item[0], draws, item[1])


def failures(failed: float) -> list[str]:
    """A reason for doubt, if this posterior mean of `Heights.failed` is one."""
    return ["the model cannot be evaluated at some likely values of the subjects' effects"] * bool(
        failed > _MOST_FAILED
    )
