"""The likelihood at one point, as tables by subject."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..binding.cohort import Cohort, Undefined
from ..binding.study import Study
from ..sampling.modes import climb
from .integrals.locating import in_pieces, local_model
from .integrals.plan import Plan, shares
from .integrals.stencils import lanes_for
from .methods.likelihood import Likelihood
from .methods.method import Result

_MOST_RISK = 0.01  # of the log likelihood, that failed draws may put in doubt
_FEWEST, _LEAST_SHARE = 10, 1 / 16  # effective draws: below both, their spread says nothing of the error


@dataclass(frozen=True)
class Evaluation:
    """The log likelihood at one set of values: the result of `model.loglike`.

    Attributes
    ----------
    llf, llf_se : float
        Its value, and its Monte Carlo standard error.
    jensen_bias : float
        An estimate of E[llf] - log L.
    subjects : DataFrame
        Each one's llf, llf_se, draws, ess and failures; for a mixture, its class probabilities.
    effects : DataFrame
        Each effect's conditional mode, then its _mean and _sd.
    problems : list of str
        Reasons not to trust it.

    Examples
    --------
    >>> model.loglike(data, fit.params).problems
    []
    """

    llf: float
    llf_se: float  # its Monte Carlo standard error
    jensen_bias: float  # an estimate of E[llf] - log L
    subjects: pd.DataFrame  # llf, llf_se, draws, ess and failures; for a mixture, class probabilities
    effects: pd.DataFrame  # each effect's conditional mode, then its _mean and _sd
    problems: list[str]  # reasons not to trust it

    def __repr__(self) -> str:
        values = f"llf={self.llf:.4f}, llf_se={self.llf_se:.2g}, jensen_bias={self.jensen_bias:.2g}"
        return "\n".join([f"Evaluation({values})", *self.problems])


class Report(NamedTuple):
    """For each of a cohort's subjects."""

    llf: np.ndarray
    variance: np.ndarray
    draws: np.ndarray
    ess: np.ndarray
    failures: np.ndarray
    risk: np.ndarray
    classes: np.ndarray  # (subjects, classes): their probabilities
    mode: np.ndarray  # of the effects, in the most probable class
    mean: np.ndarray
    sd: np.ndarray


def report(cohort: Cohort, plan: Plan) -> tuple[Plan, Report]:
    found, position, count, classes = plan.weights, plan.position, len(cohort.subjects), cohort.roles.classes
    assert found is not None
    llf, share = shares(cohort, found.log_mean + position.log_prior)
    likeliest = np.arange(count) * classes + share.reshape(count, classes).argmax(axis=1)
    mode, factor = plan.modes.point[likeliest], position.mapping[len(position.mapping) - cohort.dim :]

    def precisely(part: slice) -> np.ndarray:
        return climb(local_model(cohort, position, likeliest[part]), mode[part, None], 1e-7).point[:, 0]

    if found.draws.any():  # an approximation has its modes already
        mode = np.concatenate(in_pieces(cohort, precisely, likeliest, lanes_for(cohort, cohort.dim), 4))

    def summed(values: np.ndarray) -> np.ndarray:
        return values.reshape(count, classes, *values.shape[1:]).sum(axis=1)

    moments = summed(share[:, None, None] * found.moments)
    mean = moments[:, 1:, 0] @ factor.T
    square = ((factor @ moments[:, 1:, 1:]) * factor).sum(axis=2)
    return plan, Report(
        llf,
        summed(share**2 * found.variance),
        summed(found.draws),
        1 / summed(np.where(share > 0, share**2 / found.ess, 0.0)),
        summed(found.failures),
        summed(share * found.risk),
        share.reshape(count, classes),
        mode @ factor.T,
        mean,
        np.sqrt(np.maximum(square - mean**2, 0.0)),
    )


def tabulated(
    likelihood: Likelihood, result: Result, random: bool, reports: list[Report] | None = None
) -> Evaluation:
    """Raises Undefined if the draws that failed could have moved the result."""
    study, reports = likelihood.study, reports or likelihood.map(report, result.frozen)[1]
    design, subjects = study.design, np.concatenate([cohort.subjects for cohort in study.cohorts])
    llf, variance, draws, ess, failures, risk, classes = (
        np.concatenate([getattr(report, name) for report in reports])
        for name in ("llf", "variance", "draws", "ess", "failures", "risk", "classes")
    )
    if risk.sum() > _MOST_RISK:
        worst = risk.argmax()
        event, reason = next(filter(None, likelihood.map(_failure, result.frozen, subjects[worst])[1]))
        count = f"{failures[worst]} of {draws[worst]} draws"
        raise Undefined(event, f"{count} could not be evaluated, enough to move the result: {reason}")
    problems, uneven = (
        list(result.problems),
        random & (ess < np.minimum(_FEWEST, _LEAST_SHARE * draws / study.roles.classes)),
    )
    if uneven.any():
        variance, worst = np.where(uneven, np.nan, variance), np.where(uneven, ess, np.inf).argmin()
        problems.append(
            f"A few draws hold nearly all the weight of {uneven.sum()} subjects (subject "
            f"{design.events.ids[subjects[worst]]}: {ess[worst]:.1f} effective draws of {draws[worst]:,}), "
            "so the likelihood is probably too low and its error is unknown. Take more draws, and leave out "
            "any proposal=. Or simplify the model: lags that vary between many occasions do this."
        )
    columns = {"llf": llf, "llf_se": np.sqrt(variance), "draws": draws, "ess": ess, "failures": failures}
    if design.spec.subpopulation is not None:
        columns |= dict(zip(design.spec.class_names, classes.T, strict=True))
    order, ids = np.argsort(subjects), design.events.ids.rename("ID")
    return Evaluation(
        float(llf.sum()),
        float(variance.sum() ** 0.5),
        0.0 - float(variance.sum() / 2),
        pd.DataFrame({name: values[order] for name, values in columns.items()}, index=ids),
        _effects(study, reports, ids),
        problems,
    )


def _effects(study: Study, reports: list[Report], ids: pd.Index) -> pd.DataFrame:
    design, places = study.design, []
    number: dict[str, int] = {}
    for cohort in study.cohorts:
        named = cohort.subjects if design.occasions else cohort.subjects[:1]
        places.append([[number.setdefault(n, len(number)) for n in design.effect_names(i)] for i in named])
    table = np.full((3, len(ids), len(number)), np.nan)
    for cohort, found, place in zip(study.cohorts, reports, places, strict=True):
        table[:, cohort.subjects[:, None], np.array(place, np.int64)] = found.mode, found.mean, found.sd
    names = [name + suffix for suffix in ("", "_mean", "_sd") for name in number]
    return pd.DataFrame(np.hstack(list(table)), index=ids, columns=names)


def _failure(cohort: Cohort, plan: Plan, subject: int) -> tuple[Plan, tuple[int, str] | None]:
    """Where and why the draws of one subject fail, if this cohort has it."""
    units = np.flatnonzero(cohort.subjects[cohort.owner] == subject)
    if not len(units) or plan.weights is None:
        return plan, None
    unit = units[plan.weights.risk[units].argmax(), None]
    z = plan.proposals.draw(unit, cohort.keys[:1], 2**14, 1)[0]
    failed = np.isnan(cohort.log_integrand(plan.position, unit, z)[0])
    examples = np.argsort(~failed)[: np.clip(failed.sum(), 1, 32)]
    return plan, cohort.undefined(plan.position, unit[0], z[0][:, examples]).args
