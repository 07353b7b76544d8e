"""What each covariate does to a parameter or an exposure, as a ratio to a reference subject's."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.fitted import Fitted
from ..analysis.inferring.uncertainty import parameter_sets
from ..analysis.predicting.published import Published
from ..analysis.predicting.trials import Trial
from ..arguments import one_of, probability, whole_number
from ..binding.needs import column_name, needs_of
from ..errors import ModelError
from ..kernels.runner import column_value
from ..model.editing import lookup
from ..model.expression import Expr, expression, walk
from ..model.functions import evaluate, exp, expand
from ..model.individuals import individual_parameters, is_relation
from ..model.specification import Specification
from ..results.results import Results
from ..using.exposures import exposure, output_of
from .covariates import Covariate, by_subject, column_names, described, level_text, values_of

PERCENTILES = (0.05, 0.95)
_DRAWS = (20, 100_000)
_STEP = 1e-3  # of a standard error
Row = tuple[str, Covariate, Any]  # a quantity, and the value that one covariate takes


def columns_in(roots: Sequence[Expr]) -> list[str]:
    return list(dict.fromkeys(column_name(node) for node in walk(roots) if node.op in ("column", "matches")))


def _with_relations(spec: Specification) -> dict[str, Expr]:
    """Each population parameter or effect that has covariates named after it, with all of them."""
    found = {}
    for node in (node for node in spec.nodes if node.op in ("add", "mul")):
        for base, term in (node.args, node.args[::-1]):
            for part in walk([base]) if columns_in([term]) else ():
                if part.op in ("param", "effect"):
                    name = "eta_" * (part.op == "effect") + part.value.name
                    if is_relation(term, name):
                        found[name] = node
    return found


def _log_terms(spec: Specification) -> set[Expr]:
    """The sums and effects within a log or a logit."""
    sums = [node.args[0] for node in spec.nodes if node.op in ("exp", "expit")]
    sums += [
        x for own in spec.observed.values() for key, x in own.arguments.items() if key.startswith("logit")
    ]
    terms = set[Expr]()
    while sums:
        if (node := sums.pop()) not in terms:
            terms.add(node)
            sums += node.args if node.op in ("add", "sub", "neg") else ()
    return {node for node in terms if node.op in ("add", "sub", "effect")}


def on_ratio_scale(spec: Specification, named: Mapping[str, Expr]) -> dict[str, Expr]:
    """A ratio of two logits means nothing. Their exp gives an odds ratio, and that of logs a rate ratio."""
    logs = _log_terms(spec)
    return dict((f"exp({name})", exp(x)) if x in logs else (name, x) for name, x in named.items())


def _default_quantities(fitted: Fitted) -> dict[str, Expr]:
    """The individual parameters, the other arguments of the compartments, and whatever else has relations."""
    spec, logs = fitted.spec, _log_terms(fitted.spec)
    found = individual_parameters(spec, fitted.design.is_constant)
    for block in spec.blocks:
        for name, arg in zip(block.value.arguments, block.args, strict=True):
            found |= {} if arg in set(found.values()) else {block.value.prefix + name: arg}
    shown = set(walk(list(found.values())))
    fractions = {node.args[0]: node for node in spec.nodes if node.op == "expit"}
    for name, node in _with_relations(spec).items():
        if node in shown or (name not in spec.names and node not in logs):  # an effect's reference is 0
            continue
        is_fraction = any(p.name == name and (p.lower, p.upper) == (0, 1) for p in spec.parameters)
        found[name] = fractions.get(node, node) if is_fraction else node
    return on_ratio_scale(spec, found)


def _quantities(fitted: Fitted, given: Any) -> dict[str, Expr]:
    if given is None:
        return _default_quantities(fitted)
    if isinstance(given, Mapping):
        fitted.checked(given)
        return {str(name): expression(value) for name, value in given.items()}
    return on_ratio_scale(fitted.spec, {x: lookup(fitted.spec, x) for x in column_names(given, "quantities")})


def shown_values(fitted: Fitted, covariate: Covariate) -> list[Any]:
    """The other levels, or else the 5th and 95th percentiles of the subjects."""
    if covariate.levels:
        return list(covariate.levels)
    values = values_of(fitted, covariate.name).dropna()
    values = values if covariate.varies else by_subject(values, False)
    digits = 2 - int(np.floor(np.log10(covariate.high - covariate.low)))
    rounded = [
        x if abs(round(x, digits) - x) > 0.01 * abs(x) else round(x, digits)
        for x in values.quantile(PERCENTILES)
    ]
    return list(dict.fromkeys(rounded))


def with_errors(fit: Results, function: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A function of the parameters at the estimates, and its standard errors by the delta method."""
    values, errors = fit.estimate.values, fit.bse.to_numpy()
    centre, known = function(values), np.flatnonzero(errors > 0)
    room = [min(x - p.lower, p.upper - x) / 2 for p, x in zip(fit.spec.parameters, values, strict=True)]
    sizes = np.minimum(_STEP * np.where(errors > 0, errors, np.maximum(np.abs(values), 1e-3)), room)

    def change(k: Any) -> np.ndarray:
        step = sizes[k] * np.eye(len(values))[k]
        return (function(values + step) - function(values - step)) / 2

    slopes = np.reshape([change(k) / sizes[k] for k in known], (len(known), len(centre)))
    se = np.sqrt((slopes * (fit.estimate.covariance.observed[np.ix_(known, known)] @ slopes)).sum(axis=0))
    for name in fit.unidentified:
        se[np.abs(change(fit.spec.position(name))) > 1e-9] = np.nan
    return centre, se if len(known) and not fit.estimate.problems else se * np.nan


def ratio_table(
    fit: Results,
    rows: Sequence[Row],
    found: Callable[[np.ndarray], Any],
    alpha: float,
    sets: np.ndarray | None = None,
) -> pd.DataFrame:
    """`found` gives each row's value and its reference's, in each class, from the parameters.

    The intervals are from the delta method, or else from `sets` of the parameters.
    """
    from scipy.special import ndtri

    z = ndtri(1 - probability("alpha", alpha) / 2)

    def logs(values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            by_class = np.log([np.divide(value, reference) for value, reference in found(values)])
        if (np.ptp(by_class, axis=1) > 1e-9).any():
            raise ModelError(
                "These ratios differ between the classes. Give one class's expression in quantities=."
            )
        return by_class[:, 0]

    if sets is None:
        centre, se = with_errors(fit, logs)
        lower, upper = centre - z * se, centre + z * se
    else:
        centre = logs(fit.estimate.values)
        lower, upper = np.quantile(
            list(map(logs, sets)), [alpha / 2, 1 - alpha / 2], axis=0, method="weibull"
        )
    labels = [(name, covariate.name, level_text(value)) for name, covariate, value in rows]
    return pd.DataFrame(
        {
            "reference": [level_text(covariate.centre) for _, covariate, _ in rows],
            "ratio": np.exp(centre),
            "lower": np.exp(lower),
            "upper": np.exp(upper),
        },
        pd.MultiIndex.from_tuples(labels, names=["quantity", "covariate", "value"]),
    )


def drawn_sets(fitted: Fitted, uncertainty: Any, draws: int, seed: int) -> np.ndarray | None:
    """The parameters for `ratio_table`. One that is held would narrow its intervals unnoticed."""
    if uncertainty is None or uncertainty is False:
        return None
    sets = parameter_sets(fitted, uncertainty, whole_number("draws", draws, *_DRAWS), seed)
    fixed = {name for name, values in zip(fitted.spec.names, sets.T, strict=True) if not np.ptp(values)}
    if held := [name for name in fitted.spec.free_names if name in fixed and name not in fitted.fit.at_bound]:
        raise ModelError(f"uncertainty= does not vary {', '.join(held)}, so it is not of this fit's model.")
    return sets


def value_at(
    spec: Specification,
    root: Expr,
    values: np.ndarray,
    columns: Mapping[str, Any],
    effects: Mapping[str, Any],
) -> Any:
    """Of an expression that has one value for a subject in each class. Effects that are not given are 0."""
    classes = np.arange(1.0, 1 + max(len(spec.class_names), 1))

    def leaf(node: Expr) -> Any:
        if node.op == "param":
            return values[spec.position(node.value.name)]
        if node.op == "effect":
            return effects.get(node.value.name, 0.0)
        if node.op == "subpopulation":
            return classes
        if node.op not in ("column", "matches"):
            raise ModelError(f"{root!r:.80} changes with time, so a subject has no single value of it.")
        return column_value(node, columns)

    expanded = expand([root])[root]
    return evaluate(walk([expanded]), leaf)[expanded] + 0 * classes


def reference_subject(fitted: Fitted, names: Sequence[str]) -> tuple[dict[str, Any], dict[str, Covariate]]:
    """Its value in each of these columns, and those of them that vary."""
    labels = needs_of(fitted.spec, fitted.design.system, False, (), "all", False).categories
    seen = {name: values_of(fitted, name).dropna() for name in names}
    varying = {x: described(fitted, x, x in labels or None, False) for x in names if seen[x].nunique() > 1}
    return {x: varying[x].centre if x in varying else seen[x].iloc[0] for x in names}, varying


def _changes(fitted: Fitted, varying: Mapping[str, Covariate], given: Any) -> list[tuple[Covariate, Any]]:
    at, changes = given if isinstance(given, Mapping) else {}, []
    for name in varying if given is None else column_names(list(at) or given, "covariates"):
        if name not in varying:
            raise ModelError(
                f"These quantities do not vary with {name}, only with: {', '.join(varying) or 'nothing'}."
            )
        covariate = varying[name]
        listed = at.get(name, shown_values(fitted, covariate))
        for value in listed if pd.api.types.is_list_like(listed) else [listed]:
            if value not in (covariate.centre, *covariate.levels) and (
                covariate.levels or not isinstance(value, Real)
            ):
                raise ModelError(f"Column {name} has no value {value!r} in the fit's table.")
            changes.append((covariate, value))
    return changes


def covariate_effects(
    fitted: Fitted, covariates: Any, quantities: Any, alpha: float, sets: np.ndarray | None
) -> pd.DataFrame:
    named = _quantities(fitted, quantities)
    reference, varying = reference_subject(fitted, columns_in(list(named.values())))
    changes = _changes(fitted, varying, covariates)
    rows = [
        (name, *change)
        for name, root in named.items()
        for change in changes
        if change[0].name in columns_in([root])
    ]
    if not rows:
        raise ModelError(
            "No covariate acts on these quantities, which by default are the individual parameters. Give "
            'expressions that have one, as in quantities={"odds": np.exp(logit)}.'
        )

    def found(values: np.ndarray) -> list:
        return [
            [
                value_at(fitted.spec, named[name], values, own, {})
                for own in (reference | {c.name: value}, reference)
            ]
            for name, c, value in rows
        ]

    return ratio_table(fitted.fit, rows, found, alpha, sets)


def exposure_effects(
    fitted: Fitted,
    covariates: Any,
    quantities: Any,
    alpha: float,
    sets: np.ndarray | None,
    regimen: Any,
    window: Any,
    output: Any,
) -> pd.DataFrame:
    """The reference subject and each changed one take the same doses."""
    if not isinstance(regimen, pd.DataFrame) or ("ID" in regimen and regimen["ID"].nunique() > 1):
        raise ModelError("regimen takes the table of one subject, as nl.regimen writes it.")
    names = column_names(["AUC", "CMAX"] if quantities is None else quantities, "quantities")
    for name in names:
        one_of("With a regimen, each of quantities", name, ("AUC", "CMAX", "CMIN", "CTROUGH", "CAVG"))
    spec = fitted.spec
    read = columns_in([*spec.dynamics(), *spec.blocks, output_of(fitted, output)])
    reference, varying = reference_subject(fitted, [name for name in read if name not in regimen])
    changes = _changes(fitted, varying, covariates)
    if not changes:
        raise ModelError("No covariate acts on this exposure, other than those that the regimen sets.")
    people = pd.DataFrame([reference, *(reference | {c.name: value} for c, value in changes)])
    table = people.assign(ID=people.index).merge(regimen.drop(columns="ID", errors="ignore"), how="cross")
    reading: dict[str, Any] = fitted.fit.settings.reading | {"columns": None}

    def found(values: np.ndarray) -> list:
        trial = Trial.of(Published(spec, values, fitted.threads), 0, **reading)
        measured = exposure(trial, table, window, None, output, None, None)
        if len(measured) != len(people):
            raise ModelError("A ratio of exposures takes one window, and a regimen without a reset.")
        return [([value], measured[name].iloc[0]) for name in names for value in measured[name].iloc[1:]]

    return ratio_table(
        fitted.fit, [(name, *change) for name in names for change in changes], found, alpha, sets
    )
