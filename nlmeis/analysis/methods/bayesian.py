"""The methods of a posterior that predict from it, check it, draw it and keep it."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...arguments import flag
from ...results import storage
from ...results.posterior import PosteriorResults
from ...results.results import Results
from ...sampling.streams import stream
from ..checking import predictive
from ..fitted import Fitted
from ..labels import Labels, Texts
from ..predicting import predictions, trials
from ..predicting.published import at

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Sampled(Fitted):
    """Its `values` are a posterior's centre. Whatever is drawn gets its parameters from `sets`."""

    def __init__(self, fit: Results, sets: np.ndarray, data: Any = None, **reading: Any) -> None:
        super().__init__(fit, data, **reading)
        self._sets = sets

    def given(self, data: Any, **reading: Any) -> Fitted:
        same = super().given(data, **reading) is self
        return self if same else Sampled(self.fit, self._sets, data, **reading)

    def drawn(self, count: int, seed: int) -> np.ndarray:
        order = np.random.default_rng(stream(seed, "parameters")).permutation(len(self._sets))
        return self._sets[np.resize(order, count)]

    def each(self, count: int, seed: int) -> list[Fitted]:
        return [at(self, values) for values in self.drawn(count, seed)]


class Bayesian(PosteriorResults):
    """Each method is that of a fit, with the parameters drawn from the posterior."""

    @cached_property
    def _fitted(self) -> Sampled:
        return Sampled(self._centre, self.sample.values)

    def individuals(
        self,
        outputs: Any = None,
        *,
        at: str = "last",
        level: float = 0.9,
        draws: int = 1024,
        seed: int = 0,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Each subject's parameters, with the population's drawn from the posterior.

        Parameters
        ----------
        outputs, at, level, draws, seed, progress
            As in `Fit.individuals`.

        Returns
        -------
        DataFrame
            Columns without a suffix are at the modes, under the median parameters.

        Examples
        --------
        >>> table = posterior.individuals(draws=256)[["cl_mean", "cl_lower", "cl_upper"]]
        """
        return predictions.individuals(self._fitted, outputs, at, level, draws, seed, progress)

    def predict(
        self,
        data: Any = None,
        given: Any = None,
        outputs: Any = None,
        *,
        level: float = 0.9,
        draws: int = 1024,
        seed: int = 0,
        progress: bool = True,
        **reading: Any,
    ) -> pd.DataFrame:
        """Predictions, with the parameters drawn from the posterior.

        Parameters
        ----------
        data, given, outputs, level, draws, seed, progress, **reading
            As in `Fit.predict`. A new patient's samples inform their own effects, and not the parameters.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> table = posterior.predict(nl.regimen(320, times=[12]), given=data[data["ID"] == 1], draws=256)
        """
        known = None if given is None else self._fitted.given(given, **reading)
        return predictions.predict(
            self._fitted, data, known, outputs, level, draws, seed, progress, **reading
        )

    def simulate(self, data: Any = None, replicates: int = 1, seed: int = 0, **options: Any) -> pd.DataFrame:
        """Simulated trials, with one draw of the parameters for each.

        Parameters
        ----------
        data, replicates, seed, **options
            As in `Fit.simulate`.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> trials = posterior.simulate(replicates=20)
        """
        return trials.trials(Fitted(self._centre), data, replicates, seed, self, **options)

    def predictive_check(self, replicates: int = 500, seed: int = 0, **options: Any) -> pd.DataFrame:
        """The predictive check, with one draw of the parameters for each replicate.

        Parameters
        ----------
        replicates, seed, **options
            As in `Fit.predictive_check`.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> check = posterior.predictive_check(replicates=200)
        """
        return predictive.predictive_check(self._fitted, replicates, seed, **options).table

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
        """The picture of `predictive_check`.

        Parameters
        ----------
        replicates, seed, log, ax, labels, units, **options
            As in `Fit.plot_vpc`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = posterior.plot_vpc(replicates=200)
        """
        from ..plots.predictive import predictive_picture

        texts = Labels(labels, units, self._fitted.design.events.names)
        check = predictive.predictive_check(self._fitted, replicates, seed, **options)
        return predictive_picture(self._fitted, check, None if log is None else flag("log", log), ax, texts)

    def plot(
        self,
        names: str | Sequence[str] | None = None,
        *,
        ax: Any = None,
        labels: Texts = None,
        units: Texts = None,
    ) -> "Figure":
        """The posterior of some parameters, each against its prior.

        Parameters
        ----------
        names : str or list of str, optional
            By default all free ones.
        ax : matplotlib axes, optional
            To draw on, one for each panel.
        labels, units : dict, optional
            As in the pictures of a fit.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = posterior.plot(["cl", "sd_cl"])
        """
        from ..plots.posterior import against_prior

        return against_prior(self, [names] if isinstance(names, str) else names, ax, Labels(labels, units))

    def save(self, path: str | PathLike) -> None:
        """Write the model, data, priors and draws to one file, for `nl.load`.

        Parameters
        ----------
        path : str or path
            A file that exists is replaced. The new one holds the subjects' data.

        Examples
        --------
        >>> posterior.save("posterior.nlmeis")
        """
        storage.save(self, path)
