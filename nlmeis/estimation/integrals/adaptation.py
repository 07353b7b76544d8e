"""Better proposals, from trial draws that no result uses.

Each round fits the components of the units that take part to their weighted draws. A unit whose weights are
poor, or that would need very many draws, also gets more components, and takes part again with more draws.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...binding.cohort import Cohort
from ...sampling.modes import NEGLIGIBLE as NEGLIGIBLE_HEIGHT
from ...sampling.modes import climb
from ...sampling.tmixture import TMixtures
from .allocation import Need, wanted
from .chain import Sums
from .drawing import Adapted, Batch, unit_keys
from .locating import local_model
from .plan import Plan, Weights, inverse, joined, shares
from .stencils import scattered
from .weighing import totals, updated, weighed

FIRST_DRAWS = 256
_GROWTH = 4  # of a unit's trial draws from round to round
_COSTLY = 4096  # planned draws, beyond which more trials and more components usually pay
_MOST_COMPONENTS = 64
_FEW = 6  # effects
_NEGLIGIBLE = 1e-4  # a class's share of its subject
_SEEDS = 6  # new components at heavy draws, in each round
_PROBES, _PROBE_WIDTH = 16, 1.5  # new components from points of a widened population, while there are few
_REACH = 3.0  # of the first probes, in sds of the population
# Their axes, from the loosest, and their starts in conditional sds: a twin mode lies along that, past a dip.
_DRAWN_OUT = (0, 0.0), (0, 4.0), (0, 12.0), (1, 0.0)
_HEAVY = 2.0  # times the mean weight
_KEPT = 0.7  # of a seed's distance from the origin, along the directions that the data leave free


class Trial(NamedTuple):
    """What one round may do."""

    drawer: Adapted
    key: int
    need: Need  # which says how many draws are planned, in the cost of plain ones
    most: int  # draws of a unit


class Improved(NamedTuple):
    """For some units."""

    proposals: TMixtures
    stiffness: np.ndarray
    unsettled: np.ndarray


def adapt(cohort: Cohort, plan: Plan, trial: Trial) -> tuple[Plan, tuple[Sums, int]]:
    """One round. Gives the sums of each unit's latest draws, and how many units took part."""
    before, dim, active = plan.weights, cohort.dim, np.arange(cohort.size)
    draws, planned = np.full(cohort.size, FIRST_DRAWS), np.zeros(cohort.size)
    if before is not None:
        planned, draws = wanted(cohort, plan, trial.need)[cohort.owner], _GROWTH * before.draws
        matters = shares(cohort, before.log_mean + plan.position.log_prior)[1] > _NEGLIGIBLE
        again = (planned > np.maximum(draws, _COSTLY)) | (False if plan.unsettled is None else plan.unsettled)
        active = np.flatnonzero(matters & again & (draws <= trial.most) & ~plan.ridged)
        if not len(active):
            return plan, (totals(cohort, plan, before)[0], 0)
    elif dim > _FEW and (cohort.occasions >= 0).any():
        plan = replace(plan, proposals=_shaped(cohort, plan))
    active = active[np.argsort(draws[active], kind="stable")]
    draw, keys = trial.drawer.prepare(cohort, plan), unit_keys(cohort, trial.key)

    def tried(units: np.ndarray, size: int) -> tuple[Weights, Improved]:
        (batch,) = draw(units, keys[units], size)
        found, weights = weighed(cohort, plan, batch, cohort.run(plan.position, units, batch.z).totals[:, 0])
        # Tails and skew cost each effect about 3% of the draws. With far less, the error itself is in doubt.
        poor = found.ess < 0.6 * 0.97**dim * size
        if before is not None:
            growth = np.sqrt(found.noise * size / (before.noise * before.draws + 1e-300)[units])
            poor |= planned[units] * growth > _GROWTH * max(size, _COSTLY / 2)
        return found, improved(cohort, plan, batch, found, weights, poor)

    def piece(part: slice) -> list[tuple[Weights, Improved]]:
        units = active[part]
        return [tried(units[draws[units] == size], size) for size in sorted(set(draws[units].tolist()))]

    sizes, components = draws[active], np.diff(plan.proposals.start)[active]
    done = cohort.in_pieces(
        piece, cohort.owner[active], sizes, sizes * (5 + 2 * dim), sizes * (50 + components * dim * dim)
    )
    found, better = zip(*(result for part in done for result in part), strict=True)
    plan = with_proposals(plan, active, better)
    plan = replace(plan, weights=updated(before, joined(found, np.argsort(active))))
    assert plan.weights is not None
    return plan, (totals(cohort, plan, plan.weights)[0], len(active))


def _shaped(cohort: Cohort, plan: Plan) -> TMixtures:
    """The slight misfits of many occasions multiply, until a first trial has too few good draws to show them.
    But given a subject's own effects the occasions are nearly independent, so each is probed on its own."""
    mixtures, axes = plan.proposals, np.flatnonzero(cohort.occasions >= 0)
    z = mixtures.probes(axes)
    return mixtures.shaped(
        axes, cohort.log_integrand(plan.position, mixtures.owner, z) - 0.5 * (z * z).sum(1)
    )


def with_proposals(plan: Plan, units: np.ndarray, parts: Sequence[Improved]) -> Plan:
    proposals, stiffer, changed = zip(*parts, strict=True)
    stiffness = plan.stiffness.copy()
    unsettled = np.zeros(len(stiffness), bool) if plan.unsettled is None else plan.unsettled.copy()
    stiffness[units], unsettled[units] = np.concatenate(stiffer), np.concatenate(changed)
    return replace(
        plan, proposals=plan.proposals.replaced(units, *proposals), stiffness=stiffness, unsettled=unsettled
    )


def improved(
    cohort: Cohort, plan: Plan, batch: Batch, found: Weights, weights: np.ndarray, poor: np.ndarray
) -> Improved:
    """Proposals that are fitted to a batch of weighted draws. The `poor` ones look for missing components."""
    mixtures, stiffness, dim = plan.proposals.take(batch.units), plan.stiffness[batch.units], cohort.dim
    every, inertia, first = np.arange(len(poor)), 4 + dim * dim, plan.weights is None
    counts, poor = np.diff(mixtures.start), poor & (found.ess > 0)
    if first:
        mixtures = mixtures.refit(every, batch.z, weights, inertia, skews=True)
    # With many effects, slight skews add up, and a first trial is poor merely for lying at the mode.
    seeds = _seeds(cohort, plan, batch, weights, first, poor & (not first or dim <= _FEW), counts)
    new = _uncovered(cohort, plan, found, mixtures, *seeds)
    if len(new.owner):  # the others must stay as they are, or a result would depend on who shares a batch
        grown, owner = np.unique(new.owner, return_inverse=True)
        larger, stiffness[grown] = _grown(mixtures.take(grown), stiffness[grown], new._replace(owner=owner))
        larger = larger.refit(every[: len(grown)], batch.z[grown], weights[grown], inertia, skews=True)
        mixtures, poor[grown] = mixtures.replaced(grown, larger), True
    if not first:
        mixtures = mixtures.refit(every, batch.z, weights, inertia, skews=True)
    return Improved(mixtures, stiffness, poor)


def _seeds(
    cohort: Cohort,
    plan: Plan,
    batch: Batch,
    weights: np.ndarray,
    first: bool,
    grows: np.ndarray,
    counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where to look for mass that a proposal misses: each seed's place in the batch, its start, and the
    centre of the population under which it climbs. So it lands on a ridge beside its start, not at the mode.
    """
    dim, count, modes = cohort.dim, len(grows), plan.modes.point[batch.units, None]
    found: list[tuple] = [(np.zeros(0, np.int64), np.zeros((0, dim)), np.zeros((0, dim)))]

    def add(chosen: np.ndarray, starts: np.ndarray, centres: np.ndarray) -> None:
        owners = np.repeat(np.flatnonzero(chosen), starts.shape[-2])
        found.append(
            (
                owners,
                *(
                    np.broadcast_to(z, (chosen.sum(), *z.shape[-2:])).reshape(-1, dim)
                    for z in (starts, centres)
                ),
            )
        )

    if first:  # good weights can hide a long arm, so every unit is drawn out along its loosest axes
        values, vectors = np.linalg.eigh(plan.modes.curvature[batch.units])
        for axis, sds in _DRAWN_OUT[: -1 if dim == 1 else None]:
            ways, value = vectors[:, None, :, axis] * [[1.0], [-1.0]], values[:, axis, None, None]
            far = np.minimum(_REACH / value + sds / np.sqrt(value), _REACH)
            add(np.ones(count, bool), modes + far * ways, _REACH * ways)
    grows = grows & (counts < _MOST_COMPONENTS)
    if grows.any():
        # Given a subject's own effects, those of its occasions are nearly normal, and too many to vary.
        own, heavy = (cohort.occasions < 0) | (dim <= _FEW), _heavy(batch.z[grows], weights[grows])
        add(grows, heavy, _KEPT * own * heavy)
        probes = _PROBE_WIDTH * own * scattered(dim, _PROBES, 1.0).T
        add(grows & (counts <= _SEEDS), probes, probes)
    owners, starts, centres = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(owners, kind="stable")
    order = order[~plan.ridged[batch.units[owners[order]]]]
    return owners[order], starts[order], centres[order]


class _Components(NamedTuple):
    owner: np.ndarray
    centre: np.ndarray
    curvature: np.ndarray


def _uncovered(
    cohort: Cohort,
    plan: Plan,
    found: Weights,
    mixtures: TMixtures,
    owner: np.ndarray,
    starts: np.ndarray,
    origins: np.ndarray,
) -> _Components:
    """A component of the likelihood's own shape where each seed lands, if a draw there would be heavy."""
    dim, units = cohort.dim, found.unit[owner]
    if not len(owner):
        return _Components(owner, starts, np.zeros((0, dim, dim)))
    model = local_model(cohort, plan.position._replace(tolerance=max(plan.position.tolerance, 1e-3)), units)

    def local(climbs: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        value, gradient, curvature = model(climbs, points)
        return value + (points * origins[climbs]).sum(axis=1), gradient + origins[climbs], curvature

    landed = climb(local, starts[:, None], 0.3, iterations=12)
    centres = landed.point[:, 0]
    height = landed.value[:, 0] - (centres * origins).sum(axis=1)
    # A climb leaves out the skew that the draws have shown in the occasions' effects.
    if dim > _FEW:
        centres = centres + (found.moments[owner, 0, 1:] - plan.modes.point[units]) * (cohort.occasions >= 0)
    log_density = mixtures.log_density(owner, np.ascontiguousarray(landed.point.mT))[:, 0]
    log_weight = height - 0.5 * dim * np.log(2 * np.pi) - log_density - found.log_mean[owner]
    kept = (height > plan.modes.peak[units] - NEGLIGIBLE_HEIGHT) & (log_weight > np.log(_HEAVY) + dim / 20)
    return _Components(owner[kept], centres[kept], landed.curvature[kept, 0])


def _grown(old: TMixtures, stiffness: np.ndarray, new: _Components) -> tuple[TMixtures, np.ndarray]:
    """All components, and the mean information over them."""
    added, had = np.bincount(new.owner, minlength=len(stiffness)), np.diff(old.start)
    stiffness = stiffness * had[:, None, None]
    np.add.at(stiffness, new.owner, new.curvature - np.eye(stiffness.shape[1]))
    order = np.argsort(np.concatenate([old.owner, new.owner]), kind="stable")
    parts = (
        (old.owner, new.owner),
        (old.share, 1 / (had + added)[new.owner]),
        (old.center, new.centre),
        (old.covariance(), inverse(new.curvature)),
        (old.skew, old.skew[old.start[new.owner]]),
    )
    grown = TMixtures.of(*(np.concatenate(pair)[order] for pair in parts))
    return grown, stiffness / (had + added)[:, None, None]


def _heavy(z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Draws (units, seeds, d) where the proposal is too thin. The cap spreads them over several."""
    chances = weights**2
    for _ in range(4):
        chances = np.minimum(chances, chances.sum(axis=1, keepdims=True) / _SEEDS)
    cumulative = np.cumsum(chances, axis=1)
    marks = cumulative[:, -1:] * (np.arange(_SEEDS) + 0.5) / _SEEDS
    picks = (cumulative[:, None] < marks[..., None]).sum(axis=2)
    return np.take_along_axis(z, picks[:, None], 2).mT
