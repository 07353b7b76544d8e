"""Who computes the cohorts. Each step maps a cohort and its state to a new state and a small result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...binding.cohort import Cohort, Undefined
from ...kernels.threads import in_threads, pieces

Step = Callable[..., tuple[Any, Any]]
_USUAL_DRAWS = 1024  # a subject's evaluations of the model in one step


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
        # The threads share out the cohorts, or each cohort's own pieces, whichever keeps more of them busy.
        largest = max(cohorts, key=lambda cohort: cohort.share)
        within = len(pieces(_USUAL_DRAWS * largest.runner.cost, 0.0, largest.share))
        among = sum(cohort.share for cohort in cohorts) / largest.share
        self._threads = largest.threads if among > min(within, 4 * largest.threads) else 1

    def map(self, step: Step, states: Any, *args: Any) -> tuple[Any, list[Any]]:
        """`step(cohort, state, *args)` for each cohort. `states` is None, or came from an earlier call."""
        pairs = list(zip(self.cohorts, states or [None] * len(self.cohorts), strict=True))
        done = in_threads(lambda pair: run_step(step, *pair, *args), pairs, self._threads)
        return [state for state, _ in done], [result for _, result in done]


def total(results: list[Any]) -> Any:
    """The sum of arrays, or field by field of named tuples."""
    if len(results) == 1:
        return results[0]
    if isinstance(results[0], tuple):
        kind: Any = type(results[0])
        return kind(*map(sum, zip(*results, strict=True)))
    return sum(results)
