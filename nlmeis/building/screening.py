"""Every individual parameter against every covariate, and against the other effects."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import product
from typing import Any

import pandas as pd

from ..analysis.fitted import Fitted
from ..analysis.inferring.refitting import require_maximum
from ..arguments import flag
from ..errors import DataError, ModelError
from ..model.editing import lookup
from ..model.expression import walk
from ..model.specification import Specification
from ..results.results import Results
from .covariates import described, likely
from .relations import Relation, candidates_of, refuse_unused_forms, targets, with_relations
from .scores import correlation_scores, term_scores

_COLUMNS = ["parameter", "covariate", "form", "df", "drop", "pvalue"]


def require_plain_maximum(fit: Results, purpose: str) -> None:
    require_maximum(fit, purpose)
    fit.refuse_prior(purpose)


def screen(
    fitted: Fitted,
    covariates: Any,
    forms: Any,
    correlations: bool | None,
    seed: int,
    threads: int | None,
    client: Any,
) -> pd.DataFrame:
    fit, spec = fitted.fit, fitted.spec
    require_plain_maximum(fit, "Screening")
    if correlations is None:
        correlations = covariates is None and spec.level is None
    if covariates is None:
        covariates = [covariate.name for covariate in likely(fitted)] if targets(spec) else []
    candidates = candidates_of(fitted, covariates, forms, "covariates")
    refuse_unused_forms(forms, candidates)
    tested = [own[0] for own in candidates]
    table = relation_table(
        fit, with_relations(spec, [r.scored for r in tested]), tested, seed, threads, client
    )
    if flag("correlations", correlations):
        table = pd.concat(
            [part for part in (table, correlation_table(fit, seed, threads, client)) if len(part)] or [table]
        )
    return table


def pvalues(fitted: Fitted, covariates: Sequence[Any] | None) -> dict[tuple[str, Any], float]:
    """For a picture: by effect, and covariate or other effect. Without `covariates`, only the latter.

    Two effects have the test of joining their blocks. What cannot be tested is left out, since the picture is
    still of use.
    """
    fit, found = fitted.fit, dict[tuple[str, Any], float]()
    with suppress(DataError, ModelError):
        if covariates is not None:
            usable = [name for name in covariates if _is_usable(fitted, name)]
            found = screen(fitted, usable, None, False, fit.settings.seed, fit.threads, None)[
                "pvalue"
            ].to_dict()
        else:
            require_plain_maximum(fit, "Screening")
            for join, score in correlation_scores(fit, fit.settings.seed, fit.threads, None).items():
                pairs = (
                    (first, f"eta_{second}") for first, second in [*product(*join), *product(*join[::-1])]
                )
                found |= dict.fromkeys(pairs, score.judged(fit.has_data.sum(), 1)[1])
    return {
        (f"eta_{name.removeprefix('eta_')}", other): p for (name, other), p in found.items() if pd.notna(p)
    }


def _is_usable(fitted: Fitted, name: Any) -> bool:
    with suppress(DataError):
        return isinstance(name, str) and bool(described(fitted, name))
    return False


def relation_table(
    fit: Results,
    extended: Specification,
    relations: Sequence[Relation],
    seed: int,
    threads: int | None,
    client: Any,
    rough: bool = False,
) -> pd.DataFrame:
    """A row for each of `relations`, which `extended` adds to the fit's model."""
    rows: list[tuple] = []
    if relations:
        terms = [relation.names for relation in relations]
        scores = term_scores(fit, extended, terms, seed, threads, client, rough)
        size = cache(partial(_size, fit))
        for relation, score in zip(relations, scores, strict=True):
            judged = score.judged(*size(relation.parameter, relation.covariate.varies))
            rows.append((*relation.pair, relation.form, score.df, *judged))
    return _table(rows)


def correlation_table(fit: Results, seed: int, threads: int | None, client: Any) -> pd.DataFrame:
    rows = []
    for (first, second), score in correlation_scores(fit, seed, threads, client).items():
        labels = ", ".join(first), ", ".join(f"eta_{name}" for name in second)
        rows.append((*labels, "correlation", score.df, *score.judged(fit.has_data.sum(), 1)))
    return _table(rows)


def _table(rows: list[tuple]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=_COLUMNS).set_index(_COLUMNS[:2])
    return table.astype({"df": int, "drop": float, "pvalue": float})


def _size(fit: Results, parameter: str, varies: bool) -> tuple[int, int]:
    """How many values a covariate is to explain, and how many means are estimated on them already."""
    nodes, free = walk([lookup(fit.spec, parameter)]), fit.spec.free_names
    spent = sum(node.op == "param" and node.value.name in free for node in nodes)
    between = any(n.op == "effect" and n.value.per is None and n.value.sd.name in free for n in nodes)
    return int(fit.has_data.sum()) if between and not varies else fit.nobs, max(spent, 1)
