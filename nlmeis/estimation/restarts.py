"""Other starting values: the best of many scattered ones, and those that suit compartment models."""

from collections.abc import Iterator

import numpy as np

from ..kernels.runner import column_value
from ..model.expression import Expr, walk
from ..model.functions import evaluate
from ..sampling.streams import uniforms
from .cohort import Cohort
from .conditional import scattered_effects
from .design import Design
from .integrator import SEARCH_TOLERANCE, Integrator
from .workers import total

_CANDIDATES, _JUDGES = 64, 24  # scattered starts, and the subjects that judge them
_FAR, _NEAR = 20.0, 4.0  # factors: around the user's start, and then around the best one found


def scattered_starts(integrator: Integrator, start: np.ndarray) -> list[np.ndarray]:
    """`start` and others around it, the most promising first. Sds stay, or the widest would win."""
    study, coordinates = integrator.study, integrator.study.design.coordinates
    spreads = [*coordinates.free[study.roles.direct[: study.roles.still]], *coordinates.sd_places]
    varied = np.setdiff1d(coordinates.free, [*spreads, *coordinates.angles])
    if not len(varied):
        return []
    last_judge = np.sort(np.concatenate([cohort.keys for cohort in study.cohorts]))[:_JUDGES][-1]
    powers = 2 * uniforms(np.zeros(1, np.uint64), len(varied), _CANDIDATES, 1, True)[0].T - 1
    powers[0] = 0.0

    def ranked(centre: np.ndarray, factor: float) -> list[np.ndarray]:
        xs = np.tile(centre, (_CANDIDATES, 1))
        bounds = coordinates.lower[varied], coordinates.upper[varied]
        xs[:, varied] = _stretched(centre[varied], *bounds, factor**powers)
        heights = total(integrator.workers.map(_heights, None, xs, last_judge)[1])
        return list(xs[np.argsort(-heights, kind="stable")])

    best, *others = ranked(start, _FAR)
    return [ranked(best, _NEAR)[0], *others]


def _stretched(x: np.ndarray, lower: np.ndarray, upper: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """x times `factors`. Where that would cross a bound, the way to the bound is divided instead."""
    scaled = x * factors
    shrink = np.minimum(factors, 1 / factors)
    scaled = np.where(scaled <= lower, lower + (x - lower) * shrink, scaled)
    return np.where(scaled >= upper, upper - (upper - x) * shrink, scaled)


def _heights(cohort: Cohort, state: None, xs: np.ndarray, last_judge: int) -> tuple[None, np.ndarray]:
    """A crude log likelihood at each of `xs`, from a few draws of the population. It needs no modes."""
    units = np.flatnonzero(cohort.keys[cohort.owner] <= last_judge)
    if not len(units):
        return state, np.zeros(len(xs))
    z = np.broadcast_to(scattered_effects(cohort.dim, 32), (len(units), cohort.dim, 32))
    values = np.array([cohort.log_integrand(x, units, z, 10 * SEARCH_TOLERANCE) for x in xs])
    values += cohort.population(xs)[1][:, units, None]
    by_subject = np.where(values < np.inf, values, -np.inf).reshape(len(xs), -1, 32 * cohort.roles.classes)
    return state, np.logaddexp.reduce(by_subject, axis=2).sum(axis=1)


def flip_flop_twins(design: Design, x: np.ndarray) -> Iterator[np.ndarray]:
    """Where absorption is slower than disposition: the values that swap the two, and so fit about as well."""
    for _, arguments in design.system.blocks:
        if "ka" in arguments:
            roots = [arguments[name] for name in ("ka", "v", "cl", "q", "q2") if name in arguments]
            ka, v, *flows = _typical(design, roots, x)
            factor = sum(flows) / v / ka
            if 1 < factor < np.inf:
                twin = _scaled(design, roots, 1, factor, _scaled(design, roots, 0, factor, x))
                if twin is not x:
                    yield twin


def shorter_delays(design: Design, x: np.ndarray) -> Iterator[np.ndarray]:
    """The values with one lag or duration cut to a third."""
    for rule in design.system.dosing:
        for delay in (rule[name] for name in ("lag", "duration") if name in rule):
            yield _scaled(design, [delay], 0, 1 / 3, x)


def _scaled(design: Design, roots: list[Expr], target: int, factor: float, x: np.ndarray) -> np.ndarray:
    """`x` with the parameter changed that scales one root alone, directly or as its log. Else `x` itself."""
    coordinates, wanted = design.coordinates, _typical(design, roots, x)
    wanted[target] *= factor
    used = {design.spec.position(node.value.name) for node in walk([roots[target]]) if node.op == "param"}
    tries = (
        np.where(np.arange(len(x)) == k, value, x)
        for k in sorted(used.intersection(coordinates.free))
        for value in (x[k] * factor, x[k] + np.log(factor))
        if coordinates.lower[k] < value < coordinates.upper[k]
    )
    return next((y for y in tries if np.allclose(_typical(design, roots, y), wanted, atol=0)), x)


def _typical(design: Design, roots: list[Expr], x: np.ndarray) -> np.ndarray:
    """The roots' medians over the first rows of the table, with effects of 0."""

    def leaf(node: Expr) -> np.ndarray | float:
        if node.op == "param":
            return x[design.spec.position(node.value.name)]
        if node.op in ("column", "matches"):
            return column_value(node, design.events.columns)[design.events.row[:1000]]
        return 0.0 if node.op == "effect" else 1.0

    values = evaluate(walk(roots), leaf)
    return np.array([np.median(values[root]) for root in roots])
