"""The likelihood-ratio test of a reduced model against the full one that contains it."""

from dataclasses import dataclass
from textwrap import fill
from typing import Any

from ...arguments import probability
from ...errors import ModelError
from ...results.deviances import Contest, clearly_negative, deviance, settle
from ...results.results import Results
from ...results.sameness import require_same_data, require_same_reading
from .boundary import null_distribution
from .chi_bar import critical_value, survival
from .nesting import require_nested
from .refitting import require_maximum


@dataclass(frozen=True, repr=False)
class LikelihoodRatio:
    """The result of `fit.lr_test`.

    Attributes
    ----------
    statistic, mc_se : float
        -2 log L of the reduced model less that of the full one, and its Monte Carlo error.
    df : int
    mixture : dict
        The null distribution: the weight of each chi-square, by degrees of freedom.
    boundary : list of str
        The parameters that the reduced model puts on a bound.
    alpha : float
    settled : bool
        Whether the verdict at `alpha` is beyond Monte Carlo error.
    notes : list of str

    Examples
    --------
    >>> fit.lr_test(model.fix(sd_v=0).fit(data)).boundary
    ['sd_v']
    """

    statistic: float
    mc_se: float
    df: int
    mixture: dict[int, float]
    boundary: list[str]
    alpha: float
    settled: bool
    notes: list[str]

    @property
    def pvalue(self) -> float:
        """The chance of a statistic this large under `mixture`."""
        return survival(self.mixture, self.statistic)

    @property
    def reject(self) -> bool:
        """Whether the reduced model is rejected at `alpha`."""
        return self.pvalue < self.alpha

    def __repr__(self) -> str:
        null = " + ".join(f"{w:.3g} chi2({df})".removeprefix("1 ") for df, w in self.mixture.items())
        error = f" (Monte Carlo error {self.mc_se:.2g})" if self.mc_se else ""
        verdict = f"The reduced model is {'' if self.reject else 'not '}rejected at {self.alpha:g}."
        lines = [
            f"Likelihood ratio {self.statistic:.3f}{error}, p = {self.pvalue:.3g}",
            f"Null distribution: {null}"
            + f", for {', '.join(self.boundary)} on a bound" * bool(self.boundary),
            verdict if self.settled else f"Too close to call at {self.alpha:g}, even with more draws.",
        ]
        return "\n".join(fill(line, 100) for line in lines + self.notes)


def lr_test(
    full: Results, reduced: Results, alpha: float, threads: int | None, client: Any
) -> LikelihoodRatio:
    probability("alpha", alpha)
    if not isinstance(reduced, Results):
        raise ModelError(f"lr_test takes the fit of the reduced model, not a {type(reduced).__name__}.")
    fits = {"full": full, "reduced": reduced}
    for fit in fits.values():
        fit.refuse_prior("A likelihood-ratio test")
    require_same_data(fits)
    require_same_reading(full, reduced)
    if full.method != reduced.method:
        raise ModelError(
            f"The fits used the methods {full.method!r} and {reduced.method!r}, so their likelihoods differ "
            "by more than the models. Fit both with one method."
        )
    for label, fit in fits.items():
        require_maximum(fit, "A likelihood-ratio test", f"the {label} fit")
    require_nested(full, reduced)
    mixture, boundary, notes = null_distribution(full, reduced, threads)

    contest = Contest("reduced", "full", critical_value(mixture, alpha))
    found = {label: deviance(fit, fit.estimate.evaluation) for label, fit in fits.items()}
    found = settle(fits, found, lambda _: [contest], threads, client)
    statistic, se = found["reduced"].value - found["full"].value, contest.se(found)
    if clearly_negative(statistic, se):
        raise ModelError(
            f"The reduced model fits better than the full one, by {-statistic:.3g} in -2 log L. Either it is "
            "not nested in it, or the full fit is at a local maximum: fit that again with start=reduced."
        )
    df, settled = full.df_model - reduced.df_model, not contest.is_open(found)
    return LikelihoodRatio(max(statistic, 0.0), se, df, mixture, boundary, alpha, settled, notes)
