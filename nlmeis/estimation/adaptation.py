"""Better proposals for the units whose weights are poor: more components, fitted to weighted draws."""

from dataclasses import replace

import numpy as np

from ..sampling.modes import solve
from ..sampling.streams import branch, group_bounds
from ..sampling.tmixture import TMixtures
from ..sampling.weights import summarize
from .cohort import Cohort
from .conditional import Conditionals, inverse, local_model, positive
from .drawing import log_normal_density
from .integration import Integrals, unit_keys

# (new components, draws to fit them to)
LEVELS = ((6, 2048), (20, 4096), (64, 16384))
_GROUPS, _FEWEST = 8, 2048
_MOST_KEPT = 48
MANY_EFFECTS = 10  # beyond this, a few hundred weights say little of a covariance
MOST_FOR_MIXTURES = 24  # effects; in more, further components cost much and cover next to nothing
_HEAVY = 4.0  # times the mean weight, among 1,024 draws
_GOOD = 0.9
POOR = 0.5  # an effective sample size below this share makes the error estimate itself unreliable


def is_poor(ess: np.ndarray, draws: np.ndarray | int, dim: int) -> np.ndarray:
    return ess < POOR * 0.97**dim * draws  # tails and skew cost each effect about 3%


def is_good(ess: np.ndarray, draws: np.ndarray | int, dim: int) -> np.ndarray:
    """So good that whatever noise is left is not the proposal's, and more components only cost time."""
    return ~is_poor(ess * POOR / _GOOD, draws, dim)


def _inertia(dim: int) -> float:
    """The draws that a component's old shape counts for when it is fitted anew."""
    return 2.0 * dim + 4 if dim <= MANY_EFFECTS else dim**2


def averaged(cohort: Cohort, state: Conditionals) -> Conditionals:
    """Move each lone component to where the log density's gradient is 0 on average, with its mean curvature.

    With many effects, each one's slight skew adds up, and the mode lies far from the mass.
    """
    from scipy.linalg import hadamard

    mixtures, dim = state.mixtures(), cohort.dim
    units = np.flatnonzero(np.diff(mixtures.start) == 1)
    if not len(units):
        return state
    corners = hadamard(2 ** (dim - 1).bit_length())[:, :dim]  # uncorrelated, with variances of 1
    corners = np.vstack([corners, -corners])
    x, _, tolerance = state.position
    centre, curvature = state.mode[units], state.curvature[units]
    for k in range(len(units)):  # one at a time, as each takes memory for 4 d² evaluations
        local = local_model(cohort, x, tolerance, units[k : k + 1], informed=False)
        for _ in range(2):
            root = np.linalg.cholesky(curvature[k])
            sds = np.linalg.inv(root)
            slopes = local(np.zeros(len(corners), np.int64), centre[k] + corners @ sds)[1]
            if np.isfinite(slopes).all():
                bends = -corners.T @ slopes @ sds.T / len(corners)
                curvature[k] = root @ positive(0.5 * (bends + bends.T), 0.1) @ root.T
                centre[k] += np.linalg.solve(curvature[k], slopes.mean(axis=0))
    lone = TMixtures.of(np.arange(len(units)), np.ones(len(units)), centre, inverse(curvature))
    return replace(state, proposals=mixtures.replaced(units, lone))


def matched(state: Conditionals, found: Integrals) -> Conditionals:
    """Move each proposal that has one component to the mean and covariance of its weighted draws."""
    mixtures = state.mixtures()
    units = np.flatnonzero(np.diff(mixtures.start) == 1)
    if not len(units):
        return state
    old, ess, moments = mixtures.take(units), found.ess[units, None, None], found.moments[units]
    trust = ess / (ess + _inertia(state.mode.shape[1]))
    mean = moments[:, 1:, :1]
    cov = trust * (moments[:, 1:, 1:] - mean @ mean.mT) + (1 - trust) * old.covariance()
    center = old.center + trust[:, 0] * (mean[..., 0] - old.center)
    cov = np.where(np.linalg.eigvalsh(cov)[:, :1, None] > 0, cov, old.covariance())
    return replace(state, proposals=mixtures.replaced(units, TMixtures.of(old.owner, old.share, center, cov)))


def adapt(
    cohort: Cohort, state: Conditionals, units: np.ndarray, price: np.ndarray, key: int
) -> tuple[Conditionals, np.ndarray]:
    """Grow the proposals of `units` while that pays. Also gives each one's variance times its draws.

    A unit with that product c is expected to be given sqrt(c / price) draws.
    """
    assert state.draws is not None
    mixtures, keys = state.mixtures(), unit_keys(cohort, key)

    def piece(part: slice) -> tuple[TMixtures, np.ndarray]:
        members = units[part]
        with np.errstate(all="ignore"):
            return _adapt(cohort, state, members, mixtures.take(members), keys[members], price[part])

    results = cohort.in_pieces(piece, units, 4096, 2048 * (cohort.dim + 4), 4096 * 50.0)
    done = 0
    for better, costs in results:
        mixtures = mixtures.replaced(units[done : done + len(costs)], better)
        done += len(costs)
    draws = state.draws.copy()  # each of several components needs its own share of every group
    draws[units] = np.maximum(draws[units], _FEWEST)
    return replace(state, proposals=mixtures, draws=draws), np.concatenate([costs for _, costs in results])


def _adapt(
    cohort: Cohort,
    state: Conditionals,
    units: np.ndarray,
    mixtures: TMixtures,
    keys: np.ndarray,
    price: np.ndarray,
) -> tuple[TMixtures, np.ndarray]:
    x, _, tolerance = state.position
    active, costs = np.arange(len(units)), np.empty(len(units))

    def weighed(draws: int, label: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        z, log_density = mixtures.draw(active, branch(keys[active], label), draws, _GROUPS)
        log_weights = (
            cohort.log_integrand(x, units[active], z, tolerance) + log_normal_density(z) - log_density
        )
        summary = summarize(
            np.where(log_weights < np.inf, log_weights, -np.inf), group_bounds(draws, _GROUPS)
        )
        costs[active] = summary.relative_variance * draws
        return z, summary.weights, summary.ess

    for level, (components, draws) in enumerate(LEVELS):
        if level + 1 < len(LEVELS) and (np.diff(mixtures.start)[active] > components).all():
            continue
        z, weights, _ = weighed(draws, 2 * level)
        fitted = _seeded(cohort, state, units[active], mixtures.take(active), z, weights, components)
        for _ in range(2):
            fitted = fitted.refit(np.arange(len(active)), z, weights, _inertia(cohort.dim))
        mixtures = mixtures.replaced(active, fitted)
        _, weights, ess = weighed(draws, 2 * level + 1)
        following = LEVELS[min(level + 1, len(LEVELS) - 1)][1]
        # One heavy weight marks a ridge that is not covered yet, long before the variance shows it.
        uncovered = weights.max(axis=1) * draws > _HEAVY * 1.15**cohort.dim * (draws / 1024) ** 0.75
        costly = (costs[active] > price[active] * (2 * following) ** 2) & ~is_good(ess, draws, cohort.dim)
        active = active[is_poor(ess, draws, cohort.dim) | uncovered | costly]
        if not len(active):
            break
    return mixtures, costs


def _seeded(
    cohort: Cohort,
    state: Conditionals,
    units: np.ndarray,
    old: TMixtures,
    z: np.ndarray,
    weights: np.ndarray,
    count: int,
) -> TMixtures:
    """The old components, and `count` new ones at resampled draws, each with its local covariance."""
    # Squared weights put the seeds where the old proposal is too thin; the cap spreads them over draws.
    shares = weights**2
    for _ in range(4):
        shares = np.minimum(shares, shares.sum(axis=1, keepdims=True) / count)
    cumulative = np.cumsum(shares, axis=1)
    marks = cumulative[:, -1:] * (np.arange(count) + 0.5) / count
    picks = np.array([np.searchsorted(row, mark) for row, mark in zip(cumulative, marks, strict=True)])
    owner = np.repeat(np.arange(len(units)), count)
    seeds = z[owner, :, picks.ravel()]
    _, slope, curvature = local_model(cohort, state.position.x, state.position.tolerance, units)(owner, seeds)
    broken = ~np.isfinite(slope.sum(axis=1) + curvature.sum(axis=(1, 2)))
    slope[broken], curvature[broken] = 0.0, state.curvature[units[owner[broken]]]
    # Half a Newton step inward keeps the mixture from being twice as wide as its target.
    centres = seeds + 0.5 * solve(curvature, slope)
    owners = np.concatenate([old.owner, owner])
    # Every component slows every draw, so only the largest of the old ones stay.
    rank = np.argsort(np.lexsort((-old.share, old.owner))) - old.start[old.owner]
    kept = np.flatnonzero(np.append(rank < _MOST_KEPT, np.ones(len(owner), bool)))
    order = kept[np.argsort(owners[kept], kind="stable")]
    return TMixtures.of(
        owners[order],
        np.concatenate([0.5 * old.share, np.full(len(owner), 0.5 / count)])[order],
        np.concatenate([old.center, centres])[order],
        np.concatenate([old.covariance(), inverse(curvature)])[order],
    )
