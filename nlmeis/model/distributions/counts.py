"""Distributions of counts and categories."""

from collections.abc import Callable
from itertools import pairwise
from math import inf

import numpy as np

from ...errors import ModelError
from ..blocks import DV
from ..expression import ONE, ZERO, Expr, Operand, call, expression, rewrite
from ..functions import (
    UNDEFINED,
    derivatives,
    exp,
    expand,
    expit,
    expm1,
    lgamma,
    ln,
    log1p,
    log_expit,
    maximum,
    minimum,
    where,
    xlogy,
)
from .base import MOST_COUNTS, Arrays, Count, Distribution, Information, Requirements, bounded
from .categories import Categories


def _times(count: Expr, log_value: Expr) -> Expr:
    """A product that is 0 for no count, even where a log is infinite, as that of a placebo's dose is."""
    return where(count == 0, 0, count * log_value)


def _count_quantile(
    u: np.ndarray, none: np.ndarray, a: np.ndarray, b: np.ndarray, name: str, *shapes: np.ndarray
) -> np.ndarray:
    """Where P(0) is `none`, and P(k + 1) / P(k) is (a + b k) / (k + 1).

    Adding up terms is many times quicker than SciPy's distribution `name`, which finds the large counts.
    """
    counts, summed = np.full(u.size, np.nan), np.flatnonzero(none > 1e-200)
    left, term, a, b = (x.ravel()[summed] for x in (u, none, a, b))
    for k in range(1000):
        left = left - term
        counts[summed[left <= 0]] = k
        more = left > 0
        summed, left, term, a, b = summed[more], left[more], term[more], a[more], b[more]
        if not len(summed):
            break
        term = term * (a + b * k) / (k + 1)
    if (large := np.isnan(counts)).any():
        from scipy import stats

        counts[large] = getattr(stats, name).ppf(*(x.ravel()[large] for x in (u, *shapes)))
    return counts.reshape(u.shape)


class Binomial(Count):
    """DV counts the successes in `n` trials.

    Parameters
    ----------
    n : number or expression
    p, logit : number or expression
        One of them: each trial's probability, or its log odds.

    Examples
    --------
    >>> observed = nl.Binomial(nl.column("N"), logit=nl.param("b", 0) + nl.effect("herd"))
    """

    def __init__(self, n: Operand, p: Operand | None = None, *, logit: Operand | None = None) -> None:
        if (p is None) == (logit is None):
            raise ModelError(f"nl.{type(self).__name__} takes either p or logit=.")
        super().__init__({"p": p, "logit": logit}, n=n)

    def _trials(self) -> Expr:
        return self.arguments.get("n", ONE)

    def _chance(self) -> Expr:
        return self.arguments["p"] if "p" in self.arguments else expit(self.arguments["logit"])

    def prediction(self) -> Expr:
        return self._trials() * self._chance()

    def variance(self) -> Expr:
        return self.prediction() * (1 - self._chance())

    def log_density(self) -> Expr:
        n, p = self._trials(), self._chance()
        ways = ZERO if n is ONE else lgamma(n + 1) - lgamma(DV + 1) - lgamma(n - DV + 1)
        if "p" in self.arguments:
            return ways + xlogy(DV, p) + xlogy(n - DV, 1 - p)
        x = self.arguments["logit"]
        return ways + _times(where(x < 0, DV, DV - n), x) - n * log1p(exp(-abs(x)))

    def log_none(self) -> Expr:
        x = self.arguments.get("logit")
        return _times(self._trials(), log1p(-self._chance()) if x is None else log_expit(-x))

    def information(self) -> Information:
        if "p" in self.arguments:
            return [(self._chance(), self._trials() ** 2 / maximum(self.variance(), 1e-100))]
        return [(bounded(self.arguments["logit"]), self.variance())]

    def quantile(self, u: np.ndarray, values: Arrays) -> np.ndarray:
        p = values["p"] if "p" in values else 1 / (1 + np.exp(-values["logit"]))
        if "n" not in values:
            return 1.0 * (u > 1 - p)
        n, odds = np.round(values["n"]), p / (1 - p)
        return np.minimum(_count_quantile(u, (1 - p) ** n, n * odds, -odds, "binom", n, p), n)


class Bernoulli(Binomial):
    """DV is 0 or 1.

    Parameters
    ----------
    p, logit : number or expression
        One of them: the probability of a 1, or its log odds.

    Examples
    --------
    >>> observed = nl.Bernoulli(logit=nl.param("b", 0) + nl.effect("patient", 1.0))
    """

    support = "0 or 1"

    def __init__(self, p: Operand | None = None, *, logit: Operand | None = None) -> None:
        super().__init__(1, p, logit=logit)
        del self.arguments["n"]

    @property
    def categories(self) -> range:
        return range(2)

    def allows(self, dv: np.ndarray) -> np.ndarray:
        return (dv == 0) | (dv == 1)


class Poisson(Count):
    """DV is a Poisson count.

    Parameters
    ----------
    mean : number or expression

    Examples
    --------
    >>> observed = nl.Poisson(nl.lognormal("rate", 4) * nl.column("WEEKS"))
    """

    def __init__(self, mean: Operand) -> None:
        super().__init__(mean=mean)

    def variance(self) -> Expr:
        return self.prediction()

    def log_density(self) -> Expr:
        mean = self.prediction()
        return (_times(DV, mean.args[0]) if mean.op == "exp" else xlogy(DV, mean)) - mean - lgamma(DV + 1)

    def log_none(self) -> Expr:
        return -self.prediction()

    def information(self) -> Information:
        return [(self.prediction(), 1 / maximum(self.variance(), 1e-100))]

    def requirements(self, values: Arrays) -> Requirements:
        yield from super().requirements(values)
        yield "mean", (values["mean"] >= 0) & (values["mean"] <= MOST_COUNTS), f"from 0 to {MOST_COUNTS:g}"

    def quantile(self, u: np.ndarray, values: Arrays) -> np.ndarray:
        mean = values["mean"]
        return _count_quantile(u, np.exp(-mean), mean, np.zeros(u.shape), "poisson", mean)


class NegativeBinomial(Poisson):
    """DV is a count with variance mean + dispersion * mean**2.

    Parameters
    ----------
    mean, dispersion : number or expression

    Examples
    --------
    >>> observed = nl.NegativeBinomial(nl.lognormal("rate", 4), nl.param("dispersion", 0.2, lower=0))
    """

    spread = ("dispersion",)

    def __init__(self, mean: Operand, dispersion: Operand) -> None:
        Distribution.__init__(self, mean=mean, dispersion=dispersion)

    def variance(self) -> Expr:
        return self.prediction() * (1 + self.arguments["dispersion"] * self.prediction())

    def _size(self) -> Expr:
        dispersion = self.arguments["dispersion"]
        return 1 / where(dispersion < 0, UNDEFINED, maximum(dispersion, 1e-20))

    def log_none(self) -> Expr:
        return -self._size() * log1p(self.prediction() / self._size())

    def log_density(self) -> Expr:
        mean, size = self.prediction(), self._size()
        ways = call("log_gamma_ratio", size, DV) - lgamma(DV + 1)
        return ways + xlogy(DV, mean / (size + mean)) + self.log_none()

    def information(self) -> Information:
        # The dispersion's has no closed form, but is the mean of its squared score.
        (score,) = self.slopes(lambda counts: [counts.log_density()])
        return [*super().information(), (self.arguments["dispersion"], score**2)]

    def slopes(self, of: Callable[["NegativeBinomial"], list[Expr]]) -> list[Expr]:
        """The derivatives in the dispersion of some expressions `of` such a distribution."""
        free = {name: Expr("argument", value=name) for name in self.arguments}
        expanded = expand(roots := of(self.of(free)))
        slopes = derivatives([expanded[root] for root in roots], free["dispersion"])
        # Nearer to 0, they would lose their digits.
        own = {
            "mean": maximum(self.prediction(), 1e-10),
            "dispersion": maximum(self.arguments["dispersion"], 1e-6),
        }
        placed = rewrite(slopes, {free[name]: value for name, value in own.items()}.get)
        return [placed[slope] for slope in slopes]

    def quantile(self, u: np.ndarray, values: Arrays) -> np.ndarray:
        mean, size = values["mean"], 1 / np.maximum(values["dispersion"], 1e-10)
        none, q = np.exp(-size * np.log1p(mean / size)), mean / (size + mean)
        return _count_quantile(u, none, size * q, q, "nbinom", size, size / (size + mean))


class Ordinal(Categories):
    """DV is one of K + 1 ordered categories.

    Parameters
    ----------
    logits : list of expressions
        For each category but the first, the logit of reaching it or a higher one. They must not rise.
    first : 0 or 1, optional
        The number of the first category. By default it is 1 if DV runs from 1 to K + 1, and else 0.

    Examples
    --------
    >>> mild = nl.param("mild", 1.0) + nl.effect("pain")
    >>> observed = nl.Ordinal([mild, mild - nl.param("gap", 1.0, lower=0)])
    """

    def _above_first(self) -> Expr:
        return sum(map(expit, self.logits.values()), ZERO)

    def prediction(self) -> Expr:
        return self.categories[0] + self._above_first()

    def variance(self) -> Expr:
        square = sum(((2 * k + 1) * expit(x) for k, x in enumerate(self.logits.values())), ZERO)
        return square - self._above_first() ** 2

    def _cuts(self) -> tuple[Expr, Expr]:
        """The logits of reaching the row's category, and of exceeding it."""
        own, above = expression(inf), expression(-inf)
        for k, value in enumerate(self.logits.values(), self.categories[0]):
            own, above = where(k + 1 == DV, value, own), where(k == DV, value, above)
        return own, above

    def log_density(self) -> Expr:
        own, above = self._cuts()
        density = log_expit(own) + log_expit(-above) + ln(-expm1(where(above == own, 0, above - own)))
        for a, b in pairwise(self.logits.values()):  # crossed logits are no distribution, whatever DV is
            density = where(a < b, UNDEFINED, density)
        return density

    def information(self) -> Information:
        own, above = map(bounded, self._cuts())
        # The chance between two cuts also bends with their distance.
        gap = expm1(minimum(above - own, -1e-100))
        return [*((cut, expit(cut) * expit(-cut)) for cut in (own, above)), (own - above, (1 + gap) / gap**2)]

    def requirements(self, values: Arrays) -> Requirements:
        yield from super().requirements(values)
        for earlier, name in pairwise(values):
            yield name, values[name] <= values[earlier], f"at most {earlier}, since the logits cannot cross"

    def quantile(self, u: np.ndarray, values: Arrays) -> np.ndarray:
        noise = np.log((1 - u) / u)
        return self.categories[0] + np.sum([values[name] > noise for name in self.logits], axis=0)
