"""The likelihood at one point, as tables by subject."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .cohort import Cohort, Undefined
from .integrator import Likelihood, Report
from .rounds import Round
from .study import Study
from .workers import Workers

_MOST_RISK = 0.01  # of the log likelihood, that failed draws may put in doubt


@dataclass(frozen=True)
class Evaluation:
    """The log likelihood at one set of values."""

    llf: float
    llf_se: float  # its Monte Carlo standard error
    jensen_bias: float  # an estimate of E[llf] - log L
    subjects: pd.DataFrame  # llf, llf_se, draws, ess and failures; for a mixture, class probabilities
    effects: pd.DataFrame  # each effect's conditional mode, then its _mean and _sd
    problems: list[str]  # reasons not to trust it

    def __repr__(self) -> str:
        values = f"llf={self.llf:.4f}, llf_se={self.llf_se:.2g}, jensen_bias={self.jensen_bias:.2g}"
        return "\n".join([f"Evaluation({values})", *self.problems])


def tabulated(study: Study, workers: Workers, likelihood: Likelihood) -> Evaluation:
    """Raises Undefined if the draws that failed could have moved the result."""
    design, reports = study.design, likelihood.reports
    subjects = np.concatenate([cohort.subjects for cohort in study.cohorts])
    llf, variance, draws, ess, failures, risk, classes = (
        np.concatenate([getattr(report, name) for report in reports])
        for name in ("llf", "variance", "draws", "ess", "failures", "risk", "classes")
    )
    if risk.sum() > _MOST_RISK:
        worst = risk.argmax()
        event, reason = next(filter(None, workers.map(_failure, likelihood.states, subjects[worst])[1]))
        count = f"{failures[worst]} of {draws[worst]} draws"
        raise Undefined(event, f"{count} could not be evaluated, enough to move the result: {reason}")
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
        likelihood.problems,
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


def _failure(cohort: Cohort, state: Round, subject: int) -> tuple[Round, tuple[int, str] | None]:
    """Where and why the draws of one subject fail, if this cohort has it."""
    units = np.flatnonzero(cohort.subjects[cohort.owner] == subject)
    if not len(units) or state.integrals is None:
        return state, None
    unit = units[state.integrals.risk[units].argmax(), None]
    x, _, tolerance = state.conditionals.position
    z = state.conditionals.mixtures().draw(unit, cohort.keys[:1], 2**14, 1)[0]
    failed = np.isnan(cohort.log_integrand(x, unit, z, tolerance)[0])
    examples = np.argsort(~failed)[: np.clip(failed.sum(), 1, 32)]
    return state, cohort.undefined(x, unit[0], z[0][:, examples], tolerance).args
