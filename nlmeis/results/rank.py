"""How many combinations of the unidentified parameters leave the likelihood as it is.

The estimator's flat directions cannot serve: they include those that the data merely inform too little, as
when an Emax runs off, and such parameters count in AIC and in a test's degrees of freedom.
"""

import numpy as np

from ..errors import ModelError
from ..estimation.estimate import Problem
from ..model.blocks import Parameter
from ..simulation.predictor import Predictor

_STEP = 1e-3  # of a parameter's size
_UNMOVED = 1e-7  # a change that rounding or a solver could explain
_COLLINEAR = 1e-3


def flat_directions(problem: Problem, values: np.ndarray, among: dict[int, Parameter]) -> int:
    """Directions among these parameters that move no subject's likelihood. `problem` has no noise.

    Where the subjects are too few to tell them apart, no row's distribution may move either.
    """
    design = problem.design
    few = len(np.unique(design.subject[design.events.scored])) <= len(among) + 1
    cases = [list(distribution.arguments.values()) for distribution in design.spec.distributions]
    width = max(map(len, cases))
    cases = [(case * width)[:width] for case in cases]
    rows = Predictor(design, cases, np.where(design.events.scored, design.events.endpoint, -1))

    def found(values: np.ndarray) -> np.ndarray:
        return np.append(loglike(values).subjects["llf"], rows.typical(values, 1) if few else [])

    try:
        loglike = problem.around(values)
        size, slopes = np.abs(found(values)), []
    except ModelError:  # nothing can be shown to be flat
        return 0
    for k, parameter in among.items():
        step = _STEP * (max(abs(values[k]), abs(parameter.init)) or 1.0) * np.eye(len(values))[k]
        step[k] = min(step[k], 0.1 * (values[k] - parameter.lower), 0.1 * (parameter.upper - values[k]))
        try:
            change = np.nan_to_num(
                (found(values + step) - found(values - step)) / (size + size.mean()), posinf=0, neginf=0
            )
        except ModelError:  # the model ends here, so this direction is not flat
            continue
        slopes.append(change / np.linalg.norm(change) if np.abs(change).max() > _UNMOVED else 0 * change)
    return len(slopes) - int(np.linalg.matrix_rank(np.array(slopes), _COLLINEAR)) if slopes else 0
