"""One round of weighted draws for a cohort: its likelihood, the derivatives, and their Monte Carlo errors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..kernels.runner import ranges
from ..sampling.streams import branch
from ..sampling.weights import group_errors, summarize
from .cohort import Cohort, Undefined
from .conditional import Conditionals
from .drawing import Batch, Drawer, group_count, log_normal_density
from .scores import Path


class Sums(NamedTuple):
    """Over subjects. These are all that an optimizer sees."""

    llf: float
    variance: float  # Monte Carlo, of llf
    noise: float  # the same if the draws were independent; known even with one group
    gradient: np.ndarray
    hessian: np.ndarray
    outer: np.ndarray  # of the subjects' gradients with themselves
    gradient_cov: np.ndarray  # Monte Carlo
    missing: np.ndarray  # the information on each parameter that knowing the effects would add

    @property
    def llf_se(self) -> float:
        return self.variance**0.5


@dataclass(frozen=True)
class Integrals:
    """For each unit."""

    llf: np.ndarray  # with its class's prior
    share: np.ndarray  # of its subject's likelihood
    variance: np.ndarray  # its part of the Monte Carlo variance of the total llf
    noise: np.ndarray  # the same if the draws were independent
    draws: np.ndarray
    ess: np.ndarray
    failures: np.ndarray
    risk: np.ndarray  # the share of its subject's likelihood that failed draws could have held
    moments: np.ndarray  # of (1, z)
    gradient_cov: np.ndarray  # its part of the Monte Carlo covariance of the total gradient


def unit_keys(cohort: Cohort, key: int) -> np.ndarray:
    return branch(branch(cohort.keys[cohort.owner], key), np.arange(cohort.size) % cohort.roles.classes)


class _Tasks:
    """Results for each task: a unit, or a part of the draws of a unit that has very many."""

    def __init__(self, cohort: Cohort, state: Conditionals, drawer: Drawer, path: Path | None) -> None:
        assert state.draws is not None
        self.cohort, self.state, self.path = cohort, state, path
        parts = -(-state.draws // drawer.most_at_once)
        self.first = np.cumsum(parts) - parts
        self.unit = np.repeat(np.arange(cohort.size), parts)
        self.part = ranges(np.zeros_like(parts), parts)
        self.draws = (state.draws[self.unit] + self.part) // parts[self.unit]
        self.fraction = self.draws / state.draws[self.unit]
        count, dim, size = len(self.unit), cohort.dim, 0 if path is None else len(cohort.coordinates.free)
        groups = group_count(drawer.most_at_once, 1, getattr(drawer, "qmc", True))
        self.llf, self.ess, self.risk = np.empty(count), np.empty(count), np.zeros(count)
        self.failures, self.taken = np.zeros(count, np.int64), np.empty(count, np.int64)
        self.moments, self.pull = np.empty((count, 1 + dim, 1 + dim)), np.empty((count, dim, 1 + dim))
        self.gradient, self.hessian = np.empty((count, size)), np.empty((count, size, size))
        self.missing = np.empty((count, size))
        self.errors = np.zeros((count, 1 + size, groups))  # of llf, then of the gradient
        self._mapping = cohort.mapping(cohort.cholesky(state.position.x))

    def weigh(self, tasks: np.ndarray, batch: Batch) -> None:
        cohort, path, (_, z, log_density, bounds) = self.cohort, self.path, batch
        units, (x, _, tolerance), draws = self.unit[tasks], self.state.position, z.shape[2]
        full = int(bounds[np.searchsorted(bounds, min(max(32, draws // 16), draws))])
        if path is None:
            output = cohort.run(x, units, z, tolerance)
        else:
            shortened = (full, 1 + 2 * path.axes)
            output = cohort.runner.run(
                cohort.owner[units],
                z,
                self._mapping,
                path.base(units),
                tolerance,
                0,
                path.resolves,
                shortened,
            )
        log_weights = output.totals[:, 0] + log_normal_density(z) - log_density
        failed = None if (log_weights < np.inf).all() else self._drop_failures(units, z, log_weights)
        summary = summarize(log_weights, bounds)
        self.llf[tasks], self.ess[tasks], self.taken[tasks] = summary.log_mean, summary.ess, draws
        if failed is not None:
            self.failures[tasks] = failed.sum(axis=1)
            self.risk[tasks] = self._risk(units, z, log_density, failed, summary.log_mean)
        groups = len(bounds) - 1
        scale = (groups / max(groups - 1, 1)) ** 0.5
        self.errors[tasks, 0, :groups] = scale * group_errors(summary.weights, bounds)
        if path is None:
            points = np.concatenate([np.ones((len(z), 1, draws)), z], axis=1)
            self.moments[tasks] = (points * summary.weights[:, None]) @ points.mT
        else:
            scores = path.scores(units, z, summary.weights, output.totals, bounds, full)
            self.moments[tasks], self.missing[tasks] = scores.moments, scores.missing
            self.gradient[tasks], self.hessian[tasks], self.pull[tasks] = (
                scores.gradient,
                scores.hessian,
                scores.pull,
            )
            self.errors[tasks, 1:, :groups] = scale * scores.errors

    def _drop_failures(self, units: np.ndarray, z: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        for task in np.flatnonzero((log_weights == np.inf).any(axis=1)):
            raise self.undefined(units[task], z[task][:, log_weights[task] == np.inf][:, :32])
        failed = np.isnan(log_weights)
        log_weights[failed] = -np.inf
        return failed

    def _risk(
        self, units: np.ndarray, z: np.ndarray, log_density: np.ndarray, failed: np.ndarray, llf: np.ndarray
    ) -> np.ndarray:
        """The weight that failed draws would have under the mode's quadratic, at half its curvature."""
        apart = z - self.state.mode[units, :, None]
        distance = (apart * (self.state.curvature[units] @ apart)).sum(axis=1)
        height = self.state.peak[units, None] + log_normal_density(z[:, :, :1] * 0) - 0.25 * distance
        guess = np.exp(np.minimum(height - log_density - np.maximum(llf, -1e300)[:, None], 0.0))
        return np.where(failed, guess, 0.0).mean(axis=1)

    def undefined(self, unit: int, z: np.ndarray) -> Undefined:
        return self.cohort.undefined(self.state.position.x, unit, z, self.state.position.tolerance)


def integrate(
    cohort: Cohort, state: Conditionals, drawer: Drawer, key: int, weak: np.ndarray | None
) -> tuple[Integrals, Sums]:
    """Derivatives are included if the weak directions are given."""
    path = None if weak is None else Path(cohort, state, weak)
    tasks, draw = _Tasks(cohort, state, drawer, path), drawer.prepare(cohort, state)
    keys = branch(unit_keys(cohort, key)[tasks.unit], tasks.part)
    # Tasks with equal draws go together, as rectangular arrays.
    order = np.argsort(tasks.draws, kind="stable")

    def piece(part: slice) -> None:
        for draws in np.unique(tasks.draws[order[part]]).tolist():
            members = order[part][tasks.draws[order[part]] == draws]
            with np.errstate(all="ignore"):
                for batch in draw(tasks.unit[members], keys[members], draws):
                    tasks.weigh(members[batch.members], batch)

    draws, dim, size = tasks.draws[order], cohort.dim, tasks.gradient.shape[1]
    variants = 1 if path is None else 1 + path.axes * (2 + (path.axes - 1) * np.clip(64 / draws, 1 / 8, 1))
    memory = draws * (6 + 2 * dim + 2 * size + 2 * variants) + 4 * size * dim * dim
    cohort.in_pieces(piece, tasks.unit[order], draws * variants, memory, draws * (20 + 5 * dim + 2 * size))
    return _combined(tasks)


@np.errstate(divide="ignore", invalid="ignore")
def _combined(tasks: _Tasks) -> tuple[Integrals, Sums]:
    """A subject's likelihood is a weighted sum over its tasks, whether they are classes or parts of draws."""
    cohort, state, first = tasks.cohort, tasks.state, tasks.first
    owner, starts = cohort.owner[tasks.unit], first[:: cohort.roles.classes]
    mass = tasks.llf + state.log_prior[tasks.unit] + np.log(tasks.fraction)
    llf = np.logaddexp.reduceat(mass, starts)
    for subject in np.flatnonzero(~np.isfinite(llf)).tolist():
        unit = subject * cohort.roles.classes
        if np.isnan(state.log_prior[unit : unit + cohort.roles.classes]).any():
            event = cohort.runner.event[cohort.runner.start[subject]]
            raise Undefined(int(event), "the probabilities of the classes are not between 0 and 1")
        raise tasks.undefined(unit, state.mode[unit, :, None])
    share = np.exp(mass - llf[owner])
    for array in (tasks.gradient, tasks.hessian, tasks.missing, tasks.pull, tasks.errors):
        array[share == 0] = 0.0

    def by_unit(values: np.ndarray) -> np.ndarray:
        return values if len(values) == len(first) else np.add.reduceat(values, first)

    gradients = np.add.reduceat(share[:, None] * tasks.gradient, starts)
    apart = tasks.gradient - gradients[owner]
    hessian = np.tensordot(share, tasks.hessian, 1) + (share[:, None] * apart).T @ apart
    errors = share[:, None, None] * tasks.errors
    errors[:, 1:] += apart[..., None] * errors[:, :1]
    unit_llf = np.logaddexp.reduceat(mass, first)
    within = np.nan_to_num(np.exp(mass - unit_llf[tasks.unit]))
    integrals = Integrals(
        unit_llf,
        by_unit(share),
        by_unit((errors[:, 0] ** 2).sum(axis=1)),
        by_unit(share**2 * np.maximum(1 / np.maximum(tasks.ess, 1.0) - 1 / tasks.taken, 0.0)),
        by_unit(tasks.taken),
        np.nan_to_num(1 / by_unit(within**2 / np.maximum(tasks.ess, 1.0)), posinf=0.0),
        by_unit(tasks.failures),
        by_unit(share * tasks.risk),
        by_unit(within[:, None, None] * tasks.moments),
        by_unit(errors[:, 1:] @ errors[:, 1:].mT),
    )
    if tasks.path is not None:
        hessian += tasks.path.curvature(by_unit(within[:, None, None] * tasks.pull), integrals.share)
    return integrals, Sums(
        llf.sum(),
        integrals.variance.sum(),
        integrals.noise.sum(),
        gradients.sum(axis=0),
        hessian,
        gradients.T @ gradients,
        integrals.gradient_cov.sum(axis=0),
        share @ tasks.missing,
    )
