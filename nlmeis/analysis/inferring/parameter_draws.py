"""Sets of parameters from the normal distribution of a fit's estimates."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ...arguments import whole_number
from ...binding.coordinates import Coordinates
from ...errors import ModelError
from ...results.results import Results
from ...sampling.streams import stream
from ...simulation.designs import only
from ...simulation.limits import MAX_REPLICATES
from ...simulation.predictor import Predictor, typical_classes
from ...simulation.simulate import has_sampler
from ..fitted import Fitted

_MOST_ROUNDS = 1000
_SUBJECTS_TRIED, _SETS_AT_ONCE = 16, 1024


def parameter_draws(fit: Results, count: int, seed: int) -> pd.DataFrame:
    """From the estimates' normal distribution, cut off at the bounds and where the model is undefined.

    An estimate at a bound is held.
    """
    count = whole_number("count", count, 1, MAX_REPLICATES)
    if fit.estimate.problems:
        reasons = " ".join(fit.estimate.problems)
        raise ModelError(f"This fit has not converged, so its uncertainty is not known. {reasons}")
    if fit.unidentified:
        raise ModelError(
            f"The data do not identify {', '.join(fit.unidentified)}, so the uncertainty has no bound. "
            "Fix one of them, or simplify the model."
        )
    # In the optimizer's coordinates, any correlations within the bounds are possible together.
    coordinates = Coordinates(fit.spec)
    x, free, known = coordinates.of(fit.estimate.values), coordinates.free, fit.bse.notna().to_numpy()
    varying = np.flatnonzero(known)
    if not len(varying):
        raise ModelError("No parameter has a standard error, so there is no uncertainty to draw from.")
    jacobian = coordinates.jacobian(x)[np.ix_(known[free], known[free])]
    root = np.linalg.solve(jacobian, np.linalg.cholesky(fit.cov_params().to_numpy()[np.ix_(known, known)]))
    draws, pending = np.tile(x, (count, 1)), np.arange(count)
    rng = np.random.default_rng(stream(whole_number("seed", seed, -np.inf), "parameters"))
    undefined = _domain_test(Fitted(fit))
    for _ in range(_MOST_ROUNDS):
        draws[np.ix_(pending, varying)] = (
            x[varying] + rng.standard_normal((len(pending), len(varying))) @ root.T
        )
        beyond = (draws[pending] < coordinates.lower) | (draws[pending] > coordinates.upper)
        wrong = beyond.sum(axis=1) > 0
        wrong[~wrong] = undefined(coordinates.values(draws[pending[~wrong]]))
        pending = pending[wrong]
        if not len(pending):
            index = pd.RangeIndex(1, count + 1, name="REPLICATE")
            return pd.DataFrame(coordinates.values(draws), index=index, columns=list(fit.spec.names))
    raise ModelError(
        "Nearly all draws of the estimates fall outside their bounds. Pass a bootstrap's instead."
    )


def _domain_test(fitted: Fitted) -> Callable[[np.ndarray], np.ndarray]:
    """A function that finds the sets of parameters at which a typical subject has no distribution.

    Bounds cannot say that ordinal logits do not cross, and new effects would not mend that.
    """
    observed = np.flatnonzero(fitted.fit.has_data)
    ordered = observed[np.argsort(np.array(fitted.design.events.keys)[observed])]
    design = only(fitted.design, np.sort(ordered[:: -(-len(ordered) // _SUBJECTS_TRIED)]))
    distributions, events = fitted.spec.distributions, design.events
    wanted = [d.needed() if has_sampler(d) else {} for d in distributions]
    cases = [list(own.values()) or [d.prediction()] for own, d in zip(wanted, distributions, strict=True)]
    predictor = Predictor(design, cases, np.where(events.scored, events.endpoint, -1), 1e-6)
    endpoint, classes = events.endpoint[predictor.events], typical_classes(design, fitted.values)

    def broken(values: np.ndarray) -> np.ndarray:
        effects = np.zeros((len(classes), design.effect_counts.max(), len(values)))
        found = predictor(values, np.arange(len(classes)), effects, classes, fitted.threads, strict=False)
        wrong = np.zeros((len(found), len(values)), bool)
        for number in np.unique(endpoint):
            own = endpoint == number
            arguments = dict(zip(wanted[number], found[own].swapaxes(0, 1), strict=False))
            for _, holds, _ in distributions[number].requirements(arguments) if arguments else ():
                wrong[own] |= ~holds
        return wrong

    judged = ~broken(fitted.values[None])

    def undefined(values: np.ndarray) -> np.ndarray:
        found = np.zeros(len(values), bool)
        for first in range(0, len(values), _SETS_AT_ONCE):
            part = slice(first, first + _SETS_AT_ONCE)
            found[part] = (broken(values[part]) & judged).any(axis=0)
        return found

    return undefined
