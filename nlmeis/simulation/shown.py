"""What a simulated table shows beside DV: effects, individual parameters and outputs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..binding.design import Design
from ..binding.needs import column_name
from ..data.names import fold, standard_name
from ..errors import DataError
from ..model.expression import Expr, walk
from ..model.individuals import individual_parameters
from ..model.specification import Specification
from .events.hazards import Occurrences


class Shown(NamedTuple):
    names: list[str]
    events: np.ndarray  # those of the table's rows
    values: np.ndarray  # (events, names, replicates)
    between: Callable[[Occurrences], np.ndarray] | None  # (times, names)

    def on(
        self, design: Design, rows: np.ndarray, replicate: np.ndarray, moved: np.ndarray, when: Occurrences
    ) -> pd.DataFrame:
        """For copies of the table's `rows`. Those at the places `moved` stand at other times."""
        place = np.zeros(len(design.events.frame), np.int64)
        place[design.events.row[self.events]] = np.arange(len(self.events))
        cells = place[rows] * self.values[0].size + replicate
        values = np.empty((len(self.names), len(rows)))
        for k, column in enumerate(values):
            self.values.take(cells + k * self.values.shape[2], out=column)
        if len(moved) and self.between:
            values[:, moved] = self.between(when).T
        return pd.DataFrame(values.T, columns=headers(design, self.names), copy=False)


def showing(
    spec: Specification, design_for: Callable[[Sequence[Expr]], Design]
) -> tuple[Design, dict[str, Expr]]:
    """A design, and what it can show. DV does not rest on an output, so none makes a table unusable."""
    wanted = [*individual_parameters(spec).values(), *spec.outputs.values()]
    wanted = [root for root in wanted if not _reads_dv(root)]
    try:
        design = design_for(wanted)
    except DataError:
        design, candidates, wanted = design_for([]), wanted, []
        for root in candidates:
            with suppress(DataError):
                design, wanted = design_for([*wanted, root]), [*wanted, root]

    shown = {f"eta_{effect.name}": Expr("effect", value=effect) for effect in spec.effects}
    if spec.subpopulation is not None:
        shown[spec.subpopulation.value] = spec.subpopulation
    individuals = individual_parameters(spec, design.is_constant)
    shown |= {f"{name}_i": root for name, root in individuals.items() if _can_read(design, root)}
    return design, shown | {name: root for name, root in spec.outputs.items() if root in set(wanted)}


def _columns(root: Expr) -> set[str]:
    return {column_name(node) for node in walk([root]) if node.op in ("column", "matches")}


def _reads_dv(root: Expr) -> bool:
    return bool({"DV", "CENS"} & set(map(fold, _columns(root))))


def _can_read(design: Design, root: Expr) -> bool:
    """A column that only an absent endpoint reads may be absent too, and then holds stand-ins."""
    return set(map(fold, _columns(root))) <= set(map(fold, design.events.frame.columns))


def headers(design: Design, names: Sequence[str]) -> list[str]:
    """For new columns. None may pass for one that a fit of the simulated table would read."""
    events, found = design.events, list[str]()
    read = {"REPLICATE", fold(design.spec.by), *map(fold, [*events.columns, *events.names.values()])}
    for name in names:
        while standard_name(name) or fold(name) in read or name in found:
            name += "_sim"
        found.append(name)
    return found
