"""From uniform numbers and a distribution's arguments to values of DV. Arrays are (rows, replicates)."""

from typing import NamedTuple

import numpy as np

from ..binding.design import Design
from ..errors import ModelError
from ..model.distributions import Continuous, Distribution, TimeToEvent
from .feedback import Arguments


class Rows(NamedTuple):
    """Scored rows of one endpoint, whose values are to be drawn."""

    design: Design
    distribution: Distribution
    events: np.ndarray
    noise: np.ndarray
    sides: np.ndarray  # for each of the design's events; see `Simulator.sides`

    @np.errstate(all="ignore")
    def drawn(self, arguments: Arguments) -> np.ndarray:
        """Refuses arguments that give no distribution."""
        distribution = self.distribution
        for name, holds, rule in distribution.requirements(arguments):
            self._require(holds, name, arguments[name], rule)
        dv = self._quantile(arguments)
        allowed = distribution.allows(dv)
        if isinstance(distribution, Continuous):
            # Until a lag has passed, a lognormal value is 0 and a logged one is -inf.
            allowed |= dv == distribution.value_at(np.zeros(1), arguments)
        self._require(allowed, "DV", dv, distribution.support)
        return dv

    @np.errstate(all="ignore")
    def fed_back(self, some: np.ndarray, arguments: Arguments) -> np.ndarray:
        """For `some` rows. What is invalid is left for `drawn` to find, and is 0 so as to spoil no other."""
        own = self._replace(events=self.events[some], noise=self.noise[some])
        valid = np.ones(own.noise.shape, bool)
        if isinstance(self.distribution, TimeToEvent):  # events are drawn later
            return valid * np.nan
        for _, holds, _ in self.distribution.requirements(arguments):
            valid &= holds
        dv = own._quantile({name: np.where(valid, value, np.nan) for name, value in arguments.items()})
        return np.where(valid & ~np.isnan(dv), dv, 0)

    def _quantile(self, arguments: Arguments) -> np.ndarray:
        distribution, sides = self.distribution, self.sides[self.events]
        dv, cut = distribution.quantile(self.noise, arguments).astype(float), sides != 0
        if isinstance(distribution, Continuous) and cut.any():
            limit, side = self.design.events.limit[self.events[cut], None], sides[cut, None]
            if distribution.sided_by_prediction:
                side = np.where(distribution.value_at(np.zeros(1), arguments)[cut] >= limit, 1, -1)
            on_rows = {name: array[cut] for name, array in arguments.items()}
            dv[cut] = distribution.truncated_quantile(self.noise[cut], on_rows, limit, side)
        return dv

    def _require(self, holds: np.ndarray, name: str, value: np.ndarray, rule: str) -> None:
        if not holds.all():
            row, replicate = np.unravel_index(holds.argmin(), holds.shape)
            raise ModelError(
                f"{self.design.place(self.events[row])}: {name} is {value[row, replicate]:g} for a simulated "
                f"subject, but in nl.{type(self.distribution).__name__} it must be {rule}."
            )
