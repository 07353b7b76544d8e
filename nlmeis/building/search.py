"""The one mechanism of every search: fit edits of a model from its estimates, and choose among them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..estimation.settings import Settings
from ..model.specification import Specification
from ..results.deviances import Contest, Deviance, deviance, settle
from ..results.record import faults
from ..results.results import Results
from .keeping import Fitter, Job

_RANKING_DRAWS, _MOST_RANKING_DRAWS = 128, 512
_DOUBT = 2.0  # in -2 log L: what a rough fit may miss, beyond the error that it shows


class Trial(NamedTuple):
    """A model to fit."""

    key: Any  # hashable, and equal for equal models
    change: str
    spec: Specification
    data: pd.DataFrame
    starts: Sequence[Mapping[str, float]]  # the best fit from any of them counts
    warm: bool = True  # whether the parent has chosen among the maxima already
    nests: bool = False  # whether it contains the parent, and so must fit as well
    bar: float = inf  # the -2 log L that it needs to lead


@dataclass(eq=False)
class Run:
    number: int
    parent: "Run | None"
    trial: Trial
    fit: Results | None = None
    note: str = ""  # why it cannot win
    deviance: Deviance | None = None
    rough: bool = False  # whether it was fitted with few draws
    led: bool = False  # whether it was ever the best so far
    remarks: dict[str, Any] = field(default_factory=dict)  # further columns of the record

    @property
    def path(self) -> list["Run"]:
        """Its ancestors and itself, whose changes add up to its model."""
        return [*(self.parent.path if self.parent else ()), self]

    @property
    def size(self) -> int:
        return len(self.trial.spec.free_names)

    @property
    def value(self) -> float:
        """-2 log L; inf without one."""
        if self.deviance is None:
            return inf
        return np.nan_to_num(self.deviance.value, nan=-2 * self.deviance.evaluation.llf)


Hurdle = Callable[[Run], float]


class Search:
    """Nothing here depends on timing or on the number of threads, so a search resumes by running again."""

    def __init__(self, settings: Settings, fitter: Fitter) -> None:
        self.settings, self.fitter = settings, fitter
        self.judge: Callable[[Trial, Results], str] = lambda trial, fit: faults(fit)  # why a fit cannot win
        self.runs: list[Run] = []
        self.seen: dict[Hashable, Run] = {}
        self.best: Run | None = None
        self.notes: list[str] = []
        self._asked: set[Hashable] = set()

    def is_new(self, question: Hashable) -> bool:
        """True once, for a score that need not be computed twice."""
        new = question not in self._asked
        self._asked.add(question)
        return new

    def adopt(self, trial: Trial, fit: Results) -> None:
        """Start from a fit that exists."""
        run = self._run(None, trial)
        self._record(run, fit, False)
        self.accept(run)

    def accept(self, run: Run) -> None:
        run.led, self.best = True, run

    def tried(
        self, trials: Sequence[Trial], parents: Run | None | Sequence[Run | None], rough: bool
    ) -> list[Run]:
        """Side by side. A model that was fitted before gets a new row, and no new fit."""
        pairs = list(
            zip(trials, parents if isinstance(parents, Sequence) else [parents] * len(trials), strict=True)
        )
        new = [(trial, parent) for trial, parent in pairs if trial.key not in self.seen]
        fits, runs = dict(zip((trial.key for trial, _ in new), self._fitted(new, rough), strict=True)), []
        for trial, parent in pairs:
            before = self.seen.get(trial.key)
            runs.append(run := self._run(parent, trial))
            if before is None:
                self._record(run, fits[trial.key], rough)
            else:
                for name in ("fit", "note", "deviance", "rough"):
                    setattr(run, name, getattr(before, name))
        return runs

    def _run(self, parent: Run | None, trial: Trial) -> Run:
        self.runs.append(Run(len(self.runs) + 1, parent, trial))
        self.seen[trial.key] = self.runs[-1]
        return self.runs[-1]

    def _record(self, run: Run, fit: Results | str, rough: bool) -> None:
        run.rough = rough
        if isinstance(fit, str):
            run.fit, run.deviance, run.note = None, None, f"Failed. {fit}"
        else:
            run.fit = fit
            run.deviance = deviance(fit, fit.estimate.evaluation)
            run.note = self.judge(run.trial, fit)

    def _fitted(self, trials: Sequence[tuple[Trial, Run | None]], rough: bool) -> list[Results | str]:
        """A model that ends below one that it contains is tried again, with the estimator's restarts."""
        settings = replace(self.settings, tol=None, draws=_RANKING_DRAWS) if rough else self.settings
        found = self._best_of([trial for trial, _ in trials], settings)
        again = {
            k: trial._replace(warm=False, starts=[{}])
            for k, ((trial, parent), fit) in enumerate(zip(trials, found, strict=True))
            if trial.nests
            and parent
            and (isinstance(fit, str) or -2 * fit.llf > parent.value + 1 + 8 * fit.llf_se)
        }
        for (k, trial), fit in zip(again.items(), self._best_of(list(again.values()), settings), strict=True):
            found[k] = self._better(trial, [found[k], fit])
        return found

    def _best_of(self, trials: Sequence[Trial], settings: Settings) -> list[Results | str]:
        full = settings is self.settings
        jobs = [
            Job(t.spec, t.data, start_of(t.spec, start), t.warm, settings, None if full else t.bar + _DOUBT)
            for t in trials
            for start in t.starts
        ]
        fits = iter(self.fitter.fitted(jobs, f"after {len(self.runs)} models"))
        return [self._better(trial, [next(fits) for _ in trial.starts]) for trial in trials]

    def _better(self, trial: Trial, fits: list[Results | str]) -> Results | str:
        """Of one model's fits, a sound one counts unless another is clearly higher."""
        return min(
            fits,
            key=lambda x: inf if isinstance(x, str) else -2 * x.llf + _DOUBT * bool(self.judge(trial, x)),
        )

    def choose(
        self, runs: Sequence[Run], hurdle: Hurdle, order: Hurdle | None = None, provisional: bool = False
    ) -> Run | None:
        """Accept the run whose -2 log L plus `hurdle` is lowest, if it is below that of the best so far.

        A contest within Monte Carlo error gets more draws, unless the choice is `provisional` and leaves
        that to `finish`. `order` ranks those that clear their hurdle, if not that sum.
        """
        before = self.best
        rivals = [run for run in dict.fromkeys([before, *runs]) if run is not None and run.fit is not None]

        def total(run: Run) -> float:
            return run.value + hurdle(run)

        while doubtful := [run for run in rivals if _may_recover(run)]:
            run, lead = min(doubtful, key=total), min((total(r) for r in rivals if not r.note), default=inf)
            if total(run) > lead + _DOUBT:
                break
            self._refit(run, 4 * run.fit.settings.draws)  # type: ignore[operator, union-attr]
        if not (sound := [run for run in rivals if not run.note]):
            return None

        def leader() -> Run:
            passed = [
                r for r in sound if r is not before and (before not in sound or total(r) < total(before))
            ]
            return min(passed, key=order or total) if passed else sound[0]

        if self.settings.method == "is" and not provisional:
            self._settle(sound, leader, hurdle)
        if (winner := leader()) is before:
            return None
        self.accept(winner)
        return winner

    def finish(self, hurdle: Hurdle) -> None:
        """Fit the leader in full, and let all runs contest it, until the winner is a full fit."""
        while (best := self.best) is not None:
            if best.rough:
                self._refit(best, inf)
            if best.note:
                self.best = None
            if self.choose(self.runs, hurdle) is None:
                return

    def _refit(self, run: Run, draws: float) -> None:
        """From its own estimates. Past the most draws of a rough fit, in full."""
        assert run.fit is not None
        rough = draws <= _MOST_RANKING_DRAWS
        settings = replace(self.settings, tol=None, draws=int(draws)) if rough else self.settings
        again = run.trial._replace(starts=[run.fit.params.to_dict()], warm=True)
        self._record(run, self._best_of([again], settings)[0], rough)

    def _settle(self, runs: list[Run], leader: Callable[[], Run], hurdle: Hurdle) -> None:
        """More draws for the runs that are within Monte Carlo error of the leader."""
        named = {str(run.number): run for run in runs}

        def contests(found: Mapping[str, Deviance]) -> list[Contest]:
            for label, run in named.items():
                run.deviance = found[label]
            first = leader()
            others = (run for run in runs if run is not first)
            return [
                Contest(str(run.number), str(first.number), hurdle(first) - hurdle(run)) for run in others
            ]

        fits: dict[str, Any] = {label: run.fit for label, run in named.items()}
        found: dict[str, Any] = {label: run.deviance for label, run in named.items()}
        found = settle(fits, found, contests, *self.fitter.where)
        for first, second, _ in (contest for contest in contests(found) if contest.is_open(found)):
            self.notes.append(f"Models {first} and {second} were too close to call, even with more draws.")


def _may_recover(run: Run) -> bool:
    """With few draws, a stalled climb says nothing against a model."""
    return run.rough and run.fit is not None and not run.fit.converged and not run.fit.unidentified


def start_of(spec: Specification, given: Mapping[str, float]) -> np.ndarray:
    """The values in `given` of the model's free parameters, within their bounds."""
    free = [p for p in spec.parameters if not p.fixed and p.name in given]
    return spec.values({p.name: min(max(given[p.name], p.lower), p.upper) for p in free})
