"""The steps of importance sampling and quadrature, as a cohort carries them out for `Workers.map`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from . import allocation
from .adaptation import MANY_EFFECTS, MOST_FOR_MIXTURES, adapt, averaged, is_good, is_poor, matched
from .cohort import Cohort
from .conditional import Conditionals, Position, inverse, locate
from .drawing import Drawer
from .integration import Integrals, Sums, integrate

_WORTH_ADAPTING = 4096  # planned draws


class Round(NamedTuple):
    conditionals: Conditionals
    integrals: Integrals | None = None  # of the latest draws, if those were at this position
    load: np.ndarray | None = None  # see `allocation.loads`


def _pooled(cohort: Cohort, variances: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """Conditional variances of z summed over units and occasions, by the model's effects; then the counts."""
    members = np.eye(len(cohort.coordinates.pattern))[cohort.effects]
    weights = np.broadcast_to(share, cohort.size)
    totals = np.stack([np.tensordot(weights, variances, 1), np.full(variances.shape[1:], weights.sum())])
    return members.T @ (totals * cohort.together) @ members


def move(
    cohort: Cohort, state: Round | None, position: Position, search: bool, plain: bool
) -> tuple[Round, np.ndarray]:
    """Find the conditionals at `position`, and their pooled variance. `plain` drops adapted proposals."""
    old = state and (replace(state.conditionals, proposals=None) if plain else state.conditionals)
    found = locate(cohort, old, position, search)
    if search and cohort.dim > MANY_EFFECTS:
        found = averaged(cohort, found)
    share = 1.0
    if cohort.roles.classes > 1:
        mass = found.peak + found.log_prior - 0.5 * np.linalg.slogdet(found.curvature)[1]
        mass = mass.reshape(-1, cohort.roles.classes)
        share = np.nan_to_num(np.exp(mass - np.logaddexp.reduce(mass, axis=1, keepdims=True))).ravel()
    return Round(found), _pooled(cohort, inverse(found.curvature), share)


def weigh(
    cohort: Cohort,
    state: Round,
    position: Position,
    drawer: Drawer,
    key: int,
    weak: np.ndarray | None,
    draws: int | None,
) -> tuple[Round, Sums]:
    """Integrate with `draws` for each unit, or else with those allocated."""
    conditionals = replace(state.conditionals, position=position)
    if draws is not None:
        conditionals = replace(conditionals, draws=np.full(cohort.size, draws if cohort.dim else 1))
    integrals, sums = integrate(cohort, conditionals, drawer, key, weak)
    return Round(conditionals, integrals), sums


def match(cohort: Cohort, state: Round) -> tuple[Round, None]:
    assert state.integrals is not None
    return state._replace(conditionals=matched(state.conditionals, state.integrals)), None


def forecast(
    cohort: Cohort, state: Round, gain: float, allowed: float, watched: np.ndarray, most: int
) -> tuple[Round, np.ndarray]:
    assert state.integrals is not None
    load = allocation.loads(state.integrals, gain, allowed, watched)
    return state._replace(load=load), allocation.forecast(load, state.integrals.draws, most)


def improve(
    cohort: Cohort, state: Round, price: float, key: int, most: int, rugged: bool
) -> tuple[Round, np.ndarray]:
    """Adapt the proposals that are poor or would need many draws, and forecast again.

    In a `rugged` study, good weights often mean only that a small second region has not been hit yet.
    """
    conditionals, integrals, load = state
    assert integrals is not None and load is not None
    draws = integrals.draws
    planned = draws * 2 ** allocation.doublings(load, draws, price, most)
    simple = np.diff(conditionals.mixtures().start) <= 3
    costly = planned >= np.maximum(_WORTH_ADAPTING, 2 * draws)
    costly &= simple | ~is_good(integrals.ess, draws, cohort.dim)
    suspect = rugged & simple & (integrals.share > 1e-4)
    units = np.flatnonzero(
        _needs_components(cohort, integrals) | (costly | suspect) & (cohort.dim <= MANY_EFFECTS)
    )
    if len(units):
        variance = (np.maximum(integrals.variance, 0.1 * integrals.noise) / integrals.share**2)[
            units
        ] + 1e-300
        worth = load[units].max(axis=1) / variance
        conditionals, costs = adapt(cohort, conditionals, units, price / worth, key)
        assert conditionals.draws is not None
        load, draws = load.copy(), conditionals.draws
        load[units] *= (costs / draws[units] / variance)[:, None]
    return Round(conditionals, integrals, load), allocation.forecast(load, draws, most)


def allocate(cohort: Cohort, state: Round, price: float, most: int) -> tuple[Round, None]:
    conditionals, _, load = state
    assert conditionals.draws is not None and load is not None
    draws = allocation.allocated(load, conditionals.draws, price, most)
    return state._replace(conditionals=replace(conditionals, draws=draws)), None


def poor_count(cohort: Cohort, state: Round) -> tuple[Round, int]:
    assert state.integrals is not None
    return state, int(_needs_components(cohort, state.integrals).sum())


def _needs_components(cohort: Cohort, found: Integrals) -> np.ndarray:
    return (
        is_poor(found.ess, found.draws, cohort.dim) & (found.share > 1e-4) & (cohort.dim <= MOST_FOR_MIXTURES)
    )


def solver_error(cohort: Cohort, state: Round, tolerance: float) -> tuple[Round, np.ndarray]:
    """How log h at the modes changes under a much finer ODE tolerance: the sum, and the sum of squares."""
    x = state.conditionals.position.x
    units, z = np.arange(cohort.size), state.conditionals.mode[..., None]
    change = np.nan_to_num(
        np.subtract(*(cohort.log_integrand(x, units, z, t) for t in (tolerance, tolerance / 30)))
    )
    return state, np.array([change.sum(), (change**2).sum()])
