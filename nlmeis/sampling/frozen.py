"""SciPy's frozen distributions as proposals."""

from typing import Any

import numpy as np

from ..errors import ModelError
from .proposals import Independent, Normal, Proposal, StudentT


def from_frozen(x: Any) -> Proposal:
    match getattr(getattr(x, "dist", None), "name", type(x).__name__):
        case "norm":
            return (lambda loc=0.0, scale=1.0: Normal(loc, scale))(*x.args, **x.kwds)
        case "multivariate_normal_frozen":
            return _CheckedNormal(x)
        case "multivariate_t_frozen":
            return StudentT(x.loc, df=x.df, shape=x.shape) if x.df < np.inf else Normal(x.loc, cov=x.shape)
        case "vonmises":  # its density repeats along the whole line, but its draws do not
            from scipy.stats import vonmises_line

            return Independent(vonmises_line(*x.args, **x.kwds))
    if hasattr(x, "support") and (hasattr(x, "ppf") or hasattr(x, "icdf")):
        return Independent(x)
    if hasattr(x, "rvs") and (hasattr(x, "logpdf") or hasattr(x, "logpmf")):
        return _Opaque(x)
    raise ModelError(f"{x!r} is not a proposal. Give a frozen SciPy distribution, one of ours, or a list.")


class _CheckedNormal(Normal):
    """SciPy has checked these arguments. Checking again would be half the cost of a list of hundreds."""

    def __init__(self, frozen: Any) -> None:
        from scipy.linalg.lapack import dpotrf

        self.center, self.dim = frozen.mean, frozen.dim
        self.factor, failed = dpotrf(frozen.cov, lower=True)
        if failed or frozen.cov_object.rank < self.dim:
            raise ModelError("A normal proposal with a singular covariance has no density.")


class _Opaque(Proposal):
    """Anything with `rvs` and `logpdf`. Its draws are independent, and matrices are flattened."""

    def __init__(self, frozen: Any) -> None:
        self._frozen = frozen
        self._shape = np.shape(frozen.rvs(size=2, random_state=np.random.default_rng(0)))[1:]
        self.dim = int(np.prod(self._shape))
        self.covers_everywhere = getattr(frozen, "covers_everywhere", False)

    def transform(self, uniforms: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng((uniforms[0, :8] * 2**32).astype(np.uint32))
        draws = self._frozen.rvs(size=uniforms.shape[1], random_state=rng)
        return np.asarray(draws, dtype=float).reshape(-1, self.dim)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        points = points.reshape(-1, *self._shape)
        if type(self._frozen).__name__ in ("dirichlet_frozen", "wishart_frozen", "invwishart_frozen"):
            points = np.moveaxis(points, 0, -1)  # these count points along the last axis
        density = self._frozen.logpdf if hasattr(self._frozen, "logpdf") else self._frozen.logpmf
        return np.reshape(density(points), -1)
