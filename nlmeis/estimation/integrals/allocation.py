"""How many draws each subject gets.

Where n draws leave the variance c / n**power, the fewest in all go in proportion to c**(1 / (1 + power)). A
cohort reports only the sum of those terms, so nothing per subject has to travel.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...binding.cohort import Cohort
from . import ridges
from .plan import Plan, shares

MAX_DRAWS = 2**24  # per subject
_CHANCE = 0.4  # a variance from a few groups can be far too low, so it is at least this much of the usual one
_FASTEST = 1.4  # the power where Sobol points remove nearly all variance. Smooth integrands show 1.5 to 1.7


class Need(NamedTuple):
    """A variance to keep down: that of the log likelihood, or else those of `watched` @ gradient."""

    gain: float = 1.0  # the variance under Sobol points, over that under independent draws
    watched: np.ndarray | None = None
    adds: bool = False  # whether the draws go into further scrambles, and not into larger ones
    rate: float = 0.0  # draws for each unit of a subject's term

    @property
    def power(self) -> float:
        return 1.0 if self.adds else 1 + (_FASTEST - 1) * max(1 - self.gain, 0.0)


def _limits(cohort: Cohort, plan: Plan, most: int) -> np.ndarray:
    """Each subject's draws that cost as much as `most` plain ones."""
    return most / np.where(np.bincount(cohort.owner, plan.ridged), ridges.COST, 1)


def _costs(cohort: Cohort, plan: Plan, need: Need) -> np.ndarray:
    """Each subject's c."""
    if need.watched is not None:
        assert plan.errors is not None and plan.draws is not None
        subjects, errors = plan.errors
        return np.bincount(subjects, ((errors @ need.watched.T) ** 2).sum(axis=1)) * plan.draws**need.power
    weights = plan.weights
    assert weights is not None
    share = shares(cohort, weights.log_mean + plan.position.log_prior)[1]
    variance = np.maximum(weights.variance, _CHANCE * need.gain * weights.noise)
    return np.bincount(cohort.owner, share**2 * variance * weights.draws**need.power)


def demand(cohort: Cohort, plan: Plan, need: Need, most: int) -> tuple[Plan, np.ndarray]:
    """The sum of the subjects' terms, and the variance that `most` draws each would leave."""
    costs = _costs(cohort, plan, need)
    return plan, np.array(
        [(costs ** (1 / (1 + need.power))).sum(), (costs / _limits(cohort, plan, most) ** need.power).sum()]
    )


def wanted(cohort: Cohort, plan: Plan, need: Need) -> np.ndarray:
    """Each subject's draws."""
    return need.rate * _costs(cohort, plan, need) ** (1 / (1 + need.power))


def allot(cohort: Cohort, plan: Plan, need: Need, least: int | None, most: int) -> tuple[Plan, None]:
    """Without `least`, no subject gets fewer than it has."""
    floor = plan.draws if least is None else least
    assert floor is not None
    draws = np.minimum(
        np.fmax(wanted(cohort, plan, need), floor), np.maximum(_limits(cohort, plan, most), floor)
    )
    power = 2.0 ** np.floor(np.log2(draws))  # Sobol points need 2 or 3 times a power of two
    draws = power * np.array([1.0, 1.5, 2.0])[np.searchsorted([1.2, 1.7], draws / power)]
    return replace(plan, draws=draws.astype(np.int64)), None
