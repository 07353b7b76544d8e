"""A fit that is only as precise as a choice among models needs."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..estimation.estimate import Problem
from ..estimation.methods.likelihood import Frozen, Likelihood
from ..estimation.methods.method import Method, Result, Watch
from ..estimation.optimizing.climbing import Climb, Point
from ..estimation.settings import Settings

_TOLERANCE = 0.4  # the Monte Carlo error of -2 log L, for up to 200 subjects
_ARRIVED = 0.5  # the gain in log likelihood that a model which cannot win may leave unclaimed


class Ranked(Problem):
    """Few draws find the estimates, since an error in them costs only its square. The value gets the draws
    that each subject needs, unless -2 log L is plainly above `bar`.
    """

    def __init__(self, bar: float, *problem: Any) -> None:
        super().__init__(*problem)
        self._bar = bar

    def method(self, likelihood: Likelihood | None = None, settings: Settings | None = None) -> Method:
        tol = _TOLERANCE * max(self.study.subjects / 200, 1) ** 0.5
        valuing = super().method(likelihood, replace(self.settings, draws=None, tol=tol))
        return _Ranking(super().method(likelihood), valuing, self._bar)


class _Ranking(Method):
    def __init__(self, climbing: Method, valuing: Method, bar: float) -> None:
        super().__init__(climbing.likelihood, climbing.settings)
        self._climbing, self._valuing, self._bar = climbing, valuing, bar

    def _is_beaten(self, point: Point) -> bool:
        """Too few draws make a likelihood too low by more than the error that they show."""
        gain = point.quadratic.gain
        return gain < _ARRIVED and -2 * (point.value + 2 * gain + 6 * point.variance**0.5) > self._bar

    def refined(self, near: Climb, watch: Watch) -> Climb:
        """A model with more parameters than the data can use would crawl along its ridges for nothing."""
        top = self._climbing.refined(near, lambda point: watch(point) or self._is_beaten(point))
        if self._is_beaten(top.point):
            top = top._replace(point=replace(top.point, final=True), reached=True)
        if self._is_beaten(top.point) or not top.reached:
            self._valuing = self._climbing
        return top

    def derivatives(self, near: Point) -> Point:
        return self._climbing.derivatives(near)

    def result(self, x: np.ndarray, near: Frozen | None) -> Result:
        return self._valuing.result(x, near)
