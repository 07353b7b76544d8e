"""The calls that draw. Each imports its picture late, because matplotlib is slow to import."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from ...arguments import flag
from ...errors import ModelError
from ...model.specification import Key
from ...results.comparison import labelled_fits
from ...results.results import Results
from ..checking import predictive
from ..labels import Labels, Texts
from .checks import Checks

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _scale(log: bool | None) -> bool | None:
    return None if log is None else flag("log", log)


class Pictures(Checks):
    def _labels(self, labels: Texts, units: Texts) -> Labels:
        return Labels(labels, units, self._fitted.design.events.names)

    def _pvalues(self, covariates: Any) -> dict[tuple[str, Any], float]:
        """Of screening's tests, which a later layer provides."""
        return {}

    def plot_gof(
        self,
        endpoint: Key = None,
        log: bool | None = None,
        *,
        by: Any = None,
        labels: Texts = None,
        units: Texts = None,
        progress: bool = True,
    ) -> "Figure":
        """Observations against predictions, and residuals against time and predictions.

        Parameters
        ----------
        endpoint : optional
            A key of the model's `observed`, if it has several.
        log : bool, optional
            Whether DV has a log scale; by default the values decide.
        by : column or list of columns, optional
            To colour the points by.
        labels : dict, optional
            Text by name, as in {"DV": "Concentration"}.
        units : dict, optional
            Text by name, as in {"TIME": "h"}.
        progress : bool
            Whether to show a bar after two seconds.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fit.plot_gof(units={"TIME": "h", "DV": "mg/L"})
        """
        from ..plots.goodness import goodness_of_fit

        number, texts = self._fitted.endpoint(endpoint), self._labels(labels, units)
        return goodness_of_fit(self._fitted, self._diagnostics(progress), number, _scale(log), by, texts)

    def plot_individuals(
        self,
        subjects: Any = None,
        endpoint: Key = None,
        level: float = 0.9,
        log: bool | None = None,
        *,
        x: Hashable | None = None,
        by: Any = None,
        ax: Any = None,
        labels: Texts = None,
        units: Texts = None,
    ) -> "Figure":
        """Some subjects' curves, with their observations.

        Parameters
        ----------
        subjects : list of IDs, optional
            By default, up to 12 from all over the table.
        endpoint : optional
            A key of the model's `observed`, if it has several.
        level : float
            Of the bands.
        log : bool, optional
            Whether DV has a log scale; by default the values decide.
        x : column, optional
            To draw them against in the place of TIME, through the observed rows alone.
        by : column or list of columns, optional
            Each stratum then gives equally many subjects.
        ax : matplotlib axes, optional
            To draw on, one for each panel.
        labels : dict, optional
            Text by name, as in {"DV": "Concentration"}.
        units : dict, optional
            Text by name, as in {"TIME": "h"}.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fit.plot_individuals([1, 5])
        """
        from ..plots.profiles import profiles

        number, texts = self._fitted.endpoint(endpoint), self._labels(labels, units)
        return profiles(self._fitted, subjects, number, level, _scale(log), x, by, ax, texts)

    def plot_effects(
        self,
        covariates: Sequence[Hashable] | None = None,
        *,
        matrix: bool = False,
        by: Any = None,
        labels: Texts = None,
        units: Texts = None,
    ) -> "Figure":
        """The conditional modes of the effects, against covariates or each other.

        Parameters
        ----------
        covariates : list of columns, optional
            Each subject's first value counts. By default, those that explain most.
        matrix : bool
            Set the effects against each other instead.
        by : column or list of columns, optional
            To colour the points by.
        labels : dict, optional
            Text by name, as in {"DV": "Concentration"}.
        units : dict, optional
            Text by name, as in {"TIME": "h"}.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fit.plot_effects(["WT"])
        """
        from ..plots.covariates import effects_against_covariates
        from ..plots.matrix import effect_matrix

        if not flag("matrix", matrix):
            return effects_against_covariates(
                self._fitted, covariates, by, self._labels(labels, units), self._pvalues
            )
        if covariates is not None:
            raise ModelError("The matrix is of effects alone. To see a covariate in it, give that as by=.")
        return effect_matrix(self._fitted, by, self._labels(labels, units), self._pvalues(None))

    def plot_vpc(
        self,
        replicates: int = 500,
        seed: int = 0,
        *,
        log: bool | None = None,
        ax: Any = None,
        labels: Texts = None,
        units: Texts = None,
        **options: Any,
    ) -> "Figure":
        """The visual predictive check.

        Parameters
        ----------
        replicates, seed, **options
            As in `predictive_check`, whose options are `endpoint`, `x`, `by`, `bins`, `corrected`,
            `percentiles`, `level`, `threads`, `client` and `progress`.
        log : bool, optional
            Whether DV has a log scale; by default the values decide.
        ax : matplotlib axes, optional
            To draw on, one for each panel.
        labels : dict, optional
            Text by name, as in {"DV": "Concentration"}.
        units : dict, optional
            Text by name, as in {"TIME": "h"}.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fit.plot_vpc(replicates=200, corrected=True)
        """
        from ..plots.predictive import predictive_picture

        texts = self._labels(labels, units)
        check = predictive.predictive_check(self._fitted, replicates, seed, **options)
        return predictive_picture(self._fitted, check, _scale(log), ax, texts)

    def plot_convergence(self, *, ax: Any = None, labels: Texts = None, units: Texts = None) -> "Figure":
        """The likelihood and the parameters at each step of the optimizer.

        Parameters
        ----------
        ax : matplotlib axes, optional
            To draw on, one for the likelihood and one for each free parameter.
        labels, units : dict, optional
            Text by the parameters' names.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fit.plot_convergence()
        """
        from ..plots.estimation import convergence

        return convergence(self, ax, self._labels(labels, units))

    def plot_weights(self, *, ax: Any = None, labels: Texts = None) -> "Figure":
        """Effective sample sizes, Monte Carlo errors, and the weights of the worst subjects.

        Parameters
        ----------
        ax : matplotlib axes, optional
            To draw on, one for each of the three panels.
        labels : dict, optional
            Text by name, as in {"ID": "Patient"}.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fit.plot_weights()
        """
        from ..plots.estimation import weights

        return weights(self._fitted, ax, self._labels(labels, None))

    def plot_laplace_errors(self, *, ax: Any = None, labels: Texts = None) -> "Figure":
        """What Laplace's approximation adds to each subject's -2 log L.

        Parameters
        ----------
        ax : matplotlib axes, optional
            To draw on, one for each of the two panels.
        labels : dict, optional
            Text by name, as in {"ID": "Patient"}.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fit.plot_laplace_errors()
        """
        from ..plots.estimation import laplace_errors

        return laplace_errors(self.laplace_errors(), ax, self._labels(labels, None))


def plot_forest(*fits: Results, labels: Texts = None, units: Texts = None, **named: Results) -> "Figure":
    """The estimates of several fits, with their intervals.

    Parameters
    ----------
    *fits, **named : Fit
        Labelled as by `nl.compare`.
    labels, units : dict, optional
        Text by the parameters' names.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = nl.plot_forest(exact=fit, focei=model.fit(data, method="focei"))
    """
    from ..plots.forest import forest

    return forest(labelled_fits(fits, named), Labels(labels, units))


def plot_data(
    data: Any,
    endpoint: Key = None,
    log: bool | None = None,
    *,
    x: Hashable | None = None,
    by: Any = None,
    ax: Any = None,
    labels: Texts = None,
    units: Texts = None,
    **reading: Any,
) -> "Figure":
    """The observations of a table, with a line for each subject. It needs no model.

    Parameters
    ----------
    data : DataFrame or path
    endpoint : optional
        A value of DVID, or else of CMT. By default each has its own panels.
    log : bool, optional
        Whether DV has a log scale; by default, if it is positive and spans a factor of 30.
    x : str, optional
        "TIME", "TAD" or a numeric column.
    by : column or list of columns, optional
        A panel for each stratum.
    ax : matplotlib axes, optional
        To draw on, one for each panel.
    labels, units : dict, optional
        Text by name, for the axes.
    **reading
        The options of `fit` that say what the table means, such as `columns`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = nl.plot_data(nl.datasets.load("warfarin"), by="SEX", units={"TIME": "h"})
    """
    from ..plots.observations import of_table

    return of_table(data, endpoint, x, by, _scale(log), ax, labels, units, reading)
