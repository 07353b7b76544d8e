"""Who is simulated: each subject's class and effects, in each replicate."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from ..arguments import whole_number
from ..binding.design import Design
from ..errors import ModelError
from ..sampling.streams import branch, stream
from .chances import chances, of_people, subject_keys
from .events.terminal import History
from .predictor import People, class_probabilities

T = TypeVar("T")
_REDRAWS = 40
_CANDIDATES, _LEAST_CANDIDATES = 4, 512  # for each replicate and in all, of effects given terminal events


class Known(NamedTuple):
    """Draws from the subjects' conditional distributions."""

    effects: np.ndarray  # (subjects, most effects, replicates); NaN on an occasion that was not observed
    classes: np.ndarray  # (subjects, replicates)


class Population:
    """`values` are all parameters, or a set for each replicate. What is `known` is not drawn afresh.

    A fit gives no weight to effects at which the model is undefined, such as a negative mean count. With
    `redraw`, such people are drawn again. With a `history`, they are drawn given their terminal events.
    """

    def __init__(
        self,
        design: Design,
        values: np.ndarray,
        replicates: int,
        seed: int,
        redraw: bool = False,
        known: Known | None = None,
        history: History | None = None,
    ) -> None:
        if values.ndim == 2 and len(values) != replicates:
            raise ModelError(f"There are {len(values)} sets of parameters for {replicates} replicates.")
        self.design, self.values, self.replicates = design, values, replicates
        self.seed = whole_number("seed", seed, -np.inf)
        self.redraws, self._known, self._history = _REDRAWS * redraw, known, history
        self._x = np.apply_along_axis(design.coordinates.of, -1, values)
        self.draws = max(_CANDIDATES * replicates, _LEAST_CANDIDATES) if history else replicates

    def keys(self, part: slice) -> np.ndarray:
        return subject_keys(self.design, np.arange(part.start, part.stop), self.seed)

    def tried(
        self, part: slice, keys: np.ndarray, trial: Callable[[People, bool], tuple[T, np.ndarray]]
    ) -> tuple[People, T]:
        """The people of these subjects, and what `trial` makes of them.

        That also says who is undefined (subjects, replicates). Told that the try is the last, it raises.
        """
        source = self._source(part, keys)
        u = source(keys)
        for left in range(self.redraws, -1, -1):
            people = self._people(part, u)
            result, undefined = trial(people, not left)
            if not (left and undefined.any()):
                break
            u = np.where(undefined[:, None], source(branch(keys, left)), u)
        return people, result

    def _people(self, part: slice, u: np.ndarray) -> People:
        from scipy.special import ndtri

        design, subjects = self.design, np.arange(part.start, part.stop)
        steps = class_probabilities(design, self.values, part).cumsum(axis=2).transpose(1, 2, 0)[:, :-1]
        classes = 1 + (u[:, :1] >= steps).sum(axis=1)
        effects = design.effects_of(self._x, subjects, ndtri(u[:, 1:]))
        if self._known is not None:
            own, classes = self._known.effects[part], self._known.classes[part]
            effects = np.where(np.isnan(own), effects, own)
        return People(self.values, subjects, effects, classes)

    def _source(self, part: slice, keys: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A function from the subjects' keys to the uniform numbers that make `_people`."""
        subjects = np.arange(part.start, part.stop)
        if not self._history:
            return partial(of_people, self.design, subjects, replicates=self.replicates, seed=self.seed)
        pool = of_people(self.design, subjects, keys, self.draws, self.seed)
        weights = self._history.cumulative_weights(self._people(part, pool))

        def picked(keys: np.ndarray) -> np.ndarray:
            u = chances(branch(keys, stream("history")), self.replicates)
            picks = np.array([np.searchsorted(*own) for own in zip(weights, u, strict=True)])
            return np.take_along_axis(pool, picks[:, None], axis=2)

        return picked
