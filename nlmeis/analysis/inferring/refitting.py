"""What the analyses that fit or evaluate a model many times have in common."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...errors import ModelError
from ...estimation.estimate import Estimate, Problem
from ...estimation.settings import Settings
from ...model.specification import Specification
from ...results.results import Results
from ...results.summary import table_text


def require_maximum(fit: Results, purpose: str, name: str = "this fit") -> None:
    if not fit.converged:
        reason = " ".join(fit.estimate.problems) or "It was evaluated at given values."
        raise ModelError(f"{purpose} needs the maximum, but {name} has not converged. {reason}")


def at_precision(fit: Results, tol: float, **changes: Any) -> Settings:
    """The fit's settings, with this Monte Carlo error in -2 log L if its method has any."""
    if fit.method == "is":
        changes |= {"tol": tol, "draws": None}
    return replace(fit.settings, **changes)


def refit(
    spec: Specification,
    data: pd.DataFrame,
    settings: Settings,
    *starts: np.ndarray,
    earlier: Estimate | None = None,
) -> Results:
    """The first fit that converges from one of `starts`, or else the highest.

    The first is an earlier fit's. It takes one thread, because many such fits run side by side.
    """
    fits, errors = [], []
    for start in starts:
        try:
            estimate = Problem(spec, data, start, settings, threads=1, earlier=earlier).estimate(
                True, False, start is starts[0]
            )
        except (ModelError, np.linalg.LinAlgError) as error:  # one bad fit must not cost all the others
            errors.append(error)
            continue
        fits.append(Results(spec, data, settings, estimate))
        if fits[-1].converged and fits[-1].llf > fits[0].llf - 0.5:
            return fits[-1]
    if not fits:
        raise ModelError(str(errors[0])) from errors[0]
    return max(fits, key=lambda fit: fit.llf)


def printed(title: str, table: pd.DataFrame, *notes: str) -> str:
    text = table_text(table)
    return "\n".join(line.rstrip() for line in [title, *text.splitlines(), *notes])
