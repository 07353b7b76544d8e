"""Forward and backward steps over covariate relations."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import copysign, exp, isfinite, nan

from ..errors import ModelError
from ..results.record import faults
from ..results.results import Results
from .relations import Relation, with_relations
from .scores import PROMISING
from .screening import relation_table
from .search import Run, Search, Trial

_BATCH = 4  # of the best-scored relations are fitted before any is accepted
_PREFERENCE = 2.0  # in -2 log L, for the form that was tested: less is no evidence for another


def critical(alpha: float, df: int) -> float:
    from scipy.special import chdtri

    return float(chdtri(df, alpha))


def _log_pvalue(drop: float, df: int) -> float:
    """Past the range of floats it goes on falling, so that strong relations keep their order."""
    from scipy.stats import chi2

    return max(float(chi2.logsf(drop, df)), -drop / 2 if drop > 1000 else -1e300)


def _faults(trial: Trial, fit: Results) -> str:
    """Only the coefficients must be identified, since a covariate may leave an effect idle."""
    return faults(fit, set(trial.spec.names) - {name for relation in trial.key for name in relation.names})


@dataclass(frozen=True)
class Stepwise:
    """A run's key is the set of relations that it adds to `base`."""

    search: Search
    base: Results
    candidates: list[list[Relation]]
    forced: list[list[Relation]]

    def run(self, forward: float, backward: float | None) -> None:
        base, search = self.base, self.search
        search.judge = _faults
        search.adopt(Trial(frozenset(), "start", base.spec, base.data, []), base)
        if self.forced:
            relations = [own[0] for own in self.forced]
            (run,) = self._tried([(f"force {', '.join(map(str, relations))}", relations, True)])
            if run.note:
                raise ModelError(f"The model with the forced relations cannot be used. {run.note}")
            search.accept(run)
            for own in self.forced:
                self._reshape(own)
        while self._forward(forward):
            pass
        while backward is not None and self._backward(backward):
            pass

    @property
    def _best(self) -> Run:
        assert self.search.best is not None
        return self.search.best

    @property
    def _present(self) -> list[Relation]:
        return sorted(self._best.trial.key, key=lambda relation: relation.pair)

    def _tried(self, edits: Iterable[tuple[str, list[Relation], bool]]) -> list[Run]:
        """Each edit has its name, the relations that it leaves, and whether it only adds some."""
        parent, present = self._best, set(self._present)
        assert parent.fit is not None
        trials = []
        for change, relations, nests in edits:
            fresh = [name for relation in set(relations) - present for name in relation.names]
            start = parent.fit.params.drop(fresh, errors="ignore").to_dict()
            spec = with_relations(self.base.spec, relations)
            trials.append(Trial(frozenset(relations), change, spec, parent.trial.data, [start], True, nests))
        return self.search.tried(trials, parent, rough=False)

    def _tested(self, runs: list[Run], alpha: float) -> Run | None:
        """The smallest p-value enters, and the largest leaves."""
        parent = self._best

        def hurdle(run: Run) -> float:
            extra = run.size - parent.size
            return copysign(critical(alpha, abs(extra)), extra) if extra else 0.0

        def log_pvalue(run: Run) -> float:
            extra = run.size - parent.size
            return _log_pvalue(copysign(1, extra) * (parent.value - run.value), abs(extra))

        winner = self.search.choose(
            runs, hurdle, lambda run: copysign(1, run.size - parent.size) * log_pvalue(run)
        )
        for run in runs:
            run.remarks["pvalue"] = exp(log_pvalue(run)) if isfinite(run.value) else nan
        return winner

    def _forward(self, alpha: float) -> bool:
        present, fit = self._present, self._best.fit
        assert fit is not None
        left = {own[0]: own for own in self.candidates if own[0].pair not in [r.pair for r in present]}
        extended = with_relations(self.base.spec, [*present, *(relation.scored for relation in left)])
        table = relation_table(
            fit, extended, list(left), self.search.settings.seed, *self.search.fitter.where
        )
        promise = {
            relation: drop / critical(alpha, df) if df else 0.0
            for relation, drop, df in zip(left, table["drop"], table["df"], strict=True)
        }
        # Too few subjects for a score leave it NaN, and then a fit must tell.
        ranked = sorted((x for x in left if not promise[x] < PROMISING), key=lambda x: -promise[x])
        for batch in (ranked[first : first + _BATCH] for first in range(0, len(ranked), _BATCH)):
            runs = self._tried((f"add {relation}", [*present, relation], True) for relation in batch)
            if winner := self._tested(runs, alpha):
                self._reshape(left[batch[runs.index(winner)]])
                return True
        return False

    def _reshape(self, forms: list[Relation]) -> None:
        """Only the first form is tested, so that the test keeps its level. The others then compete."""
        others = [relation for relation in self._present if relation not in forms]
        runs = self._tried((f"change to {relation}", [*others, relation], False) for relation in forms[1:])
        self.search.choose(runs, lambda run: _PREFERENCE * (run in runs))

    def _backward(self, alpha: float) -> bool:
        present, forced = self._present, [own[0].pair for own in self.forced]
        edits = [
            (f"drop {relation}", [other for other in present if other != relation], False)
            for relation in present
            if relation.pair not in forced
        ]
        return self._tested(self._tried(edits), alpha) is not None
