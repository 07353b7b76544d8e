"""Whether fits saw the same data, whatever the order of the rows and the columns that they did not use."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from ..binding.design import Design
from ..errors import DataError
from ..estimation.estimate import Problem
from ..estimation.settings import Settings
from ..model.distributions import Count, LogDensity, TimeToEvent
from .results import Results

_MEANINGS = "covariates", "ties", "gaps", "limit"  # the options whose effects no record below shows


def require_same_data(fits: Mapping[str, Results]) -> None:
    """Two fits must agree on every observation, and on each dose, time and covariate that both use."""
    seen: dict[str, dict[str, pd.DataFrame]] = {}
    for label, fit in fits.items():  # among many fits, most read the table alike
        own = _records(fit)
        if not any(
            own.keys() == x.keys() and all(own[kind].equals(x[kind]) for kind in x) for x in seen.values()
        ):
            seen[label] = own
    for (first, ours), (second, theirs) in combinations(seen.items(), 2):
        for kind in (kind for kind in ours if kind in theirs):
            if difference := _difference(ours[kind], theirs[kind], kind):
                raise DataError(
                    f"The fits {first!r} and {second!r} are of different data, or count them differently, so "
                    f"their likelihoods cannot be compared: {difference}."
                )


def require_same_reading(full: Results, reduced: Results) -> None:
    """Table options that change the reduced model's likelihood would take it out of the full one."""
    ours, theirs = full.settings.reading, reduced.settings.reading
    apart = {name: ours[name] for name in _MEANINGS if ours[name] != theirs[name]}
    if not apart:
        return
    first, second = (
        Problem(reduced.spec, reduced.data, reduced.estimate.values, settings, reduced.threads).loglike().llf
        for settings in (Settings(draws=256, **theirs), Settings(draws=256, **theirs | apart))
    )
    if abs(first - second) > 1e-6:
        options = ", ".join(f"{name}={theirs[name]!r}" for name in apart)
        raise DataError(f"The fits read the table differently. Fit the full model with {options} too.")


def _records(fit: Results) -> dict[str, pd.DataFrame]:
    spec = fit.spec
    design = Design(spec, fit.data, needs_dv=True, **fit.settings.reading)
    events, ops = design.events, {node.op for node in spec.nodes}
    dosed = bool(spec.states or ops & {"time_after_dose", "last_dose"})
    shared = {"ID": np.array(events.keys, object)[design.subject], "row": events.row + 1}
    if dosed or "time" in ops or spec.endpoints_of(TimeToEvent).any():
        shared["TIME"] = events.time
    observed = {"DV": events.dv, "CENS": events.cens, "LIMIT": events.limit}
    if spec.endpoints_of(TimeToEvent).any():
        observed["the start of risk"] = events.entry
        observed["the clock"] = np.full(len(events.time), fit.settings.clock)
    if None not in spec.observed:
        observed[f"endpoint ({spec.by})"] = np.array(list(map(str, spec.observed)), object)[events.endpoint]
    for name, values in events.columns.items():
        # A column that one model only compares with text is text there, and a number in the other.
        observed[f"column {name}" + " (as text)" * (values.dtype.kind != "f")] = values[events.row]
    if not spec.endpoints_of(LogDensity).any():
        # A density changes with the unit of DV or TIME, and a probability does not.
        survived = spec.endpoints_of(TimeToEvent)[events.endpoint] & (events.dv != 1)
        density = ~spec.endpoints_of(Count)[events.endpoint] & ~survived & (events.cens == 0)
        observed["the likelihood"] = np.where(density, "a density", "a probability")
    records = {"observations": pd.DataFrame(shared | observed)[events.scored]}
    if dosed:
        doses: dict[str, np.ndarray] = {
            "AMT": events.amount,
            "RATE": events.rate,
            "the duration": events.duration,
        }
        doses |= {"SS": events.steady, "II": events.interval * (events.steady > 0)}
        doses |= {f"CMT (among {spec.states})": events.state}
        records["doses"] = pd.DataFrame(shared | doses)[events.dose]
    return records


def _difference(first: pd.DataFrame, second: pd.DataFrame, kind: str) -> str | None:
    counts = pd.concat([first["ID"].value_counts(), second["ID"].value_counts()], axis=1).fillna(0)
    for subject, (ours, theirs) in counts[counts.iloc[:, 0] != counts.iloc[:, 1]].iterrows():
        return f"subject {subject} has {ours:.0f} {kind} in one and {theirs:.0f} in the other"
    names = [name for name in first if name in second and name != "row"]
    first, second = first.sort_values(names), second.sort_values(names)
    for name in names:
        a, b = first[name].to_numpy(), second[name].to_numpy()
        # A table that went through a text file may have lost its last digits.
        same = np.isclose(a, b, rtol=1e-12, atol=0, equal_nan=True) if a.dtype.kind == "f" else a == b
        for at in np.flatnonzero(~same):
            return (
                f"for subject {first['ID'].iloc[at]}, {name} is {a[at]} in row {first['row'].iloc[at]} of "
                f"one and {b[at]} in row {second['row'].iloc[at]} of the other"
            )
    return None
