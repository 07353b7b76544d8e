"""A descent on a criterion over pharmacokinetic structures, one kind of change at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any

from ..analysis.fitted import Fitted
from ..kernels.threads import thread_count
from ..results.record import faults
from ..results.results import Results
from . import kinetics, variability
from .covariates import Covariate, described
from .dosing import Doses, first_guesses
from .search import Run, Search, Trial
from .selection import penalty_of
from .space import Space
from .stand import Move, Stand, Values, completed
from .structure import CHAINS, FIRST_CHAIN, PARAMETERS, Structure

Stage = Callable[[Stand], Iterable[Move]]

_LEAST_SD, _LEAST_ERROR = 0.1, 0.02  # that a start has, since derivatives vanish with them
_NEAR_MISS = 0.5  # penalties, by which a change may have lost and still be tried again later
_RIVAL = 0.8  # of the best promise: a score cannot rank the moves that reach it
_CLEAR_SATURATION = 4  # penalties. A lower score may come from any other flaw of the model
# Under wrong kinetics, correlations and occasions would make up for them, and slow every later fit.
_KINETICS: list[Stage] = [
    kinetics.more_compartments,
    kinetics.fewer_compartments,
    kinetics.absorptions,
    variability.effects,
    variability.weak_parts,
    kinetics.chains,
    partial(kinetics.saturable_elimination, least=_CLEAR_SATURATION),
    kinetics.linear_elimination,
]
_STRUCTURAL: list[Stage] = [kinetics.errors, variability.occasions, variability.correlations, *_KINETICS]
# A compartment that made up for a flaw which is mended by now can still have small standard errors.
_LAST: list[Stage] = [kinetics.saturable_elimination, partial(kinetics.fewer_compartments, times=inf)]


class Descent:
    """A run's key is its structure."""

    def __init__(self, search: Search, space: Space, doses: Doses, criterion: Any) -> None:
        self._search, self._space, self._doses, self._criterion = search, space, doses, criterion
        self._covariates: list[Covariate] = []
        self._settled: dict[Stage, Run] = {}  # the model that each stage last found no change of
        self._lost: dict[tuple, float] = {}  # by how many penalties each kind of change fell short

    def run(self, covariates: list[str]) -> None:
        self._search.judge = _faults
        self._start()
        if self._current.fit is None:
            return
        fitted = Fitted(self._current.fit)
        self._covariates = [described(fitted, name) for name in covariates]
        if self._space.occasion is not None:
            fitted.covariate(self._space.occasion)
        self._descend(_KINETICS)
        self._descend(_STRUCTURAL)
        explaining: list[Stage] = [variability.sizes, variability.relations] if covariates else []
        self._descend(explaining)
        if _of(self._current).relations:  # they can overturn any earlier verdict
            self._lost.clear()
        self._descend([*explaining, *_STRUCTURAL, *_LAST])
        self._descend([kinetics.simpler_errors])
        while self._simplify_rivals():
            self._descend([variability.correlations])  # a smaller block costs less to join
        self._search.finish(self._hurdle)

    def _start(self) -> None:
        """From the simplest model of each route."""
        space, search, trials = self._space, self._search, []
        routes = {absorption != "intravenous": absorption for absorption in reversed(space.absorption)}
        reading, threads = search.settings.reading, thread_count(search.fitter.threads)
        for absorbed, absorption in sorted(routes.items()):
            self._guesses = first_guesses(self._doses.frame, absorbed, reading, threads)
            choices = space.lag[0], space.compartments[0], space.elimination[0], space.error[0]
            first = Structure(
                absorption, *choices, self._doses.two_routes, FIRST_CHAIN * (absorption in CHAINS)
            )
            first = first.changed(effects=space.effects - {"lag"})
            trials.append(self._trial(Move(str(first), first, warm=False), self._guesses.values))
        self._penalty = penalty_of(self._criterion, self._guesses.observations)[0]
        runs = self._with_repairs(search.tried(trials, None, rough=True))
        search.choose(runs, self._hurdle, provisional=True)
        self._first = min(runs, key=self._total)  # even if it is not identified, it can lead to one that is
        self._remember(runs, None)

    def _descend(self, stages: Sequence[Stage]) -> None:
        """Until no change of any kind helps. No structure is tried twice, so that ends."""
        while any(self._settled.get(stage) is not self._current for stage in stages):
            for stage in stages:
                while self._settled.get(stage) is not self._current:
                    self._settled[stage] = self._current
                    self._advance(stage)

    def _advance(self, stage: Stage) -> None:
        """The moves that promise most are fitted side by side, and then the next, until one wins.

        A structure that was tried lost to a model that is no better than the present one.
        """
        before, at = self._current, self._stand(self._current)
        moves = list({move.structure: move for move in stage(at)}.values())
        while self._current is before and (moves := [move for move in moves if self._is_open(at, move)]):
            most = max(move.promise for move in moves)
            least = min(_RIVAL * most, most - self._penalty / 2)
            trials = [self._trial(move, at.values) for move in moves if move.promise >= least]
            runs = self._with_repairs(self._search.tried(trials, before, rough=True))
            self._search.choose(runs, self._hurdle, provisional=True)
            self._remember(runs, before)

    def _simplify_rivals(self) -> bool:
        """Two changes may win together, though each loses alone. Whether any such pair was tried."""
        lead, found = self._total(self._current), dict[Structure, tuple[Trial, Run]]()
        for run in self._search.runs:
            if not run.note and self._total(run) < lead + self._penalty:
                for move in variability.weak_parts(at := self._stand(run)):
                    if self._total(run) - move.promise < lead:
                        found[move.structure] = self._trial(move, at.values), run
        runs = self._tried_from(found)
        self._search.choose(runs, self._hurdle, provisional=True)
        return bool(runs)

    def _tried_from(self, found: Mapping[Structure, tuple[Trial, Run]]) -> list[Run]:
        """Those that are new, each from a parent of its own."""
        pairs = [pair for structure, pair in found.items() if structure not in self._search.seen]
        return self._search.tried([trial for trial, _ in pairs], [run for _, run in pairs], rough=True)

    def _is_open(self, at: Stand, move: Move) -> bool:
        """A change that lost clearly is tried again only if it now promises to win."""
        lost = self._lost.get(_kind(at.structure, move.structure), 0.0)
        return move.structure not in self._search.seen and (lost < _NEAR_MISS or 0 < move.promise < inf)

    def _with_repairs(self, runs: list[Run]) -> list[Run]:
        """Also each model that could lead without what it has in vain, such as a new parameter's effect."""
        sound = [run for run in (self._search.best, *runs) if run is not None and not run.note]
        lead, found = min(map(self._total, sound), default=inf), dict[Structure, tuple[Trial, Run]]()
        for run in (run for run in runs if run.fit is not None and run.fit.bse.notna().any()):
            # A sound model keeps its parent's effects for now, since a wrong structure may hide them.
            at, kept = self._stand(run), frozenset() if run.note else _of(run.parent or run).effects
            for move in (*variability.pruned(at, kept), *(kinetics.simplified(at) if run.note else ())):
                trial = self._trial(move, at.values)
                if run.value + self._penalty * len(trial.spec.free_names) < lead:
                    found[move.structure] = trial, run
        repaired = self._tried_from(found)
        return runs + (repaired and self._with_repairs(repaired))

    def _remember(self, runs: list[Run], before: Run | None) -> None:
        """Other kinetics compete with the winner. Any other change can join it, if it beat its parent."""
        winner, now = self._current, _of(self._current)

        def behind(run: Run, leader: Run) -> float:
            return (self._total(run) - self._total(leader)) / self._penalty

        if before is not None and _of(before).kinetics != now.kinetics:
            self._lost = {kind: lost + behind(before, winner) for kind, lost in self._lost.items()}
        for run in runs:
            new = _of(run)
            leader = before if before is not None and new.kinetics == _of(before).kinetics else winner
            final = run.note or (new.absorption == now.absorption and new.transits != now.transits)
            self._lost[_kind(_of(before) if before else None, new)] = inf if final else behind(run, leader)
        if before is not None and before is not winner:
            self._lost[_kind(now, _of(before))] = behind(before, winner)

    @property
    def _current(self) -> Run:
        return self._search.best or self._first

    def _stand(self, run: Run) -> Stand:
        assert run.fit is not None
        return Stand(
            _of(run), run.fit, self._search, self._space, self._guesses, self._covariates, self._penalty
        )

    def _hurdle(self, run: Run) -> float:
        return self._penalty * run.size

    def _total(self, run: Run) -> float:
        return run.value + self._hurdle(run)

    def _trial(self, move: Move, parent: Values) -> Trial:
        """A start stays off the boundary, where a parameter that the change calls for could not come back."""
        values = completed(parent, self._guesses)
        values |= {name: max(value, _LEAST_SD) for name, value in values.items() if name.startswith("sd_")}
        values |= {name: 0.9 * value for name, value in values.items() if name.startswith("corr_")}
        values["prop"] = max(values["prop"], _LEAST_ERROR)
        values["add"] = max(values["add"], _LEAST_ERROR * self._guesses.levels[0])
        new, starts = move.structure, [values | dict(start) for start in move.starts]
        spec = new.specification(starts[0], self._space.occasion)
        trial = Trial(new, move.change, spec, self._doses.table_for(new), starts, move.warm)
        if (best := self._search.best) is None:
            return trial
        # It matters if it is a near miss, or could be one without its new parameters' effects.
        size = len(spec.free_names) - len(new.effects - set(_of(best).parameters)) - _NEAR_MISS
        return trial._replace(bar=self._total(best) - self._penalty * size)


def _of(run: Run) -> Structure:
    return run.trial.key


def _kind(old: Structure | None, new: Structure) -> tuple:
    """What makes a change the same one later: the new kinetics, or else what it adds and drops."""
    if old is None or old.kinetics != new.kinetics:
        return new.kinetics
    parts = ("effects", "correlated", "occasions", "relations")
    errors = (old.error, new.error) * (old.error != new.error)
    return *new.kinetics, *errors, *(getattr(old, part) ^ getattr(new, part) for part in parts)


def _faults(trial: Trial, fit: Results) -> str:
    """A volume of 0 or a rate without limit makes another model, in which the names mean something else."""
    loose = [name for name in fit.spec.names if name in PARAMETERS and not fit.bse[name] < fit.params[name]]
    return faults(fit) or f"Not identified: {', '.join(loose)} cannot be told from 0." * bool(loose)
