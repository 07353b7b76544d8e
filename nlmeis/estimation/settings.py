"""The options of a fit, checked."""

from dataclasses import dataclass, fields
from math import inf
from typing import Any

from ..arguments import flag, positive, whole_number
from ..data import Reading
from ..errors import ModelError
from ..priors import Prior
from .integrals.allocation import MAX_DRAWS

METHODS = ("is", "laplace", "focei", "foce", "fo", "quadrature")


@dataclass(frozen=True)
class Settings(Reading):
    method: str = "is"
    seed: int = 0
    proposal: Any = None
    scheme: Any = "N3"
    draws: int | None = None
    tol: float | None = None
    qmc: bool = True
    prior: Prior = Prior()
    max_time: float | None = None  # seconds. It limits one call, so a fit does not keep it
    slack: float = 1.0  # a factor on the variance that the estimates' own errors may have. Not kept either

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "qmc", flag("qmc", self.qmc))
        if self.method not in METHODS:
            raise ModelError(f"Unknown method {self.method!r}. Choose from {', '.join(METHODS)}.")
        object.__setattr__(self, "seed", whole_number("seed", self.seed, -inf))
        if self.draws is not None:
            object.__setattr__(self, "draws", whole_number("draws", self.draws, 2, MAX_DRAWS))
        for name in ("tol", "max_time"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, positive(name, getattr(self, name)))
        if self.draws is not None and self.tol is not None:
            raise ModelError("Give draws or tol, not both: tol chooses the draws.")
        if self.method != "is" and (
            self.draws is not None or self.proposal is not None or self.scheme != "N3"
        ):
            raise ModelError(f'draws, proposal and scheme belong to method="is", not to {self.method!r}.')
        if self.method not in ("is", "quadrature") and self.tol is not None:
            raise ModelError(f'method={self.method!r} has no tol; "is" and "quadrature" do.')

    @property
    def reading(self) -> dict[str, Any]:
        """The options that say what a table means."""
        return {field.name: getattr(self, field.name) for field in fields(Reading)}
