"""The table of a fit: one row for each scored observation."""

import numpy as np
import pandas as pd

from ...arguments import whole_number
from ...errors import ModelError
from ...kernels.threads import without_blas_threads
from ...simulation.limits import MAX_REPLICATES
from ...simulation.predict import on_rows
from ...simulation.predictor import Predictor
from ..fitted import Fitted
from ..predicting.predictions import Individuals
from .npde import npde
from .residuals import residuals


def diagnostics(fitted: Fitted, replicates: int, seed: int, progress: bool = True) -> dict[str, np.ndarray]:
    """The columns that every model has, at `fitted.scored`."""
    replicates = whole_number("replicates", replicates, 20, MAX_REPLICATES)
    seed, running = whole_number("seed", seed, -np.inf), fitted.running(progress=progress)
    with without_blas_threads():
        columns = residuals(fitted) | npde(fitted, replicates, seed, running)
    if fitted.design.events.dose.any():
        columns["TAD"] = fitted.time_after_dose[fitted.scored]
    return columns


def table(fitted: Fitted, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """The data's rows with `columns`, and the outputs at the conditional modes."""
    outputs = fitted.spec.outputs
    for name in columns.keys() & outputs.keys():
        raise ModelError(f"Two columns would be named {name!r}. Rename the output.")
    if outputs:
        design = fitted.design_for(None, list(outputs.values()))
        predictor = Predictor(design, [list(outputs.values())], np.where(design.events.scored, 0, -1))
        # Outputs that read the time or the doses can put this design's events in another order.
        by_row = np.empty((len(design.events.frame), len(outputs)))
        by_row[design.events.row[predictor.events]] = Individuals(fitted, predictor).at_modes()
        columns = columns | dict(zip(outputs, by_row[fitted.design.events.row[fitted.scored]].T, strict=True))
    return on_rows(fitted.design, fitted.scored, columns)
