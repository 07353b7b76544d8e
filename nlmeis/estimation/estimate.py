"""A fit from start to end, for any method."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, isnan
from time import monotonic
from typing import Any

import numpy as np
import pandas as pd

from ..binding.cohort import Undefined
from ..binding.design import Design
from ..binding.study import Study
from ..errors import Interrupted, ModelError
from ..kernels.threads import thread_count, without_blas_threads
from ..model.specification import Specification
from ..priors.penalty import Penalty
from .evaluation import Evaluation, tabulated
from .levels.given import Level
from .levels.method import WithSites
from .levels.nested import Nested
from .levels.tables import with_sites
from .methods.approximations import Approximation
from .methods.covariance import Covariance, covariance
from .methods.exact import Exact
from .methods.likelihood import Likelihood, OutOfTime
from .methods.method import Method, Result
from .methods.quadrature import Quadrature
from .methods.rough import Rough
from .methods.search import Found, Search, refuse_spikes
from .optimizing.climbing import Climb, Point
from .parallel.cluster import Cluster, shard_count
from .parallel.workers import Workers
from .progress import Progress
from .settings import Settings

_METHODS: dict[str, type[Method]] = {"is": Exact, "quadrature": Quadrature}
_PROMISED_NOISE = 0.05  # an estimate's Monte Carlo error, in its standard errors
_HURRIED_DRAWS = 256  # for the likelihood of a fit that is out of time


@dataclass(frozen=True)
class Estimate:
    """Everything that a fit found, as plain values."""

    values: np.ndarray
    covariance: Covariance
    evaluation: Evaluation
    optimized: bool
    problems: list[str]  # why it has not converged
    history: pd.DataFrame  # stage, llf and the parameters, at each step
    nobs: int
    ofv_constant: float
    notes: dict[str, int]  # what was skipped or filled in the table
    remarks: list[str] = field(default_factory=list)  # on the maximum: a singular covariance, a twin
    proposals: np.ndarray | None = None  # for the calls that start from this one


class Problem:
    """A model, a table and settings, compiled and ready to be evaluated from `values` on.

    It takes up the proposals of an `earlier` fit, if that had the same structure and subjects.
    """

    def __init__(
        self,
        spec: Specification,
        data: Any,
        values: np.ndarray,
        settings: Settings,
        threads: int | None,
        client: Any = None,
        earlier: Estimate | None = None,
    ) -> None:
        self.settings, self._began = settings, monotonic()
        self.design = Design(spec, data, needs_dv=True, **settings.reading)
        penalty = Penalty(settings.prior, spec, self.design.coordinates) if settings.prior else None
        self.x = self.design.coordinates.of(values)
        self._values = values
        self._check_subjects()
        level = Level(self.design, data) if spec.level else None
        bound = (level.below, level.inner(self.x)) if level else (self.design, self.x)
        if client is None:
            study = Study.of(*bound, thread_count(threads))
            workers: Any = Workers(study.cohorts)
        else:
            study = Study.of(*bound, thread_count(threads or 1), shard_count(client))
            workers = Cluster(study.cohorts, client)
        likelihood = (partial(Nested.of, level) if level else Likelihood)(study, workers, self.x)
        proposals = earlier.proposals if earlier and settings.method == "is" and not level else None
        self.likelihood = replace(likelihood, penalty=penalty, earlier=proposals)
        self.study = self.likelihood.study

    def _check_subjects(self) -> None:
        if isinstance(self.settings.proposal, dict):
            for subject in self.settings.proposal:
                if subject not in self.design.events.ids:
                    raise ModelError(f"proposal= names subject {subject!r}, which the data do not have.")

    def method(self, likelihood: Likelihood | None = None, settings: Settings | None = None) -> Method:
        likelihood, settings = likelihood or self.likelihood, settings or self.settings
        kind = _METHODS.get(settings.method, Approximation)
        return (
            WithSites(kind, likelihood, settings)
            if isinstance(likelihood, Nested)
            else kind(likelihood, settings)
        )

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"), without_blas_threads():
                yield
        except Undefined as error:
            event, reason = error.args
            raise ModelError(f"{self.design.place(event)}: at these parameter values, {reason}.") from None

    def loglike(self, result: Result | None = None, shown: bool = False) -> Evaluation:
        with self.naming_rows(), closing(Progress(self.design.coordinates, self.x, shown)) as progress:
            method = self.method(replace(self.likelihood, watch=progress.tick))
            return self._tabulated(result or method.result(self.x, None))

    def around(self, centre: np.ndarray) -> Callable[[np.ndarray], Evaluation]:
        """The likelihood at values close to `centre`, whose modes it follows."""
        method, coordinates = self.method(), self.design.coordinates
        with self.naming_rows():
            near = method.result(coordinates.of(centre), None).frozen

        def at(values: np.ndarray) -> Evaluation:
            with self.naming_rows():
                return self._tabulated(method.result(coordinates.of(values), near))

        return at

    def _tabulated(self, result: Result) -> Evaluation:
        if isinstance(self.likelihood, Nested):
            return with_sites(self.likelihood, result, self.settings.method == "is")
        return tabulated(self.likelihood, result, self.settings.method == "is")

    def estimate(self, optimize: bool, shown: bool, warm: bool = False) -> Estimate:
        """A `warm` start is an earlier fit, which has already chosen among the model's maxima."""
        coordinates, deadline = self.design.coordinates, self._began + (self.settings.max_time or inf)
        start, deadline = self.inside(), deadline if optimize else inf
        with self.naming_rows(), closing(Progress(coordinates, start, shown)) as progress:
            likelihood = replace(self.likelihood, start=start, deadline=deadline, watch=progress.tick)
            try:
                return (
                    self._maximized(likelihood, progress, warm)
                    if optimize
                    else self._evaluated(likelihood, progress)
                )
            except OutOfTime:
                return self._hurried(progress)
            except KeyboardInterrupt:
                raise Interrupted(pd.Series(coordinates.values(progress.best), coordinates.names)) from None

    def inside(self) -> np.ndarray:
        """The start, a little off any bound, since derivatives need room on both sides."""
        coordinates, x = self.design.coordinates, self.x.copy()
        margin = 1e-3 * np.minimum(self.likelihood.typical, coordinates.upper - coordinates.lower)
        x[coordinates.free] += (margin * ((x <= coordinates.lower) * 1.0 - (x >= coordinates.upper)))[
            coordinates.free
        ]
        return x

    def without_errors(self) -> Estimate:
        """The likelihood and the subjects' effects at the given values."""
        progress, errors = Progress(self.design.coordinates, self.x, False), Covariance.unknown(len(self.x))
        return self._estimate(self._values, self.loglike(), False, [], progress, errors, [])

    def _evaluated(self, likelihood: Likelihood, progress: Progress) -> Estimate:
        method = self.method(likelihood)
        try:
            rough, point = Rough(likelihood).started()
            point = method.derivatives(point)
        except Undefined:  # the value may exist where its derivatives do not
            return self.without_errors()
        evaluation = self._tabulated(method.result(self.x, point.state))
        return self._estimate(
            self._values, evaluation, False, [], progress, *covariance(rough, point, point.x)
        )

    def _maximized(self, likelihood: Likelihood, progress: Progress, warm: bool) -> Estimate:
        method, (rough, first) = self.method(likelihood), Rough(likelihood).started()
        found = Search(rough, partial(progress.record, "search")).run(first, warm)
        floor = 1e-3 * found.climb.point.quadratic.room

        def watch(point: Point) -> bool:
            progress.record("refine", point)
            refuse_spikes(rough, point, floor)
            return False

        found = found.refined(lambda near: method.refined(near, watch))
        top, point = found.climb, found.climb.point
        if not point.final:
            with suppress(Undefined):
                point = method.derivatives(point)
        x, result = top.x, method.result(top.x, point.state)
        if (
            result.frozen.sums.llf + likelihood.log_prior(x)
            < point.value - 0.05 - 6 * (point.variance + result.frozen.sums.variance) ** 0.5
        ):
            x, result = point.x, method.result(point.x, point.state)  # the last step was unchecked
        errors, remarks = covariance(rough, point, x)
        problems, values = [] if top.reached else [self._stalled(top)], self.design.coordinates.values(x)
        remarks += self._twin(found) + self._noise(errors)
        estimate = self._estimate(values, self._tabulated(result), True, problems, progress, errors, remarks)
        return replace(estimate, proposals=likelihood.table(result.frozen)) if result.adapted else estimate

    def _hurried(self, progress: Progress) -> Estimate:
        """The best point so far, with a rough likelihood and no standard errors."""
        x, settings = progress.best, self.settings
        if settings.method == "is":
            method = self.method(settings=replace(settings, tol=None, draws=_HURRIED_DRAWS))
        else:
            method = self.method()
        problem = (
            f"The fit was stopped after max_time={settings.max_time:g} s. Go on from there with start=fit."
        )
        evaluation, values = self._tabulated(method.result(x, None)), self.design.coordinates.values(x)
        return self._estimate(values, evaluation, True, [problem], progress, Covariance.unknown(len(x)), [])

    def _estimate(
        self,
        values: np.ndarray,
        evaluation: Evaluation,
        optimized: bool,
        problems: list[str],
        progress: Progress,
        errors: Covariance,
        remarks: list[str],
    ) -> Estimate:
        events = self.design.events
        errors = Covariance.unknown(len(values)) if isnan(evaluation.llf_se) else errors
        counts = int(events.counted.sum()), self.study.ofv_constant(), events.notes
        return Estimate(
            values,
            errors,
            evaluation,
            optimized,
            evaluation.problems + problems,
            progress.history(),
            *counts,
            remarks,
        )

    def _noise(self, errors: Covariance) -> list[str]:
        shares = np.nan_to_num(errors.mc_se / np.sqrt(errors.observed.diagonal()))
        if self.settings.draws or shares.max(initial=0.0) <= _PROMISED_NOISE:
            return []
        return [
            f"Another seed would move {self.design.spec.names[shares.argmax()]} by about {shares.max():.0%} "
            f"of its standard error, beyond the usual {_PROMISED_NOISE:.0%}. A large draws= lessens that."
        ]

    def _twin(self, found: Found) -> list[str]:
        twin, local, coordinates = found.twin, found.climb.point.quadratic, self.design.coordinates
        if twin is None or not twin.equivalent:
            return []
        other = twin.climb.point
        values, moved = coordinates.values(other.x), np.abs(local.step_to(other.x) * local.scale) > 3
        shown = ", ".join(
            f"{coordinates.names[k]} = {values[k]:.3g}"
            for k in coordinates.free[moved & ~other.chart.mirrored]
        )
        if not shown:  # another maximum, but no twin
            return []
        return [
            f"The flip-flop twin ({shown}) fits about as well: its -2 log L is about "
            f"{abs(2 * twin.lead):.0f} {'lower' if twin.lead > 0 else 'higher'}. This fit is the "
            "one nearer to the starting values."
        ]

    def _stalled(self, top: Climb) -> str:
        local, names = top.point.quadratic, np.array(self.design.spec.free_names)
        moves = np.abs(top.point.chart.jacobian() @ local.step(1.0))  # type: ignore[attr-defined]
        moves *= np.abs(local.scale)
        if top.obstacle is not None:
            event, reason = top.obstacle.args
            advice = (
                f"The maximum may lie where the model ends. {self.design.place(event)}: further on, {reason}."
            )
        elif self.settings.method not in _METHODS:
            advice = "An approximation is not smooth where a lag crosses a sample time or a mode jumps"
            advice += '; try method="is".'
        else:
            advice = "Fit again with start=fit, try other starting values, or simplify the model."
        return (
            f"The optimizer stopped short: -2 log L might still fall by about {2 * local.gain:.2g}, "
            f"mainly along {', '.join(names[moves >= 0.5 * moves.max()])}. {advice}"
        )
