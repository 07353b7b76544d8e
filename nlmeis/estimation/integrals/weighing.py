"""One round of weighted draws for a cohort: its likelihood, and the Monte Carlo error of that.

A task is a unit, or a part of the draws of a unit that has very many. A subject's likelihood is a weighted
sum over its tasks, whether they are classes or parts.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import log, pi
from typing import Any

import numpy as np

from ...binding.cohort import Cohort
from ...cache import jit
from ...sampling.streams import branch
from ...sampling.weights import summarize
from .chain import Sums, starts
from .drawing import Batch, Drawer, log_normal_density, unit_keys
from .plan import Plan, Weights, joined, moved, shares


def weighed(cohort: Cohort, plan: Plan, batch: Batch, log_h: np.ndarray) -> tuple[Weights, np.ndarray]:
    """What a batch shows, and its normalized weights. A draw at which the model is undefined gets none."""
    (units, z, log_density, bounds), count, draws = batch, len(batch.units), batch.z.shape[2]
    log_weights, failed = log_h + log_normal_density(z) - log_density, None
    if not (log_weights < np.inf).all():
        for task in np.flatnonzero((log_weights == np.inf).any(axis=1)):
            raise cohort.undefined(
                plan.position, units[task], z[task][:, log_weights[task] == np.inf][:, :32]
            )
        failed = np.isnan(log_weights)
        log_weights[failed] = -np.inf
    summary = summarize(log_weights, bounds)
    failures, risk = np.zeros(count, np.int64), np.zeros(count)
    if failed is not None:
        # Guess their weights from the mode's quadratic, at half its curvature.
        apart = z - plan.modes.point[units, :, None]
        height = plan.modes.peak[units, None] - 0.25 * (apart * (plan.modes.curvature[units] @ apart)).sum(
            axis=1
        )
        height -= 0.5 * log(2 * pi) * cohort.dim + log_density + np.maximum(summary.log_mean, -1e300)[:, None]
        failures, risk = (
            failed.sum(axis=1),
            np.where(failed, np.exp(np.minimum(height, 0.0)), 0.0).mean(axis=1),
        )
    moments = _moments(np.ascontiguousarray(z), summary.weights)
    variance = summary.relative_variance if len(bounds) > 2 else np.zeros(count)
    found = Weights(
        units, np.full(count, draws), summary.log_mean, variance, summary.ess, failures, risk, moments
    )
    return found, summary.weights


@jit(fastmath={"reassoc", "contract"})
def _moments(z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of (1, z)."""
    count, dim, draws = z.shape
    moments, loaded = np.ones((count, dim + 1, dim + 1)), np.empty(draws)
    for k in range(count):
        for a in range(dim):
            total = 0.0
            for i in range(draws):
                loaded[i] = weights[k, i] * z[k, a, i]
                total += loaded[i]
            moments[k, 0, a + 1] = moments[k, a + 1, 0] = total
            for b in range(a + 1):
                total = 0.0
                for i in range(draws):
                    total += loaded[i] * z[k, b, i]
                moments[k, a + 1, b + 1] = moments[k, b + 1, a + 1] = total
    return moments


def updated(before: Weights | None, latest: Weights) -> Weights:
    """Every unit's weights, given the latest of some."""
    if before is None:
        return latest
    weights = Weights(*(field.copy() for field in before))
    for whole, part in zip(weights, latest, strict=True):
        whole[latest.unit] = part
    return weights


def pooled(tasks: Weights) -> tuple[Weights, np.ndarray]:
    """Each unit's draws taken together, and each task's share of its unit. Tasks are sorted by unit."""
    first = starts(tasks.unit)
    if len(first) == len(tasks.unit):
        return tasks, np.ones(len(first))
    owner, draws = np.cumsum(np.diff(tasks.unit, prepend=-1) > 0) - 1, np.add.reduceat(tasks.draws, first)
    mass = tasks.log_mean + np.log(tasks.draws / draws[owner])
    log_mean = np.logaddexp.reduceat(mass, first)
    share = np.nan_to_num(np.exp(mass - log_mean[owner]))
    variance, squares, failures, risk, moments = (
        np.add.reduceat(values, first)
        for values in (
            share**2 * tasks.variance,
            share**2 / np.maximum(tasks.ess, 1.0),
            tasks.failures,
            share * tasks.risk,
            share[:, None, None] * tasks.moments,
        )
    )
    ess = np.where(squares > 0, 1 / squares, 0.0)
    return Weights(tasks.unit[first], draws, log_mean, variance, ess, failures, risk, moments), share


def totals(cohort: Cohort, plan: Plan, weights: Weights) -> tuple[Sums, np.ndarray]:
    """Over whole subjects. Also each unit's share of its subject."""
    llf, share = shares(cohort, weights.log_mean + plan.position.log_prior[weights.unit])
    for subject in cohort.owner[weights.unit[:: cohort.roles.classes][~np.isfinite(llf)]].tolist():
        raise cohort.impossible(
            plan.position, subject, plan.modes.point[subject * cohort.roles.classes, :, None]
        )
    unevenness = share @ weights.unevenness
    return Sums(llf.sum(), share**2 @ weights.variance, share**2 @ weights.noise, unevenness), share


class Round:
    def __init__(self, cohort: Cohort, plan: Plan, drawer: Drawer, key: int, draws: int | None) -> None:
        self.cohort, self.plan, self._most = cohort, plan, drawer.most_at_once
        self._draw, self.keys = drawer.prepare(cohort, plan), unit_keys(cohort, key) + plan.mends
        draws = draws if cohort.dim else 1
        own = plan.draws if draws is None else np.full(len(cohort.subjects), draws)
        assert own is not None
        self.draws = own
        self.subjects = np.arange(len(own))

    def batches(self, part: slice) -> Iterator[Batch]:
        for draws in sorted(set(self.draws[part].tolist())):
            units, parts = (
                self.cohort.units(self.subjects[part][self.draws[part] == draws]),
                -(-draws // self._most),
            )
            for number in range(parts):
                yield from self._draw(units, branch(self.keys[units], number), (draws + number) // parts)

    def in_pieces(self, function: Any, evaluations: Any, numbers: float, more: Any = 0.0) -> list:
        """Each draw takes `evaluations` of the model, and holds `numbers`. Each unit holds `more`."""
        classes, components = (
            self.cohort.roles.classes,
            np.diff(self.plan.proposals.start[:: self.cohort.roles.classes]),
        )
        memory = classes * (np.minimum(self.draws, self._most) * numbers + more)
        extra = self.draws * (classes * (20 + 3 * numbers) + components * self.cohort.dim**2 / 8)
        return self.cohort.in_pieces(
            function, self.subjects, classes * self.draws * evaluations, memory, extra
        )


def weigh(
    cohort: Cohort, plan: Plan, x: np.ndarray, drawer: Drawer, key: int, draws: int | None, adds: bool = False
) -> tuple[Plan, Sums]:
    """The value at `x`, with `draws` for each unit or else the plan's. `adds` keeps the earlier draws."""
    if x is not plan.position.x and (x != plan.position.x).any():
        plan = moved(cohort, plan, cohort.position(x, plan.position.tolerance))
    weights = drawn(cohort, plan, drawer, key, draws, adds)
    return replace(plan, weights=weights, unsettled=None), totals(cohort, plan, weights)[0]


def drawn(
    cohort: Cohort, plan: Plan, drawer: Drawer, key: int, draws: int | None, adds: bool = False
) -> Weights:
    """At the plan's position. A unit may have no weight at all."""
    own = Round(cohort, plan, drawer, key, draws)

    def piece(part: slice) -> list[Weights]:
        return [
            weighed(cohort, plan, b, cohort.run(plan.position, b.units, b.z).totals[:, 0])[0]
            for b in own.batches(part)
        ]

    tasks = [found for part in own.in_pieces(piece, 1, 5 + 2 * cohort.dim) for found in part]
    tasks += [plan.weights] if adds and plan.weights is not None else []
    return pooled(joined(tasks, np.argsort(np.concatenate([found.unit for found in tasks]), kind="stable")))[
        0
    ]
