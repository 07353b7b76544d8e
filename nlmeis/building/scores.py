"""Score tests: what an extension of a model would gain, without fitting it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from ..errors import ModelError
from ..estimation.conditionals import Conditionals
from ..estimation.estimate import Problem
from ..estimation.methods.rough import Rough
from ..estimation.optimizing.climbing import Point
from ..estimation.settings import Settings
from ..model.blocks import Effect
from ..model.distributions import Continuous
from ..model.specification import Specification, correlation_name
from ..results.results import Results

PROMISING = 1 / 3  # of the fall that a term needs. A score misses the fall by far less than that
_DRAWS = 256
_COLLINEAR = 1e-4  # of a term's information is left beside the other parameters
# The subjects that a normal approximation of a correlation's information counts as. With much fewer, the
# noise of the subjects' own squared scores makes tests of 40 to 200 subjects reject too often.
_AS_SUBJECTS = 80

Pairs = list[tuple[Effect, Effect]]
Block = tuple[str, ...]  # the names of effects that are correlated, or of a lone one


class Score(NamedTuple):
    statistic: float  # NaN if the model has such a term already
    df: int
    step: np.ndarray  # the coefficients after one step of Newton's method
    responses: int = 1  # that the term is to explain at once

    def judged(self, units: int, spent: int) -> tuple[float, float]:
        """The fall in -2 log L, and its p-value, from `units` values on which `spent` means are estimated.

        A variance that is estimated without the term is too large, so the statistic levels off at `units`.
        In a linear regression it is `units` times R squared, for which both results are exact. With several
        responses it is `units` times Pillai's trace, and the p-value is his approximation.
        """
        from scipy.special import betaincc

        units, spent = units * self.responses, spent * self.responses
        if np.isnan(self.statistic) or units <= spent + self.df:
            return np.nan, np.nan
        explained = min(self.statistic / units, 0.99)
        drop = max(-units * np.log1p(-explained), self.statistic)
        return float(drop), float(betaincc(self.df / 2, (units - spent - self.df) / 2, explained))


def _settings(fit: Results, seed: int) -> Settings:
    return replace(fit.settings, method="is", proposal=None, scheme="N3", tol=None, draws=_DRAWS, seed=seed)


def _derivatives(
    fit: Results, extended: Specification, seed: int, threads: int | None, client: Any, rough: bool = False
) -> tuple[Problem, Point]:
    """Of a larger model, at the fit's estimates."""
    known = {name: value for name, value in fit.params.items() if name in extended.free_names}
    problem = Problem(extended, fit.data, extended.values(known), _settings(fit, seed), threads, client)
    with problem.naming_rows():
        point = Rough(problem.likelihood)(problem.inside(), careful=rough)
        return problem, point if rough else problem.method().derivatives(point)


def _inverse(information: np.ndarray) -> np.ndarray:
    """Without the flat directions, whatever the parameters' units."""
    size = np.sqrt(np.abs(information.diagonal())) + 1e-150
    return np.linalg.pinv(information / np.outer(size, size), 1e-7, True) / np.outer(size, size)


def _efficient(
    gradient: np.ndarray, information: np.ndarray, own: list[int], others: list[int]
) -> np.ndarray:
    """The scores of `own` beside the `others` in the first row, and their covariance below."""
    cross = information[np.ix_(own, others)]
    adjusted = cross @ _inverse(information[np.ix_(others, others)])
    left = information[np.ix_(own, own)] - adjusted @ cross.T
    return np.vstack([gradient[own] - adjusted @ gradient[others], left])


def term_scores(
    fit: Results,
    extended: Specification,
    terms: Sequence[Sequence[str]],
    seed: int,
    threads: int | None,
    client: Any,
    rough: bool = False,
) -> list[Score]:
    """Of each group of parameters in `terms`. At their initial values, `extended` is the fit's model.

    One pass over the subjects serves all groups. Each is adjusted for the fit's other parameters, but is
    taken as orthogonal to its variances, as it is on average if it has no effect. Their observed cross
    information grows with the score itself, and would make the variance of a strong term negative. `rough`
    scores take a few draws around each mode, which is enough to rank the terms.
    """
    problem, point = _derivatives(fit, extended, seed, threads, client, rough)
    names, tested = np.array(extended.free_names), [name for own in terms for name in own]
    others = ~np.isin(names, [*tested, *fit.at_bound])
    others[point.chart.slots] = others[problem.study.roles.error_sds] = False  # type: ignore[attr-defined]
    information = -point.hessian
    inverse = _inverse(information[np.ix_(others, others)])

    def score(own: Sequence[str]) -> Score:
        alone = np.eye(len(names))[:, [extended.free_names.index(name) for name in own]]
        alone /= np.sqrt(np.abs((alone.T @ point.outer @ alone).diagonal())) + 1e-150
        direction = alone.copy()
        direction[others] = -inverse @ information[others] @ alone
        spread, axes = np.linalg.eigh(direction.T @ point.outer @ direction)
        axes = axes[:, spread > _COLLINEAR]
        if not axes.size:
            return Score(np.nan, 0, np.zeros(len(own)))
        direction = direction @ axes
        gradient, variance = direction.T @ point.gradient, direction.T @ information @ direction
        if np.linalg.eigvalsh(variance).min() <= 0:  # far from the larger model's maximum
            variance = direction.T @ point.outer @ direction
        step = np.linalg.solve(variance, gradient)
        return Score(float(gradient @ step), axes.shape[1], alone.sum(axis=0) * (axes @ step))

    return [score(own) for own in terms]


def correlation_scores(
    fit: Results, seed: int, threads: int | None, client: Any, rough: bool = False
) -> dict[tuple[Block, Block], Score]:
    """Of joining each two blocks of effects per subject, the smaller first.

    All correlations between them are scored at once. One alone, with the rest held at 0, can hardly move if
    a block is strongly correlated.

    The scores' covariance is pooled from two estimates. A normal approximation is steady, but too large on
    sparse data. The subjects' own scores are right on average, but noisy where they are few. `rough` scores
    take the former alone, which is enough to rank the joins.
    """
    spec = fit.spec
    if spec.level is not None:
        raise ModelError(
            f"Subjects that share a {spec.level} are not independent, so correlations have no score."
        )
    live = [
        e for e in spec.effects if e.per is None and fit.params[e.sd.name] and e.sd.name not in fit.at_bound
    ]
    blocks = [own for group in spec.groups if (own := [e for e in group if e in live])]
    joins = list(combinations(sorted(blocks, key=len), 2))
    pairs = [pair for join in joins for pair in product(*join)]
    if not pairs:
        return {}
    normal, alone = _by_normal_approximation(fit, pairs, seed, threads)
    found = normal
    if not rough:
        empirical, share = _by_subjects(fit, pairs, seed, threads, client)
        found = share * empirical + (1 - share) * normal

    def score(first: list[Effect], second: list[Effect]) -> Score:
        own = [pairs.index(pair) for pair in product(first, second)]
        roots = _root(fit, first), _root(fit, second)
        direction = np.zeros((len(pairs), roots[0].shape[1] * roots[1].shape[1]))
        direction[own] = np.kron(*roots)
        direction /= np.sqrt(np.abs((direction.T @ alone @ direction).diagonal())) + 1e-150
        spread, axes = np.linalg.eigh(direction.T @ normal[1:] @ direction)
        direction = direction @ axes[:, spread > _COLLINEAR]
        if not direction.size:
            return Score(np.nan, 0, np.zeros(len(own)))
        gradient = found[0] @ direction
        step = np.linalg.solve(direction.T @ found[1:] @ direction, gradient)
        responses = min(len(step), *(root.shape[1] for root in roots))
        return Score(float(gradient @ step), len(step), direction[own] @ step, responses)

    return {(tuple(e.name for e in a), tuple(e.name for e in b)): score(a, b) for a, b in joins}


def _root(fit: Results, block: list[Effect]) -> np.ndarray:
    """A block's loadings on its independent parts. A singular one has fewer parts than effects."""
    matrix = np.eye(len(block))
    for (j, first), (k, second) in combinations(enumerate(block), 2):
        matrix[j, k] = matrix[k, j] = fit.params[correlation_name(first, second)]
    values, axes = np.linalg.eigh(matrix)
    return (axes * np.sqrt(values.clip(0)))[:, values > _COLLINEAR]


def _by_subjects(
    fit: Results, pairs: Pairs, seed: int, threads: int | None, client: Any
) -> tuple[np.ndarray, float]:
    """The pairs' scores and their covariance, from what the fit's other parameters leave of the subjects'
    scores in a regression; and the weight that those deserve."""
    paired = {effect.name for pair in pairs for effect in pair}
    groups = [[effect.name for effect in group] for group in fit.spec.groups]
    block = [name for group in groups if paired & set(group) for name in group]
    extended = fit.spec.changed(correlated=[block, *(x for x in fit.spec.correlated if x[0] not in block)])
    point, names = _derivatives(fit, extended, seed, threads, client)[1], extended.free_names
    back = np.linalg.pinv(point.chart.jacobian())  # type: ignore[attr-defined]
    own = [names.index(correlation_name(*sorted(pair, key=extended.effects.index))) for pair in pairs]
    others = [names.index(name) for name in fit.spec.free_names if name not in fit.at_bound]
    found = _efficient(point.gradient @ back, back.T @ point.outer @ back, own, others)
    subjects = int(fit.has_data.sum())
    left = max(subjects - len(others), 0)  # the regression's degrees of freedom
    found[1:] *= subjects / max(left, 1)
    return found, left / (left + _AS_SUBJECTS)


def _by_normal_approximation(
    fit: Results, pairs: Pairs, seed: int, threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs' scores and their covariance beside the fit's variances; and that covariance alone.

    A subject's draws give the slope s and the curvature W of its log likelihood in its effects' mean. A
    change A of their covariance then has the score tr((ss' - W) A) / 2, and the information tr(WAWB) / 2.
    """
    spec = fit.spec
    problem = Problem(spec, fit.data, fit.estimate.values, _settings(fit, seed), threads)
    design, free = problem.design, set(spec.free_names) - set(fit.at_bound)
    estimated = [(e, e) for e in spec.effects if e.sd.name in free]
    estimated += [(first, second) for name, first, second in spec.correlations() if name in free]
    changes = np.zeros((len(estimated) + len(pairs), len(spec.effects), len(spec.effects)))
    for change, pair in zip(changes, estimated + pairs, strict=True):
        first, second = map(spec.effects.index, pair)
        change[first, second] = change[second, first] = np.prod([fit.params[e.sd.name] for e in pair])
    factor = design.coordinates.cholesky(problem.x, invertible=True)
    changes = np.linalg.solve(factor, np.linalg.solve(factor, changes).mT)  # of the covariance of z

    # The last entry is a common factor of all variances, which stands for the error's.
    gradient, information = np.zeros(len(changes) + 1), np.zeros((len(changes) + 1,) * 2)
    for batch in Conditionals(problem).batches(np.flatnonzero(fit.has_data), _DRAWS, seed):
        weights = np.exp(batch.log_weights - batch.log_weights.max(axis=1, keepdims=True))
        weights = (weights / weights.sum(axis=1, keepdims=True))[:, None]
        mean, square = batch.z @ weights.mT, (batch.z * weights) @ batch.z.mT
        which, occasions = design.layout(batch.subjects[0])
        own, unit = changes[:, which[:, None], which] * (occasions[:, None] == occasions), np.eye(len(which))
        values, axes = np.linalg.eigh(unit - square + mean @ mean.mT)
        products = ((axes * values.clip(0)[:, None]) @ axes.mT)[:, None] @ own
        gradient[:-1] += np.einsum("sij,aij->a", square - unit, own) / 2
        information[:-1, :-1] += np.einsum("saij,sbji->ab", products, products) / 2
        information[-1, :-1] += np.einsum("saii->a", products) / 2
    information[:-1, -1], information[-1, -1] = information[-1, :-1], fit.nobs / 2
    scaled = len(problem.study.roles.error_sds) > 0 and spec.endpoints_of(Continuous).all()
    others = [*range(len(estimated)), *[len(changes)] * bool(scaled)]
    tested = list(range(len(estimated), len(changes)))
    return _efficient(gradient, information, tested, others), information[np.ix_(tested, tested)]


def variance_drop(fit: Results, name: str, varying: Sequence[str]) -> float:
    """The fall in -2 log L that an effect on a parameter promises, beside those on the `varying` ones.

    A variance of a parameter has the score (J - H) / 2, for the subjects' squared slopes J and their
    curvature H in it. A fit's two covariances hold both, so this evaluates and compiles nothing. The
    information takes the subjects as alike, which errs toward too large a fall. NaN without standard errors.
    """
    known, subjects = fit.bse.notna().to_numpy(), fit.has_data.sum()
    names, errors = list(fit.bse.index[known]), fit.estimate.covariance
    if not {name, *varying} <= set(names):
        return np.nan
    scale = np.outer(fit.bse[known], fit.bse[known])
    observed, sandwich = (x[np.ix_(known, known)] / scale for x in (errors.observed, errors.sandwich))
    own = [names.index(x) for x in (name, *varying)]
    rows = np.linalg.pinv(observed, hermitian=True)[own]
    curvature, score = rows[:, own], (rows[0] @ sandwich @ rows[0] - rows[0, own[0]]) / 2
    # The last entry is a common factor of all variances, which stands for the error's.
    common = curvature.diagonal()[None]
    information = np.block([[curvature**2 / subjects, common.T], [common, fit.nobs]]) / 2
    excess = max(score, 0.0) * np.sqrt(2 * abs(np.linalg.pinv(information, hermitian=True)[0, 0]) / subjects)
    return float(subjects * (excess - np.log1p(excess)))
