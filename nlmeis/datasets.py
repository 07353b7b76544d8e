"""Public example data sets, with their credits."""

from pathlib import Path

import pandas as pd

from .data import read_data
from .data.names import suggestion
from .errors import DataError

# A wheel holds the files inside the package; a checkout holds them beside it.
_PACKAGED = Path(__file__).parent / "_datasets"
_FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parent.parent / "datasets"


def credits() -> dict[str, str]:
    """The source and licence of each data set, by name."""
    lines = (_FOLDER / "README.md").read_text(encoding="utf-8").splitlines()
    _header, *rows = (line.strip("| ").split(" | ") for line in lines if line.startswith("| "))
    return {name: credit for name, _contents, credit in rows}


def names() -> list[str]:
    """The names that `load` accepts."""
    return list(credits())


def load(name: str) -> pd.DataFrame:
    """A fresh copy of a data set, with its source and licence in `.attrs["credit"]`."""
    known = credits()
    if name not in known:
        raise DataError(
            f"There is no data set {name!r}.{suggestion(name, known)} The data sets are {', '.join(known)}."
        )
    frame = read_data(_FOLDER / f"{name}.csv")
    frame.attrs["credit"] = known[name]
    return frame
