"""Each simulated subject's score and Hessian under the exact likelihood, from the fit's own integrals."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..binding.cohort import Cohort
from ..estimation.estimate import Problem
from ..estimation.integrals.chain import Chain
from ..estimation.integrals.differences import Request
from ..estimation.integrals.drawing import Adapted, unit_keys
from ..estimation.integrals.plan import Plan, shares
from ..estimation.integrals.scores import Scorer
from ..estimation.integrals.weighing import weighed
from ..estimation.methods.exact import Exact
from ..estimation.settings import Settings
from ..sampling.streams import stream
from .protocol import Protocol
from .shrinkage import left_unknown

MOST_DRAWS = 4096
# A subject's second estimate has 4 times the draws of its first. With Sobol points, the bias that is left is
# about a tenth of their difference.
_FEWER, _BIAS_LEFT = 4, 0.1


class Scored(NamedTuple):
    """For each subject, on the user's scale."""

    llf: np.ndarray
    score: np.ndarray  # (subjects, 2, parameters): two independent estimates, the finer one last
    bend: np.ndarray  # the Hessian plus the score times its transpose, whose mean over subjects is 0
    bias: np.ndarray  # of `bend`, roughly
    unknown: np.ndarray  # see `left_unknown`


def scored(
    protocol: Protocol, table: pd.DataFrame, draws: float, seed: int, threads: int, client: Any
) -> Scored:
    """At the values from which `table` was simulated. Uneven weights get more than `draws`."""
    settings = Settings(seed=seed, **protocol.reading)
    problem = Problem(protocol.spec, table, protocol.values, settings, threads, client)
    likelihood, study = problem.likelihood, problem.study
    with problem.naming_rows():
        frozen = Exact(likelihood, settings).planned(problem.x, None)
        wanted = min(draws * np.exp(frozen.sums.unevenness / study.subjects), MOST_DRAWS)
        count = 2 ** round(np.log2(wanted)) if study.dim else 1
        # Second differences on a few of the draws would have a bias that no number of subjects removes.
        request = likelihood.request(frozen, True)._replace(fewest=count)
        found = likelihood.map(_twice, frozen, request, seed, count)[1]
    order = np.argsort(np.concatenate([cohort.subjects for cohort in study.cohorts]))
    llf, score, bend, bias, unknown = (np.concatenate(part)[order] for part in zip(*found, strict=True))
    back = np.linalg.inv(request.chart.jacobian())
    return Scored(llf, score @ back, back.T @ bend @ back, back.T @ bias @ back, unknown)


def _twice(cohort: Cohort, plan: Plan, request: Request, seed: int, draws: int) -> tuple[Plan, Scored]:
    """The product of two independent estimates of a score has none of their noise in its mean."""
    scorer, chain, position = Scorer(cohort, plan, request), Chain(cohort, request.chart), plan.position
    draw, classes = Adapted(fewest=1).prepare(cohort, plan), cohort.roles.classes
    prior = cohort.roles.shifts.derivatives(position.x, cohort.constants, len(cohort.subjects))[0][:, -1]
    subjects, keys = np.arange(len(cohort.subjects)), [unit_keys(cohort, stream(seed, k)) for k in (1, 2)]

    def once(units: np.ndarray, keys: np.ndarray, draws: int) -> Scored:
        (batch,) = draw(units, keys[units], draws)
        log_h, slopes = scorer.differences.slopes(units, batch.z)
        found, weights = weighed(cohort, plan, batch, log_h)
        local = scorer(units, batch.z, log_h, weights, slopes, batch.bounds, found.moments)
        llf, share = shares(cohort, found.log_mean + position.log_prior[units])
        for subject in cohort.owner[units[::classes][~np.isfinite(llf)]].tolist():
            raise cohort.impossible(position, subject, plan.modes.point[subject * classes, :, None])

        def mixed(values: np.ndarray) -> np.ndarray:
            own = share.reshape(-1, *[1] * (values.ndim - 1))
            return np.where(own > 0, own * values, 0.0).reshape(len(llf), classes, *values.shape[1:]).sum(1)

        # The chain rule's terms in second derivatives have mean 0, and are left out.
        score = chain.vectors(units, local.gradient[:, None]) + prior[units, None]
        bend = chain.vectors(units, chain.vectors(units, local.hessian).mT) + score.mT @ score
        bend -= prior[units, :, None] * prior[units, None]
        moments, information = mixed(found.moments), plan.modes.information[units]
        cov = moments[:, 1:, 1:] - moments[:, 1:, :1] * moments[:, :1, 1:]
        unknown = left_unknown(cohort, position, mixed(information), cov)
        return Scored(llf, mixed(score[:, 0]), mixed(bend), np.zeros(0), unknown)

    def piece(part: slice) -> Scored:
        units = cohort.units(subjects[part])
        rough, fine = once(units, keys[0], max(draws // _FEWER, 1)), once(units, keys[1], draws)
        bias = _BIAS_LEFT * (rough.bend - fine.bend)
        return fine._replace(score=np.stack([rough.score, fine.score], axis=1), bias=bias)

    second = int(scorer.second_draws(draws)) * scorer.differences.second_variants
    evaluations = classes * (draws * scorer.differences.variants + second)
    memory = len(cohort.roles.owners) * evaluations + classes * draws * (cohort.dim + scorer.size)
    found = cohort.in_pieces(piece, subjects, evaluations, memory)
    return plan, Scored(*map(np.concatenate, zip(*found, strict=True)))
