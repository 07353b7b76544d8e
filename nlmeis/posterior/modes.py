"""The posterior's modes, in the coordinates of sampling, where none lies at a bound."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..binding.alternatives import flip_flop_twins
from ..binding.cohort import Undefined
from ..estimation.estimate import Problem
from ..estimation.methods.rough import Rough
from ..estimation.methods.search import Search
from ..estimation.optimizing.climbing import Point, climb
from ..priors.drawing import draws
from ..sampling.skewed import SkewedMixture, relative
from .space import Space

_STARTS, _MOST_MODES = 4, 16  # starts from the prior for each mode that is found
_NEGLIGIBLE = 15.0  # below the highest mode's log density
_SAME = 4.0  # a squared distance in standard errors, to which each parameter adds, that stays in one mode
_MOST_STEPS = 25


def modes(problem: Problem, space: Space) -> tuple[SkewedMixture, Point, list[str]]:
    """A normal at each mode with its Laplace mass, the highest mode, and doubts that all were found."""
    assert problem.likelihood.penalty is not None
    problem.likelihood.penalty.add(space.factor)
    rough, first = Rough(replace(problem.likelihood, start=problem.inside())).started()
    warm = not len(problem.study.roles.kinked)  # the twins are among the starts below, and other lags are not
    found = [_polished(rough, Search(rough, lambda _: None).run(first, warm).climb.point)]

    def known(point: Point) -> bool:
        local = point.quadratic
        ends = [point.x, *[local.moved(local.full_step)] * (local.length(local.full_step) < 1)]
        steps = [(mode.quadratic.step_to(x), mode.quadratic.information) for mode in found for x in ends]
        return any(abs(step @ information @ step) < _SAME + len(step) / 2 for step, information in steps)

    def hopeless(point: Point) -> bool:
        return point.value + 3 * point.quadratic.gain < max(mode.value for mode in found) - _NEGLIGIBLE

    for x in _starts(problem, space, found):
        with suppress(Undefined, np.linalg.LinAlgError):
            point = climb(
                rough.scoring, rough.scoring(x), 0.3, _MOST_STEPS, lambda p: known(p) or hopeless(p)
            ).point
            if not known(point) and point.value > max(mode.value for mode in found) - _NEGLIGIBLE:
                point = _polished(rough, point)
                found += [] if known(point) else [point]
    normals = []
    for mode in found:
        jacobian = mode.chart.jacobian()  # type: ignore[attr-defined]
        cov = np.zeros((len(mode.x),) * 2)
        cov[np.ix_(*[space.coordinates.free] * 2)] = jacobian @ mode.quadratic.covariance @ jacobian.T
        normals.append(space.normal(space.coordinates.values(mode.x), cov))
    mass = relative(
        np.array([m.value + 0.5 * np.linalg.slogdet(n.cov)[1] for m, n in zip(found, normals, strict=True)])
    )
    doubts = [f"it has {_MOST_MODES} modes or more, and others may have been missed"] * (
        len(found) >= _MOST_MODES
    )
    return SkewedMixture.of(normals, mass), found[int(mass.argmax())], doubts


def _polished(rough: Rough, point: Point) -> Point:
    """With the true Hessian."""
    return climb(rough, rough(point.x, point, True), 0.1, 10).point


def _starts(problem: Problem, space: Space, found: list[Point]) -> Iterator[np.ndarray]:
    """The twin of each mode, and values from the prior. `found` may grow between them.

    The spreads stay those of a mode or wider, since no second mode lies along them alone.
    """
    coordinates, spec, prior = space.coordinates, problem.design.spec, problem.settings.prior
    spreads = [*coordinates.sd_places, *coordinates.free[problem.study.roles.error_sds]]
    varied = np.setdiff1d(coordinates.free, [*spreads, *coordinates.angles])
    rng = np.random.default_rng(0)  # so that no seed finds other modes
    sample = np.sort(draws(prior, spec, 200, rng)[:, varied], axis=0)
    for mode in found:
        if len(found) >= _MOST_MODES or not len(varied):
            return
        starts = [x for x, _ in flip_flop_twins(problem.design, mode.x, mode.x)]
        levels = rng.permuted(np.tile(np.linspace(0.12, 0.88, _STARTS), (len(varied), 1)), axis=1)
        for own in levels.T if len(sample) else ():
            starts.append(mode.x.copy())
            starts[-1][varied] = sample[(own * len(sample)).astype(int), range(len(varied))]
            starts[-1][spreads] = np.maximum(mode.x, problem.x)[spreads]
        yield from (
            x for x in starts if ((coordinates.lower < x) & (x < coordinates.upper))[coordinates.free].all()
        )
