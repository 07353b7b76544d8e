"""The methods of a model that measure exposures and choose doses."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..analysis.inferring.uncertainty import warn_of_initial_values
from ..analysis.labels import Labels, Texts
from ..analysis.predicting.published import published
from ..analysis.predicting.trials import Trial
from ..arguments import flag
from ..model.specification import Specification
from . import exposures, targets
from .simulated import simulated_exposure
from .targets import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Window = tuple[float, float] | Sequence[tuple[float, float]]


class ModelUses:
    spec: Specification

    def _trial(self, data: Any, params: Any, uncertainty: Any, seed: int = 0, **options: Any) -> Trial:
        warn_of_initial_values(self.spec, params, uncertainty)
        table = targets.regimens_of(data)[0]
        return Trial.of(published(self.spec, table, params, uncertainty, **options), seed, **options)

    def exposure(
        self,
        data: Any,
        params: Any = None,
        window: Window = (0, 12),
        replicates: int | None = None,
        seed: int = 0,
        *,
        output: Any = None,
        threshold: Any = None,
        uncertainty: Any = None,
        simulated: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """The area, peak and trough of the prediction in a window of time, from the solver.

        Parameters
        ----------
        data : DataFrame or path, or a dict of those by the names of regimens
            Doses and covariates, such as `nl.regimen` writes. It needs no observation rows.
        params : dict or Series
            Such as `fit.params`, or `model.params` for the initial values. `uncertainty` may give them.
        window : (start, end), or a list of those
            On the table's clock. A dose at the start counts, and one at the end does not.
        replicates : int, optional
            How often to simulate each subject. Without it, effects are 0, or the modes of those `given`.
        seed : int
            It gives the same people as in `simulate`.
        output : expression, str or int, optional
            What to measure: an endpoint's key, a state's name, a name that `model[name]` takes, or an
            expression. By default the prediction of the only endpoint.
        threshold : number, str or expression, optional
            For TABOVE. A str names a column.
        uncertainty : optional
            As in `simulate`.
        simulated : bool
            Whether `data` is a result of `simulate`, as with a dosing rule, whose own subjects are to be
            measured in all its replicates.
        **options
            `given`, `threads`, `client`, `progress` and the table options, as in `simulate`.

        Returns
        -------
        DataFrame
            A row for each subject and replicate: AUC, CMAX, TMAX, CMIN, CTROUGH (at the end), CAVG,
            TABOVE, and the subject's covariates.

        Examples
        --------
        >>> model = nl.Model(nl.LogNormal(nl.compartments(cl=nl.lognormal("cl", 4), v=30, ka=1), 0.1))
        >>> table = model.exposure(nl.regimen(100, every=12, ss=True), model.params, window=(0, 12))
        >>> table["AUC"].round(6).tolist()
        [25.0]
        """
        trial = self._trial(data, params, uncertainty, seed, **options)
        measure = simulated_exposure if flag("simulated", simulated) else exposures.exposure
        tables = targets.regimens_of(data)
        found = [
            measure(trial, table, window, replicates, output, threshold, uncertainty) for table in tables
        ]
        return targets.by_regimen(data, found)

    def attainment(
        self,
        data: Any,
        target: Target,
        params: Any = None,
        window: Window = (0, 12),
        replicates: int | None = None,
        seed: int = 0,
        *,
        by: Any = None,
        output: Any = None,
        threshold: Any = None,
        uncertainty: Any = None,
        draws: int = 200,
        level: float = 0.9,
        **options: Any,
    ) -> pd.DataFrame:
        """The share of subjects whose exposures attain a target.

        Parameters
        ----------
        data : DataFrame or path, or a dict of those by the names of regimens
        target : dict or function
            Limits for columns of `exposure`, all of which must hold, with None for no limit. Or a function
            from that table to True or False for each row.
        params, window, seed, output, threshold, **options
            As in `exposure`.
        replicates : int, optional
            By default, enough for 2,000 simulated subjects in each group.
        by : column or list of columns, optional
            To group the subjects by.
        uncertainty : optional
            As in `simulate`. The share is found again at each of `draws` sets of parameters.
        draws : int
        level : float
            Of the interval over those sets.

        Returns
        -------
        DataFrame
            For each regimen and group: `probability`, its Monte Carlo error `mc_se`, and with
            `uncertainty`, `lower` and `upper`.

        Examples
        --------
        >>> model = nl.Model(nl.LogNormal(nl.compartments(cl=nl.lognormal("cl", 4), v=30, ka=1), 0.1))
        >>> regimens = {amount: nl.regimen(amount, every=12, ss=True) for amount in (100, 200)}
        >>> table = model.attainment(regimens, {"AUC": (30, None), "CMAX": (None, 9)}, model.params)
        """
        trial = self._trial(data, params, uncertainty, seed, **options)
        measured = {"window": window, "output": output, "threshold": threshold}
        return targets.attainment(trial, data, target, measured, replicates, by, uncertainty, draws, level)

    def choose_dose(
        self,
        data: Any,
        amounts: Sequence[float],
        target: Target,
        params: Any = None,
        window: Window = (0, 12),
        replicates: int = 4000,
        seed: int = 0,
        *,
        output: Any = None,
        threshold: Any = None,
        uncertainty: Any = None,
        draws: int = 200,
        level: float = 0.9,
        **options: Any,
    ) -> pd.DataFrame:
        """For each patient, the amount that is most likely to attain a target.

        Parameters
        ----------
        data : DataFrame or path
            Each amount is tried in the patient's last dose row, with its repeats. Earlier doses stay.
            An infusion keeps its DUR, or its RATE and so changes its duration.
        amounts : sequence of float
            Those that are allowed.
        target, params, window, replicates, seed, output, threshold, uncertainty, draws, level, **options
            As in `attainment`. Pass the patient's doses and samples so far as `given`.

        Returns
        -------
        DataFrame
            For each patient and AMT: `probability`, `mc_se` and `best`. Of equally good amounts the
            lowest is best, and none is if all have a probability of 0.
            `uncertainty` adds `lower` and `upper`.

        Examples
        --------
        >>> model = nl.Model(nl.LogNormal(nl.compartments(cl=nl.lognormal("cl", 4), v=30, ka=1), 0.1))
        >>> samples = pd.DataFrame({"ID": 1, "TIME": [0, 11], "AMT": [100, 0], "DV": [None, 0.5]})
        >>> table = nl.regimen(100, every=12, ss=True)
        >>> target = {"AUC": (30, 45)}
        >>> choice = model.choose_dose(table, [100, 200, 300], target, model.params, given=samples)
        >>> choice.query("best")["AMT"].tolist()
        [200.0]
        """
        trial = self._trial(data, params, uncertainty, seed, **options)
        measured = {"window": window, "output": output, "threshold": threshold}
        return targets.choose_dose(
            trial, data, amounts, target, measured, replicates, uncertainty, draws, level
        )

    def plot_regimens(
        self,
        data: Any,
        params: Any = None,
        window: tuple[float, float] | None = None,
        replicates: int | None = None,
        seed: int = 0,
        *,
        output: Any = None,
        limits: Sequence[float] = (),
        level: float = 0.9,
        log: bool | None = None,
        uncertainty: Any = None,
        ax: Any = None,
        labels: Texts = None,
        units: Texts = None,
        **options: Any,
    ) -> "Figure":
        """Regimens side by side: the median prediction, and a band of the spread between subjects.

        Parameters
        ----------
        data : dict of tables by the names of regimens, or one table
            Of more than 1,000 subjects, that many are picked at random.
        window : (start, end), optional
            By default until the last row, or the end of the last dosing interval.
        replicates : int, optional
            By default, enough for 1,000 simulated subjects, and for 100 sets of parameters.
        limits : sequence of float
            Where to draw lines, such as the ends of a therapeutic range.
        level : float
            The share of subjects in the band.
        log : bool, optional
            Whether the scale is logarithmic; by default the values decide.
        ax : matplotlib axes, optional
            To draw on, one for each regimen.
        labels, units : dict, optional
            Text by name, for the axes.
        params, seed, output, uncertainty, **options
            As in `exposure`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> model = nl.Model(nl.LogNormal(nl.compartments(cl=nl.lognormal("cl", 4), v=30, ka=1), 0.1))
        >>> regimens = {"daily": nl.regimen(200, 24, 3), "twice daily": nl.regimen(100, 12, 6)}
        >>> figure = model.plot_regimens(regimens, model.params, limits=[1, 5])
        """
        from .pictures import plot_regimens

        trial = self._trial(data, params, uncertainty, seed, **options)
        texts = Labels(labels, units)
        return plot_regimens(
            trial, data, window, replicates, output, limits, level, log, uncertainty, ax, texts
        )
