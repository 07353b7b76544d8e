"""The exposures of the very subjects in a simulated table, whose doses a rule may have set."""

from typing import Any

import numpy as np
import pandas as pd

from ..analysis.inferring.uncertainty import is_uncertain
from ..analysis.predicting.trials import Trial
from ..binding.design import Design
from ..data import cells
from ..errors import DataError, ModelError
from ..model.distributions import TimeToEvent
from ..simulation.predictor import People, row_predictor
from ..simulation.shown import headers
from .exposures import Exposures

_AGREES = 1e-3  # far above any solver's error, and far below the uncertainty of parameters


def _column(design: Design, name: str) -> np.ndarray:
    (header,) = headers(design, [name])
    if header not in design.events.frame:
        raise DataError(f"simulated=True takes a result of simulate, but the table has no column {header}.")
    return cells.numbers(design.events.frame[header])[0]


def _people(design: Design, values: np.ndarray) -> People:
    spec, events = design.spec, design.events
    effects = design.effects_from({effect: _column(design, f"eta_{effect.name}") for effect in spec.effects})
    classes = np.ones(len(events.ids))
    if spec.subpopulation is not None:
        classes = _column(design, spec.subpopulation.value)[events.row[events.start[:-1]]]
    if not (np.isfinite(effects).all() and np.isin(classes, 1 + np.arange(design.classes)).all()):
        raise DataError(
            "simulated=True needs the effects and the class on every row, as simulate wrote them."
        )
    return People(values, np.arange(len(effects)), effects[..., None], classes.astype(np.int64)[:, None])


def _check_predictions(design: Design, people: People, threads: int) -> None:
    """The table does not hold the parameters that it was simulated with, but its IPRED betrays them."""
    spec, events, predictor = design.spec, design.events, row_predictor(design, [])
    ours = predictor(*people, threads)[:, 0, 0]
    theirs = _column(design, "IPRED")[events.row[predictor.events]]
    # A simulation moves the rows of events, and remembers values of DV that it then censors.
    plain = ~spec.endpoints_of(TimeToEvent)[events.endpoint[predictor.events]] & np.isfinite(ours + theirs)
    if not plain.any() or any(node.op == "previous" for node in spec.nodes):
        raise ModelError(
            "simulated=True checks the table's IPRED, so it needs samples other than times to events, and a "
            "model without nl.previous."
        )
    if not np.allclose(ours[plain], theirs[plain], _AGREES, _AGREES * np.abs(theirs[plain]).mean()):
        raise DataError(
            "The table's IPRED is not this model's at these parameters and doses. Pass the params that it "
            "was simulated with. With uncertainty=, each replicate had its own."
        )


def simulated_exposure(
    trial: Trial, data: Any, window: Any, replicates: Any, output: Any, threshold: Any, uncertainty: Any
) -> pd.DataFrame:
    if replicates is not None or trial.given is not None or is_uncertain(uncertainty):
        raise ModelError(
            "simulated=True measures the table's subjects: drop replicates, given and uncertainty."
        )
    if not isinstance(data, pd.DataFrame) or "REPLICATE" not in data or data.empty:
        raise DataError("simulated=True takes the DataFrame that simulate returned, with its REPLICATE.")
    first = data[data["REPLICATE"] == data["REPLICATE"].iloc[0]]
    header = trial.fitted.design_for(first, [], "prediction", **trial.reading).events.names.get("ID")
    keys = ["REPLICATE"] if header is None else [header, "REPLICATE"]
    number, header = data.groupby(keys, sort=False, dropna=False).ngroup().to_numpy(), header or "ID"
    table = data.drop(columns="REPLICATE")
    table[header] = number  # replicates reuse their IDs
    exposures = Exposures(trial, table, window, output, threshold)
    people = _people(exposures.design, trial.fitted.values)
    _check_predictions(exposures.design, people, trial.running.threads)
    found = exposures.table(exposures.of(people, trial.running.threads), False)
    rows = np.unique(number, return_index=True)[1][found.pop(header).to_numpy(np.int64)]
    return pd.concat([data[keys].iloc[rows].reset_index(drop=True), found], axis=1)
