"""What a planned study is expected to tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.inferring.refitting import printed
from ..errors import ModelError
from ..model.specification import unknown

_SINGULAR = 1e-12  # an eigenvalue of the matrix, once its diagonal is scaled to 1
_INVOLVED = 1e-4  # a parameter's squared part in such directions, beyond which it has no standard error


def chosen_parameters(names: Sequence[str], parameters: Any) -> np.ndarray:
    """Which of the free `names` a caller asks for; by default all."""
    parameters = names if parameters is None else [parameters] if isinstance(parameters, str) else parameters
    if not isinstance(parameters, Sequence | pd.Index) or not len(parameters):
        raise ModelError(f"names= takes a list of parameters, not {parameters!r}.")
    for name in (name for name in parameters if name not in names):
        raise unknown("free parameter", name, names)
    return np.isin(names, list(parameters))


@dataclass(frozen=True, eq=False, repr=False)
class Information:
    """The expected Fisher information of a planned study, over the free parameters.

    Attributes
    ----------
    matrix : DataFrame
        On the scale of `fit.params`, so for sds and correlations. It includes any prior information.
    params : Series
        The values at which it holds.
    shrinkage : Series
        For each effect, 1 less the sd of the subjects' conditional means over its sd in the population.
    subjects : float
        The size of the study.
    method : str
    simulated : int
        The number of subjects that were simulated for it.

    Examples
    --------
    >>> information = model.information(data, fit.params, "fo")
    >>> errors, covariance = information.bse, information.cov_params()
    """

    matrix: pd.DataFrame
    params: pd.Series
    shrinkage: pd.Series
    subjects: float
    method: str
    simulated: int
    _errors: np.ndarray  # (groups, p, p): independent parts of the matrix's Monte Carlo error

    @cached_property
    def _inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """A generalized inverse, and the parameters for which it is the covariance."""
        scale = np.sqrt(np.abs(np.diag(self.matrix)))
        scale[scale == 0] = 1.0
        values, vectors = np.linalg.eigh(self.matrix.to_numpy() / np.outer(scale, scale))
        flat = values < _SINGULAR
        root = vectors[:, ~flat] / np.sqrt(values[~flat]) / scale[:, None]
        return root @ root.T, (vectors[:, flat] ** 2).sum(axis=1) < _INVOLVED

    @property
    def unidentified(self) -> list[str]:
        """The parameters that no study of this design can estimate, however large."""
        return list(self.params.index[~self._inverse[1]])

    def cov_params(self) -> pd.DataFrame:
        """The expected covariance of the estimates.

        Returns
        -------
        DataFrame
            NaN for those that are `unidentified`.
        """
        inverse, known = self._inverse
        return pd.DataFrame(np.where(known & known[:, None], inverse, np.nan), *[self.params.index] * 2)

    @property
    def bse(self) -> pd.Series:
        """The expected standard errors."""
        return pd.Series(np.sqrt(np.diag(self.cov_params())), self.params.index)

    @property
    def rse(self) -> pd.Series:
        """`bse` in percent of the values. That of a variance is twice its sd's."""
        return 100 * self.bse / self.params.abs().where(self.params != 0)

    @property
    def logdet(self) -> float:
        """ln det of `matrix`, which a D-optimal design maximizes."""
        return self._precision(np.ones(len(self.params), bool))

    @property
    def matrix_mc_se(self) -> pd.DataFrame:
        """The Monte Carlo standard errors of `matrix`."""
        return pd.DataFrame(np.linalg.norm(self._errors, axis=0), *[self.params.index] * 2)

    @property
    def bse_mc_se(self) -> pd.Series:
        """The Monte Carlo standard errors of `bse`."""
        inverse = self._inverse[0]
        return np.linalg.norm(((inverse @ self._errors) * inverse).sum(axis=2), axis=0) / (2 * self.bse)

    @property
    def logdet_mc_se(self) -> float:
        """The Monte Carlo standard error of `logdet`."""
        return float(np.linalg.norm((self._errors * self._inverse[0]).sum(axis=(1, 2))))

    def _precision(self, chosen: np.ndarray) -> float:
        """-ln det of the covariance of these parameters, while the others are estimated too."""
        inverse, known = self._inverse
        return (
            -float(np.linalg.slogdet(inverse[np.ix_(chosen, chosen)])[1]) if known[chosen].all() else -np.inf
        )

    def efficiency(self, other: "Information", names: Sequence[str] | None = None) -> float:
        """The D-efficiency against another design, which needs so many times its subjects to be as good.

        Parameters
        ----------
        other : Information
            Of the same model, at the same values.
        names : list of str, optional
            Only these parameters count, although all are estimated (Ds-efficiency).

        Returns
        -------
        float
            The ratio of the determinants, to the power of 1 over the number of parameters.

        Examples
        --------
        >>> sparse = fit.data[(fit.data["EVID"] == 1) | (fit.data["TIME"] > 3)]
        >>> rich, late = (fit.information(table, "fo") for table in (fit.data, sparse))
        >>> late.efficiency(rich, ["cl"]) < 1
        True
        """
        if not isinstance(other, Information):
            raise ModelError(f"efficiency takes another design's information, not a {type(other).__name__}.")
        if self.params.to_dict() != other.params.to_dict():
            raise ModelError("Designs can be compared only for the same free parameters, at the same values.")
        if self.method != other.method:
            raise ModelError(
                f"The methods are {self.method!r} and {other.method!r}, so the matrices differ by more than "
                "their designs. Use one method for both."
            )
        masks = [chosen_parameters(list(each.params.index), names) for each in (self, other)]
        ours, theirs = self._precision(masks[0]), other._precision(masks[1])
        if ours == theirs == -np.inf:
            raise ModelError(
                f"Neither design can estimate all of these parameters; this one fails on "
                f"{', '.join(self.unidentified)}. Choose others with names=."
            )
        return float(np.exp((ours - theirs) / masks[0].sum()))

    def __repr__(self) -> str:
        table = pd.DataFrame({"value": self.params, "std err": self.bse, "RSE%": self.rse})
        notes = [f"ln det {self.logdet:.3f}"]
        if self.simulated:
            table["MC err"] = self.bse_mc_se
            notes[0] += f" (Monte Carlo error {self.logdet_mc_se:.2g}, {self.simulated:,} simulated subjects)"
        if self.unidentified:
            notes = [f"This design cannot estimate {', '.join(self.unidentified)}."]
        if len(self.shrinkage):
            notes += ["Shrinkage: " + ", ".join(f"{k} {x:.0%}" for k, x in self.shrinkage.dropna().items())]
        method = "exact" if self.method == "is" else "first order"
        return printed(f"Expected information of {self.subjects:,g} subjects ({method})", table, *notes)
