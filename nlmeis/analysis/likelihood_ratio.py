"""The likelihood-ratio test of a reduced model against the full one that contains it."""

from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np

from ..arguments import probability
from ..errors import ModelError
from ..estimation.estimate import Problem
from ..estimation.settings import Settings
from ..model.blocks import Effect
from ..model.specification import Specification, correlation_name
from ..results.deviances import Contest, deviance, settle
from ..results.results import Results
from ..results.sameness import require_same_data
from .chi_bar import cone_weights, critical_value, survival
from .refitting import require_maximum

_MOST_ON_BOUNDARY = 10  # parameters whose weights are computed; beyond that the conservative mixture serves


@dataclass(frozen=True, repr=False)
class LikelihoodRatio:
    statistic: float  # -2 log L of the reduced model, less that of the full one
    mc_se: float
    df: int
    mixture: dict[int, float]  # the null distribution: the weight of each chi-square, by degrees of freedom
    boundary: list[str]  # the parameters that the reduced model puts on a bound
    alpha: float
    settled: bool  # whether the verdict at `alpha` is beyond Monte Carlo error
    notes: list[str]

    @property
    def pvalue(self) -> float:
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
        raise TypeError(f"lr_test takes the fit of the reduced model, not a {type(reduced).__name__}.")
    fits = {"full": full, "reduced": reduced}
    require_same_data(fits)
    if full.method != reduced.method:
        raise ModelError(
            f"The fits used the methods {full.method!r} and {reduced.method!r}, so their likelihoods differ "
            "by more than the models. Fit both with one method."
        )
    for label, fit in fits.items():
        require_maximum(fit, "A likelihood-ratio test", f"the {label} fit")
    df = full.df_model - reduced.df_model
    _require_nested(full, reduced, df)
    mixture, boundary, notes = _null_distribution(full, reduced, df, threads)

    contest = Contest("reduced", "full", critical_value(mixture, alpha))
    found = {label: deviance(fit, fit.estimate.evaluation) for label, fit in fits.items()}
    found = settle(fits, found, lambda _: [contest], threads, client)
    statistic, se = found["reduced"].value - found["full"].value, contest.se(found)
    if statistic < -0.1 - 5 * se:
        raise ModelError(
            f"The reduced model fits better than the full one, by {-statistic:.3g} in -2 log L. Either it is "
            "not nested in it, or the full fit is at a local maximum: fit that again with start=reduced."
        )
    return LikelihoodRatio(
        max(statistic, 0.0), se, df, mixture, boundary, alpha, not contest.is_open(found), notes
    )


def _live_effects(spec: Specification) -> dict[str, Effect]:
    zero = {parameter.name for parameter in spec.parameters if parameter.fixed and parameter.init == 0}
    return {effect.name: effect for effect in spec.effects if effect.sd.name not in zero}


def _require_nested(full: Results, reduced: Results, df: int) -> None:
    """As far as names can tell. The reduced model may tie parameters together under a name of its own."""
    if df <= 0:
        raise ModelError(
            "The full model must estimate more parameters than the reduced one: call full.lr_test(reduced). "
            "For models that are not nested, use nl.compare."
        )
    ours, theirs, estimated = _live_effects(full.spec), _live_effects(reduced.spec), reduced.spec.free_names
    held = {p.name: p.init for p in full.spec.parameters if p.fixed}
    reasons = [f"only the reduced model has the effect {name}" for name in theirs if name not in ours]
    reasons += [
        f"the full model fixes {name} at {value:g}"
        for name, value in held.items()
        if name in estimated
        or reduced.params.get(name, value) != value
        or any(effect.sd.name == name for effect in ours.values() if effect.name not in theirs)
    ]
    if reasons:
        raise ModelError(f"The models are not nested: {reasons[0]}. Use nl.compare.")
    classes = [
        len(spec.subpopulation.args) if spec.subpopulation is not None else 0
        for spec in (full.spec, reduced.spec)
    ]
    lost = [name for name in reduced.unidentified if name in estimated and name not in full.unidentified]
    if classes[0] != classes[1] or lost:
        raise ModelError(
            f"Under the reduced model, {', '.join(lost) or 'the parameters of a subpopulation'} could take "
            "any value, so no chi-square describes the statistic. Use nl.compare, or simulate from the "
            "reduced fit."
        )


def _null_distribution(
    full: Results, reduced: Results, df: int, threads: int | None
) -> tuple[dict[int, float], list[str], list[str]]:
    """Correlations of a dropped effect with a kept one may take either sign, so they count as interior."""
    spec, free = full.spec, full.spec.free_names
    live, kept = _live_effects(spec), _live_effects(reduced.spec)
    dropped = [[e for e in group if e.name in live and e.name not in kept] for group in spec.groups]
    # Each block lists a covariance matrix's lower triangle, with sds on the diagonal.
    blocks = [
        [
            b.sd.name if a == b else correlation_name(a, b)
            for row, b in enumerate(group)
            for a in group[: row + 1]
        ]
        for group in dropped
        if group
    ]
    in_blocks = {name for block in blocks for name in block}
    pinned = {p.name: p.init for p in reduced.spec.parameters if p.fixed}
    blocks += [
        [p.name]
        for p in spec.parameters
        if p.name in free and p.name not in in_blocks and pinned.get(p.name) in (p.lower, p.upper)
    ]
    blocks = [list(block) for block in dict.fromkeys(map(tuple, blocks))]  # effects may share an sd
    boundary = [name for block in blocks for name in block]

    notes = []
    absent = [p for p in spec.parameters if p.name in free and p.name not in (*reduced.spec.names, *boundary)]
    if bounded := [p.name for p in absent if (p.lower == 0 or p.upper == 0)]:
        notes.append(
            f"Taken to be inside its bounds under the reduced model: {', '.join(bounded)}. If it is on one, "
            "p is too large; write the reduced model with model.fix to say so."
        )
    if shared := [name for name in full.at_bound if name in reduced.at_bound]:
        notes.append(f"At a bound in both fits, which the null distribution ignores: {', '.join(shared)}.")
    if not boundary:
        return {df: 1.0}, [], notes
    weights = np.array([0.5, 0.5])
    if len(boundary) > 1:
        regular = len(set(boundary) & set(free)) == len(boundary) <= min(df, _MOST_ON_BOUNDARY)
        cov = _boundary_covariance(full, reduced, boundary, threads) if regular else None
        if cov is None:  # any cone lies within a half-space
            notes.append("The weights could not be computed. These are the most conservative ones.")
        else:
            weights = cone_weights(cov, [int((2 * len(block)) ** 0.5) for block in blocks])
    first = df + 1 - len(weights)
    return {first + k: float(w) for k, w in enumerate(weights) if w > 1e-6}, boundary, notes


def _boundary_covariance(
    full: Results, reduced: Results, boundary: list[str], threads: int | None
) -> np.ndarray | None:
    """Of the boundary parameters' estimates, as variances and covariances, up to the scale of each effect.

    A fit on a bound has no standard errors there, so this comes from the subjects' scores close to the null.
    The weights depend only on its correlations, for which Laplace's approximation is good enough.
    """
    spec, base = full.spec, full.params
    sds = {effect.sd.name for effect in spec.effects} & set(boundary)
    own = {p.name: p for p in spec.parameters}
    pairs = [
        correlation_name(a, b) for a in spec.effects for b in spec.effects if {a.sd.name, b.sd.name} & sds
    ]
    moved = {name: 0.05 for name in full.spec.free_names if name in pairs}
    base[list(moved)] = 0.0
    for name in (name for name in boundary if name not in moved):
        null = 0.0 if name in sds else reduced.params[name]
        away = max(abs(base[name] - null), 0.1 * (abs(own[name].init - null) or 1.0))
        away = -away if null == own[name].upper else away
        # A twentieth more of the variance, to match the step of a correlation.
        base[name], moved[name] = null + 0.5 * away, null + 0.5 * away * 1.05**0.5
    for name, se in full.bse.dropna().drop(list(moved), errors="ignore").items():
        moved[name] = base[name] + 0.01 * min(se, own[name].upper - base[name])
    if len(full.subjects) < 2 * len(moved):
        return None

    def by_subject(**change: float) -> np.ndarray:
        settings = Settings("laplace", **full.settings.reading)
        problem = Problem(spec, full.data, spec.values(base.to_dict() | change), settings, threads)
        return problem.loglike().subjects["llf"].to_numpy()

    try:
        scores = np.array([by_subject(**{name: value}) for name, value in moved.items()]) - by_subject()
    except ModelError:
        return None
    places, correlation = [list(moved).index(name) for name in boundary], np.corrcoef(scores)
    sizes = scores.std(axis=1)[places]
    if not (np.isfinite(correlation).all() and sizes.min() > 1e-7 and np.linalg.cond(correlation) < 1e8):
        return None
    return np.linalg.inv(correlation)[np.ix_(places, places)] / np.outer(sizes, sizes)
