"""Who computes the cohorts. Each step maps a cohort and its state to a new state and a small result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...binding.cohort import Cohort, Undefined
from ...kernels.threads import in_threads

Step = Callable[..., tuple[Any, Any]]


def run_step(step: Step, cohort: Cohort, state: Any, *args: Any) -> tuple[Any, Any]:
    with np.errstate(all="ignore"):  # draws far in the tails overflow as a matter of course
        try:
            return step(cohort, state, *args)
        except np.linalg.LinAlgError as error:  # which a search can step back from
            raise Undefined(0, "some subject's likelihood is too steep to be computed") from error


class Workers:
    """This process's threads."""

    def __init__(self, cohorts: list[Cohort]) -> None:
        self.cohorts = cohorts

    def map(self, step: Step, states: Any, *args: Any) -> tuple[Any, list[Any]]:
        """`step(cohort, state, *args)` for each cohort. `states` is None, or came from an earlier call."""
        pairs = list(zip(self.cohorts, states or [None] * len(self.cohorts), strict=True))
        threads = self.cohorts[0].threads
        # Few cohorts would leave threads idle, so then each spreads its own work instead.
        outer = threads if len(pairs) >= 4 * threads else 1
        done = in_threads(lambda pair: run_step(step, *pair, *args), pairs, outer)
        return [state for state, _ in done], [result for _, result in done]


def total(results: list[Any]) -> Any:
    """The sum of arrays, or field by field of named tuples."""
    if len(results) == 1:
        return results[0]
    if isinstance(results[0], tuple):
        kind: Any = type(results[0])
        return kind(*map(sum, zip(*results, strict=True)))
    return sum(results)
