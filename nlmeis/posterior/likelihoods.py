"""Unbiased estimates of the likelihood at many sets of parameters, from the proposals at one: the anchor."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from ..binding.cohort import Undefined
from ..errors import ModelError
from ..estimation.estimate import Problem
from ..estimation.integrals.adaptation import Trial, adapt
from ..estimation.integrals.allocation import MAX_DRAWS, Need
from ..estimation.integrals.drawing import Adapted
from ..estimation.methods.likelihood import Frozen
from ..sampling.skewed import SkewedT
from ..sampling.streams import stream
from .sites import BySite
from .space import Space
from .together import Together, Values


@dataclass(frozen=True, eq=False)
class OneByOne:
    """The likelihood of a method that draws nothing."""

    problem: Problem
    frozen: Frozen
    noise = 0.0

    def __call__(self, x: np.ndarray, draws: np.ndarray, key: int) -> Values:
        llf, method = np.full(len(x), np.nan), self.problem.method()
        for k, point in enumerate(x):
            with suppress(Undefined, ModelError, np.linalg.LinAlgError):
                llf[k] = method.result(point, self.frozen).frozen.sums.llf
        return Values(llf, np.zeros((len(x), len(draws))), np.zeros(len(x)))


Estimator = Together | BySite | OneByOne


def anchored(problem: Problem, space: Space, part: SkewedT, near: Frozen | None) -> Estimator:
    """At the mean of a part of the proposal. Raises Undefined if there is no likelihood there."""
    frozen = problem.method().result(space.x(part.mean[None])[0], near).frozen
    if problem.settings.method != "is":
        return OneByOne(problem, frozen)
    subjects = Together(problem.study.cohorts, frozen)
    likelihood: Any = problem.likelihood
    return BySite.of(likelihood, subjects, space, part) if problem.design.spec.level else subjects


def refined(problem: Problem, estimator: Estimator, most: int) -> Estimator:
    """With the subjects' proposals fitted to trials of up to `most` draws, as if very many were to follow."""
    if not (isinstance(estimator, Together) and problem.study.dim):
        return estimator
    frozen, key = estimator.frozen, stream(problem.settings.seed, "refined", most)
    for number in count():
        trial = Trial(Adapted(), stream(key, number), Need(rate=MAX_DRAWS), most)
        frozen, results = problem.likelihood.map(adapt, frozen, trial)
        if not any(active for _, active in results):
            break
    return replace(estimator, frozen=frozen)
