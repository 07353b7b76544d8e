"""Importance sampling over the parameters. Pilot draws shape the proposal, and fresh ones make the result.

The likelihood's Monte Carlo error adds to the spread of the weights, and moves no expectation: see Tran,
Scharth, Pitt and Kohn, arXiv 1309.3339.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import ModelError
from ..sampling.diagnostics import doubts, pareto_index
from ..sampling.resampling import resample
from ..sampling.samples import WeightedSample
from ..sampling.skewed import SkewedMixture, effective_size, relative
from ..sampling.streams import group_bounds, stream
from .target import NO_LIKELIHOOD, NOISE, Target, failures

ROWS = 4  # for each effective draw, so that making the weights equal loses little
POOR, _GOOD = 0.08, 0.4  # effective shares of draws: too few to learn from, and enough to stop learning
_MOST_PILOTS, _GROWTH = 10, 1.4
_MOST_NOISE = 8 * NOISE
_FEWEST = 64  # draws in a batch
_EFFORT = 100  # likelihoods for each effective draw, at most
_MOST_AT_ONCE = 2**22  # points times subjects or parameters


class Drawn(NamedTuple):
    """Equally weighted points, and what else a sampler found."""

    points: np.ndarray
    sources: np.ndarray  # points of one source are alike: repeats of a draw, or the states of a chain
    ess: np.ndarray
    log_integral: float
    log_integral_se: float
    problems: list[str]
    remarks: list[str]
    evaluations: int
    pareto_index: float  # NaN without weights


class Run(NamedTuple):
    """Weighted draws."""

    points: np.ndarray
    log_target: np.ndarray
    log_weights: np.ndarray
    noise: np.ndarray  # the variance of each log likelihood, at most
    failed: np.ndarray
    sizes: np.ndarray  # of its independent groups of draws
    undefined: int

    @classmethod
    def joined(cls, runs: Sequence["Run"]) -> "Run":
        *arrays, undefined = zip(*runs, strict=True)
        return cls(*map(np.concatenate, arrays), sum(undefined))  # type: ignore[call-arg,arg-type]

    @property
    def ess(self) -> float:
        return effective_size(relative(self.log_weights))

    def weighted(self, points: np.ndarray) -> WeightedSample:
        """`points` are these draws on any scale."""
        found = WeightedSample(points, self.log_weights, np.append(0, self.sizes.cumsum()))
        found.doubts = tuple(self.doubts())
        return found

    def doubts(self) -> list[str]:
        weights = relative(self.log_weights)
        found = list(doubts(self.log_weights, weights))
        if (noise := weights @ self.noise) > _MOST_NOISE:
            found.append(f"the likelihoods are too rough (the variance of their logs is about {noise:.2g})")
        return found + failures(weights @ self.failed)

    def rows(self, wanted: int, key: int) -> np.ndarray:
        return resample(self.log_weights, ROWS * int(max(self.ess, wanted / ROWS + 1)), key)

    def effective(self, rows: np.ndarray) -> np.ndarray:
        """How many independent draws would give each mean as precisely as `rows` do, repeats counted."""
        weights = np.bincount(rows, minlength=len(self.points)) / len(rows)
        squares = (self.points - weights @ self.points) ** 2
        return np.fmin(weights @ squares / (weights**2 @ squares), 1 / (weights @ weights))


class Sampler:
    def __init__(self, target: Target, proposal: SkewedMixture, seed: int, progress: bool) -> None:
        self.target, self.proposal, self._seed, self._progress = target, proposal, seed, progress
        self._pilots: list[Run] = []
        self._rounds = self.evaluations = 0
        self._noise = np.zeros(len(target.draws))  # of each subject in the latest run

    def run(self, count: int, label: str) -> Run:
        most = max(_MOST_AT_ONCE // max(len(self._noise), len(self.target.space.places)), 1)
        sizes = np.diff(group_bounds(count, -(-count // most))).tolist()
        runs, noises = zip(*(self._batch(size, label) for size in sizes), strict=True)
        self._noise, self.evaluations = np.mean(noises, axis=0), self.evaluations + count
        return Run.joined(runs)

    def _batch(self, size: int, label: str) -> tuple[Run, np.ndarray]:
        """Also each subject's noise where the weights are heavy."""
        self._rounds += 1
        target, groups, shown = self.target, 32 if size > 1000 else 16, label if self._progress else None
        points, log_density, labels = self.proposal.draw(
            size, groups, stream(self._seed, "points", self._rounds)
        )
        (log_target, failed), undefined = np.empty((2, size)), np.empty(size, bool)
        noise = np.empty((size, len(target.draws)))
        for k, part in enumerate(self.proposal.parts):
            if (own := labels == k).any():
                key = stream(self._seed, "likelihoods", self._rounds, k)
                found = target(target.estimator(part), points[own], key, shown)
                log_target[own], undefined[own], noise[own], failed[own] = found
        log_weights = np.where(log_target > -np.inf, log_target - log_density, -np.inf)
        sizes, rough = np.diff(group_bounds(size, groups)), noise @ (1 / target.draws)
        run = Run(points, log_target, log_weights, rough, failed, sizes, int(undefined.sum()))
        return run, _tempered(2 * log_weights) @ noise

    def learn(self, run: Run) -> None:
        """Fit the proposal to these draws and the earlier ones, each run counting by its effective size."""
        if not run.ess:
            raise ModelError(NO_LIKELIHOOD)
        rough = relative(2 * run.log_weights) @ run.noise > 2 * NOISE  # so more parts would fit noise
        if self._pilots and run.doubts():
            self.target.steady()
        self.target.allot(self._noise, self.target.estimator(self.proposal.parts[0]))
        # Flattened weights describe a distribution on the way, so a later run replaces them.
        self._pilots = [*(own for own in self._pilots if own.ess >= POOR * len(own.points)), run]
        weights = np.concatenate(
            [(w := _tempered(own.log_weights)) * effective_size(w) for own in self._pilots]
        )
        pool, kept = Run.joined(self._pilots), weights > 1e-6 * weights.max()
        self.proposal = self.proposal.fitted(pool.points[kept], weights[kept])
        if self._rounds > 1 and not rough and run.ess < _GOOD * len(run.points):
            self.proposal = self.proposal.grown(pool.points[kept], weights[kept], pool.log_target[kept])

    def adapt(self, size: int, wanted: float, patience: int = _MOST_PILOTS) -> float:
        """Pilots from this size on, while one may save more than it costs. Gives the last effective share.

        They are given up if that is still `POOR` after `patience` of them.
        """
        share = 0.0
        for number in range(_MOST_PILOTS):
            run = self.run(size, f"pilot {number + 1}")
            self.learn(run)
            share, before = run.ess / size, share
            size = int(size * _GROWTH)
            stalled = number > 2 and share < 1.1 * before
            if share <= POOR and number + 1 >= patience:
                break
            if share > _GOOD or (share > POOR and (stalled or wanted / share < 2 * size)):
                break
        return share

    def until(self, wanted: int, share: float) -> Drawn:
        """Batches of draws, until so many are effective, or the most that are allowed would not do.

        Each is unbiased whatever the earlier ones taught its proposal. If their weights are in doubt, they
        have found mass that the pilots missed, and count as pilots too.
        """
        runs, count, fresh_starts = [], int(wanted / np.clip(1.5 * share, 0.1, 0.9)) + 1, 3
        most, key = self.evaluations + _EFFORT * max(wanted, 400), stream(self._seed, "rows")
        while True:
            runs.append(self.run(min(count, max(most - self.evaluations, _FEWEST)), "sampling"))
            run, left = Run.joined(runs), most - self.evaluations
            if not run.ess:
                raise ModelError(NO_LIKELIHOOD)
            ess = run.effective(rows := run.rows(wanted, key))
            size, drawn, problems = ess.min(), len(run.points), run.doubts()
            count = int(drawn * (1.05 * wanted / max(size, 1.0) - 1)) + _FEWEST
            if (
                fresh_starts
                and left > 2 * drawn
                and (size < share * drawn / 3 or (problems and size >= wanted))
            ):
                self.learn(runs[-1])
                runs, count, fresh_starts, share = [], drawn, fresh_starts - 1, max(size / drawn, share / 2)
            elif size >= wanted or count > left:
                break
            else:
                self.learn(runs[-1])
                count = min(count, drawn)
        found = run.weighted(run.points)
        remarks = [f"{run.undefined:,} of {drawn:,} draws had no likelihood, and got no weight."]
        return Drawn(
            run.points[rows],
            rows,
            ess,
            found.log_normalizer,
            found.log_normalizer_se,
            problems,
            remarks * (run.undefined > 0.01 * drawn),
            self.evaluations,
            pareto_index(run.log_weights),
        )


def _tempered(log_weights: np.ndarray) -> np.ndarray:
    """Weights, raised to the largest of some powers that leaves enough effective draws."""
    least = min(POOR * len(log_weights), 0.5 * np.isfinite(log_weights).sum())
    for power in 0.8 ** np.arange(100):
        if effective_size(weights := relative(power * log_weights)) >= least:
            break
    return weights
