"""Other views of each subject's integral: Laplace's error, stepping stones, and an adaptive proposal."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ... import sampling
from ...arguments import whole_number
from ...errors import ModelError
from ...estimation.conditionals import integrand, subject_place
from ...sampling.streams import stream
from ..fitted import Fitted

_SAMPLERS: dict[str, Any] = {"layered": sampling.layered, "pmc": sampling.population_monte_carlo}
_HARDEST = 5
_PRIOR_SHARE = 0.05


def laplace_errors(fitted: Fitted) -> pd.DataFrame:
    """Each subject's -2 log L by Laplace and exactly, at the estimates. The largest error comes first."""
    fit = fitted.fit
    laplace = fit.estimate.evaluation if fit.method == "laplace" else fit.problem(method="laplace").loglike()
    approximate, exact = -2 * laplace.subjects["llf"], -2 * fit.exact.subjects["llf"]
    columns = {"laplace": approximate, "exact": exact, "error": approximate - exact}
    table = pd.DataFrame(columns | {"error_se": 2 * fit.exact.subjects["llf_se"]})
    return table.sort_values("error", key=abs, ascending=False, kind="stable")


def _target(fitted: Fitted, place: int) -> tuple[Callable[[np.ndarray], np.ndarray], sampling.Normal]:
    """The log density of z whose integral is a subject's likelihood, and the population of z."""
    dim = fitted.design.effect_counts[place]
    if not dim:
        raise ModelError("The model has no effects, so its likelihood is not an integral.")
    log_h, prior = integrand(fitted.problem, place), sampling.Normal(np.zeros(dim))

    def log_target(z: np.ndarray) -> np.ndarray:
        values = log_h(z)
        return np.where(np.isnan(values), -np.inf, values) + prior.log_density(z)

    return log_target, prior


def stepping_stones(
    fitted: Fitted, subjects: Sequence[Any] | None, draws: int, seed: int, progress: bool
) -> pd.DataFrame:
    """Subjects' log likelihoods through tempered targets, which use neither modes nor adapted proposals."""
    exact, keys = fitted.fit.exact.subjects, fitted.design.events.keys
    efficiency = (exact["ess"] / exact["draws"]).where(fitted.fit.has_data).to_numpy()
    hardest = np.argsort(efficiency, kind="stable")[: min(_HARDEST, fitted.fit.has_data.sum())].tolist()
    places = hardest if subjects is None else fitted.places(subjects)
    found = [
        sampling.stepping_stones(*_target(fitted, place), draws, stream(seed, keys[place]), warn=False)
        for place in fitted.running(progress=progress).bar("stepping stones", places, unit=" subjects")
    ]
    table = exact[["llf", "llf_se"]].iloc[places].copy()
    table["stones"] = [each.log_normalizer for each in found]
    table["stones_se"] = [each.log_normalizer_se for each in found]
    return table.assign(
        z=(table["stones"] - table["llf"]) / np.hypot(table["stones_se"], table["llf_se"]),
        rungs=[len(each.ladder) - 1 for each in found],
        reliable=[each.reliable for each in found],
    )


def adaptive_proposal(
    fitted: Fitted, subject: Any, sampler: str, proposals: int, iterations: int, seed: int
) -> sampling.Mixture:
    """Normal components where an adaptive sampler ends, and a share from the population."""
    if sampler not in _SAMPLERS:
        raise ModelError(f"Unknown sampler {sampler!r}. Choose from {', '.join(_SAMPLERS)}.")
    proposals = whole_number("proposals", proposals, 1, 10_000)
    fitted = fitted.among([fitted.design.events.keys[subject_place(fitted.problem, subject)]])
    place = subject_place(fitted.problem, subject)
    log_target, prior = _target(fitted, place)
    key = stream(seed, fitted.design.events.keys[place])
    (draws,) = fitted.posterior.batches(np.array([place]), max(1024, 4 * proposals), seed)
    starts = draws.z[0].T[sampling.resample(draws.log_weights[0], proposals, key)]
    # The samplers' proposals are round, so they run where the curvature at the mode is round too.
    cov = np.linalg.inv(fitted.posterior.curvature(place))
    root = np.linalg.cholesky(cov)
    found = _SAMPLERS[sampler](
        lambda u: log_target(u @ root.T), np.linalg.solve(root, starts.T).T, 0.8, iterations, key, warn=False
    )
    components = [sampling.Normal(root @ centre, found.scale[0], cov=cov) for centre in found.centers[-1]]
    return sampling.Mixture(
        [*components, prior], [(1 - _PRIOR_SHARE) / proposals] * proposals + [_PRIOR_SHARE]
    )
