"""The bootstrap: fits of subjects, or of whole sites, drawn with replacement, within strata."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...arguments import probability, whole_number
from ...binding.design import Design
from ...data import cells
from ...data.names import fold, standard_name, suggestion
from ...errors import DataError, ModelError
from ...estimation.parallel.cluster import gathered
from ...kernels.runner import ranges
from ...model.editing import replaced
from ...model.expression import Expr
from ...model.specification import Specification
from ...results.results import Results
from ...results.summary import estimates_table
from ...sampling.checks import seeded
from ...sampling.streams import stream
from ...simulation.limits import MAX_REPLICATES
from .refitting import at_precision, printed, refit

_NEW_ID, _NEW_SITE = "bootstrap subject", "bootstrap site"


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The result of `fit.bootstrap`. Each table has a row for each replicate.

    Attributes
    ----------
    params : Series
        Of the original fit.
    estimates : DataFrame
        NaN where the fit failed, or did not identify the parameter.
    at_bound : DataFrame
    failures : Series
        Why, for the replicates that failed.
    counts : DataFrame
        How often each subject was drawn, or each site if the model has a level.

    Examples
    --------
    >>> bootstrap = fit.bootstrap(replicates=10)
    >>> covariance, quartiles = bootstrap.cov_params(), bootstrap.conf_int(alpha=0.5)
    """

    params: pd.Series
    estimates: pd.DataFrame
    at_bound: pd.DataFrame
    failures: pd.Series
    counts: pd.DataFrame

    @property
    def bse(self) -> pd.Series:
        """The sds of the estimates."""
        return self.estimates.std().reindex(self.params.index)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates.

        Returns
        -------
        DataFrame
        """
        return self.estimates.cov().reindex(index=self.params.index, columns=self.params.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals.

        Parameters
        ----------
        alpha : float
            They cover 1 - alpha.

        Returns
        -------
        DataFrame
            The limits, in columns 0 and 1; NaN where there are too few estimates to reach them.
        """
        probability("alpha", alpha)
        # The k-th of n values stands at k / (n + 1). The usual rule gives intervals that are too short.
        limits = {
            name: np.quantile(values.dropna(), [alpha / 2, 1 - alpha / 2], method="weibull")
            for name, values in self.estimates.items()
            if (values.count() + 1) * alpha / 2 > 1 - 1e-9
        }
        return pd.DataFrame(limits, [0, 1], self.params.index, float).T

    def __repr__(self) -> str:
        table = estimates_table(self.params, self.bse, self.conf_int())
        missing = self.estimates.isna().sum() - len(self.failures)
        for label, numbers in (("at a bound", self.at_bound.sum()), ("not identified", missing)):
            if numbers.any():
                table[label] = numbers[numbers > 0].astype(str)
        title = f"Bootstrap: {len(self.estimates):,} replicates, {len(self.failures):,} failed and left out"
        notes = [f"Replicate {k}: {why}" for k, why in self.failures.head(3).items()]
        if (table["std err"].notna() & table["2.5%"].isna()).any():
            notes.append("A 95% interval needs 39 estimates.")
        return printed(title, table, *notes)


class _Units(NamedTuple):
    """What is drawn: subjects, or else their sites. Their order does not depend on the table's."""

    ids: pd.Index
    rows: np.ndarray  # unit i has the table's rows[start[i] : start[i + 1]]
    start: np.ndarray
    strata: list[np.ndarray]
    subjects: pd.Index  # the ID on each of `rows`

    def drawn(self, key: int) -> np.ndarray:
        generator = np.random.default_rng(key)
        return np.concatenate([generator.choice(members, len(members)) for members in self.strata])


def bootstrap(
    fit: Results, replicates: int, strata: Any, seed: int, threads: int | None, client: Any, progress: bool
) -> Bootstrap:
    replicates = whole_number("replicates", replicates, most=MAX_REPLICATES)
    units = _units(
        fit, [] if strata is None else list(strata) if pd.api.types.is_list_like(strata) else [strata]
    )
    index = pd.RangeIndex(1, replicates + 1, name="replicate")
    keys = [stream(seeded(seed, "bootstrap"), number) for number in index]
    label = "bootstrap" if progress else None
    found = gathered(partial(_replicate, fit, units), keys, client, threads, label)
    values, at_bound, failures = zip(*found, strict=True)
    names = fit.spec.free_names
    estimates = pd.DataFrame(list(values), index, names, float)
    # A warm start would hold these still, and make them look well known.
    estimates[fit.unidentified] = np.nan
    counts = [np.bincount(units.drawn(key), minlength=len(units.ids)).astype(np.int16) for key in keys]
    return Bootstrap(
        fit.params,
        estimates,
        pd.DataFrame([[name in own for name in names] for own in at_bound], index, names),
        pd.Series(failures, index, object).dropna(),
        pd.DataFrame(np.array(counts), index, units.ids),
    )


def _units(fit: Results, strata: list[Hashable]) -> _Units:
    design = Design(fit.spec, fit.data, needs_dv=True, **fit.settings.reading)
    events = design.events
    if {fold(name) for name in events.columns} & {"ID", fold(events.names.get("ID", "ID"))}:
        raise ModelError(
            "The model uses ID, which the bootstrap renumbers. Use a copy of that column instead."
        )
    order = np.argsort(events.keys)
    order, place = order[fit.has_data[order]], np.full(len(order), -1)
    place[order] = np.arange(len(order))
    rows, first = np.unique(events.row, return_index=True)
    owner, ids = place[design.subject[first]], events.ids[order].rename("ID")
    rows, owner, unit = rows[owner >= 0], owner[owner >= 0], "subject"
    by_subject = np.argsort(owner, kind="stable")
    rows, owner, subjects = rows[by_subject], owner[by_subject], ids[owner[by_subject]]
    if sites := design.sites:
        present, owner = np.unique(sites.of_subject[order][owner], return_inverse=True)
        ids, unit = sites.labels[present], str(fit.spec.level)
    labels = np.zeros((len(ids), len(strata)), np.int64)
    for k, name in enumerate(strata):
        if name not in list(fit.data.columns):
            raise DataError(f"There is no column {name!r} to stratify by.{suggestion(name, [*fit.data])}")
        codes, texts = cells.distinct(fit.data[name].iloc[rows])
        codes = np.argsort(np.argsort(texts))[codes] - 1  # -1 for a gap, which other rows fill
        labels[:, k] = pd.Series(codes).groupby(owner).max()
        for at in np.flatnonzero((codes >= 0) & (codes != labels[owner, k])):
            raise DataError(
                f"Subject {subjects[at]}, row {rows[at] + 1}: column {name} changes within the {unit}, so "
                "it cannot set a stratum."
            )
    stratum = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    members = np.split(np.argsort(stratum, kind="stable"), np.cumsum(np.bincount(stratum))[:-1])
    if len(members) == len(ids):
        raise DataError(f"Each {unit} is alone in its stratum, so every replicate would be the same.")
    order = np.argsort(owner, kind="stable")
    return _Units(ids, rows[order], np.append(0, np.bincount(owner).cumsum()), members, subjects[order])


def _with_new_sites(spec: Specification) -> Specification:
    """A site that is drawn twice is two sites. Its own column stays, since the model may read it too."""
    moved = {
        f"eta_{e.name}": Expr("effect", value=e._replace(level=_NEW_SITE)) for e in spec.effects if e.level
    }
    return replaced(spec, moved) if moved else spec


def _replicate(fit: Results, units: _Units, key: int) -> tuple[dict[str, float], list[str], str | None]:
    drawn = units.drawn(key)
    sizes = np.diff(units.start)[drawn]
    places, copy = ranges(units.start[drawn], sizes), np.repeat(np.arange(len(drawn)), sizes)
    new_ids, pairs = pd.MultiIndex.from_arrays([copy, units.subjects[places]]).factorize()
    data = fit.data.iloc[units.rows[places]].assign(**{_NEW_ID: new_ids, _NEW_SITE: copy})
    columns = {
        role: name for role, name in (fit.settings.columns or {}).items() if standard_name(role) != "ID"
    }
    proposal = fit.settings.proposal
    if isinstance(proposal, dict):
        proposal = {new: proposal[old] for new, (_, old) in enumerate(pairs) if old in proposal}
    # Only the estimates are kept. An error of a tenth of their spread widens it by half a percent.
    settings = at_precision(fit, max(1.0, 0.01 * len(pairs) ** 0.5), seed=key, slack=5.0)
    # The fit has settled what the table means, so a resample that lacks a rare level is not ambiguous.
    settings = replace(settings, columns=columns | {"ID": _NEW_ID}, proposal=proposal, strict=False)
    try:
        found = refit(
            _with_new_sites(fit.spec),
            data,
            settings,
            fit.estimate.values,
            fit.spec.values(),
            earlier=fit.estimate,
        )
    except (DataError, ModelError) as error:
        return {}, [], str(error)
    if not found.converged:
        return {}, [], " ".join(found.estimate.problems)
    return found.params.drop(found.unidentified).to_dict(), found.at_bound, None
