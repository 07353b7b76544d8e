"""`select_model`: the search that starts from a table."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from operator import attrgetter
from os import PathLike
from typing import Any

import pandas as pd

from .building import listed
from .building.covariates import column_names
from .building.descent import Descent
from .building.dosing import doses_in
from .building.search import Search
from .building.selection import Selection, conducted, fitter_for, penalty_of
from .building.space import Space
from .data import Reading, read_data
from .data.names import standard_name, suggestion
from .errors import ModelError
from .estimation.settings import Settings
from .front import Fit, Model, Table

_SPACE = ("compartments", "absorption", "lag", "elimination", "error", "effects", "correlations", "occasions")


def select_model(
    data: Table,
    covariates: Sequence[str] = (),
    *,
    criterion: str | float = "bic",
    compartments: int | Sequence[int] | None = None,
    absorption: str | Sequence[str] | None = None,
    lag: bool | None = None,
    elimination: str | Sequence[str] | None = None,
    error: str | Sequence[str] | None = None,
    effects: Sequence[str] | None = None,
    correlations: bool | None = None,
    occasions: str | bool | None = None,
    models: Sequence[Model] | Mapping[Any, Model] | None = None,
    resume: str | PathLike | Selection | None = None,
    seed: int = 0,
    threads: int | None = None,
    client: Any = None,
    progress: bool = True,
    covariates_from: str = "next",
    **reading: Any,
) -> Selection:
    """Search for a pharmacokinetic model of a table of doses and concentrations.

    Parameters
    ----------
    data : DataFrame or path
    covariates : list of columns
        To try on the parameters, once the structure is settled.
    criterion : "bic", "aic" or number
        The lowest wins. A number is added to the exact -2 log L for each estimated parameter.
    compartments : 1, 2, 3, or a list of them
    absorption : "intravenous", "first order", "zero order", "transit", "erlang", or a list of them
        By default, all that the table's doses allow.
    lag : bool
        Whether absorption starts after a lag. By default both are tried.
    elimination : "linear", "saturable", or a list of them
    error : "combined", "proportional", "additive", "lognormal", or a list of them
    effects : list of parameters
        Those that may vary, such as ["cl", "v"]. By default all.
    correlations : bool
        With False, the effects stay independent.
    occasions : column, or False
        Over which parameters may vary within a subject. By default OCC, if a subject has several.
    models : list or dict of Model
        Fit and rank these, in place of the search.
    resume : folder or Selection
        A folder keeps each fit as it ends, and the same call takes them from there. An earlier selection
        lends its fits too.
    covariates_from : "next" or "previous"
        What `Model.fit` calls `covariates`.
    seed, threads, client, progress
        As in `Model.fit`.
    **reading
        The other options of `Model.fit` that say what the table means, such as `columns`.

    Returns
    -------
    Selection

    Examples
    --------
    >>> neonates = nl.datasets.load("phenobarbital")
    >>> choices = {"compartments": 1, "absorption": "intravenous", "elimination": "linear"}
    >>> nl.select_model(neonates, ["WT"], error="additive", correlations=False, **choices).selected
    [('cl', 'WT'), ('v', 'WT')]
    """
    space = {name: value for name, value in locals().items() if name in _SPACE}
    known = [field.name for field in fields(Reading)]
    for name in reading.keys() - set(known):
        hint = suggestion(name, [*known, *_SPACE])
        raise ModelError(f"select_model() got an unexpected keyword argument {name!r}.{hint}")
    if isinstance(covariates, str) and covariates in ("next", "previous"):  # among a fit's table options
        covariates_from = covariates
        covariates = ()
    settings = Settings(seed=seed, covariates=covariates_from, **reading)
    names = column_names(covariates, "covariates")
    penalty_of(criterion, 1)
    if not isinstance(data, pd.DataFrame):
        columns = {standard_name(name): header for name, header in (settings.columns or {}).items()}
        data = read_data(data, id_column=columns.get("ID") or "ID", encoding=settings.encoding)
    search = Search(settings, fitter_for(resume, threads, client, progress))
    if models is None:
        doses = doses_in(data, settings)
        descent = Descent(search, Space.of(space, doses), doses, criterion)
        return conducted(search, partial(descent.run, names), Fit, criterion, None, attrgetter("relations"))
    for name in [name for name, value in space.items() if value is not None] + ["covariates"] * bool(names):
        raise ModelError(f"{name}= describes the models that the search makes, so it cannot go with models=.")
    steps = partial(listed.rank, search, listed.specifications(models), data.copy(), criterion)
    return conducted(search, steps, Fit, criterion, None, lambda _: ())
