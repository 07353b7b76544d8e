"""When the steps of an exact fit have gone on for long enough."""

import numpy as np

from .newton import Quadratic

_NEGLIGIBLE, _NEGLIGIBLE_WITHOUT_DRAWS = 1e-3, 1e-7  # gains in log likelihood
_MOST_NOISE = 0.005  # per parameter; more comes from a nearly singular Hessian, and excuses nothing
_LEVEL_STEPS, _LEVEL_RANGE, _LEVEL_GAIN = 8, 0.02, 0.05


class Stopping:
    """Watches a run of points whose estimates are precise enough."""

    def __init__(self, has_effects: bool) -> None:
        self._has_effects = has_effects
        self._heights: list[float] = []

    def restart(self) -> None:
        self._heights.clear()

    def reached(self, quadratic: Quadratic, gain: float, rugged: bool) -> bool:
        """Whether one more step ends at the maximum. A `rugged` one needs its Hessian from close by."""
        self._heights.append(quadratic.sums.llf)
        # With the same draws the steps die out, unless h jumps; then, by and by, the noise has to do.
        noise = min(quadratic.noise_gain, _MOST_NOISE * len(quadratic.x))
        excused = noise * np.clip(0.25 * len(self._heights), not rugged, 2.0)
        if gain < (_NEGLIGIBLE + excused if self._has_effects else _NEGLIGIBLE_WITHOUT_DRAWS):
            return True
        # Steps may also circle the tip of a cone, where an sd is 0 and its correlations are free.
        recent = self._heights[-_LEVEL_STEPS:]
        level = len(recent) == _LEVEL_STEPS and np.ptp(recent) < _LEVEL_RANGE + 2 * quadratic.sums.llf_se
        return bool(level and gain < _LEVEL_GAIN + noise)
