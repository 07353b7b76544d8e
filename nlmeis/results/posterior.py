"""What sampling a posterior found, labelled by name."""

from dataclasses import dataclass, replace
from functools import cached_property
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import probability
from ..binding.design import Design
from ..estimation.estimate import Problem
from ..estimation.settings import Settings
from ..listing import Listed
from ..model.specification import Specification
from ..posterior.sample import Sample
from ..priors import Prior
from ..priors.drawing import draws
from ..priors.unbounded import Unbounded
from .results import Results
from .summary import Summary, table_text

_SHOWN_DRAWS, _CHAINS = 4000, 4
_PRIOR_DRAWS = 2**15  # they are the same for every seed, so their error, under 1% of a share, is a bias
_LEVELS = np.linspace(0.01, 0.99, 99)  # nearly as precise as an sd, which a heavy tail may not have


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorResults(Listed):
    """The first four fields are all that a posterior stores."""

    _unlisted = ("spec", "sample", "threads", "client")

    spec: Specification
    data: pd.DataFrame  # a copy of the table
    settings: Settings
    sample: Sample
    threads: int | None = None  # where later calls compute, unless they are told otherwise
    client: Any = None

    @property
    def prior(self) -> Prior:
        """The priors that were used."""
        return self.settings.prior

    @property
    def draws(self) -> pd.DataFrame:
        """Equally weighted values of all parameters, in random order. Rows are alike, so see `ess`."""
        order = np.random.default_rng(0).permutation(len(self.sample.values))
        return pd.DataFrame(self.sample.values[order], columns=list(self.spec.names))

    @property
    def ess(self) -> pd.Series:
        """For each free parameter, the number of independent draws that would give as precise a mean."""
        return pd.Series(self.sample.ess, list(self.spec.names))[self.spec.free_names]

    @property
    def log_evidence(self) -> float:
        """The log of the data's likelihood, averaged over the prior."""
        return self.sample.log_evidence

    @property
    def log_evidence_se(self) -> float:
        """The Monte Carlo standard error of `log_evidence`."""
        return self.sample.log_evidence_se

    @property
    def reliable(self) -> bool:
        """Whether the draws and the evidence can be trusted. `summary` says why not."""
        return not self.sample.problems

    @property
    def params(self) -> pd.Series:
        """The means, with the fixed parameters."""
        draws = self.draws
        return draws.mean().where(draws.columns.isin(self.spec.free_names), draws.iloc[0])

    @property
    def bse(self) -> pd.Series:
        """The sds; NaN for a fixed parameter."""
        return self.draws[self.spec.free_names].std().reindex(list(self.spec.names))

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the draws.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> covariance = posterior.cov_params()
        """
        names = list(self.spec.names)
        return self.draws[self.spec.free_names].cov().reindex(index=names, columns=names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Equal-tailed credible intervals.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.

        Returns
        -------
        DataFrame
            The limits, in columns 0 and 1.

        Examples
        --------
        >>> lower, upper = posterior.conf_int(alpha=0.1).loc["cl"]
        """
        tail = probability("alpha", alpha) / 2
        limits = self.draws[self.spec.free_names].quantile([tail, 1 - tail]).T
        return limits.set_axis([0, 1], axis=1).reindex(list(self.spec.names))

    @cached_property
    def _prior_draws(self) -> pd.DataFrame:
        found = draws(self.prior, self.spec, _PRIOR_DRAWS, np.random.default_rng(0))
        return pd.DataFrame(found, columns=list(self.spec.names))[self.spec.free_names]

    @property
    def prior_share(self) -> pd.Series:
        """The share of each parameter's precision that its prior alone has, from 0 to 1.

        Spreads are slopes of percentiles against a normal's, on the log or logit scale within bounds. The
        Monte Carlo error is about the share times sqrt(2 / `ess`).
        """
        from scipy.special import ndtri

        free = [p for p in self.prior.confined(self.spec) if not p.fixed]
        scale = Unbounded(*np.array([(p.lower, p.upper) for p in free]).T)
        after, before = (
            ndtri(_LEVELS) @ scale.of(table.quantile(_LEVELS).to_numpy())
            for table in (self.draws[self.spec.free_names], self._prior_draws)
        )
        return pd.Series(np.minimum(after / before, 1.0) ** 2, self.spec.free_names).reindex(
            list(self.spec.names)
        )

    @cached_property
    def _centre(self) -> Results:
        """At the medians. Correlations are at their means, which are always possible together."""
        values, correlations = self.draws.median(), [name for name, _, _ in self.spec.correlations()]
        values[correlations] = self.params[correlations]
        settings = replace(self.settings, prior=Prior())
        estimate = Problem(
            self.spec, self.data, values.to_numpy(copy=True), settings, self.threads
        ).without_errors()
        return Results(self.spec, self.data, settings, estimate, self.threads, self.client)

    def summary(self) -> Summary:
        """Means, sds and quantiles, the evidence, the priors, and whether all can be trusted.

        Returns
        -------
        str

        Examples
        --------
        >>> text = posterior.summary()
        """
        sample, limits = self.sample, self.conf_int()
        table = pd.DataFrame(
            {
                "mean": self.params,
                "sd": self.bse,
                "2.5%": limits[0],
                "50%": self.draws.median(),
                "97.5%": limits[1],
            }
        )
        table["ess"] = self.ess.map("{:,.0f}".format)
        table["prior%"] = (100 * self.prior_share).round()
        table[""] = ["fixed" * parameter.fixed for parameter in self.spec.parameters]
        events = Design(self.spec, self.data, True, **self.settings.reading).events
        subjects = np.logical_or.reduceat(events.scored, events.start[:-1]).sum()
        figures = {
            "log evidence": f"{self.log_evidence:.3f}",
            "Monte Carlo error": f"{self.log_evidence_se:.3f}",
            "likelihoods": f"{sample.evaluations:,}",
        }
        if not np.isnan(sample.pareto_index):
            figures["Pareto index of the weights"] = f"{sample.pareto_index:.2f}"
        parts = [
            f"nlmeis: exact posterior\n{subjects:,} subjects, {events.scored.sum():,} observations",
            table_text(table),
            pd.Series(figures).to_string(),
            f"Priors:\n{self.prior}",
            "\n".join(fill(line, 100) for line in [verdict(sample), *sample.remarks]),
        ]
        return Summary("\n".join(line.rstrip() for line in "\n\n".join(parts).splitlines()))

    def to_arviz(self) -> Any:
        """The draws of the free parameters, and some of the prior, for ArviZ. It needs `nlmeis[arviz]`.

        Draws that are alike stand together in four chains, so that ArviZ's effective sizes allow for them.

        Returns
        -------
        xarray.DataTree
            With the groups `posterior` and `prior`.

        Examples
        --------
        >>> tree = posterior.to_arviz()
        """
        try:
            import xarray
        except ImportError as error:
            raise ImportError('to_arviz needs xarray and ArviZ: pip install "nlmeis[arviz]".') from error

        def group(table: pd.DataFrame, chains: int) -> Any:
            count = len(table) // chains
            values = table.to_numpy()[: chains * count].T.reshape(-1, chains, count)
            # xarray allows no slash, and no variable with a dimension's name.
            names = [name.replace("/", "|") + "_" * (name in ("chain", "draw")) for name in table]
            variables = {name: (("chain", "draw"), own) for name, own in zip(names, values, strict=True)}
            return xarray.Dataset(variables, {"chain": range(chains), "draw": range(count)})

        rows = pd.DataFrame(self.sample.values, columns=list(self.spec.names))
        posterior = group(rows[self.spec.free_names], _CHAINS)
        posterior.attrs |= {
            "inference_library": "nlmeis",
            "log_evidence": self.log_evidence,
            "log_evidence_se": self.log_evidence_se,
        }
        return xarray.DataTree.from_dict(
            {"posterior": posterior, "prior": group(self._prior_draws[:_SHOWN_DRAWS], 1)}
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "client"}


def verdict(sample: Sample) -> str:
    if not sample.problems:
        return "The draws and the evidence are reliable."
    reasons = "; ".join(sample.problems)
    more = "" if "heavy tail" in reasons else "more draws, "  # those only show more of such a tail
    return f"The posterior is NOT reliable: {reasons}. Try {more}more informative priors or a simpler model."
