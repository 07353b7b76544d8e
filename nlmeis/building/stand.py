"""Where a search over structures stands, and what a step from there is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import atanh, hypot, inf, log
from typing import NamedTuple

import numpy as np

from ..results.results import Results
from .covariates import Covariate
from .dosing import Guesses
from .scores import PROMISING
from .search import Search
from .space import Space
from .structure import Structure

Values = Mapping[str, float]

_DISPENSABLE = 2.0  # times its penalty: what a part may seem to be worth, and still be tried without


class Move(NamedTuple):
    change: str
    structure: Structure
    starts: Sequence[Values] = ({},)  # each beside the parent's estimates
    warm: bool = True
    promise: float = inf  # the fall in the criterion that a score or a standard error predicts


@dataclass(frozen=True)
class Stand:
    structure: Structure
    fit: Results
    search: Search
    space: Space
    guesses: Guesses
    covariates: list[Covariate]
    penalty: float  # of each parameter

    @cached_property
    def values(self) -> dict[str, float]:
        return completed(self.fit.params.to_dict(), self.guesses)

    def wald(self, name: str) -> float:
        """What the fit may lose without this parameter; 0 if it has no standard error."""
        value = self.fit.params[name]
        if name.startswith("corr_") and abs(value) < 1:  # on Fisher's scale
            value = atanh(value) * (1 - value**2)
        return float(np.nan_to_num(value / self.fit.bse[name]) ** 2)

    def is_weak(self, name: str, times: float) -> bool:
        """Whether Wald's statistic is below so many penalties."""
        return self.wald(name) <= times * self.penalty

    def worth(self, sd: str) -> float:
        """What the fit may lose without this effect.

        Were each subject's data normal and alike, Wald's statistic would be 2 n r**2, for the share r of the
        effect's variance that the data reveal.
        """
        subjects = self.fit.has_data.sum()
        share = min((self.wald(sd) / (2 * subjects)) ** 0.5, 0.9)
        return subjects * (share / (1 - share) + log(1 - share))

    def adding(
        self, change: str, new: Structure, drop: float, df: int, start: Values | None = None
    ) -> list[Move]:
        """The move, unless the `drop` that its score predicts is hopeless. Without one, a fit must tell."""
        promise = inf if np.isnan(drop) else drop - df * self.penalty
        return (
            []
            if drop < PROMISING * df * self.penalty
            else [Move(change, new, [start or {}], promise=promise)]
        )

    def dropping(self, change: str, new: Structure, loss: float, df: int = 1) -> list[Move]:
        """The move, unless the `loss` that standard errors predict is hopeless."""
        saved = df * self.penalty
        return [] if loss > _DISPENSABLE * saved else [Move(change, new, promise=saved - loss)]


def completed(values: Values, guesses: Guesses) -> dict[str, float]:
    """With a start for every parameter that some other structure has."""
    own, (low, median, high) = dict(values), guesses.levels
    own.setdefault("cl", own.get("vmax", 0) / (own.get("km", 0) + median))
    own.setdefault("km", high)
    own.setdefault("vmax", own["cl"] * (own["km"] + median))
    own.setdefault("ka", 3 / guesses.first_sample)
    own.setdefault("duration", 2 / own["ka"])
    own.setdefault("mtt", 1 / own["ka"])
    own.setdefault("lag", min(guesses.first_sample, own["mtt"], own["duration"]) / 2)
    relative = own.get("prop", own.get("sd", 0.0))
    spare = hypot(relative, own.get("add", 0.0) / median)
    usual = {"q": own["cl"], "vp": own["v"], "q2": 0.2 * own["cl"], "vp2": own["v"]}
    return usual | {"add": 0.3 * spare * low, "prop": spare, "sd": spare} | own
