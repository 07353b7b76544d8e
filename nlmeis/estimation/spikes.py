"""The error for a likelihood without a maximum, and the row that it comes from."""

import numpy as np

from .cohort import Cohort, Undefined
from .integrator import Integrator
from .optimizer import Point
from .rounds import Round


def _densest(cohort: Cohort, state: Round) -> tuple[Round, tuple[float, int]]:
    """The highest log density of a row at the modes, and its event."""
    x, _, tolerance = state.conditionals.position
    units = np.arange(0, cohort.size, cohort.roles.classes)
    rows = np.nan_to_num(
        cohort.run(x, units, state.conditionals.mode[units, :, None], tolerance, 1).rows[:, 0, 0]
    )
    return state, (
        rows.max(initial=-np.inf),
        int(cohort.runner.event[cohort.runner.is_read][rows.argmax()]) if len(rows) else 0,
    )


def spike(integrator: Integrator, point: Point, vanishing: np.ndarray) -> Undefined:
    """Why there is no maximum, given what `Optimizer.vanishing` found."""
    coordinates = integrator.study.design.coordinates
    name = coordinates.names[coordinates.free[vanishing.argmax()]]
    return Undefined(
        max(integrator.workers.map(_densest, point.states)[1])[1],
        f"the model fits DV exactly, so the likelihood grows without limit as {name} nears its bound and "
        f"has no maximum. Fix {name} or raise its lower bound, or mark such rows with MDV=1 or as censored",
    )
