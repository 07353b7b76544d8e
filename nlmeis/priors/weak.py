"""Weakly informative priors, from a model's starting values."""

from contextlib import suppress
from math import inf
from typing import Any

import numpy as np

from ..errors import ModelError
from ..model.blocks import Parameter
from ..model.expression import walk
from ..model.specification import Specification
from .densities import LKJ
from .given import marginal, read_prior

_FACTOR = 1.0  # the sd of a positive parameter's log: 95% within a factor of 7 of its start
_SPREAD = 3.0  # an sd's prior scale over its start
_LEAST_SD, _LEAST_WIDTH = 1.0, 2.5  # of the priors of an effect's sd, and of a parameter without bounds


class Priors(dict):
    """A dict for `prior=` that prints its distributions, as SciPy's do not."""

    def __repr__(self) -> str:
        return "{" + ",\n ".join(f"{key!r}: {_shown(value)}" for key, value in self.items()) + "}"

    def __or__(self, other: Any) -> Any:
        return Priors(dict(self) | other)

    def copy(self) -> "Priors":
        return Priors(self)


def _shown(value: Any) -> str:
    if isinstance(value, LKJ):
        return str(value)
    if hasattr(value, "dist"):
        with suppress(ModelError):  # the dict may have been given anything since
            return str(marginal("", value))
    return f"<{type(value).__name__.removesuffix('_frozen')}>"


def weak_prior(spec: Specification, given: Any) -> dict[Any, Any]:
    """`given`, and a prior for each free parameter that it leaves out."""
    from scipy import stats

    covered = read_prior(spec, given).names
    prior = dict(given or {}) if given is None or hasattr(given, "items") else {tuple(covered): given}
    missing = {p.name: p for p in spec.parameters if not p.fixed and p.name not in covered}
    sds = {effect.sd.name for effect in spec.effects}
    spreads = (value for d in spec.distributions for name, value in d.arguments.items() if name in d.spread)
    others = (x for d in spec.distributions for name, x in d.arguments.items() if name not in d.spread)
    errors = {
        node.value.name
        for node in set(walk(spreads)) - set(walk([*others, *spec.dynamics()]))
        if node.op == "param"
    }
    blocks: dict[Any, Any] = {}
    for group in spec.groups:
        own = [name for name, first, _ in spec.correlations() if first in group]
        if own and set(own) <= set(missing):
            key = tuple(effect.name for effect in group)
            # The same key may already stand for the typical values, which have their effects' names.
            blocks[tuple(f"eta_{name}" for name in key) if key in prior else key] = LKJ(2.0)
        else:
            blocks |= {name: stats.beta(2, 2, loc=-1, scale=2) for name in own if name in missing}
        missing = {name: p for name, p in missing.items() if name not in own}
    for name, p in missing.items():
        if p.lower == 0 and p.upper == inf and (name in sds or (name in errors and p.init > 0)):
            prior[name] = stats.halfnorm(scale=max(_SPREAD * p.init, _LEAST_SD * (name in sds)))
        else:
            prior[name] = _around(p)
    return Priors(prior | blocks)


def _around(p: Parameter) -> Any:
    from scipy import stats

    if np.isfinite(p.lower) and p.init > p.lower >= 0 and p.upper > 20 * p.init:
        return stats.lognorm(_FACTOR, loc=p.lower, scale=p.init - p.lower)
    width = max(abs(p.init), _LEAST_WIDTH)
    if p.upper - p.lower < 4 * width:
        return stats.uniform(p.lower, p.upper - p.lower)
    return stats.norm(p.init, width)
