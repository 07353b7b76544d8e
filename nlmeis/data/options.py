"""The options that say what a table means."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from ..arguments import flag, one_of
from ..errors import ModelError
from .names import STANDARD, standard_name, suggestion

CHOICES = {
    "covariates": ("next", "previous"),
    "limit": (None, "interval", "truncate"),
    "ties": ("trough", "peak"),
    "gaps": (None, "carry"),
    "risk_from": (None, "zero", "first row"),
    "clock": ("subject", "row"),
}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """docs/data.md explains each. Where the default is None, a table that leaves it open is refused."""

    columns: Mapping[str, Hashable | None] | None = None
    covariates: str = "next"
    limit: str | None = None
    ties: str = "trough"
    gaps: str | None = None
    risk_from: str | None = None
    clock: str = "subject"
    strict: bool = True
    encoding: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.covariates, list | tuple | Mapping):
            raise ModelError(
                'Here covariates= is "next" or "previous": the row whose values hold between two rows. To '
                "put columns into a model, use nl.column, or fit.select_covariates."
            )
        for name, choices in CHOICES.items():
            one_of(name, getattr(self, name), choices)
        if self.clock == "row" and self.risk_from == "first row":
            raise ModelError('With clock="row" each row is at risk from time 0, so leave out risk_from=.')
        object.__setattr__(self, "strict", flag("strict", self.strict))
        check_encoding(self.encoding)
        if self.columns is not None:  # copied, because a fit must not change when the caller's dict does
            object.__setattr__(self, "columns", _checked_columns(self.columns))


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise ModelError(f'encoding must name a text encoding, such as "cp1252", not {encoding!r}.') from None


def _checked_columns(columns: object) -> dict[str, Hashable | None]:
    if not isinstance(columns, Mapping) or not all(isinstance(x, Hashable) for x in columns.values()):
        raise ModelError(f'columns must be a dict such as {{"ID": "Subject"}}, not {columns!r}.')
    roles = [standard_name(name) for name in columns]
    for name, role in zip(columns, roles, strict=True):
        if role is None:
            raise ModelError(
                f"columns= has the key {name!r}, but its keys are standard names and its values are "
                f'headers, as in {{"ID": "Subject"}}.{suggestion(name, STANDARD)}'
            )
        if roles.count(role) > 1:
            raise ModelError(f"columns= has several keys that stand for {role}. Keep one.")
    return dict(columns)
