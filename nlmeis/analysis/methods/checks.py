"""The methods of a fit that check it, in numbers."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...arguments import flag
from ...model.specification import Key
from ...sampling import Mixture
from ..checking import integrals, loo, predictive, table
from .predictions import Predictions


class Checks(Predictions):
    def _diagnostics(self, progress: bool = True) -> dict[str, np.ndarray]:
        """The columns of the default `table`, which are computed once."""
        if "_columns" not in vars(self):
            vars(self)["_columns"] = table.diagnostics(self._fitted, 1000, 0, progress)
        return vars(self)["_columns"]

    def table(self, replicates: int = 1000, seed: int = 0, progress: bool = True) -> pd.DataFrame:
        """The scored rows of the data, with predictions and residuals.

        Parameters
        ----------
        replicates, seed : int
            Of the simulations behind EPRED and NPDE.
        progress : bool
            Whether to show a bar after two seconds.

        Returns
        -------
        DataFrame
            The data's columns, PRED, IPRED, IWRES, CWRES, EPRED, NPDE, TAD and the outputs.

        Examples
        --------
        >>> outliers = fit.table().query("abs(NPDE) > 3")
        """
        if (replicates, seed) == (1000, 0):
            return table.table(self._fitted, self._diagnostics(flag("progress", progress)))
        return table.table(self._fitted, table.diagnostics(self._fitted, replicates, seed, progress))

    def predictive_check(
        self,
        replicates: int = 500,
        seed: int = 0,
        *,
        endpoint: Key = None,
        x: Hashable | None = None,
        by: Any = None,
        bins: int | Sequence[float] | None = None,
        corrected: bool = False,
        percentiles: Sequence[float] = (5, 50, 95),
        level: float = 0.95,
        threads: int | None = None,
        client: Any = None,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Statistics of the observations in bins, with their intervals over simulated trials.

        Parameters
        ----------
        replicates : int
            The number of trials.
        seed : int
            The same seed gives the same numbers.
        endpoint : optional
            A key of the model's `observed`, if it has several.
        x : str, optional
            "TIME", "TAD", "PRED" or a numeric column to bin by.
        by : column or list of columns, optional
            To stratify by.
        bins : int or sequence of float, optional
            Their number, or their edges.
        corrected : bool
            Move each value from its own PRED to its bin's median PRED.
        percentiles : sequence of float
            Of a continuous endpoint.
        level : float
            Of the intervals.
        threads, client : optional
            Where to simulate; by default the fit's.
        progress : bool
            Whether to show a bar after two seconds.

        Returns
        -------
        DataFrame
            A row for each stratum, bin and statistic. `outside` marks those beyond their interval.

        Examples
        --------
        >>> check = fit.predictive_check(replicates=200, bins=6)
        >>> misses = check[check["outside"]]
        """
        options: dict[str, Any] = {"endpoint": endpoint, "x": x, "by": by, "bins": bins}
        options |= {"corrected": corrected, "percentiles": percentiles, "level": level}
        options |= {"threads": threads, "client": client, "progress": progress}
        return predictive.predictive_check(self._fitted, replicates, seed, **options).table

    def loo(self, draws: int = 2048, seed: int = 0, progress: bool = True) -> pd.DataFrame:
        """Each observation's log density given the subject's others, at the estimates.

        Parameters
        ----------
        draws : int
            For each subject.
        seed : int
            The same seed gives the same numbers.
        progress : bool
            Whether to show a bar after two seconds.

        Returns
        -------
        DataFrame
            The density is `loo`. It comes from reweighting, or `afresh` from a new integral where that is
            unreliable.

        Examples
        --------
        >>> surprising = fit.loo().nsmallest(3, "loo")
        """
        return loo.loo(self._fitted, draws, seed, progress)

    def laplace_errors(self) -> pd.DataFrame:
        """Each subject's -2 log L by Laplace and exactly, at these estimates, worst first.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> worst = fit.laplace_errors().head(3)
        """
        return integrals.laplace_errors(self._fitted)

    def stepping_stones(
        self, subjects: Any = None, draws: int = 8192, seed: int = 0, progress: bool = True
    ) -> pd.DataFrame:
        """An independent estimate of some subjects' llf.

        Parameters
        ----------
        subjects : list of IDs, optional
            By default, the five with the worst weights.
        draws : int
            For each subject.
        seed : int
            The same seed gives the same numbers.
        progress : bool
            Whether to show a bar after two seconds.

        Returns
        -------
        DataFrame
            `z` is the difference from the fit's, in Monte Carlo standard errors.

        Examples
        --------
        >>> z = fit.stepping_stones([1], draws=1024)["z"]
        """
        return integrals.stepping_stones(self._fitted, subjects, draws, seed, progress)

    def adaptive_proposal(
        self,
        subject: Any,
        sampler: str = "layered",
        proposals: int = 64,
        iterations: int = 100,
        seed: int = 0,
    ) -> Mixture:
        """A proposal for one subject's z, for `proposal={subject: ...}`.

        It does not follow the parameters, so it suits `loglike`, `evaluate`, and a fit with `start=fit`.

        Parameters
        ----------
        subject : ID
        sampler : str
            "layered" or "pmc".
        proposals, iterations : int
            How many normal proposals adapt, and for how long.
        seed : int
            The same seed gives the same numbers.

        Returns
        -------
        nl.sampling.Mixture

        Examples
        --------
        >>> found = model.loglike(data, fit.params, proposal={1: fit.adaptive_proposal(1)})
        """
        return integrals.adaptive_proposal(self._fitted, subject, sampler, proposals, iterations, seed)
