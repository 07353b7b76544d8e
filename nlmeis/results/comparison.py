"""Fits side by side."""

from collections.abc import Iterator, Mapping
from html import escape
from itertools import count
from math import log
from typing import Any

import pandas as pd

from ..arguments import whole_number
from ..errors import ModelError
from ..estimation.evaluation import Evaluation
from ..estimation.parallel.cluster import shard_count
from ..kernels.threads import thread_count
from ..sampling.streams import stream
from .deviances import Contest, Deviance, deviance, finer, settle
from .evidence import by_evidence
from .posterior import PosteriorResults
from .record import record_of
from .results import Results
from .sameness import require_same_data


class Comparison(pd.DataFrame):
    """A DataFrame whose rows differ so much in size that each prints in its own format."""

    runs: pd.DataFrame  # of fits: the run record, with BIC as its criterion
    _metadata = ["runs"]

    def _texts(self) -> pd.DataFrame:
        estimates = self.attrs.get("parameters", ())
        rows = [
            row.map(("{:.4g}" if name in estimates else "{:.3f}").format, na_action="ignore")
            for name, row in self.iterrows()
        ]
        return pd.DataFrame(rows, dtype=object).fillna("")

    def __repr__(self) -> str:
        return "\n".join([self._texts().to_string(), *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str:
        return self._texts().to_html() + "".join(f"<p>{escape(x)}</p>" for x in self.attrs.get("notes", ()))


def compare(
    *fits: Any, subjects: int = 0, threads: int | None = None, client: Any = None, **named: Any
) -> pd.DataFrame:
    """Fits of the same data side by side, or posteriors.

    Different models are ranked by AIC and BIC from the exact likelihood, with more draws where Monte Carlo
    error could change the winner. Posteriors are ranked by their evidence, with each one's Bayes factor over
    the best.

    Parameters
    ----------
    *fits, **named : Fit or Posterior
        A keyword is the label of its column.
    subjects : int
        List that many subjects, those for which an approximation is most wrong.
    threads, client : optional
        Where to compute; by default as each fit did.

    Returns
    -------
    DataFrame
        A column for each fit: its estimates, its own -2 log L, and the exact one there. Its attribute `runs`
        is the run record.

    Examples
    --------
    >>> table = nl.compare(exact=fit, focei=model.fit(data, method="focei"))
    >>> list(table.columns)
    ['exact', 'focei']
    """
    # Both refuse a fit that was labelled with the option's name, and would be left out.
    thread_count(threads)
    if client is not None:
        shard_count(client)
    if any(isinstance(fit, PosteriorResults) for fit in (*fits, *named.values())):
        return _of_posteriors(fits, named, subjects)
    labelled = labelled_fits(fits, named)
    subjects = whole_number("subjects", subjects, 0)
    require_same_data(labelled)
    found = {label: deviance(fit, fit.exact_on(threads, client)) for label, fit in labelled.items()}
    models = {label: _model(fit) for label, fit in labelled.items()}
    ranked = len(set(models.values())) > 1
    for fit in labelled.values() if ranked else ():
        fit.refuse_prior("Ranking models by AIC and BIC")
    sizes = pd.Series({label: fit.df_model for label, fit in labelled.items()})
    penalties = {"AIC": 2.0 * sizes, "BIC": log(next(iter(labelled.values())).nobs) * sizes}

    def against_best(found: Mapping[str, Deviance], penalty: pd.Series) -> Iterator[Contest]:
        best = min(found, key=lambda label: found[label].value + penalty[label])
        return (Contest(label, best, penalty[best] - penalty[label]) for label in found)

    def rivals(found: Mapping[str, Deviance], penalty: pd.Series) -> list[Contest]:
        return [c for c in against_best(found, penalty) if models[c.first] != models[c.second]]

    found = settle(
        labelled, found, lambda now: [c for p in penalties.values() for c in rivals(now, p)], threads, client
    )
    rows = {label: fit.params.to_dict() for label, fit in labelled.items()}
    names = list(dict.fromkeys(name for fit in labelled.values() for name in fit.spec.names))
    figures, notes = {label: _figures(fit, found[label]) for label, fit in labelled.items()}, []
    for criterion, penalty in penalties.items() if ranked else ():
        for contest in against_best(found, penalty):
            label, best, threshold = contest
            figures[label][f"exact {criterion} - best"] = found[label].value - found[best].value - threshold
            figures[label][f"error of {criterion} - best"] = contest.se(found) * (label != best)
        close = [contest for contest in rivals(found, penalty) if contest.is_open(found)]
        notes += [f"By {criterion}, {c.first} and {c.second} are too close to call." for c in close]
    for label, fit in labelled.items():
        if fit.estimate.optimized and not fit.converged:
            notes.append(f"{label} did NOT converge.")
        notes += [f"{label}: {problem}" for problem in found[label].evaluation.problems]

    parts = [pd.DataFrame(rows).loc[names], pd.DataFrame(figures)]
    if subjects:
        parts.append(_worst_subjects(labelled, found, subjects, threads, client))
    table = Comparison(pd.concat(parts))
    table.attrs.update(parameters=names, notes=notes)
    table.runs = record_of(labelled, found, log(next(iter(labelled.values())).nobs))
    return table


def _of_posteriors(posteriors: tuple, named: dict[str, Any], subjects: int) -> pd.DataFrame:
    if subjects or not all(isinstance(own, PosteriorResults) for own in (*posteriors, *named.values())):
        raise ModelError("Posteriors are compared with posteriors alone, and without subjects=.")
    labels = (label for number in count(1) if (label := f"posterior {number}") not in named)
    labelled = dict(zip(labels, posteriors, strict=False)) | named
    require_same_data(labelled)
    means, figures, notes = by_evidence(labelled)
    table = Comparison(pd.concat([means, figures]))
    table.attrs.update(parameters=[*means.index, "Bayes factor"], notes=notes)
    return table


def labelled_fits(fits: tuple[Results, ...], named: dict[str, Results]) -> dict[str, Results]:
    if not (fits or named) or not all(isinstance(fit, Results) for fit in (*fits, *named.values())):
        raise ModelError("compare takes one or more fits, as in compare(a, b) or compare(base=a, weight=b).")
    labelled: dict[str, Results] = {}
    for fit in fits:
        labels = (fit.method + f" {number}" * (number > 1) for number in count(1))
        labelled[next(label for label in labels if label not in labelled and label not in named)] = fit
    return labelled | named


def _model(fit: Results) -> tuple:
    """Equal for fits of one model. Equal expressions are the same object."""
    spec = fit.spec
    return tuple(map(id, spec.roots())), tuple(map(type, spec.distributions)), spec.parameters


def _figures(fit: Results, exact: Deviance) -> dict[str, float]:
    return {
        "-2 log L": -2 * fit.llf,
        "exact -2 log L": -2 * exact.evaluation.llf,
        "Monte Carlo error": 2 * exact.evaluation.llf_se,
    } | ({"-2 log prior": -2 * fit.log_prior} if fit.prior else {"AIC": fit.aic, "BIC": fit.bic})


def _worst_subjects(
    fits: dict[str, Results], found: dict[str, Deviance], number: int, threads: int | None, client: Any
) -> pd.DataFrame:
    """Each approximation's -2 log L less the exact one, both at its estimates."""

    def errors(fit: Results, exact: Evaluation) -> pd.Series:
        gaps = exact.subjects["llf"] - fit.subjects["llf"]
        listed = gaps.abs().nlargest(number)
        if (listed < 10 * exact.subjects["llf_se"].loc[listed.index]).any():  # noise could set their order
            exact = finer(fit, exact, stream(fit.settings.seed, "subjects"), 0.0, threads, client)
        return 2 * (exact.subjects["llf"] - fit.subjects["llf"])

    table = pd.DataFrame(
        {k: errors(fit, found[k].evaluation) for k, fit in fits.items() if fit.method != "is"}
    )
    if table.empty:
        raise ModelError('subjects= shows the errors of an approximation. Add a fit with method="laplace".')
    return table.loc[table.abs().max(axis=1).nlargest(number).index].rename("error in subject {}".format)
