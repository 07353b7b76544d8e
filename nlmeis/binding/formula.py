"""A linear predictor from a formula. formulaic picks the columns, and each is written again as an expression.

The model then holds no code, so it can be stored, and it reads a new table as it does any other.
"""

import re
from collections.abc import Iterable
from itertools import pairwise, product
from math import prod
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from ..data import cells, read_data
from ..errors import DataError, ModelError
from ..model.blocks import column, param, prefixed
from ..model.expression import ONE, ZERO, Expr, call, expression, walk
from ..model.functions import evaluate, expand
from .transforms import transforms

MAX_COLUMNS = 1000


def linear(formula: str, data: pd.DataFrame | str | PathLike, prefix: str = "") -> Expr:
    """A sum of parameters times columns, from the right side of a formula.

    Parameters
    ----------
    formula : str
        In formulaic's notation. It is run as Python, as in statsmodels.
    data : DataFrame or path
        Its complete rows set the levels of the categories, the centres and the knots.
    prefix : str
        Stands before each parameter's name, which is that of formulaic's column.

    Returns
    -------
    expression
        Its parameters start at 0.

    Examples
    --------
    >>> mean = nl.linear("center(WT) + TIME", data) + nl.effect("subject")
    """
    if not isinstance(formula, str):
        raise ModelError(f'A formula is text, such as "age * Sex", not {formula!r}.')
    table = read_data(data) if isinstance(data, str | PathLike) else data
    frame = _columns_of(formula, table)
    matrix = _model_matrix(formula, frame)
    _refuse_powers(formula)
    spec, checks = matrix.model_spec, dict[Expr, None]()
    if not 0 < len(spec.column_names) <= MAX_COLUMNS:
        raise ModelError(
            f"The formula has {len(spec.column_names):,} columns, but needs 1 to {MAX_COLUMNS:,}."
        )
    _refuse_numbers_as_text(spec, table, frame)
    columns: list[Expr] = []
    for term in spec.structure:
        for scoped in term.scoped_terms:
            factors = [_encoded(part.factor, part.reduced, spec, frame, checks) for part in scoped.factors]
            columns += [scoped.scale * prod(own[::-1], start=ONE) for own in product(*factors[::-1])]
    _require_same(columns, matrix, frame)
    terms = (param(prefixed(prefix, name), 0) * x for name, x in zip(spec.column_names, columns, strict=True))
    return sum([*terms, *checks], ZERO)


def levels_in(nodes: Iterable[Expr]) -> tuple[tuple[str, tuple], ...]:
    """Each column that a formula took for categories, with their values."""
    found = []
    for tests in (node.args for node in nodes if node.op == "one_of"):
        pairs = [test.value if test.op == "matches" else [arg.value for arg in test.args] for test in tests]
        if all(test.op == "matches" or test.args[0].op == "column" for test in tests):
            found.append((pairs[0][0], tuple(level for _, level in pairs)))
    return tuple(found)


def _columns_of(formula: str, data: object) -> pd.DataFrame:
    """The complete rows of the columns that the formula names, with their cells read as a fit reads them."""
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"The data must be a pandas DataFrame or a path, not a {type(data).__name__}.")
    # A name that is called is a function, even beside a column C.
    named = {
        name: values
        for name, values in data.items()
        if isinstance(name, str) and re.search(rf"(?<!\w){re.escape(name)}(?!\w|\s*\()", formula)
    }
    complete = np.ones(len(data), bool)
    for numbers, is_text in map(cells.numbers, named.values()):
        complete &= is_text | ~np.isnan(numbers)
    if not complete.any():
        raise DataError(f"No row has a value in each of the formula's columns: {', '.join(named)}.")
    cleaned = {name: _cleaned(values[complete]) for name, values in named.items()}
    return pd.DataFrame(cleaned, index=range(complete.sum()))


def _cleaned(values: pd.Series) -> Any:
    if cells.holds_numbers(values):
        return values.to_numpy()
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    if is_categorical and values.cat.categories.dtype.kind in "biuf":
        return values.array
    codes, texts = cells.distinct(values)
    labels = np.array(texts, object)[codes]
    if is_categorical:
        levels = dict.fromkeys(filter(None, map(cells.canonical, values.cat.categories)))
        return pd.Categorical(labels, list(levels))
    return labels if cells.numbers(values)[1].any() else pd.to_numeric(labels)


def _refuse_numbers_as_text(spec: Any, data: pd.DataFrame, frame: pd.DataFrame) -> None:
    """Text is taken for categories, unless a mark for a gap, such as ".", is why the numbers are text."""
    for name in {factor.expr for factor in spec.factors} & set(frame.select_dtypes("number")):
        given = data[name].dropna()
        if pd.api.types.is_string_dtype(given) and not np.isnan(cells.numbers(given)[0]).any():
            raise DataError(
                f"Column {name} holds numbers as text. Write C({name}) for categories, or convert it with "
                "pd.to_numeric."
            )


def _model_matrix(formula: str, frame: pd.DataFrame) -> Any:
    from formulaic import Formula, SimpleFormula

    try:
        simple = isinstance(parsed := Formula(formula), SimpleFormula)
        if simple and (least := _least_columns(parsed, frame)) <= MAX_COLUMNS:
            return _evaluated(parsed, frame)
    except Exception as error:  # the formula's own code can raise anything
        reason = re.sub(r"\x1b\[[\d;]*m", "", str(error))
        reason = next((advice for sign, advice in _FROM_R.items() if re.search(sign, formula)), reason)
        raise ModelError(f"Cannot read the formula {formula!r}. {reason}") from None
    if simple:
        raise ModelError(f"The formula has {least:,} columns or more, but needs 1 to {MAX_COLUMNS:,}.")
    raise ModelError(f"Cannot read the formula {formula!r}. {_SIDES}")


@np.errstate(all="ignore")
def _evaluated(formula: Any, frame: pd.DataFrame) -> Any:
    return formula.get_model_matrix(frame, context={}, output="sparse", na_action="raise")


def _least_columns(formula: Any, frame: pd.DataFrame) -> int:
    """Of its largest interaction, from the factors alone: formulaic is slow to cross large ones."""
    from formulaic import SimpleFormula
    from formulaic.parser.types import Term

    crossed = [term.factors for term in formula if len(term.factors) > 1]
    widths = {x: _evaluated(SimpleFormula([Term([x])]), frame).shape[1] for x in set().union(*crossed)}
    return max((prod(max(widths[x] - 1, 1) for x in factors) for factors in crossed), default=0)


_SIDES = (
    'Write its fixed terms alone. The response is named by columns={"DV": header}, and (1 + x | ID) is '
    'nl.effect("a") + nl.effect("b") * nl.column("x").'
)
_FROM_R = {
    r"\boffset\(": 'Add an offset to the result: nl.linear(...) + np.log(nl.column("exposure")).',
    r"\bfactor\(": "Write C(x) for factor(x).",
    r"\|": _SIDES,
}


def _refuse_powers(formula: str) -> None:
    """In a formula a power crosses terms, so that of a single one would silently be the term itself."""
    from formulaic.parser.algos.tokenize import tokenize

    for base, operator in pairwise(tokenize(formula)):
        if operator.token.startswith(("**", "^")) and base.kind.value in ("name", "python"):
            raise ModelError(
                f"In a formula, a power of {base.token} is {base.token} itself, since powers cross terms. "
                f"For its square, write I({base.token}**2)."
            )


def _encoded(
    factor: Any, reduced: bool, spec: Any, frame: pd.DataFrame, checks: dict[Expr, None]
) -> list[Expr]:
    """A factor's columns. One of categories adds to `checks` a 0 that is undefined at any other level."""
    from formulaic.utils.stateful_transforms import stateful_eval

    names = transforms() | {name: column(name) for name in frame}
    try:
        # A bare name is looked up, since it need not be one of Python's.
        value = column(factor.expr) if factor.expr in frame else None
        value = stateful_eval(factor.expr, names, {}, spec.transform_state, spec) if value is None else value
        if factor.factor not in spec.factor_contrasts:
            return value[reduced:] if isinstance(value, list) else [expression(value)]
        coding = spec.factor_contrasts[factor.factor]
        tests = [expression(value == level) for level in _as_read(list(coding.levels))]
    except Exception as error:
        raise ModelError(
            f"A model cannot compute {factor.expr} from one row. Add it to the table as a column. ({error})"
        ) from None
    checks[call("one_of", *tests)] = None
    weights = np.asarray(coding.get_coding_matrix(reduced_rank=reduced), float)
    return [sum((w * test for w, test in zip(own, tests, strict=True) if w), ZERO) for own in weights.T]


def _as_read(levels: list) -> list:
    return [level if isinstance(level, str) else float(level) for level in levels]


def _require_same(columns: list[Expr], matrix: Any, frame: pd.DataFrame) -> None:
    def leaf(node: Expr) -> np.ndarray:
        own = frame[node.value] if node.op == "column" else frame[node.value[0]] == node.value[1]
        return cells.numbers(own)[0]

    for k, (name, root) in enumerate(zip(matrix.model_spec.column_names, columns, strict=True)):
        root, theirs = expand([root])[root], matrix[:, [k]].toarray().ravel()
        if not np.isfinite(theirs).all():
            raise DataError(f"The formula's column {name} is not finite on every row.")
        if not np.allclose(evaluate(walk([root]), leaf)[root], theirs, 1e-9, 1e-9 * np.abs(theirs).max()):
            raise ModelError(f"A model cannot compute {name} from one row. Add it to the table as a column.")
