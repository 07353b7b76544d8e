"""The methods of a fit that tabulate its parameters, and functions of them, for a publication."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ...binding.needs import column_name
from ...data import cells
from ...errors import ModelError
from ...model.distributions import Continuous, Distribution, LogNormal, Normal
from ...model.expression import ZERO, Expr, Operand, expression, rewrite, walk
from ...model.functions import COMPOSITES, PRIMITIVES, evaluate, expand
from ...model.specification import Specification
from ...results import summary
from ...results.results import Results
from ..checking.residuals import residuals
from ..fitted import Fitted
from ..inferring import intervals
from ..labels import Labels, Texts

_FAR = 1e30  # a prediction beside which an additive error is nothing


class Publication(Results):
    def parameter_table(
        self,
        uncertainty: Any = None,
        *,
        alpha: float | None = None,
        labels: Texts = None,
        units: Texts = None,
    ) -> pd.DataFrame:
        """The estimates with their errors, intervals, CVs and shrinkage, a row for each parameter.

        Parameters
        ----------
        uncertainty : optional
            Where errors and intervals come from: by default Wald's method; else "sandwich", a posterior, or
            the result of `bootstrap`, `sir` or `profile`.
        alpha : float, optional
            0.05, or the profile's own.
        labels, units : dict, optional
            Text by parameter. Each adds a column.

        Returns
        -------
        DataFrame
            With group, estimate, se, RSE%, lower, upper, CV%, shrinkage% and note. `attrs["intervals"]` names
            the method, for a caption.

        Examples
        --------
        >>> table = fit.parameter_table(labels={"cl": "Clearance"}, units={"cl": "L/h"})
        >>> table.to_csv("table1.csv", float_format="%.3g")
        """
        return parameter_table(self, uncertainty, alpha, Labels(labels, units))

    def derive(
        self,
        outputs: Mapping[str, Operand],
        uncertainty: Any = None,
        *,
        alpha: float = 0.05,
        at: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Functions of the parameters, at effects of 0, with their errors and intervals.

        Parameters
        ----------
        outputs : dict of expressions
        uncertainty : optional
            As in `parameter_table`, but not a profile. By default the delta method.
        alpha : float
        at : dict, optional
            The value of each column that the expressions read, and a mixture's class by its name.

        Returns
        -------
        DataFrame
            With estimate, se, lower and upper. The last three are NaN for what depends on a parameter that
            has no standard error, or only on fixed ones.

        Examples
        --------
        >>> table = fit.derive({"half_life": np.log(2) * fit.model["v"] / fit.model["cl"]})
        >>> table["estimate"].round().tolist()
        [8.0]
        """
        if not (isinstance(outputs, Mapping) and outputs and isinstance(at, Mapping | None)):
            raise ModelError('derive takes dicts, as in fit.derive({"k": cl / v}, at={"WT": 70}).')
        roots = {str(name): expression(root) for name, root in outputs.items()}
        function = _function(self.spec, roots, at or {})
        for name in np.array(list(roots))[~np.isfinite(function(self.estimate.values[None])[0])]:
            raise ModelError(f"{name} is not a finite number at the estimates.")
        found = intervals.of_function(self, function, list(roots), uncertainty, alpha)
        found.table.attrs["intervals"] = found.description
        return found.table


def _function(spec: Specification, roots: dict[str, Expr], at: Mapping[str, Any]) -> intervals.Function:
    known = {x: _given(spec, name, x, at) for name, root in roots.items() for x in _leaves(root)}
    placed = rewrite(
        roots.values(), lambda node: None if known.get(node) is None else expression(known[node])
    )
    expanded = expand(placed[root] for root in roots.values())
    wanted = [expanded[placed[root]] for root in roots.values()]
    order = walk(wanted)

    def function(values: np.ndarray) -> np.ndarray:
        found = evaluate(order, lambda node: values[:, spec.position(node.value.name)])
        return np.column_stack([np.broadcast_to(found[root], len(values)) for root in wanted]).astype(float)

    return function


def _leaves(root: Expr) -> list[Expr]:
    def is_leaf(node: Expr) -> bool:
        return node.op not in PRIMITIVES and node.op not in COMPOSITES and node.op != "const"

    return list(filter(is_leaf, walk([root], stop=is_leaf)))


def _given(spec: Specification, name: str, leaf: Expr, at: Mapping[str, Any]) -> float | None:
    """A leaf's value; None for a parameter."""
    if leaf.op == "param":
        spec.position(leaf.value.name)  # refuses another model's
        return None
    if leaf.op == "effect":
        return 0.0
    if leaf.op not in ("column", "matches", "time", "subpopulation"):
        raise ModelError(f"{name} depends on the doses or on earlier rows. Use fit.predict or fit.exposure.")
    key = column_name(leaf) if leaf.op in ("column", "matches") else leaf.value or "TIME"
    if key not in at:
        raise ModelError(f"{name} depends on {key}. Give its value, as in at={{{key!r}: ...}}.")
    if leaf.op == "matches":
        return float(cells.canonical(at[key]) == leaf.value[1])
    if not isinstance(at[key], Real) or (leaf.args and at[key] not in range(1, len(leaf.args) + 2)):
        raise ModelError(f"at= gives {key} as {at[key]!r}, which it cannot be.")
    return float(at[key])


def parameter_table(fit: Results, uncertainty: Any, alpha: float | None, labels: Labels) -> pd.DataFrame:
    spec, (table, notes, description) = fit.spec, intervals.of_parameters(fit, uncertainty, alpha)
    table.insert(0, "group", "fixed effect")
    table.insert(3, "RSE%", summary.relative_errors(table["estimate"], table["se"]))
    table["CV%"] = table["shrinkage%"] = np.nan
    table.loc[[name for name, _, _ in spec.correlations()], "group"] = "correlation"
    for name, row in (_errors(fit) | _effects(fit)).items():
        table.loc[name, ["group", "CV%", "shrinkage%"]] = row
    warning = "NOT converged" * bool(fit.estimate.problems)
    pairs = zip(summary.parameter_notes(fit), notes, strict=True)
    table["note"] = ["; ".join(filter(None, [warning, *own])) for own in pairs]
    for name, given, text in (("unit", labels.units, labels.unit), ("label", labels.labels, labels.label)):
        if given:
            table.insert(0, name, list(map(text, spec.names)))
    table.attrs["intervals"] = description
    return table.rename_axis("parameter")


def _effects(fit: Results) -> dict[str, tuple[str, float, float]]:
    """By the name of their sd. Effects that share one have their shrinkage pooled."""
    effects, found = fit.spec.effects, {}
    for name, own in summary.effect_table(fit).groupby(np.array([effect.sd.name for effect in effects])):
        columns = dict.fromkeys(effect.column or "subjects" for effect in effects if effect.sd.name == name)
        kept = ((100 - own["shrinkage%"]) ** 2).mean() ** 0.5
        found[name] = "between " + " and ".join(columns), own["CV%"].min(skipna=False), 100 - kept
    return found


def _errors(fit: Results) -> dict[str, tuple[str, float, float]]:
    """The parameters that set a continuous endpoint's spread, and no prediction."""
    spec, users = fit.spec, dict[str, list[int]]()
    central = set(walk([*spec.dynamics(), *(d.prediction() for d in spec.distributions)]))
    for number, d in enumerate(spec.distributions):
        for node in walk(d.arguments[name] for name in d.spread) if isinstance(d, Continuous) else ():
            if node.op == "param" and node not in central:
                users.setdefault(node.value.name, []).append(number)
    if not users:
        return {}
    serial = walk(d.arguments["ar1"] for d in spec.distributions if "ar1" in d.arguments)
    found = {
        x.value.name: ("residual error", np.nan, np.nan)
        for x in serial
        if x.op == "param" and x not in central
    }
    fitted = Fitted(fit)
    endpoint = fitted.design.events.endpoint[fitted.scored]
    iwres = pd.Series(residuals(fitted)["IWRES"] if spec.effects else np.nan, range(len(endpoint)))
    for name, numbers in users.items():
        kinds = [spec.distributions[number] for number in numbers]
        # Other shapes give residuals an sd that is not 1.
        normal = all(isinstance(d, Normal | LogNormal) for d in kinds)
        spread = (iwres[np.isin(endpoint, numbers)] ** 2).mean() ** 0.5 if normal else np.nan
        cvs = {_error_cv(fit, d, name) for d in kinds}
        found[name] = "residual error", cvs.pop() if normal and len(cvs) == 1 else np.nan, 100 * (1 - spread)
    return found


def _error_cv(fit: Results, distribution: Distribution, name: str) -> float:
    """Of a parameter that is the sd of a log, or the share of the prediction that the sd comes to."""
    value = fit.params[name]
    sd = distribution.arguments.get("sd", ZERO)
    logged = isinstance(distribution, LogNormal)
    far = {distribution.prediction(): expression(_FAR)}
    try:
        function = _function(fit.spec, {"sd": rewrite([sd], far.get)[sd]}, {})
    except ModelError:
        return np.nan
    doubled = np.where(fit.params.index == name, 2 * value, fit.params)
    shares = np.abs(function(np.array([fit.estimate.values, doubled]))[:, 0]) / (1 if logged else _FAR)
    if not np.allclose(shares, [abs(value), 2 * abs(value)], rtol=1e-6, atol=0):
        return np.nan
    return 100 * (np.expm1(value**2) ** 0.5 if logged else abs(value))
