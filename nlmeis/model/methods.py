"""The methods of a model that show it, and make another from it."""

from collections.abc import Mapping
from os import PathLike
from typing import Self, TypeAlias

import pandas as pd

from ..listing import Listed
from .editing import lookup, replaced
from .expression import Expr, Operand
from .printing import equations, latex_equations
from .specification import Specification

Table: TypeAlias = pd.DataFrame | str | PathLike
Values: TypeAlias = Mapping[str, float] | pd.Series | None


class Described(Listed):
    _unlisted = ("of", "spec")

    spec: Specification

    @classmethod
    def of(cls, spec: Specification) -> Self:
        model = object.__new__(cls)
        model.spec = spec
        return model

    def __repr__(self) -> str:
        return equations(self.spec)

    def _repr_latex_(self) -> str:
        return latex_equations(self.spec)

    def __getitem__(self, name: str) -> Expr:
        """A part of the model, to build on.

        Parameters
        ----------
        name : str
            Of an individual parameter (cl for what is printed as cl_i), else of an output, a population
            parameter, an effect (eta_cl) or the compartments' concentration (cp).

        Returns
        -------
        expression

        Examples
        --------
        >>> table = fit.individuals({"half_life": np.log(2) * model["v"] / model["cl"]})
        """
        return lookup(self.spec, name)

    __iter__ = None  # or Python would try model[0]

    @property
    def params(self) -> pd.Series:
        """The initial values."""
        return pd.Series(self.spec.values(), index=list(self.spec.names))

    @property
    def effects(self) -> tuple[str, ...]:
        """The effects' names, in the order of z."""
        return tuple(f"eta_{effect.name}" for effect in self.spec.effects)

    @property
    def states(self) -> tuple[str, ...]:
        """The states' names, in the order of CMT."""
        return self.spec.states

    def fix(self, /, **values: float) -> Self:
        """A new model with these parameters fixed.

        Parameters
        ----------
        **values : float
            By the parameters' names.

        Returns
        -------
        Model

        Examples
        --------
        >>> model.fix(ka=1.5, sd_ka=0).params["ka"].item()
        1.5
        """
        return self.of(self.spec.changed(fixed=self.spec.fixed | values))

    def replace(self, /, **expressions: Operand) -> Self:
        """A new model with other expressions in the place of these, wherever it uses them.

        Parameters
        ----------
        **expressions : expression or number
            By the names that `model[name]` takes.

        Returns
        -------
        Model
            Fixed values and correlations stay, as far as their parameters and effects do.

        Examples
        --------
        >>> factor = (nl.column("WT") / 70) ** nl.param("cl_wt", 0.75)
        >>> larger = fit.model.replace(cl=fit.model["cl"] * factor).fit(fit.data, start=fit)
        """
        return self.of(replaced(self.spec, expressions))
