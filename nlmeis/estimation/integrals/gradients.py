"""One round of weighted draws for a cohort, with the derivatives of its likelihood and their errors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...binding.cohort import Cohort
from ...sampling.streams import branch
from ...sampling.weights import group_errors
from ..parallel.workers import total
from .adaptation import Improved, improved, with_proposals
from .chain import Chained, Sums
from .differences import Request
from .drawing import Batch, Drawer
from .plan import Plan, Weights, joined, taken
from .scores import Scorer, Scores
from .weighing import Round, pooled, totals, updated, weighed

_WORSE = 0.2  # the rise in a unit's unevenness that shows a heavy draw, or a proposal that is out of date


class _Piece(NamedTuple):
    sums: Sums
    chained: Chained
    subjects: np.ndarray  # of each row of `errors`
    errors: np.ndarray  # (independent groups, parameters)
    pull: np.ndarray
    weights: Weights


def differentiate(
    cohort: Cohort, plan: Plan, request: Request, drawer: Drawer, key: int, draws: int | None
) -> tuple[Plan, Sums]:
    """The value and its derivatives at the plan's position."""
    own, scorer = Round(cohort, plan, drawer, key, draws), Scorer(cohort, plan, request)
    chain, differences = request.chain(cohort, request.chart), scorer.differences
    trial = plan.weights if request.mends else None
    at_one_go = (own.draws <= drawer.most_at_once)[cohort.owner]
    allowed = np.where(
        plan.ridged | ~at_one_go, np.inf, np.inf if trial is None else trial.unevenness + _WORSE
    )
    mended: dict[int, tuple[np.ndarray, Improved]] = {}

    def scored(batch: Batch) -> tuple[Weights, Scores, np.ndarray]:
        log_h, slopes = differences.slopes(batch.units, batch.z)
        found, weights = weighed(cohort, plan, batch, log_h)
        groups = len(batch.bounds) - 1
        worse = found.unevenness > allowed[batch.units]
        if worse.any():
            part = Batch(batch.units[worse], batch.z[worse], batch.log_density[worse], batch.bounds)
            better = improved(cohort, plan, part, taken(found, worse), weights[worse], worse[worse])
            mended[part.units[0]], keys = (part.units, better), branch(own.keys[part.units] + 1, 0)
            batch.z[worse], batch.log_density[worse] = better.proposals.draw(
                np.arange(len(keys)), keys, batch.z.shape[2], groups, getattr(drawer, "qmc", True)
            )
            log_h[worse], slopes[worse] = differences.slopes(part.units, batch.z[worse])
            found, weights = weighed(cohort, plan, batch, log_h)
        scores = scorer(batch.units, batch.z, log_h, weights, slopes, batch.bounds, found.moments)
        errors = np.concatenate([group_errors(weights, batch.bounds)[:, None], scores.errors], axis=1)
        errors *= (groups / (groups - 1) if groups > 1 else 0) ** 0.5
        return found, scores._replace(errors=np.zeros(len(weights))), errors.mT

    def piece(part: slice) -> _Piece:
        found, scores, errors = zip(*map(scored, own.batches(part)), strict=True)
        (tasks, *_), (local, *_), (padded, *_), most = found, scores, errors, max(e.shape[1] for e in errors)
        if len(found) > 1:
            order = np.argsort(np.concatenate([w.unit for w in found]), kind="stable")
            tasks, local = joined(found, order), joined(scores, order)
            padded = np.concatenate([np.pad(e, [(0, 0), (0, most - e.shape[1]), (0, 0)]) for e in errors])[
                order
            ]
        weights, within = pooled(tasks)
        sums, share = totals(cohort, plan, weights)
        share = within * share[tasks.unit - weights.unit[0]]
        chained = chain(tasks.unit, share, local.gradient, local.hessian)
        padded = chain.vectors(tasks.unit, padded[..., 1:]) + chained.apart[:, None] * padded[..., :1]
        padded = np.where(share[:, None, None] > 0, share[:, None, None] * padded, 0.0)
        pull = (share[:, None, None] * local.pull)[share > 0].sum(axis=0)
        subjects = np.repeat(cohort.owner[tasks.unit], most)
        return _Piece(sums, chained, subjects, padded.reshape(len(subjects), padded.shape[2]), pull, weights)

    dim, cases, at_once = cohort.dim, len(cohort.roles.owners), np.minimum(own.draws, drawer.most_at_once)
    second = scorer.second_draws(at_once) * differences.second_variants
    numbers = 5 + 3 * dim + 2 * scorer.size + 3 * cases * differences.variants
    more = 3 * cases * second + scorer.size * (3 * scorer.size + 3 * dim * dim)
    sums, chained, subjects, errors, pulls, found = zip(
        *own.in_pieces(piece, differences.variants + second / at_once, numbers / 2, more / 2), strict=True
    )
    gradient, hessian, outer = (sum(part[k] for part in chained) for k in range(3))
    hessian += chain.curvature(np.concatenate([part.weights for part in chained]))
    slots = request.chart.slots
    hessian[slots[:, None], slots] += request.chart.curvature(cohort.folded(np.sum(pulls, axis=0)))
    parts, weights = np.concatenate(errors), joined(found)
    plan = replace(
        plan, draws=own.draws, errors=(np.concatenate(subjects), parts), log_means=weights.log_mean
    )
    if trial is not None:  # these draws serve as the latest trial, unless that had more of the same proposal
        latest = at_one_go & (weights.draws >= trial.draws)
        if mended:
            units, better = zip(*(mended[first] for first in sorted(mended)), strict=True)
            changed = np.isin(range(cohort.size), np.concatenate(units))
            mends, unsettled = plan.mends + changed.astype(np.uint64), plan.unsettled
            plan = with_proposals(plan, np.concatenate(units), better)
            plan = replace(plan, mends=mends, unsettled=unsettled)
            latest |= changed
        plan = replace(plan, weights=updated(trial, taken(weights, latest)))
    return plan, total(list(sums))._replace(
        gradient=gradient, hessian=hessian, outer=outer, gradient_cov=parts.T @ parts
    )
