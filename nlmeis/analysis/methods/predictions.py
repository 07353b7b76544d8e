"""The methods that predict and simulate: of a model at given values, and of a fit."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from ...data import Reading
from ...model.expression import Operand
from ...model.methods import Described, Table, Values
from ...results.results import Results
from ...simulation.predict import predict
from ...simulation.replicates import Limit
from ...simulation.rules import Rule
from ..fitted import Fitted
from ..inferring.parameter_draws import parameter_draws
from ..predicting import predictions, trials
from ..predicting.published import published

Outputs = Mapping[str, Operand] | None


def _table_options(options: dict[str, Any]) -> dict[str, Any]:
    """Checked, and without the prior that may come with a fit's or a run's options."""
    reading = {name: value for name, value in options.items() if name != "prior"}
    Reading(**reading)
    return reading


class ModelPredictions(Described):
    def predict(
        self,
        data: Table,
        params: Values = None,
        *,
        given: Table | None = None,
        outputs: Outputs = None,
        level: float = 0.9,
        draws: int = 1024,
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
        **reading: Any,
    ) -> pd.DataFrame:
        """Predictions at given values: of a typical subject, or of patients with their own samples.

        Parameters
        ----------
        data : DataFrame or path
            It needs no DV.
        params : dict or Series, optional
            By default the starting values.
        given : DataFrame or path, optional
            Patients' doses and samples. Each subject of `data` then has the effects that those imply.
        outputs, level, draws, seed, progress
            As in `fit.individuals`.
        threads : int, optional
        **reading
            The options of `Model.fit` that say what the table means, such as `columns`.

        Returns
        -------
        DataFrame
            The rows with EVID 0 or 2, with PRED and the outputs. With `given`, IPRED and the outputs come
            with intervals.

        Examples
        --------
        >>> table = model.predict(nl.regimen(100, times=[12]), {"ka": 1, "cl": 2, "v": 20})
        >>> table["PRED"].round(2).tolist()
        [1.67]
        """
        reading = _table_options(reading)
        known = published(self.spec, data, params, None, given=given, threads=threads, **reading)
        if given is None and outputs is None:
            design = known.design_for(data, list(self.spec.outputs.values()), "typical", **reading)
            return predict(design, known.values, known.threads)
        patients = None if given is None else known.given(given, **reading)
        return predictions.predict(known, data, patients, outputs, level, draws, seed, progress, **reading)

    def simulate(
        self,
        data: Table,
        params: Values = None,
        replicates: int = 1,
        seed: int = 0,
        *,
        uncertainty: Any = None,
        given: Table | None = None,
        rule: Rule | None = None,
        visits: Sequence[float] | None = None,
        lloq: Limit = None,
        uloq: Limit = None,
        events: str = "exact",
        threads: int | None = None,
        client: Any = None,
        progress: bool = True,
        **reading: Any,
    ) -> pd.DataFrame:
        """Simulate trials of a table's design.

        Parameters
        ----------
        data : DataFrame or path
            Doses, times and covariates. It needs no DV.
        params : dict or Series, optional
            By default the starting values.
        replicates : int
        seed : int
            The same seed gives the same numbers.
        uncertainty : Fit, Posterior, Resampling, Bootstrap or DataFrame, optional
            Each replicate then has its own parameters.
        given : DataFrame or path, optional
            Doses and samples. Each subject's effects then come from its conditional distribution.
        rule : function, optional
            `rule(latest, history)` returns everybody's next doses; see the manual's page on using a model.
        visits : sequence of float, optional
            The times at which the rule is asked.
        lloq, uloq : number, column or dict of those by endpoint, optional
            Values are censored below and above these, and nowhere else.
        events : str
            "exact" adds a row for each event. With "interval", the endpoint's next row reports it.
        threads, client, progress : optional
            As in `fit`.
        **reading
            The options of `Model.fit` that say what the table means, such as `columns`.

        Returns
        -------
        DataFrame
            The table for each REPLICATE, which can be fitted. Beside the new DV it has IPRED, which is free
            of residual error, the effects, individual parameters and outputs.

        Examples
        --------
        >>> trials = model.simulate(data, fit.params, replicates=10, lloq=1.0)
        >>> len(trials) == 10 * len(data)
        True
        """
        reading = _table_options(reading)
        options = {"given": given, "threads": threads, "client": client, "progress": progress, **reading}
        known = published(self.spec, data, params, uncertainty, **options)
        options |= {"rule": rule, "visits": visits, "lloq": lloq, "uloq": uloq, "events": events}
        return trials.trials(known, data, replicates, seed, uncertainty, **options)


class Predictions(Results):
    @cached_property
    def _fitted(self) -> Fitted:
        return Fitted(self)

    def individuals(
        self,
        outputs: Outputs = None,
        *,
        at: str = "last",
        level: float = 0.9,
        draws: int = 1024,
        seed: int = 0,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Each subject's parameters, and the model's outputs.

        Parameters
        ----------
        outputs : dict of expressions, optional
            Further ones, by name.
        at : str
            One that changes over time is taken at the subject's "first" or "last" row with EVID 0 or 2.
        level : float
            Of the intervals.
        draws : int
            Weighted draws of each subject's effects.
        seed : int
            The same seed gives the same numbers.
        progress : bool
            Whether to show a bar after two seconds.

        Returns
        -------
        DataFrame
            Each one's value at the conditional mode, then its _mean, _sd, _lower and _upper.

        Examples
        --------
        >>> table = fit.individuals({"auc": 320 / model["cl"]})[["auc", "auc_lower", "auc_upper"]]
        """
        return predictions.individuals(self._fitted, outputs, at, level, draws, seed, progress)

    def predict(
        self,
        data: Any = None,
        given: Any = None,
        outputs: Outputs = None,
        *,
        level: float = 0.9,
        draws: int = 1024,
        seed: int = 0,
        progress: bool = True,
        **reading: Any,
    ) -> pd.DataFrame:
        """Predictions at the estimates: of a typical subject, or of patients with their own samples.

        Parameters
        ----------
        data : DataFrame or path, optional
            By default the fitted table. It needs no DV.
        given : DataFrame or path, optional
            Doses and observations: `fit.data`, or a new patient's. Each subject of `data` then has the
            effects that its observations there imply.
        outputs, level, draws, seed, progress
            As in `individuals`.
        **reading
            Table options, such as `columns`, where a new table is to be read otherwise than the fit's.

        Returns
        -------
        DataFrame
            The rows with EVID 0 or 2, with PRED and the outputs. With `given`, IPRED and the outputs come
            with intervals.

        Examples
        --------
        >>> future = nl.regimen(320, every=12, doses=4, times=[48])
        >>> trough = fit.predict(future, given=data[data["ID"] == 1])[["IPRED_lower", "IPRED_upper"]]
        """
        known = None if given is None else self._fitted.given(given, **reading)
        return predictions.predict(
            self._fitted, data, known, outputs, level, draws, seed, progress, **reading
        )

    def simulate(
        self,
        data: Any = None,
        replicates: int = 1,
        seed: int = 0,
        *,
        uncertainty: Any = False,
        **options: Any,
    ) -> pd.DataFrame:
        """`model.simulate` at the estimates.

        Parameters
        ----------
        data : DataFrame or path, optional
            By default the fitted table.
        replicates : int
        seed : int
            The same seed gives the same numbers.
        uncertainty : optional
            With True each replicate has its own parameters: those of `parameter_draws` with the same seed. It
            also takes what `model.simulate` does.
        **options
            Those of `model.simulate`: `given`, `rule`, `visits`, `lloq`, `uloq`, `events`, `threads`,
            `client`, `progress` and the table options.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> fit.simulate(replicates=20, uncertainty=True)["REPLICATE"].nunique()
        20
        """
        return trials.trials(self._fitted, data, replicates, seed, uncertainty, **options)

    def parameter_draws(self, count: int, seed: int = 0) -> pd.DataFrame:
        """Sets of parameters from the normal distribution of the estimates, within their bounds.

        Parameters
        ----------
        count : int
        seed : int
            The same seed gives the same numbers.

        Returns
        -------
        DataFrame
            A row for each set.

        Examples
        --------
        >>> fit.parameter_draws(100).shape
        (100, 7)
        """
        return parameter_draws(self, count, seed)
