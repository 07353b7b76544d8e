"""The methods of a fit that add covariates to it."""

from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from ..analysis.labels import Texts
from ..analysis.methods.diagnostics import Diagnostics
from ..arguments import probability
from ..errors import ConvergenceWarning, warn
from ..estimation.estimate import Problem
from ..estimation.settings import Settings
from ..model.specification import Specification
from .effects import covariate_effects, drawn_sets, exposure_effects
from .frem import FullRandomEffects, frem
from .relations import candidates_of, refuse_unused_forms, with_relations
from .screening import pvalues, require_plain_maximum, screen
from .search import Search, start_of
from .selection import Selection, conducted, fitter_for
from .stepwise import Stepwise

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Building(Diagnostics):
    """`forms` is "power", "exponential", "linear" or "categorical", a list of them, or a dict by column."""

    def _pvalues(self, covariates: Any) -> dict[tuple[str, Any], float]:
        return pvalues(self._fitted, covariates)

    def _seeded(self, seed: int | None) -> Settings:
        return self.settings if seed is None else replace(self.settings, seed=seed)

    def _extended(
        self,
        spec: Specification,
        data: pd.DataFrame,
        start: Any,
        settings: Settings,
        threads: int | None,
        client: Any,
        progress: bool,
    ) -> Self:
        """The fit of a larger model, from a `start` that has chosen among the maxima already."""
        where = self.where(threads, client)
        estimate = Problem(spec, data, start_of(spec, start), settings, *where).estimate(True, progress, True)
        if estimate.problems:
            warn(" ".join(estimate.problems), ConvergenceWarning)
        return type(self)(spec, data, settings, estimate, *where)

    def screen(
        self,
        covariates: Any = None,
        *,
        forms: Any = None,
        correlations: bool | None = None,
        seed: int | None = None,
        threads: int | None = None,
        client: Any = None,
    ) -> pd.DataFrame:
        """Score tests of each individual parameter against each covariate, without another fit.

        Parameters
        ----------
        covariates : list of columns, or dict of lists by parameter
            By default, every complete column that has no standard meaning.
        forms : str or dict by column
            "power", "exponential", "linear" or "categorical". By default labels and up to four distinct
            numbers are categorical, other positive numbers enter as a power, and the rest exponentially.
        correlations : bool
            Whether to add a row, such as (cl, eta_v), for joining each two blocks of effects. A lone effect
            is a block. By default, only if no covariates are named.
        seed, threads, client : optional
            By default the fit's.

        Returns
        -------
        DataFrame
            By (parameter, covariate): the `form`, its `df`, the predicted `drop` in -2 log L, and `pvalue`.
            A term that the model has already gets NaN.

        Examples
        --------
        >>> scores = fit.screen().nsmallest(3, "pvalue")
        """
        seed = self._seeded(seed).seed
        return screen(self._fitted, covariates, forms, correlations, seed, *self.where(threads, client))

    def select_covariates(
        self,
        candidates: Any,
        forward: float = 0.01,
        backward: float | None = 0.001,
        *,
        forms: Any = None,
        forced: Any = (),
        resume: str | PathLike | Selection | None = None,
        seed: int | None = None,
        threads: int | None = None,
        client: Any = None,
        progress: bool = True,
    ) -> Selection:
        """Stepwise selection by likelihood-ratio tests, with this fit's method.

        Parameters
        ----------
        candidates, forced : list of columns, or dict of lists by parameter
            A list applies to every individual parameter. Forced relations enter first, and never leave.
        forward, backward : float
            A relation enters with a p-value below `forward`, and stays with one below `backward`. With
            `backward=None` there are no backward steps.
        forms : str, list, or dict by column
            As in `screen`. The first possible one is tested, and the others then compete with it.
        resume : folder or Selection
            A folder keeps each fit as it ends, and the same call takes them from there. An earlier
            selection lends its fits too.
        seed, threads, client, progress : optional
            The first three are by default the fit's.

        Returns
        -------
        Selection

        Examples
        --------
        >>> selection = fit.select_covariates({"cl": ["WT"], "v": ["WT"]})
        >>> steps = selection.runs[["change", "drop", "pvalue", "accepted"]]
        """
        require_plain_maximum(self, "Covariate selection")
        levels = (
            probability("forward", forward),
            None if backward is None else probability("backward", backward),
        )
        fitted = self._fitted
        free, held = (
            candidates_of(fitted, x, forms, name)
            for x, name in ((candidates, "candidates"), (forced, "forced"))
        )
        refuse_unused_forms(forms, free + held)
        search = Search(self._seeded(seed), fitter_for(resume, *self.where(threads, client), progress))
        rule = f"likelihood-ratio tests at {forward:g} forward" + (
            f" and {backward:g} backward" if backward else ""
        )
        steps = Stepwise(search, self, free, held)
        return conducted(search, lambda: steps.run(*levels), type(self), "bic", rule, lambda key: key)

    def full_model(
        self,
        covariates: Any,
        *,
        forms: Any = None,
        seed: int | None = None,
        threads: int | None = None,
        client: Any = None,
        progress: bool = True,
    ) -> Self:
        """The fit with all of these relations at once. Nothing is selected, so its intervals are honest.

        Parameters
        ----------
        covariates : list of columns, or dict of lists by parameter
        forms : str or dict by column
            As in `screen`.
        seed, threads, client, progress : optional
            The first three are by default the fit's.

        Returns
        -------
        Fit
            Its coefficients have names such as cl_WT and cl_SEX_female.

        Examples
        --------
        >>> ratios = fit.full_model(["WT"]).covariate_effects()
        """
        candidates = candidates_of(self._fitted, covariates, forms, "covariates")
        refuse_unused_forms(forms, candidates)
        spec = with_relations(self.spec, [own[0] for own in candidates])
        return self._extended(spec, self.data, self.params, self._seeded(seed), threads, client, progress)

    def frem(
        self,
        covariates: Any,
        *,
        forms: Any = None,
        seed: int | None = None,
        threads: int | None = None,
        client: Any = None,
        progress: bool = True,
    ) -> FullRandomEffects:
        """The full random-effects model, which relates every effect to covariates that may be missing.

        Parameters
        ----------
        covariates : list of columns
            Each subject's first value counts.
        forms : str or dict by column
            As in `screen`: a "power" takes the covariate's log.
        seed, threads, client, progress : optional
            The first three are by default the fit's.

        Returns
        -------
        FullRandomEffects
            With `fit`, `coefficients`, `covariate_effects()` and `plot_covariates()`.

        Examples
        --------
        >>> slopes = fit.frem(["WT"]).coefficients
        """
        settings = replace(self._seeded(seed), proposal=None)  # the user's is of fewer effects
        fitter = partial(self._extended, settings=settings, threads=threads, client=client, progress=progress)
        return frem(self._fitted, covariates, forms, fitter)

    def covariate_effects(
        self,
        covariates: Any = None,
        quantities: Any = None,
        alpha: float = 0.1,
        *,
        uncertainty: Any = None,
        draws: int = 500,
        seed: int = 0,
        regimen: Any = None,
        window: tuple[float, float] = (0, 12),
        output: Any = None,
    ) -> pd.DataFrame:
        """Each covariate's effect, as a ratio to a subject with median or commonest values and effects of 0.

        Parameters
        ----------
        covariates : list of columns, or dict of values by column
            By default all that the quantities read, at their other levels or 5th and 95th percentiles.
        quantities : list of names, or dict of expressions
            By default the individual parameters. With a `regimen`, they are columns of `exposure`, by default
            AUC and CMAX.
        alpha : float
            The default gives 90% intervals, as is usual beside the limits 0.8 and 1.25.
        uncertainty : Posterior, Resampling, Bootstrap or DataFrame, optional
            The intervals then have equal tails among its sets of parameters. The ratios stay the fit's.
        draws, seed : int
            How many of those sets are used, and which.
        regimen : DataFrame
            The doses of one subject, as from `nl.regimen`.
        window, output
            As in `exposure`.

        Returns
        -------
        DataFrame
            By (quantity, covariate, value): the `reference` value, `ratio`, `lower` and `upper`.

        Examples
        --------
        >>> ratios = fit.full_model({"cl": ["WT"]}).covariate_effects({"WT": [60, 80]}, ["cl"])
        """
        sets = drawn_sets(self._fitted, uncertainty, draws, seed)
        if regimen is None:
            return covariate_effects(self._fitted, covariates, quantities, alpha, sets)
        return exposure_effects(self._fitted, covariates, quantities, alpha, sets, regimen, window, output)

    def plot_covariates(
        self,
        covariates: Any = None,
        quantities: Any = None,
        alpha: float = 0.1,
        *,
        ax: Any = None,
        labels: Texts = None,
        units: Texts = None,
        **options: Any,
    ) -> "Figure":
        """The forest plot of `covariate_effects`, over a band from 0.8 to 1.25.

        Parameters
        ----------
        covariates, quantities, alpha, **options
            As in `covariate_effects`, which also takes `uncertainty`, `regimen`, `window` and `output`.
        ax, labels, units : optional
            As in the other pictures.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fit.full_model({"cl": ["WT"]}).plot_covariates()
        """
        from .forest import ratio_forest

        return ratio_forest(
            self.covariate_effects(covariates, quantities, alpha, **options),
            alpha,
            ax,
            self._labels(labels, units),
        )
