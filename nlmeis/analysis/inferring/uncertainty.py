"""Sets of parameters that carry the uncertainty of a fit, a posterior, a resampling or a bootstrap."""

from typing import Any

import numpy as np
import pandas as pd

from ...arguments import whole_number
from ...errors import DataError, ModelError, warn
from ...model.meaning import changed_meaning, same_model
from ...model.specification import Specification
from ...results.posterior import PosteriorResults
from ...results.results import Results
from ...results.sameness import require_same_data
from ...sampling.streams import stream
from ..fitted import Fitted
from .bootstrap import Bootstrap
from .parameter_draws import parameter_draws
from .sir import Resampling


def is_uncertain(uncertainty: Any) -> bool:
    return not (uncertainty is None or uncertainty is False or uncertainty is np.False_)


def parameter_sets(fitted: Fitted, uncertainty: Any, count: int, seed: int) -> np.ndarray:
    """All parameters (count, parameters); without uncertainty, just the one set.

    The model may be an edited one: the parameters that it shares with the source vary, and no others.
    """
    spec, seed = fitted.spec, whole_number("seed", seed, -np.inf)
    if not is_uncertain(uncertainty):
        return fitted.values
    if isinstance(uncertainty, bool | np.bool_):
        if not hasattr(fitted, "fit"):
            raise ModelError("A model has no uncertainty of its own. Pass a fit, as in uncertainty=fit.")
        uncertainty = fitted.fit
    sets = _table(uncertainty, count, seed)
    for name in sets.columns if isinstance(uncertainty, pd.DataFrame) else ():
        spec.position(name)  # refuses a misspelt name
    if sets.columns.has_duplicates:
        raise ModelError("uncertainty= has two columns of one name.")
    sets = sets[[name for name in spec.free_names if name in sets]]
    if sets.columns.empty:
        raise ModelError("uncertainty= has none of this model's free parameters.")
    if isinstance(uncertainty, Results | PosteriorResults) and (
        change := changed_meaning(spec, uncertainty.spec, sets.columns)
    ):
        raise ModelError(
            f"uncertainty= is of another model, and {change}. Use that model, or pass a DataFrame of the "
            "parameters that are meant."
        )
    if (missing := sets.isna().any()).any():
        raise ModelError(
            f"uncertainty= lacks values of {', '.join(map(str, missing.index[missing]))}, as failed "
            "replicates of a bootstrap do. Drop those rows, or a column to hold it at its estimate."
        )
    values = np.tile(fitted.values, (count, 1))
    for name, column in sets.items():
        check = spec.parameters[spec.position(name)].check
        values[:, spec.position(name)] = [check(value) for value in column.tolist()]
    return values


def require_reliable(source: Any) -> None:
    if not getattr(source, "reliable", True):
        raise ModelError("The draws in uncertainty= are not reliable; printing it says why. Take more draws.")


def require_own(fit: Results, source: Any) -> None:
    """An interval that stands beside a fit's estimates must come from its model and its data."""
    if isinstance(source, Resampling | Bootstrap):
        require_estimates(fit, source.params, type(source).__name__.lower())
    elif isinstance(source, Results | PosteriorResults) and source is not fit:
        kind = "fit" if isinstance(source, Results) else "posterior"
        if set(source.spec.free_names) != set(fit.spec.free_names):
            raise ModelError(f"The {kind} in uncertainty= has other parameters than this fit.")
        if not same_model(fit.spec, source.spec):
            raise ModelError(f"The {kind} in uncertainty= is of another model, or fixes other values.")
        try:
            require_same_data({"this": fit, "uncertainty": source})  # type: ignore[dict-item]
        except DataError as error:
            difference = str(error).partition(": ")[2]
            raise ModelError(f"The {kind} in uncertainty= is of other data: {difference}") from None


def require_estimates(fit: Results, estimates: pd.Series, what: str) -> None:
    if not estimates.equals(fit.params.reindex(estimates.index)):
        raise ModelError(f"The {what} in uncertainty= is of another fit: its estimates differ from these.")


def _table(source: Any, count: int, seed: int) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        if len(source) < count:
            raise ModelError(f"uncertainty= has {len(source)} sets of parameters for {count} replicates.")
        return source.iloc[:count]
    if isinstance(source, Results):
        return parameter_draws(source, count, seed)
    require_reliable(source)
    if isinstance(source, Resampling):
        return source.resample(count, seed)
    if isinstance(source, Bootstrap):
        sets = source.estimates.drop(index=source.failures.index)
    else:
        sets = getattr(source, "draws", None)
    if not isinstance(sets, pd.DataFrame):
        raise ModelError(
            "uncertainty= takes True, a fit, a posterior, the result of fit.sir or fit.bootstrap, or a "
            f"DataFrame of parameters, not a {type(source).__name__}."
        )
    if sets.empty:
        raise ModelError("uncertainty= has no set of parameters.")
    # No set is used again before all have been.
    order = np.random.default_rng(stream(seed, "parameters")).permutation(len(sets))
    return sets.iloc[np.resize(order, count)]


def centred(spec: Specification, params: Any, uncertainty: Any) -> np.ndarray:
    """All parameters: `params`, else the estimates behind `uncertainty`, else the initial values."""
    values = spec.values(params)
    estimated = isinstance(uncertainty, Results | Resampling | Bootstrap)
    draws = getattr(uncertainty, "draws", uncertainty)
    if not (estimated or isinstance(draws, pd.DataFrame)):
        return values
    centre = uncertainty.params if estimated else draws.median(numeric_only=True).dropna()
    for name in (name for name in spec.free_names if name in centre):
        place = spec.position(name)
        if params is None or name not in params:
            values[place] = spec.parameters[place].check(centre[name])
        elif estimated and not np.isclose(values[place], centre[name], rtol=1e-9, atol=0):
            raise ModelError(
                f"params gives {name} = {values[place]:g}, but uncertainty= draws it around "
                f"{centre[name]:g}. Leave it out, hold it with model.fix, or scale it with model.replace."
            )
    return values


def warn_of_initial_values(spec: Specification, params: Any, uncertainty: Any = None) -> None:
    """A fitted model still has its initial values, and no dose or design should rest on those unawares."""
    if params is None and spec.free_names and not is_uncertain(uncertainty):
        warn(
            "Without params=, this is at the model's initial values, which a fit does not change. For its "
            "estimates, call the fit's own method or pass fit.params. If the initial values are meant, pass "
            "model.params."
        )
