"""The posterior from chains: each mode's region has its own, and counts by its share of the evidence."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from ..sampling.bridge import bridged
from ..sampling.resampling import resample
from ..sampling.skewed import SkewedMixture, relative
from ..sampling.streams import stream
from .chains import Chains
from .sampler import ROWS, Drawn
from .target import Target, failures

_CHAINS, _FEW_CHAINS, _MINOR = 64, 32, 0.1  # of a region, and of one that seems to have a smaller share
_FIRST_SWEEPS = 48
# Likelihoods for each effective draw, at most. A large block needs about 1,400, and three times that if a
# chain enters a long tail. To stop short of that would fail just the runs that have seen the most.
_EFFORT = 6000
_EVIDENCE_ERROR, _REGION_ERROR = 0.25, 0.7  # the largest that can be trusted: in all, and of any one region
_NEGLIGIBLE = 1e-8  # the share of a region whose error is no matter
_SLIGHT = 1e-4  # and of one that would stay small, were it many times wider than its chains found


class _Tally(NamedTuple):
    drawn: Drawn
    shares: np.ndarray
    shortfalls: np.ndarray  # of each region: how many times too large the worst error is that it adds most to


def by_chains(target: Target, modes: SkewedMixture, wanted: int, seed: int, progress: bool) -> Drawn:
    """Longer and longer chains, in whichever region's are too short, until no error is too large."""
    regions = []
    for label, share in enumerate(modes.shares):
        count = _CHAINS if share > _MINOR else _FEW_CHAINS
        regions.append(chains := Chains(target, modes, label, count, stream(seed, "chains", label), progress))
        chains.extend(_FIRST_SWEEPS)
    while True:
        drawn, shares, shortfalls = _tally(target, regions, wanted, stream(seed, "rows"))
        if shortfalls.max() <= 1 or drawn.evaluations > _EFFORT * max(wanted, 400):
            break
        chains = regions[shortfalls.argmax()]
        chains.extend(int(len(chains.points) * np.clip(0.7 * (shortfalls.max() - 1), 0.1, 1.0)) + 1)
    failed = shares @ [own.failed() for own in regions]
    problems, matter = drawn.problems + failures(failed), compress(regions, shares > _SLIGHT)
    if names := sorted({name for own in matter for name in own.hemmed_in()}):
        problems.append(f"the chains could not reach all likely values of {', '.join(names)}")
    return drawn._replace(problems=problems)


def _tally(target: Target, regions: list[Chains], wanted: int, key: int) -> _Tally:
    log_masses, errors = np.transpose([bridged(own.log_ratios, own.base_ratios) for own in regions])
    shares, space = relative(log_masses), target.space
    points, region, chain = _thinned(regions, shares, ROWS * max(wanted, 400), key)
    values = space.coordinates.values(space.x(points))[:, space.places]
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    variances = np.zeros((len(regions), values.shape[1]))  # that each region adds to each mean
    for k in np.unique(region):
        own, count = values[region == k], regions[k].points.shape[1]
        by_chain = np.zeros((count, values.shape[1]))
        np.add.at(by_chain, chain[region == k], (own - own.mean(axis=0)) / len(points))
        variances[k] = (by_chain**2).sum(axis=0) * count / (count - 1)
        variances[k] += (shares[k] * errors[k] * own.mean(axis=0)) ** 2  # from the error of its share
    ess = np.nan_to_num(np.minimum(1 / variances.sum(axis=0), len(points)), nan=1.0)
    error, matters = float(np.linalg.norm(shares * errors)), shares > _NEGLIGIBLE
    drifts = np.array([own.drift for own in regions]) & matters
    vague, vaguest = (errors / _REGION_ERROR) ** 2 * matters, (shares * errors).argmax()
    vague[vaguest] = max(vague[vaguest], (error / _EVIDENCE_ERROR) ** 2)
    shortfalls, slowest = np.maximum(vague, 2.0 * drifts), variances[:, ess.argmin()].argmax()
    shortfalls[slowest] = max(shortfalls[slowest], wanted / ess.min())
    problems = ["the chains have not settled"] * bool(drifts.any())
    problems += ["the evidence, or a mode's share of it, is too uncertain"] * bool(vague.max() > 1)
    count = sum(own.points.shape[1] for own in regions)
    drawn = Drawn(
        points,
        region * _CHAINS + chain,
        ess,
        float(np.logaddexp.reduce(log_masses)),
        error,
        problems,
        [f"The draws come from {count} Markov chains, and the evidence from bridge sampling."],
        sum(own.evaluations for own in regions),
        np.nan,
    )
    return _Tally(drawn, shares, shortfalls)


def _thinned(regions: list[Chains], shares: np.ndarray, count: int, key: int) -> tuple[np.ndarray, ...]:
    """Points at even distances along the chains, each region with its share; their regions; their chains."""
    sizes = np.array([own.points[..., 0].size for own in regions])
    rows = np.sort(resample(np.log(shares / sizes).repeat(sizes), count, key))
    points = np.concatenate([np.concatenate(own.points.swapaxes(0, 1)) for own in regions])
    chain = np.concatenate([np.arange(own.points.shape[1]).repeat(len(own.points)) for own in regions])
    return points[rows], np.arange(len(regions)).repeat(sizes)[rows], chain[rows]
