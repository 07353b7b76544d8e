"""From what a user passes as `prior=` to a checked prior."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ModelError, warn
from ..model.meaning import changed_meaning
from ..model.specification import Specification, unknown
from .densities import LKJ, Density, InverseWishart, JointNormal, Marginal, all_pairs, as_tuples
from .prior import Prior
from .unbounded import Unbounded

Term = tuple[tuple[str, ...], Density]


def read_prior(spec: Specification, given: Any) -> Prior:
    """An empty one for None."""
    if given is None:
        return Prior()
    if isinstance(given, Prior):
        terms = list(given.terms)
    elif _is_earlier(given):
        terms = [_borrowed(spec, given, None)]
    elif isinstance(given, Mapping):
        terms = [_term(spec, key, value) for key, value in given.items()]
    else:
        raise ModelError(
            'prior= takes a dict such as {"cl": scipy.stats.lognorm(0.5, scale=3)}, or an earlier fit or '
            f"posterior, not {type(given).__name__}."
        )
    prior = Prior(tuple(term for term in terms if term[0]))
    for name in (name for name, count in Counter(prior.names).items() if count > 1):
        raise ModelError(f"prior= gives {name} more than one prior.")
    prior.confined(spec)
    return Prior(tuple(term for term in prior.terms if not set(term[0]).isdisjoint(spec.free_names)))


def warn_of_reuse(given: Any, table: pd.DataFrame) -> None:
    """An earlier result's data are in its prior, so they must not be in the likelihood too."""
    sources = given.values() if isinstance(given, Mapping) else [given]
    if any(_is_earlier(source) and source.data.equals(table) for source in sources):
        warn(
            "The prior is an earlier result of this same table. Its observations count twice, so the "
            "intervals are too narrow. To go on from its estimates, pass it as start=."
        )


def _is_earlier(given: Any) -> bool:
    return isinstance(getattr(given, "spec", None), Specification) and hasattr(given, "conf_int")


@cache
def _frozen(family: str) -> Any:
    """SciPy has no public name for it."""
    from scipy import stats

    return type(getattr(stats, family)(1, 1))


def _term(spec: Specification, key: Any, given: Any) -> Term:
    names = key if isinstance(key, tuple) else (key,)
    if not names or not all(isinstance(name, str) for name in names):
        raise ModelError(f"A key of prior= is a parameter's name or a tuple of names, not {key!r}.")
    if isinstance(given, LKJ):
        if len(names) < 2:
            raise ModelError(f"nl.LKJ is the prior of a tuple of correlated effects, not of {key!r} alone.")
        return _block(spec, names)[1], given
    if type(given) is _frozen("invwishart"):
        sds, correlations = _block(spec, names)
        if given.dim != len(names):
            raise ModelError(f"The inverse Wishart prior of {names} has {given.dim} rows.")
        df = float(given.df)
        return (*sds, *correlations), InverseWishart(
            df, as_tuples(given.scale / df), all_pairs(len(sds)), True
        )
    for name in names:
        spec.position(name)
    if _is_earlier(given):
        return _borrowed(spec, given, names)
    if isinstance(given, InverseWishart) and len(names) == len(given.mode) + len(given.pairs):
        return names, InverseWishart(
            float(given.df), as_tuples(given.mode), as_tuples(given.pairs), given.bayesian
        )
    if type(given) is _frozen("multivariate_normal"):
        if given.dim != len(names):
            raise ModelError(f"The multivariate normal prior of {names} has {given.dim} dimensions.")
        far = np.full(len(names), np.inf)
        return names, _normal(names, given.mean, given.cov, Unbounded(-far, far), "multivariate normal")
    if len(names) > 1:
        raise ModelError(
            f"The prior of {names} must be nl.LKJ, a frozen scipy.stats.multivariate_normal or invwishart, "
            f"or an earlier fit or posterior, not {type(given).__name__}."
        )
    return names, marginal(names[0], given)


def marginal(name: str, given: Any) -> Marginal:
    from scipy import stats

    family: Any = getattr(given, "dist", None)
    # One of your own would be code, and a prior is stored as data.
    known = isinstance(family, stats.rv_continuous) and type(getattr(stats, family.name, None))
    is_scipys = type(family) is known
    if not is_scipys:
        raise ModelError(
            f"The prior of {name} must be one of the continuous distributions in scipy.stats, with its "
            f"arguments, such as stats.lognorm(0.5, scale=3). It is {given!r:.80}."
        )
    order = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    values = {"loc": 0.0, "scale": 1.0} | dict(zip(order, given.args, strict=False)) | given.kwds
    if any(np.ndim(value) for value in values.values()):
        raise ModelError(f"The prior of {name} must be of one number, but it has arrays for arguments.")
    density = Marginal(family.name, tuple(float(values[argument]) for argument in order))
    if not (np.isfinite(density.arguments[-2:]).all() and density.support[0] < density.support[1]):
        raise ModelError(f"The prior of {name}, {density}, has arguments that SciPy does not allow.")
    return density


def _block(spec: Specification, names: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of these effects' sds and correlations, in their order."""
    known = {f"eta_{e.name}": e for e in spec.effects} | {e.name: e for e in spec.effects}
    for name in (name for name in names if name not in known):
        raise unknown("effect", name, [effect.name for effect in spec.effects])
    effects = [known[name] for name in names]
    if Counter(effects) not in map(Counter, spec.groups):
        raise ModelError(
            f"A prior for a block needs a whole group of correlated effects, and {tuple(names)} is none. "
            f"The model has correlated={spec.correlated}."
        )
    named = {frozenset(pair): name for name, *pair in spec.correlations()}
    pairs = (frozenset((effects[first], effects[second])) for first, second in all_pairs(len(effects)))
    return tuple(effect.sd.name for effect in effects), tuple(named[pair] for pair in pairs)


def _normal(names: Sequence[str], mean: Any, cov: np.ndarray, scale: Unbounded, source: str) -> JointNormal:
    try:
        factor = np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        factor = cov * np.nan
    if not (np.isfinite(factor).all() and np.isfinite(mean).all()):
        raise ModelError(f"The prior of {', '.join(names)} has a singular covariance, or is not finite.")
    return JointNormal(
        as_tuples(mean), as_tuples(factor), as_tuples(scale.lower), as_tuples(scale.upper), source
    )


def _borrowed(spec: Specification, earlier: Any, wanted: tuple[str, ...] | None) -> Term:
    """Normal on the scale of the earlier intervals, which keeps within the earlier bounds."""
    sampled = hasattr(earlier, "log_evidence")
    kind, theirs = "posterior" if sampled else "fit", earlier.spec.free_names
    if not (earlier.reliable if sampled else not earlier.estimate.problems):
        verdict = "is not reliable" if sampled else "has not converged"
        raise ModelError(f"The earlier {kind} {verdict}, so it cannot serve as a prior.")
    shared = [name for name in wanted or spec.free_names if name in theirs]
    names = [name for name in shared if sampled or earlier.bse[name] > 0]
    if lacking := [name for name in wanted or shared if name not in names]:
        text = f"The earlier {kind} has no standard error for {', '.join(lacking)}"
        if wanted or not names:
            raise ModelError(f"{text}, and so no prior to give.")
        warn(f"{text}, and gives no prior there.")
    if not names:
        raise ModelError(
            f"The earlier {kind} estimated none of these parameters: it has {', '.join(theirs)}."
        )
    if wanted is None and (change := changed_meaning(spec, earlier.spec, names)):
        raise ModelError(
            f"The earlier {kind} cannot serve as the prior, because {change}. Use earlier.model itself, or "
            'name what to borrow, as in prior={("a", "b"): earlier}.'
        )
    parameters = [p for name in names for p in earlier.prior.confined(earlier.spec) if p.name == name]
    scale = Unbounded(*np.array([(p.lower, p.upper) for p in parameters]).T)
    if sampled:
        u = scale.of(earlier.draws[names].to_numpy())
        mean, cov = u.mean(axis=0), np.atleast_2d(np.cov(u.T))
    else:
        mean, cov = _with_mode_at(earlier.params[names].to_numpy(), earlier.cov_params(), names, scale)
    return tuple(names), _normal(names, mean, cov, scale, f"the earlier {kind}")


def _with_mode_at(values: np.ndarray, cov: Any, names: list[str], scale: Unbounded) -> tuple[Any, Any]:
    """The normal whose density, on the user's scale, has its mode at `values` and this curvature there."""
    slopes = np.exp(scale.log_slopes(values))
    down, up = slopes / (values - scale.lower), slopes / (scale.upper - values)
    precision = np.linalg.inv(cov.loc[names, names].to_numpy() / np.outer(slopes, slopes))
    spread = np.linalg.inv(precision + np.diag(2 * down * up))
    return scale.of(values) + spread @ (down - up), spread
