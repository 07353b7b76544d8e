"""What a method of estimation provides."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..optimizing.climbing import Climb, Point
from ..settings import Settings
from .likelihood import Frozen, Likelihood

Watch = Callable[[Point], bool]


class Result(NamedTuple):
    """The final value at one point. Each plan has the weights that it comes from."""

    frozen: Frozen
    problems: list[str]  # reasons not to trust it
    adapted: bool = False  # whether its proposals have been tried, and are worth keeping


class Method:
    def __init__(self, likelihood: Likelihood, settings: Settings) -> None:
        self.likelihood, self.settings, self.study = likelihood, settings, likelihood.study

    def refined(self, near: Climb, watch: Watch) -> Climb:
        """This method's maximum, from that of the rough objective."""
        raise NotImplementedError

    def derivatives(self, near: Point) -> Point:
        """This method's own, in place of the rough ones."""
        raise NotImplementedError

    def result(self, x: np.ndarray, near: Frozen | None) -> Result:
        raise NotImplementedError
