"""A prior: independent densities, each of some parameters by name."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..errors import ModelError
from ..listing import Listed
from ..model.blocks import Parameter
from ..model.specification import Specification
from .densities import LKJ, Density, InverseWishart, JointNormal, Marginal, as_tuples

# A stored prior names its kinds so, whatever the classes come to be called.
_KINDS: dict[str, Any] = {"scipy": Marginal, "normal": JointNormal, "lkj": LKJ, "wishart": InverseWishart}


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

    _unlisted = ("terms", "placed", "log_density", "confined", "admitted", "to_plain", "from_plain")

    terms: tuple[tuple[tuple[str, ...], Density], ...] = ()

    @property
    def names(self) -> list[str]:
        return [name for names, _ in self.terms for name in names]

    def placed(self, spec: Specification) -> list[tuple[np.ndarray, Density]]:
        """The densities of free parameters, each with the places of its own in the model."""
        found = [(np.array([spec.position(name) for name in names]), own) for names, own in self.terms]
        return [(places, own) for places, own in found if not all(spec.parameters[k].fixed for k in places)]

    def log_density(self, spec: Specification, values: np.ndarray) -> np.ndarray:
        """At `values` (..., all parameters). The bounds that cut a density off do not rescale it."""
        total, families = np.zeros(values.shape[:-1]), defaultdict(list)
        with np.errstate(all="ignore"):
            for places, own in self.placed(spec):
                if isinstance(own, Marginal):
                    families[own.family].append((places[0], own))
                else:
                    total += own.logpdf(values[..., places])
            for members in families.values():
                places, densities = zip(*members, strict=True)
                total += Marginal.logpdfs(densities, values[..., places]).sum(axis=-1)
        return np.where(np.isnan(total), -np.inf, total)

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
