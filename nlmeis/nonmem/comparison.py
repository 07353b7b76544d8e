"""A fit of a run beside NONMEM's own result."""

import pandas as pd

from ..errors import ModelError
from ..front import Fit
from ..results.summary import table_text
from .results import standard_errors
from .run import Run

_APPROXIMATIONS = ("First Order", "Laplacian", "Importance", "Objective Function Evaluation", "Iterative")


def comparison(run: Run, fit: Fit, threads: int | None = None) -> str:
    """The estimates side by side, and what NONMEM's approximation cost in likelihood."""
    assert run.reported and run.estimates is not None
    layout = run.translation.parameters.layout()
    free = list(dict.fromkeys(x[-1] for x in layout.values() if x and x[-1] in fit.spec.free_names))
    table = pd.DataFrame(
        {
            "NONMEM": run.estimates,
            "its std err": standard_errors(run.reported, layout),
            "nlmeis": fit.params,
            "std err": fit.bse,
            "moved, in std errs": (fit.params - run.estimates) / fit.bse,
        }
    ).loc[free]
    parts = [f"Beside NONMEM's {run.reported.method}:", table_text(table.dropna(axis=1, how="all"))]

    constant, ours = -2 * fit.llf - fit.ofv, fit.exact
    try:
        # With the fit's own table options, which the command line may have changed.
        theirs = run.model.loglike(run.data, run.estimates, threads=threads, **fit.settings.reading)
    except ModelError as error:
        return "\n\n".join([*parts, f"NONMEM's estimates have no exact likelihood. {error}"])
    rows = {}
    # The objectives of SAEM, BAYES and $LEVEL are no marginal likelihoods.
    if run.reported.method.startswith(_APPROXIMATIONS) and not fit.spec.level:
        rows["NONMEM's OFV" + ", with its prior" * ("prior" in run.options)] = f"{run.reported.objective:.3f}"
    for label, exact in (("NONMEM's", theirs), ("these", ours)):
        rows[f"exact OFV at {label} estimates"] = f"{-2 * exact.llf - constant:.3f}"
    prior = (
        fit.log_prior - fit.prior.log_density(fit.spec, fit.spec.values(run.estimates)) if fit.prior else 0
    )
    lost = 2 * (ours.llf - theirs.llf + prior)
    rows["what NONMEM's estimates lose" + ", with the prior" * bool(fit.prior)] = f"{lost:.3f}"
    rows["its Monte Carlo error"] = f"{2 * (ours.llf_se**2 + theirs.llf_se**2) ** 0.5:.3f}"
    return "\n\n".join([*parts, pd.Series(rows).to_string()])
