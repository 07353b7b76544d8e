"""A search among models that the user lists."""

from collections.abc import Mapping
from math import inf
from typing import Any

from ..binding.counting import counted_as_in
from ..errors import ModelError
from ..model.specification import Specification
from ..results.record import difference
from ..results.sameness import require_same_data
from .search import Run, Search, Trial
from .selection import penalty_of


def specifications(models: Any) -> dict[Any, Specification]:
    named = dict(
        models
        if isinstance(models, Mapping)
        else enumerate(models, 1)
        if isinstance(models, list | tuple)
        else {}
    )
    if not named or not all(
        isinstance(getattr(model, "spec", None), Specification) for model in named.values()
    ):
        raise ModelError("models takes a list of nl.Model, or a dict of them by name.")
    return {label: model.spec for label, model in named.items()}


def rank(search: Search, specs: Mapping[Any, Specification], data: Any, criterion: Any) -> None:
    """Smaller models first. Each starts from the best that has a part of its parameters, if there is one."""
    specs = {label: counted_as_in(spec, data, search.settings.reading) for label, spec in specs.items()}
    penalty = 0.0
    for size in sorted({len(spec.free_names) for spec in specs.values()}):
        own = {label: spec for label, spec in specs.items() if len(spec.free_names) == size}
        parents = [_parent(search.runs, spec) for spec in own.values()]
        bar = min((r.value + penalty * (r.size - size) for r in search.runs if not r.note), default=inf)
        trials = [_trial(*named, data, parent) for named, parent in zip(own.items(), parents, strict=True)]
        for run in search.tried([trial._replace(bar=bar) for trial in trials], parents, rough=True):
            run.remarks["name"] = run.trial.key
            penalty = penalty if run.fit is None else penalty_of(criterion, run.fit.nobs)[0]
    require_same_data({str(run.trial.key): run.fit for run in search.runs if run.fit is not None})
    search.choose(search.runs, hurdle := lambda run: penalty * run.size, provisional=True)
    search.finish(hurdle)


def _parent(runs: list[Run], spec: Specification) -> Run | None:
    """A parameter is shared if its name, start and bounds are, since a name alone may mean two things."""
    inside = [run for run in runs if not run.note and set(run.trial.spec.parameters) <= set(spec.parameters)]
    return min(inside, key=lambda run: run.value, default=None)


def _trial(label: Any, spec: Specification, data: Any, parent: Run | None) -> Trial:
    if parent is None or parent.fit is None:
        return Trial(label, "start", spec, data, [{}], warm=False)
    start = parent.fit.params.drop(parent.fit.at_bound).to_dict()
    # A lag or another state brings maxima that the parent has not chosen among.
    warm = [list(map(sorted, own.dosing_rules())) for own in (spec, parent.trial.spec)]
    return Trial(label, difference(parent.trial.spec, spec), spec, data, [start], warm[0] == warm[1], True)
