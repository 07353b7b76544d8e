"""The progress bar of every long call."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(label: str | None, shown: bool, items: Iterable | None = None, **options: Any) -> tqdm:
    """It appears after two seconds, and is redrawn once a second, since a batch job's log keeps each."""
    return tqdm(items, label, delay=2, mininterval=1, leave=False, disable=not shown, **options)
