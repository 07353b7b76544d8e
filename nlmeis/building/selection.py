"""What a search found."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log
from numbers import Real
from os import PathLike
from pathlib import Path
from textwrap import fill
from typing import Any

import pandas as pd

from ..analysis.fitted import Fitted
from ..analysis.labels import Labels, Texts
from ..analysis.reporting import files, page, report
from ..arguments import flag, one_of, positive
from ..errors import DataError, Interrupted, ModelError
from ..estimation.estimate import Estimate
from ..model.printing import equations
from ..results.record import Entry, run_record
from ..results.summary import Summary
from ..writing import write_whole
from .effects import columns_in
from .keeping import Fitter
from .search import Search

CAVEAT = (
    "The same data chose this model, so its intervals are too narrow, its p-values too small, and its "
    "selected effects tend to be too large."
)


def penalty_of(criterion: Any, observations: int) -> tuple[float, str]:
    """What each parameter adds to -2 log L, and the criterion in words."""
    if isinstance(criterion, Real):
        return positive("criterion", criterion), f"-2 log L + {criterion:g} for each parameter"
    one_of("criterion", criterion, ("bic", "aic"))
    penalty = log(observations) if criterion == "bic" else 2.0
    return penalty, f"{criterion.upper()}, which is -2 log L + {penalty:.3g} for each parameter"


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The result of `fit.select_covariates` or `nl.select_model`.

    Attributes
    ----------
    best : Fit
        The model that was chosen.
    selected : list of (parameter, covariate)
        The relations that the search gave it.
    runs : DataFrame
        The run record, with a row for each model tried, and another if a later step came back to it.
        `accepted` marks the chosen model and its ancestors.
    fits : int
        How many fits that took. Some models have several starts, or a rough fit before an exact one.

    Examples
    --------
    >>> selection = fit.select_covariates({"v": ["WT"]})
    >>> text = selection.summary()
    >>> selection.report("selection.html")
    """

    best: Any
    selected: list[tuple[str, str]]
    runs: pd.DataFrame
    fits: int
    _lines: list[str]  # what a summary and a report begin with
    _kept: dict[str, Estimate]

    def summary(self) -> Summary:
        """The steps that lead to the chosen model, and that model with its estimates.

        Returns
        -------
        str
        """
        columns = ["change", "parameters", "-2 log L", "drop", "criterion"]
        steps = self.runs.loc[self.runs["accepted"], columns]
        with pd.option_context("display.max_colwidth", None):
            path = steps.to_string(float_format="{:.2f}".format, na_rep="", index_names=False)
        lines = "\n".join(fill(line, 100) for line in self._lines)
        return Summary("\n\n".join([lines, path, equations(self.best.spec), self.best.summary()]))

    def __repr__(self) -> str:
        return str(self.summary())

    def report(
        self,
        path: str | PathLike,
        overwrite: bool = False,
        title: str | None = None,
        progress: bool = True,
        *,
        uncertainty: Any = None,
        labels: Texts = None,
        units: Texts = None,
    ) -> None:
        """The final fit's `report`, with the run record and the covariates' effects.

        Parameters
        ----------
        path, overwrite, title, progress, uncertainty, labels, units
            As in `Fit.report`.
        """
        path = Path(path).expanduser()
        files.refuse_existing([] if flag("overwrite", overwrite) else [path], "overwrite=True")
        record = self.runs.assign(
            **{
                name: self.runs[name].map("{:.2f}".format, "ignore")
                for name in ("-2 log L", "ofv", "criterion")
            }
        )
        lines = [page.paragraph(line, line == CAVEAT) for line in self._lines]
        sections = [("Selection", "\n".join([*lines, page.table_html(record.fillna({"parent": ""}))]))]
        if columns_in(self.best.spec.roots()):
            try:
                effects = page.picture_html(
                    self.best.plot_covariates(labels=labels, units=units), "Covariate effects"
                )
            except (DataError, ModelError) as error:
                effects = page.paragraph(f"Not available. {error}", failed=True)
            sections.append(("Covariate effects", effects))
        fitted = Fitted(self.best)
        texts = Labels(labels, units, fitted.design.events.names)
        sections += report.sections(self.best, fitted, progress, texts)
        write_whole({path: page.page(self.best, title or path.stem, sections, uncertainty, texts).encode()})


class SearchInterrupted(Interrupted):
    """`selection` is the search so far, ready for `resume=`; None if no model had been accepted."""

    def __init__(self, selection: Selection | None) -> None:
        super().__init__(None if selection is None else selection.best.params)
        self.selection = selection

    def __str__(self) -> str:
        return (
            "The search was stopped. To go on, repeat the call with the same folder in resume=, or with this "
            "error's .selection there."
        )


def fitter_for(resume: Any, threads: int | None, client: Any, progress: bool) -> Fitter:
    if not isinstance(resume, str | PathLike | Selection | None):
        raise ModelError(f"resume takes a folder or an earlier selection, not a {type(resume).__name__}.")
    folder = Path(resume).expanduser() if isinstance(resume, str | PathLike) else None
    return Fitter(folder, resume._kept if isinstance(resume, Selection) else {}, threads, client, progress)


def conducted(
    search: Search,
    steps: Callable[[], None],
    kind: Any,
    criterion: Any,
    rule: str | None,
    relations: Callable[[Any], Any],
) -> Selection:
    """Take the `steps` of a search. `kind` is the class of a fit, and `relations` reads them off a key."""

    def selection(*notes: str) -> Selection:
        assert search.best is not None and search.best.fit is not None
        fit = search.best.fit
        entries: dict[Any, Entry] = {
            run.number: Entry(
                run.parent and run.parent.number, run.trial.change, run.size, run.fit, run.deviance, run.note
            )
            for run in search.runs
        }
        penalty, words = penalty_of(criterion, fit.nobs)
        runs, path = run_record(entries, penalty), search.best.path
        runs = runs.join(
            pd.DataFrame([run.remarks | {"accepted": run in path} for run in search.runs], runs.index)
        )
        runs = runs[[*runs.columns.drop(["accepted", "note"]), "accepted", "note"]]
        best = kind(fit.spec, fit.data.copy(), fit.settings, fit.estimate, *search.fitter.where)
        pairs = sorted(relation.pair for relation in relations(search.best.trial.key))
        models = search.seen.values()  # one that a search came back to has several rows
        failed, named = sum(bool(run.note) for run in models), [f"{x} on {name}" for name, x in pairs]
        lines = [
            f"Model {search.best.number} was chosen among {len(models)}, by {rule or words}.",
            f"Covariates selected: {', '.join(named) or 'none'}.",
            *[f"{failed} of the models failed or were not identified; the run record says why."]
            * bool(failed),
            *dict.fromkeys(search.notes),
            *notes,
            CAVEAT,
        ]
        return Selection(best, pairs, runs, search.fitter.count, lines, search.fitter.kept)

    try:
        steps()
    except KeyboardInterrupt:
        raise SearchInterrupted(
            selection("The search was stopped before its end.") if search.best else None
        ) from None
    if search.best is None:
        reasons = list(dict.fromkeys(run.note for run in search.runs))
        raise ModelError(f"None of the {len(search.runs)} models can be used. {' '.join(reasons[:3])}")
    return selection()
