"""A cheap objective that is good enough to find the way: few, fixed draws around each subject's mode."""

from dataclasses import dataclass, replace

import numpy as np

from ...binding.cohort import Undefined
from ...kernels.adaptive import ROUGH
from ...sampling.streams import stream
from ..integrals.drawing import Adapted
from ..integrals.locating import Proposals
from ..optimizing.climbing import Point
from .likelihood import Frozen, Likelihood

_KEY = stream(0, "search")  # so that no seed or method picks another maximum
_DRAWER = Adapted(fewest=1)
_VALUE_DRAWS = 256
_OUTDATED = 5.0  # the rise in log likelihood, for each subject, after which modes are searched for again


@dataclass(frozen=True)
class Rough:
    likelihood: Likelihood
    patient: bool = False  # with an ODE that takes very many steps

    @property
    def tolerance(self) -> float:
        """Of the ODE solver. Without effects there is no Monte Carlo error to hide its own."""
        return ROUGH / (1 + self.patient) if self.likelihood.study.dim else 1e-7

    def _located(self, x: np.ndarray, near: Point | None) -> Frozen:
        """Between kinks, such as a lag makes at each sample, a subject has many modes."""
        proposals: Proposals = "plain"
        if self.likelihood.study.roles.kinks:
            rise = near.state.laplace - near.state.searched if near else np.inf
            proposals = "known" if rise < _OUTDATED * self.likelihood.study.subjects else "explore"
        return self.likelihood.located(x, near.state if near else None, proposals, self.tolerance)

    def started(self) -> tuple["Rough", Point]:
        """The objective at the start, and one that is patient if that needs it."""
        if carried := self.likelihood.carried:
            return self, replace(self.at(carried, False), final=True)
        try:
            return self, self.scoring(self.likelihood.start)
        except Undefined:
            if self.patient or self.likelihood.study.design.system.method != "steps":
                raise
        return replace(self, patient=True).started()

    def __call__(self, x: np.ndarray, near: Point | None = None, careful: bool = False) -> Point:
        return self.at(self._located(x, near), careful)

    def at(self, frozen: Frozen, careful: bool) -> Point:
        dim = self.likelihood.study.dim
        return self.likelihood.derivatives(
            frozen, _DRAWER, _KEY, 32 if dim <= 4 else 64 if dim <= 12 else 128, careful, precise=False
        )

    def scoring(self, x: np.ndarray, near: Point | None = None, careful: bool = False) -> Point:
        """For a climb that needs no true Hessian at its end."""
        return replace(self(x, near, careful), final=True)

    def stepped(self, x: np.ndarray, near: Point, careful: bool) -> Point:
        """`scoring`, unless Laplace's approximation already shows that the step has failed."""
        frozen = self._located(x, near)
        if self._fall(near.state, frozen) > 1 + 2 * abs(near.state.laplace - near.state.sums.llf):
            return replace(near, value=-np.inf)
        return replace(self.at(frozen, careful), final=True)

    def _fall(self, before: Frozen, after: Frozen) -> float:
        """By Laplace's approximation, which says nothing where the integrands have kinks."""
        first, second = (at.laplace + self.likelihood.log_prior(at.x) for at in (before, after))
        return 0.0 if self.likelihood.study.roles.kinks else first - second

    def value(self, x: np.ndarray, near: Frozen, explores: bool = False, most_fall: float = np.inf) -> float:
        """From more draws, and from every mode if it `explores`. It is -inf where there is none, or
        where it is plainly more than `most_fall` below that of `near`."""
        try:
            every: Proposals = "known" if near.searched > -np.inf else "explore"
            frozen = self.likelihood.located(x, near, every if explores else "plain", self.tolerance)
            if self._fall(near, frozen) > most_fall:
                return -np.inf
            sums = self.likelihood.at(x, frozen, _DRAWER, _KEY, _VALUE_DRAWS).sums
        except Undefined:
            return -np.inf
        return sums.llf + self.likelihood.log_prior(x)
