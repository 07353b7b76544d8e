"""How large a simulation may be."""

from ..arguments import whole_number
from ..errors import DataError

MAX_REPLICATES = 100_000
MAX_VALUES = 200_000_000  # events times replicates
MAX_ROWS = 20_000_000  # of a simulated table


def checked_size(replicates: int, rows: int, most: int) -> int:
    replicates = whole_number("replicates", replicates, most=MAX_REPLICATES)
    if replicates * rows > most:
        raise DataError(
            f"{replicates:,} replicates of {rows:,} rows are more than the limit of {most:,}. "
            "Simulate fewer at a time, each batch with its own seed."
        )
    return replicates
