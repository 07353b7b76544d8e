"""The methods of a fit that measure exposures and choose doses, at its estimates."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..analysis.fitted import Fitted
from ..analysis.methods.diagnostics import Diagnostics
from ..analysis.predicting.trials import Trial
from .calls import ModelUses, Window
from .targets import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _AtEstimates(ModelUses):
    """Reads tables as the fit's was, and knows the fit's uncertainty."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def _trial(self, data: Any, params: Any, uncertainty: Any, seed: int = 0, **options: Any) -> Trial:
        return Trial.of(self._fitted, seed, **options)


class FitUses(Diagnostics):
    def exposure(
        self,
        data: Any = None,
        window: Window = (0, 12),
        replicates: int | None = None,
        seed: int = 0,
        **options: Any,
    ) -> pd.DataFrame:
        """`model.exposure` at the estimates.

        Parameters
        ----------
        data : DataFrame or path, optional
            By default the fitted table.
        window, replicates, seed, **options
            As in `Model.exposure`, which also takes `output`, `threshold`, `uncertainty` and `given`. With
            `given=fit.data` the exposures are the fitted subjects' own. `uncertainty=True` takes the fit's.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> own = fit.exposure(window=(0, 24), given=data)[["AUC", "CMAX"]]
        """
        return _AtEstimates(self._fitted).exposure(data, None, window, replicates, seed, **options)

    def attainment(
        self,
        data: Any,
        target: Target,
        window: Window = (0, 12),
        replicates: int | None = None,
        seed: int = 0,
        **options: Any,
    ) -> pd.DataFrame:
        """`model.attainment` at the estimates.

        Parameters
        ----------
        data, target, window, replicates, seed, **options
            As in `Model.attainment`. `uncertainty=True` gives an interval from the fit's.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> regimen = nl.regimen(400, every=12, ss=True)
        >>> table = fit.attainment(regimen, {"CMIN": (5, None), "CMAX": (None, 20)})
        """
        return _AtEstimates(self._fitted).attainment(data, target, None, window, replicates, seed, **options)

    def choose_dose(
        self,
        data: Any,
        amounts: Sequence[float],
        target: Target,
        window: Window = (0, 12),
        replicates: int = 4000,
        seed: int = 0,
        **options: Any,
    ) -> pd.DataFrame:
        """`model.choose_dose` at the estimates.

        Parameters
        ----------
        data, amounts, target, window, replicates, seed, **options
            As in `Model.choose_dose`.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> plan, patient = nl.regimen(300, every=12, ss=True), data[data["ID"] == 1]
        >>> choice = fit.choose_dose(plan, [200, 300, 400], {"CAVG": (10, 15)}, given=patient)
        """
        model = _AtEstimates(self._fitted)
        return model.choose_dose(data, amounts, target, None, window, replicates, seed, **options)

    def plot_regimens(
        self,
        data: Any,
        window: tuple[float, float] | None = None,
        replicates: int | None = None,
        seed: int = 0,
        **options: Any,
    ) -> "Figure":
        """`model.plot_regimens` at the estimates.

        Parameters
        ----------
        data, window, replicates, seed, **options
            As in `Model.plot_regimens`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fit.plot_regimens({"twice daily": nl.regimen(400, 12, 6)}, limits=[10, 20])
        """
        return _AtEstimates(self._fitted).plot_regimens(data, None, window, replicates, seed, **options)
