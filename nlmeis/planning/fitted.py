"""The calls of a fit that design the next study, with its estimates as the true values."""

from typing import Any

from ..analysis.methods.predictions import Predictions
from ..analysis.predicting.published import READING
from ..errors import ModelError
from .calls import Planning
from .information import Information
from .optimal import OptimalTimes
from .power import Power


class FitPlanning(Predictions):
    def _planned(self, data: Any, threads: int | None = None, client: Any = None, **options: Any) -> dict:
        """The arguments of a model's call. The table is read as the fit's was."""
        changes = {name: options.pop(name) for name in READING if name in options}
        table, reading = self._fitted.new_table(self.data if data is None else data, changes)
        threads, client = self.where(threads, client)
        if "params" in options:
            raise ModelError("A fit plans at its estimates. For other params, call the method of fit.model.")
        return (
            {"data": table, "params": self.params, "threads": threads, "client": client} | reading | options
        )

    def information(self, data: Any = None, method: str = "is", **options: Any) -> Information:
        """`model.information` at the estimates.

        Parameters
        ----------
        data : DataFrame or path, optional
            The planned study; by default the fitted table.
        method, **options
            As in `Model.information`.

        Returns
        -------
        Information

        Examples
        --------
        >>> rse = fit.information(nl.regimen(320, times=[0.5, 2, 8, 24]), "fo", group_size=40).rse
        """
        return Planning.of(self.spec).information(method=method, **self._planned(data, **options))

    def optimize_times(self, data: Any, method: str = "fo", **options: Any) -> OptimalTimes:
        """`model.optimize_times` at the estimates.

        Parameters
        ----------
        data, method, **options
            As in `Model.optimize_times`, which needs `windows`.

        Returns
        -------
        OptimalTimes

        Examples
        --------
        >>> best = fit.optimize_times(nl.regimen(320, times=[1, 4, 12]), windows={12: (8, 24)})
        """
        return Planning.of(self.spec).optimize_times(method=method, **self._planned(data, **options))

    def power(self, reduced: Planning, data: Any = None, **options: Any) -> Power:
        """`model.power` at the estimates.

        Parameters
        ----------
        reduced, data, **options
            As in `Model.power`. By default the planned study is the fitted table.

        Returns
        -------
        Power

        Examples
        --------
        >>> table = fit.power(model.fix(ka=1.0), subjects=[12, 24], tol=0.05).table
        """
        return Planning.of(self.spec).power(reduced, **self._planned(data, **options))
