"""When the steps of an exact fit have gone on for long enough."""

import numpy as np

from .optimizer import Optimizer, Point

_NEGLIGIBLE, _NEGLIGIBLE_WITHOUT_DRAWS = 1e-3, 1e-7  # gains in log likelihood
_MOST_NOISE = 0.005  # per parameter; more comes from a nearly singular Hessian, and excuses nothing
_LAP = 4  # steps
_SAME_HEIGHT, _CIRCLING_GAIN = 0.01, 0.05


class Stopping:
    """Watches a run of points whose estimates are precise enough."""

    def __init__(self, has_effects: bool) -> None:
        self._has_effects = has_effects
        self._heights: list[float] = []
        self._gain, self._noise = np.inf, 0.0  # at the latest point

    def restart(self) -> None:
        self._heights.clear()

    def reached(self, optimizer: Optimizer, point: Point, gain: float, rugged: bool) -> bool:
        """Whether the optimizer's next step, which will not be checked, ends at the maximum."""
        quadratic = optimizer.quadratic(point)
        self._heights.append(quadratic.sums.llf)
        self._gain, self._noise = gain, min(quadratic.noise_gain, _MOST_NOISE * len(quadratic.x))
        if self._one_step_short(rugged):
            return True
        if circling := self._circling():
            optimizer.halt()
        return circling

    def _one_step_short(self, rugged: bool) -> bool:
        """Of the maximum. A `rugged` likelihood needs its Hessian from closer by."""
        # With the same draws the steps die out, unless h jumps; then, by and by, the noise has to do.
        excused = self._noise * np.clip(len(self._heights) / _LAP, 0.0 if rugged else 1.0, 2.0)
        return self._gain < (_NEGLIGIBLE + excused if self._has_effects else _NEGLIGIBLE_WITHOUT_DRAWS)

    def _circling(self) -> bool:
        """Whether this is the highest point of a second lap that gained nothing on the first.

        Steps circle a kink, or the tip of a cone where an sd is 0 and its correlations are free.
        """
        if len(self._heights) < 2 * _LAP or self._gain > _CIRCLING_GAIN + self._noise:
            return False
        first, second = np.reshape(self._heights[-2 * _LAP :], (2, _LAP))
        return second.max() < first.max() + _SAME_HEIGHT and second[-1] > second.max() - _SAME_HEIGHT
