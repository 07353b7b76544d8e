"""The full random-effects model: covariates as observations, whose effects correlate with the parameters'."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..analysis.fitted import Fitted
from ..analysis.inferring.refitting import printed
from ..analysis.labels import Labels, Texts
from ..arguments import flag
from ..data.names import DOSING
from ..errors import ModelError
from ..model.blocks import effect, param
from ..model.distributions import Normal
from ..model.editing import lookup
from ..model.expression import Expr
from ..model.specification import Specification
from ..results.summary import verdict
from .covariates import Covariate, column_names, described, level_text, values_of
from .effects import (
    columns_in,
    on_ratio_scale,
    ratio_table,
    reference_subject,
    shown_values,
    value_at,
    with_errors,
)
from .relations import is_categorical, targets, wanted_forms

BY = "FREMTYPE"
_ERROR = 0.01  # of a covariate's observation, in its sds. It weakens a coefficient by the square of that


class _Term(NamedTuple):
    """One number for each subject: a covariate, its log, or whether it has one level."""

    name: str
    covariate: Covariate
    level: Any
    logged: bool
    sd: float = 1.0

    def of(self, values: Any) -> Any:
        if self.covariate.levels:
            return (values == self.level) * 1.0
        return np.log(values / self.covariate.centre) if self.logged else values - self.covariate.centre


@dataclass(frozen=True, eq=False, repr=False)
class FullRandomEffects:
    """The result of `fit.frem`.

    Attributes
    ----------
    fit : Fit
        Of the observations and the covariates together, so its likelihood is not that of the data alone.

    Examples
    --------
    >>> frem = fit.frem(["WT"])
    >>> ratios, figure = frem.covariate_effects(), frem.plot_covariates()
    """

    fit: Any
    _terms: list[_Term]
    _quantities: dict[str, tuple[str, Expr]]  # each parameter's effect and expression
    _reference: dict[str, Any]
    _shown: list[tuple[Covariate, Any]]

    def _slopes(self, values: np.ndarray, terms: list[_Term]) -> np.ndarray:
        """Of the parameters' effects on these terms, by regression."""
        # No Cholesky factor: a difference from a singular block's estimate has none.
        spec, names = self.fit.spec, [e.name for e in self.fit.spec.effects]
        sds, matrix = values[[spec.position(e.sd.name) for e in spec.effects]], np.eye(len(names))
        for name, first, second in spec.correlations():
            i, j = names.index(first.name), names.index(second.name)
            matrix[i, j] = matrix[j, i] = values[spec.position(name)]
        matrix *= np.outer(sds, sds)
        own = [names.index(name) for name, _ in self._quantities.values()]
        given = [names.index(term.name) for term in terms]
        slopes = matrix[np.ix_(own, given)] @ np.linalg.pinv(matrix[np.ix_(given, given)])
        return slopes / [term.sd for term in terms]

    @property
    def coefficients(self) -> pd.DataFrame:
        """Those of the full covariate model: each effect's slope on each term, with the others held."""
        estimate, se = with_errors(self.fit, lambda values: self._slopes(values, self._terms).ravel())
        terms = [f"log {term.name}" if term.logged else term.name for term in self._terms]
        index = pd.MultiIndex.from_product([self._quantities, terms], names=["parameter", "term"])
        return pd.DataFrame({"estimate": estimate, "se": se}, index)

    def covariate_effects(self, alpha: float = 0.1, adjusted: bool = False) -> pd.DataFrame:
        """Each covariate's effect on each parameter, as a ratio.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        adjusted : bool
            Hold the other covariates. By default they vary with each as they do in the data.

        Returns
        -------
        DataFrame
            As `Fit.covariate_effects` gives it.
        """
        spec, adjusted = self.fit.spec, flag("adjusted", adjusted)
        roots = on_ratio_scale(spec, {name: root for name, (_, root) in self._quantities.items()})
        quantities = dict(zip(roots, (own for own, _ in self._quantities.values()), strict=True))

        def found(values: np.ndarray) -> list:
            pairs = {}
            for covariate, value in self._shown:
                terms = [term for term in self._terms if adjusted or term.covariate == covariate]
                means = np.array([values[spec.position(f"mean_{term.name}")] * term.sd for term in terms])
                moved = [term.of(value) if term.covariate == covariate else 0.0 for term in terms]
                shifts = self._slopes(values, terms) @ np.transpose([moved - means, -means])
                for (name, own), shift in zip(quantities.items(), shifts, strict=True):
                    pairs[name, covariate, value] = [
                        value_at(spec, roots[name], values, self._reference, {own: x}) for x in shift
                    ]
            return [pairs[row] for row in rows]

        rows = [
            (name, *change)
            for name, own in quantities.items()
            if name != f"eta_{own}"  # a bare effect, whose reference is 0
            for change in self._shown
        ]
        if not rows:
            raise ModelError(
                "No effect belongs to an individual parameter, so there is no ratio. See `coefficients`."
            )
        return ratio_table(self.fit, rows, found, alpha)

    def plot_covariates(
        self,
        alpha: float = 0.1,
        adjusted: bool = False,
        *,
        ax: Any = None,
        labels: Texts = None,
        units: Texts = None,
    ) -> Any:
        """The forest plot of `covariate_effects`.

        Parameters
        ----------
        alpha, adjusted
            As in `covariate_effects`.
        ax, labels, units : optional
            As in a fit's pictures.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from .forest import ratio_forest

        return ratio_forest(self.covariate_effects(alpha, adjusted), alpha, ax, Labels(labels, units))

    def __repr__(self) -> str:
        return printed("Full random-effects model", self.coefficients, *verdict(self.fit))


def frem(fitted: Fitted, covariates: Any, forms: Any, fitter: Callable[..., Any]) -> FullRandomEffects:
    """`fitter` makes a fit of a model, a table and a start."""
    fit, spec = fitted.fit, fitted.spec
    own = [e for e in spec.effects if e.column is None]
    names = {name: e.name for name, e in zip(targets(spec), own, strict=True) if fit.params[e.sd.name] > 0}
    if not names:
        raise ModelError("FREM relates covariates to effects, and the model has no effects per subject.")
    terms, observed, shown = _terms(fitted, column_names(covariates, "covariates"), forms)
    joint = _joint_model(spec, observed, list(names.values()))
    data = _joint_table(fitted, observed)
    # Independent covariates would be a poor start, since some are nearly collinear.
    correlations, start = observed.corr().fillna(0), fit.params.to_dict()
    least = min(np.linalg.eigvalsh(correlations).min(), 0.0)
    for name, first, second in joint.correlations():
        if {first.name, second.name} <= set(observed):
            start[name] = 0.99 * correlations.loc[first.name, second.name] / (1 - least)
    quantities = {name: (own, lookup(spec, name)) for name, own in names.items()}
    reference = reference_subject(fitted, columns_in([root for _, root in quantities.values()]))[0]
    return FullRandomEffects(fitter(joint, data, start), terms, quantities, reference, shown)


def _terms(fitted: Fitted, names: list[str], forms: Any) -> tuple[list[_Term], pd.DataFrame, list]:
    """Also each subject's first value of each, in its sds, and the values at which ratios are shown."""
    if not names:
        raise ModelError("covariates is empty. Name at least one column.")
    terms, observed, shown = [], {}, []
    for name in names:
        wanted = wanted_forms(forms, name)
        covariate = described(fitted, name, is_categorical(wanted, not isinstance(forms, dict)), False)
        logged = not covariate.levels and covariate.low > 0 and wanted[:1] in ([], ["power"])
        first = (
            values_of(fitted, name)
            .groupby(level=0)
            .first()
            .dropna()
            .astype(object if covariate.levels else float)
        )
        for level in covariate.levels or [None]:
            term = _Term(name if level is None else f"{name}_{level_text(level)}", covariate, level, logged)
            if not (sd := float(term.of(first).std(ddof=0))) > 0:
                raise ModelError(
                    f"All subjects start with the same {term.name}, so it has no effect per subject."
                )
            terms.append(term._replace(sd=sd))
            observed[term.name] = term.of(first) / sd
        shown += [(covariate, value) for value in shown_values(fitted, covariate)]
    return terms, pd.DataFrame(observed), shown


def _joint_model(spec: Specification, observed: pd.DataFrame, effects: list[str]) -> Specification:
    """The model's own endpoints are numbered from 0, and the covariates follow."""
    added = [Normal(param(f"mean_{x}", float(observed[x].mean())) + effect(x, 1.0), _ERROR) for x in observed]
    groups = [[*effects, *observed], *(group for group in spec.correlated if not set(group) & set(effects))]
    return spec.changed(observed=dict(enumerate([*spec.distributions, *added])), by=BY, correlated=groups)


def _joint_table(fitted: Fitted, observed: pd.DataFrame) -> pd.DataFrame:
    """A row for each covariate that a subject has, as a copy of its first row and just above it."""
    events, data = fitted.design.events, fitted.fit.data.reset_index(drop=True)
    if BY in data:
        raise ModelError(f"The table has a column {BY} already. Rename it.")
    header, reported = events.names, events.reported & (events.endpoint >= 0)
    data[BY] = pd.Series(events.endpoint[reported], events.row[reported], float)
    if not pd.api.types.is_float_dtype(data[header["DV"]]):
        data[header["DV"]] = pd.Series(events.dv[events.reported], events.row[events.reported], float)
    values = (
        observed.set_axis(len(fitted.spec.distributions) + np.arange(observed.shape[1]), axis=1)
        .stack()
        .dropna()
    )
    first = events.row[events.start[values.index.get_level_values(0)]]
    rows = data.iloc[first].assign(**{BY: values.index.get_level_values(1).astype(float)})
    rows[header["DV"]] = values.to_numpy()
    for role in header.keys() & {*DOSING, "EVID", "MDV", "CENS", "LIMIT"} - {"ADM"}:
        rows[header[role]] = np.nan if role == "LIMIT" else 0
    return pd.concat([rows, data]).sort_index(kind="stable").reset_index(drop=True)
