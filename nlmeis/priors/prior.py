"""A prior: independent densities, each of some parameters by name."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..errors import ModelError
from ..listing import Listed
from ..model.blocks import Parameter
from ..model.specification import Specification
from .densities import LKJ, Density, InverseWishart, JointNormal, Marginal, as_tuples

# A stored prior names its kinds so, whatever the classes come to be called.
_KINDS: dict[str, Any] = {"scipy": Marginal, "normal": JointNormal, "lkj": LKJ, "wishart": InverseWishart}


class Factor(NamedTuple):
    """Terms of a log density: one for all of its parameters, or a separate one for each."""

    places: np.ndarray  # of the parameters that it reads
    terms: Callable[[np.ndarray], np.ndarray]  # from the values (..., all parameters) to (..., terms)
    separate: bool


@dataclass(frozen=True, repr=False)
class Prior(Listed):
    """The priors of a fit or a posterior. Printing lists them.

    It is flat in the parameters that it does not name, and 0 outside the model's bounds.

    Attributes
    ----------
    names : list of str
        The parameters that have a prior.

    Examples
    --------
    >>> "cl" in posterior.prior.names, bool(fit.prior)
    (True, False)
    """

    _unlisted = (
        "terms",
        "placed",
        "factors",
        "log_density",
        "confined",
        "admitted",
        "to_plain",
        "from_plain",
    )

    terms: tuple[tuple[tuple[str, ...], Density], ...] = ()

    @property
    def names(self) -> list[str]:
        return [name for names, _ in self.terms for name in names]

    def placed(self, spec: Specification) -> list[tuple[np.ndarray, Density]]:
        """The densities of free parameters, each with the places of its own in the model."""
        found = [(np.array([spec.position(name) for name in names]), own) for names, own in self.terms]
        return [(places, own) for places, own in found if not all(spec.parameters[k].fixed for k in places)]

    def factors(self, spec: Specification) -> list[Factor]:
        """The bounds that cut a density off do not rescale it. SciPy's time goes to its calls, so each of
        its families is one factor."""
        found, families = [], defaultdict(list)
        for places, own in self.placed(spec):
            if isinstance(own, Marginal):
                families[own.family].append((places[0], own))
            else:
                found.append(Factor(places, partial(_joint, own, places), False))
        for members in families.values():
            places = np.array([place for place, _ in members])
            arguments = np.transpose([own.arguments for _, own in members])
            found.append(Factor(places, partial(_family, members[0][1].family, arguments, places), True))
        return found

    def log_density(self, spec: Specification, values: np.ndarray) -> np.ndarray:
        found = total(self.factors(spec), values)
        return np.where(np.isnan(found), -np.inf, found)

    def confined(self, spec: Specification) -> list[Parameter]:
        """The parameters, with their bounds drawn in to where the prior is positive."""
        parameters = list(spec.parameters)
        for places, own in self.placed(spec):
            limits: Any = [own.support] if isinstance(own, Marginal) else ()
            limits = zip(own.lower, own.upper, strict=True) if isinstance(own, JointNormal) else limits
            for k, (lower, upper) in zip(places, limits, strict=False):
                old = parameters[k]
                parameters[k] = new = old._replace(lower=max(old.lower, lower), upper=min(old.upper, upper))
                if not new.lower < new.upper:
                    raise ModelError(
                        f"The prior of {old.name} lies in [{lower:g}, {upper:g}], outside its bounds "
                        f"[{old.lower:g}, {old.upper:g}]."
                    )
        return parameters

    def admitted(self, spec: Specification, values: np.ndarray) -> np.ndarray:
        """Starting values, with each that the prior rules out moved to its middle."""
        values, parameters = values.copy(), self.confined(spec)
        for places, own in self.placed(spec):
            with np.errstate(all="ignore"):
                if np.isfinite(own.logpdf(values[places])):
                    continue
            bounds = np.array([(parameters[k].lower, parameters[k].upper) for k in places]).T
            if isinstance(own, Marginal):
                middle = own.quantiles(np.array([0.5]), *bounds[:, 0])
            elif isinstance(own, JointNormal):
                middle = own.scale.values(np.array(own.mean))
            else:
                sds = np.sqrt(np.diag(own.mode)) if isinstance(own, InverseWishart) else np.zeros(0)
                middle = np.append(sds, np.zeros(len(places) - len(sds)))
            fixed = [parameters[k].fixed for k in places]
            values[places] = np.where(fixed, values[places], np.clip(middle, *bounds))
        return values

    def to_plain(self) -> list[dict[str, Any]]:
        kinds = {kind: name for name, kind in _KINDS.items()}
        return [{"names": names, "kind": kinds[type(own)], "with": asdict(own)} for names, own in self.terms]

    @classmethod
    def from_plain(cls, plain: list[dict[str, Any]]) -> "Prior":
        def density(term: dict[str, Any]) -> Density:
            return _KINDS[term["kind"]](**{name: as_tuples(x) for name, x in term["with"].items()})

        return cls(tuple((tuple(term["names"]), density(term)) for term in plain))

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __repr__(self) -> str:
        def listed(names: tuple[str, ...]) -> str:
            return ", ".join(names if len(names) <= 12 else [*names[:2], "...", names[-1]])

        return "\n".join(f"{listed(names)} ~ {own}" for names, own in self.terms)


def total(factors: list[Factor], values: np.ndarray) -> np.ndarray:
    """The log density at `values` (..., all parameters)."""
    with np.errstate(all="ignore"):
        return sum((own.terms(values).sum(axis=-1) for own in factors), np.zeros(values.shape[:-1]))


def _joint(density: Density, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    return density.logpdf(values[..., places])[..., None]


def _family(name: str, arguments: np.ndarray, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    from scipy import stats

    with np.errstate(all="ignore"):
        return getattr(stats, name).logpdf(values[..., places], *arguments)
