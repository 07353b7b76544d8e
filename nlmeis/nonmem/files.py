"""A fit in the layout of NONMEM's files: its tables, .ext, .phi and .cov."""

import errno
import re
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..analysis.reporting.files import refuse_existing
from ..arguments import flag
from ..front import Fit
from ..model.individuals import individual_parameters
from ..model.specification import correlation_name
from ..writing import write_whole
from .results import AS_SDS, ERRORS, ERRORS_AS_SDS, FINAL, FIXED, OURS, Layout
from .table_records import TableRecord, eta_column
from .tables import Rows, Values, fitted_values, objectives

SUFFIXES = (".ext", ".phi", ".cov")
FIT_SUFFIXES = (*SUFFIXES, ".tab")  # of a fit without a control stream
_METHODS = {
    "is": "Importance Sampling",
    "fo": "First Order",
    "foce": "First Order Conditional Estimation",
    "focei": "First Order Conditional Estimation with Interaction",
    "laplace": "Laplacian Conditional Estimation with Interaction",
}
_PROBLEM = "Problem=1 Subproblem=0 Superproblem1=0 Iteration1=0 Superproblem2=0 Iteration2=0"
_NO_ERROR = 1e10  # NONMEM's standard error of what is fixed


class Numbering(NamedTuple):
    """How a model's parameters and effects stand in NONMEM's vectors and matrices."""

    layout: Layout
    others: Mapping[str, float]  # the values of parameters that the model does not have
    etas: Sequence[str]  # columns of `fit.effects`


def table_text(table: TableRecord, values: Values, first: bool = True) -> str:
    """`first` says whether it opens its file."""
    style = re.fullmatch(r"([s,tcq]?)[0-9P]*([EFGD])([0-9]{1,2})\.([0-9]{1,2})(E[0-9])?", table.format, re.I)
    mark, kind, width, digits = style.groups()[:4] if style else ("s", "E", 11, 4)
    delimiter = {",": ",", "c": ",", "q": ",", "t": "\t"}.get(mark.lower(), " ")
    ids = values.rows.spread(np.arange(len(values.rows.design.events.ids)))
    opens, closes = np.diff(ids, prepend=-1) != 0, np.diff(ids, append=-1) != 0
    only = {"FIRSTONLY": opens, "LASTONLY": closes, "FIRSTLASTONLY": opens | closes}
    wanted = [only[name] for name in table.switches & set(only)] + [
        values[name] == 0 for name in table.excluded_by
    ]
    rows = np.flatnonzero(np.all([ids >= 0, *wanted], axis=0))
    rows = rows[np.lexsort([rows, *(values[name][rows] for name in table.sorted_by[::-1])])]
    cells = np.array([values[source][rows] for source, _ in table.columns]).T + 0.0
    cells[np.abs(cells) < 1e-99] = 0  # a longer exponent would not fit
    line = " " + delimiter.join([f"%{width}.{digits}{'F' if kind in 'Ff' else 'E'}"] * len(table.columns))
    header = " " + delimiter.join(name.ljust(int(width)) for _, name in table.columns).rstrip()
    hidden = {"NOHEADER", *["ONEHEADERALL"] * (not first)}
    head = [
        text
        for text, off in ((f"TABLE NO.{table.number:3}", "NOTITLE"), (header, "NOLABEL"))
        if not table.switches & {off, *hidden}
    ]
    return "\n".join([*head, *(line % tuple(row) for row in cells.tolist()), ""]).replace("NAN", "NaN")


def _text(fit: Fit, goal: str, header: Sequence[str], rows: Iterable[Sequence]) -> str:
    title = f"TABLE NO.     1: {_METHODS.get(fit.method, fit.method.title())} {OURS}: {goal}{_PROBLEM}"

    def cell(name: str, value: object) -> str:
        if name == "OBJ":
            return f"    {value:.17G}"
        if name == "NAME":
            return f" {value:<12}"
        return f"{value:13.5E}" if isinstance(value, float) else f"{value:>13}"

    lines = ["".join(cell(*pair) for pair in zip(header, row, strict=True)) for row in rows]
    return "\n".join([title, "".join(f" {name:<12}" for name in header).rstrip(), *lines, ""])


def _products(layout: Layout, values: Mapping[str, float]) -> list[float]:
    return [float(prod(values[name] for name in names)) if names else 0.0 for names in layout.values()]


def _covariance(fit: Fit, numbering: Numbering) -> np.ndarray:
    """Of NONMEM's parameters, by the delta method."""
    values, names = {**numbering.others, **fit.params}, list(fit.params.index)
    slopes = np.zeros((len(numbering.layout), len(names)))
    for row, factors in enumerate(numbering.layout.values()):
        for k, name in enumerate(factors):
            if name in names:
                slopes[row, names.index(name)] += prod(
                    values[other] for other in factors[:k] + factors[k + 1 :]
                )
    return slopes @ fit.cov_params().fillna(0).to_numpy() @ slopes.T


def ext_text(fit: Fit, numbering: Numbering) -> str:
    layout, values, free = numbering.layout, {**numbering.others, **fit.params}, set(fit.spec.free_names)
    constant = -2 * fit.llf - fit.ofv
    rows: list[list] = [
        [k, *_products(layout, values | step), -2 * step["llf"] - constant]
        for k, step in enumerate(fit.history.to_dict("records"))
    ]
    own = [names[-1] if names else "" for names in layout.values()]  # the theta, sd or correlation
    matrix = [not label.startswith("THETA") for label in layout]
    errors = np.sqrt(np.diag(_covariance(fit, numbering)))
    own_errors = fit.bse.reindex(own).fillna(_NO_ERROR).to_numpy()
    rows += [
        [FINAL, *_products(layout, values), fit.ofv],
        [ERRORS, *np.where(own_errors < _NO_ERROR, errors, _NO_ERROR), 0],
        [AS_SDS, *np.where(matrix, [values.get(name, 0.0) for name in own], 0.0), 0],
        [ERRORS_AS_SDS, *np.where(matrix, own_errors, 0.0), 0],
        [FIXED, *(float(name not in free) for name in own), 0],
    ]
    return _text(
        fit, "Goal Function=MINIMUM VALUE OF OBJECTIVE FUNCTION: ", ["ITERATION", *layout, "OBJ"], rows
    )


def cov_text(fit: Fit, numbering: Numbering) -> str:
    rows = [[label, *row] for label, row in zip(numbering.layout, _covariance(fit, numbering), strict=True)]
    return _text(fit, "", ["NAME", *numbering.layout], rows)


def phi_text(fit: Fit, numbering: Numbering, ids: Sequence) -> str:
    """The conditional modes, and the conditional covariances from weighted draws."""
    etas, fitted = pd.Index(numbering.etas), fit._fitted
    lower = np.tril_indices(len(etas))
    pairs = [f"({j + 1},{k + 1})" for j, k in zip(*lower, strict=True)]
    omega = {pair: numbering.layout[f"OMEGA{pair}"] for pair in pairs}
    covariances = np.zeros((len(ids), len(etas), len(etas)))
    # Where the data say nothing, the population's hold.
    covariances[:, *lower] = _products(omega, {**numbering.others, **fit.params})
    for batch in fitted.posterior.batches(fitted.everyone, 2048, 0) if fit.spec.effects else ():
        for subject, effects, log_weights in zip(
            batch.subjects, batch.effects, batch.log_weights, strict=True
        ):
            places = pd.Index(fitted.design.effect_names(subject)).get_indexer(etas)
            own = np.cov(
                effects[places[places >= 0]], aweights=np.exp(log_weights - log_weights.max()), bias=True
            )
            covariances[subject][np.ix_(places >= 0, places >= 0)] = own
    modes = fit.effects.reindex(columns=etas).fillna(0.0).to_numpy(float)
    parts = zip(ids, modes, covariances[:, *lower], objectives(fit), strict=True)
    rows = [
        [k, f"{id_:.12g}", *mode, *spread, share] for k, (id_, mode, spread, share) in enumerate(parts, 1)
    ]
    header = [
        "SUBJECT_NO",
        "ID",
        *(f"ETA({k + 1})" for k in range(len(etas))),
        *(f"ETC{pair}" for pair in pairs),
        "OBJ",
    ]
    return _text(fit, "", header, rows)


def result_texts(fit: Fit, numbering: Numbering, values: Values, stem: str) -> dict[str, str]:
    events = values.rows.design.events
    ids = pd.Series(values["ID"][events.row[events.start[:-1]]], events.ids)[fit.subjects.index]
    texts = ext_text(fit, numbering), phi_text(fit, numbering, ids.tolist()), cov_text(fit, numbering)
    return {stem + suffix: text for suffix, text in zip(SUFFIXES, texts, strict=True)}


def check_targets(
    folder: Path, names: Iterable[str], overwrite: bool, remedy: str, protected: Iterable[Path] = ()
) -> None:
    """Refuse to replace a file unasked, and to replace NONMEM's at all."""
    paths, theirs = [folder / name for name in names], [path for path in protected if path.exists()]
    for path in (path for path in paths if path.exists()):
        title = path.read_bytes().partition(b"\n")[0] if path.suffix in SUFFIXES else b""
        foreign = title and OURS.encode() not in title
        if foreign or any(map(path.samefile, theirs)):
            raise FileExistsError(
                errno.EEXIST, "NONMEM's own files are never replaced. Use another folder", str(path)
            )
    refuse_existing([] if flag("overwrite", overwrite) else paths, remedy)


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_whole({folder / name: text.encode() for name, text in texts.items()})


def _numbering(fit: Fit) -> Numbering:
    """Each occasion of an effect is an eta. The error's parameters are thetas, beside a SIGMA of 1."""
    spec, etas = fit.spec, []
    columns = list(fit.effects.columns[: fit.effects.shape[1] // 3])
    for group in spec.groups:
        start = f"eta_{group[0].name}"
        occasions = (
            [x.removeprefix(start) for x in columns if x.startswith(f"{start}[")] if group[0].per else [""]
        )
        etas += [(effect, (group, occasion)) for occasion in occasions for effect in group]
    spreads = {effect.sd.name for effect in spec.effects} | {name for name, _, _ in spec.correlations()}
    thetas = [name for name in spec.names if name not in spreads]
    layout: dict[str, tuple[str, ...]] = {f"THETA{k}": (name,) for k, name in enumerate(thetas, 1)}
    layout["SIGMA(1,1)"] = (" ", " ")  # which no parameter can be named
    for k, j in zip(*np.tril_indices(len(etas)), strict=True):
        (a, block), (b, other) = etas[j], etas[k]
        names = (a.sd.name, b.sd.name, *[correlation_name(a, b)] * bool(j != k))
        layout[f"OMEGA({k + 1},{j + 1})"] = names if block == other else ()
    return Numbering(layout, {" ": 1.0}, [f"eta_{effect.name}{block[1]}" for effect, block in etas])


def write_nonmem(fit: Fit, path: str | PathLike, overwrite: bool = False) -> None:
    """Write any fit in the layout of NONMEM's files, for scripts that read those.

    The table has every row of the data, doses included, with its columns of numbers, the individual
    parameters, the outputs, the etas, and IPRED, IWRES, CWRES, PRED, RES and WRES.

    Parameters
    ----------
    fit : Fit
    path : path
        Without a suffix. The files are it with `.tab`, `.ext`, `.phi` and `.cov`.
    overwrite : bool
        Replace those that an earlier call wrote.

    Examples
    --------
    >>> nl.write_nonmem(fit, "results/run1")
    """
    path, spec, numbering = Path(path).expanduser(), fit.spec, _numbering(fit)
    check_targets(path.parent, [path.name + suffix for suffix in FIT_SUFFIXES], overwrite, "overwrite=True")
    variables = individual_parameters(spec) | spec.outputs
    rows = Rows(spec, fit.data, [x.prediction() for x in spec.distributions], variables, fit.settings.reading)
    events = rows.design.events
    standard = {header: name for name, header in events.names.items()}
    numbers = (
        events.frame.apply(pd.to_numeric, errors="coerce")
        .select_dtypes(["number", "bool"])
        .dropna(axis=1, how="all")
    )
    items = {standard.get(header, str(header)): x.fillna(0) for header, x in numbers.items()}
    ids = pd.to_numeric(pd.Series(events.ids), errors="coerce")
    ids = ids if ids.notna().all() and ids.is_unique else np.arange(1, len(ids) + 1)
    own = {"ID": rows.spread(ids)} | ({"TIME": rows.of_events(events.time)} if "TIME" in events.names else {})
    values = fitted_values(fit, rows, own | items | own, numbering.etas)
    columns = [(name, re.sub(r"\W", "_", name)) for name in (own | items | variables)]
    columns += [eta_column(k + 1) for k in range(len(numbering.etas))] + [
        ("CIPRED", "IPRED"),
        ("CIWRES", "IWRES"),
    ]
    columns += [(name, name) for name in ("CWRES", "PRED", "RES", "WRES")]
    text = table_text(TableRecord("", columns, [], [], set(), "s1PE15.8"), values)
    write_texts(path.parent, result_texts(fit, numbering, values, path.name) | {f"{path.name}.tab": text})
