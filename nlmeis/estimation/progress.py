"""The steps of a fit, as a history and as a bar."""

import numpy as np
import pandas as pd

from ..bars import progress_bar
from ..binding.coordinates import Coordinates
from .optimizing.climbing import Point


class Progress:
    def __init__(self, coordinates: Coordinates, start: np.ndarray, shown: bool) -> None:
        self._coordinates, self._start = coordinates, start
        self._steps: list[tuple[str, float, np.ndarray]] = []
        self._bar = progress_bar("likelihood", shown, unit=" passes")

    def close(self) -> None:
        self._bar.close()

    def tick(self) -> None:
        """One step can take many passes over the subjects, so the bar counts those."""
        self._bar.update()

    def record(self, stage: str, point: Point) -> None:
        self._steps.append((stage, point.value, point.x))
        self._bar.set_postfix_str(f"{stage}, -2 log L {-2 * point.value:.2f}", refresh=False)

    @property
    def best(self) -> np.ndarray:
        """The highest point of the latest stage."""
        steps = [step for step in self._steps if step[0] == self._steps[-1][0]]
        return max(steps, key=lambda step: step[1])[2] if steps else self._start

    def history(self) -> pd.DataFrame:
        stages, llfs, xs = zip(*self._steps, strict=True) if self._steps else ((), (), ())
        values = self._coordinates.values(np.reshape(xs, (len(xs), len(self._start))))
        names = [name + "_" * (name in ("stage", "llf")) for name in self._coordinates.names]
        return pd.DataFrame({**dict(zip(names, values.T, strict=True)), "stage": stages, "llf": llfs})
