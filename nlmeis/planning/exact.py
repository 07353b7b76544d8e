"""The exact information: the mean of score times score over simulated subjects.

That mean alone needs 35,000 subjects for an sd's error to be known to 1%. But the score has mean 0, and so
has the Hessian plus score times score, so both serve as control variates. In a linear model they leave next
to no error. Where second differences are noisy, as beside a lag, the regression gives them no weight.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import DataError, ModelError
from ..sampling.streams import stream
from ..simulation.running import Running
from .protocol import Protocol
from .scores import Scored, scored

_USUAL_VARIANCE = 0.1  # of one subject's estimate of a standard error, relative to it
_FEWEST, _PER_PARAMETER = 128, 24  # subjects of the first round: at least so many, and so many for each
_MOST_SUBJECTS, _MOST_NUMBERS = 2**17, 2 * 10**7
_MOST_PARAMETERS = 100
_FEWEST_DRAWS = 128
_GROUPS = 256
_SURE, _BEYOND_DOUBT = 4.0, 7.0  # standard errors. Controls are skewed, so their means stray further


class Mean(NamedTuple):
    matrix: np.ndarray
    errors: np.ndarray  # (groups, p, p): independent parts of its Monte Carlo error
    bias: np.ndarray  # what too few draws would do to it, if the Hessians had their full weight


class Sample:
    """Subjects that are simulated round by round. Each stands for `weights` of the planned ones.

    A share of them is `evened` out over the kinds, since a small arm may be all that tells of a parameter.
    """

    def __init__(
        self, protocol: Protocol, tol: float, seed: int, running: Running, evened: float = 0.2
    ) -> None:
        self._protocol, self._seed, self._running, self._evened = protocol, seed, running, evened
        self.draws, size = max(2.5 / tol, _FEWEST_DRAWS), len(protocol.spec.free_names)
        if size > _MOST_PARAMETERS:
            raise ModelError(
                f"The model estimates {size} parameters, and the limit of the exact information is "
                f'{_MOST_PARAMETERS}. Fix some, or use method="fo".'
            )
        self.most = min(_MOST_SUBJECTS, _MOST_NUMBERS // size**2)
        self.first = min(
            max(min(int(_USUAL_VARIANCE / tol**2), 4096), _FEWEST, _PER_PARAMETER * size), self.most
        )
        self._stratified = 4 * len(protocol.sizes) <= self.first  # or else the kinds are sampled
        self._rounds: list[tuple[np.ndarray, Scored]] = []

    def __len__(self) -> int:
        return sum(len(kinds) for kinds, _ in self._rounds)

    def refine(self) -> None:
        """Start again, with more draws for each subject."""
        self.draws, self._rounds = 4 * self.draws, []

    def add(self, count: int) -> pd.DataFrame:
        """Simulate about so many more, and return their table."""
        protocol, seed = self._protocol, stream(self._seed, "round", len(self._rounds))
        threads, client, _ = self._running
        if self._stratified:
            sizes = protocol.sizes
            share = (1 - self._evened) * sizes / sizes.sum() + self._evened / len(sizes)
            kinds = np.repeat(np.arange(len(share)), np.maximum(np.round(count * share), 2).astype(np.int64))
        else:
            kinds = protocol.shared_out(count, np.random.default_rng(seed).random())
        try:
            table = protocol.simulated(kinds, seed, threads)
            found = scored(protocol, table, self.draws, seed, threads, client)
        except (DataError, ModelError) as error:
            raise ModelError(
                "The model gives some subjects of this design values that it could not fit. Move or drop the "
                f"observation, censor it with lloq=, or change the model. In the simulated study: {error}"
            ) from None
        self._rounds.append((kinds * self._stratified, found))
        return table

    @property
    def strata(self) -> np.ndarray:
        return np.concatenate([strata for strata, _ in self._rounds])

    @property
    def scored(self) -> Scored:
        return Scored(*map(np.concatenate, zip(*(found for _, found in self._rounds), strict=True)))

    @property
    def weights(self) -> np.ndarray:
        sizes = self._protocol.sizes if self._stratified else self._protocol.sizes.sum(keepdims=True)
        return (sizes / np.bincount(self.strata))[self.strata]

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Each subject's part in the error of the weighted sum of `values` (subjects, n)."""
        strata = self.strata
        counts, means = np.bincount(strata), np.zeros((strata.max() + 1, values.shape[1]))
        np.add.at(means, strata, values)
        scale = self.weights * np.sqrt(counts / (counts - 1))[strata]
        return (values - (means / counts[:, None])[strata]) * scale[:, None]

    def controlled(self, values: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted sum of `values` less their regression on `scores`, and its `deviations`."""
        own, controls = self.deviations(values), self.deviations(scores)
        slopes = np.linalg.lstsq(controls, own)[0]
        return self.weights @ values - self.weights @ scores @ slopes, own - controls @ slopes

    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Directions (parameters, rank) along which scores are about uncorrelated, and the way back.

        Where the two estimates of a score share nothing, it is 0, and their noise would pass for information.
        """
        pairs, weights = self.scored.score, self.weights

        def shared(pairs: np.ndarray) -> np.ndarray:
            products = weights[:, None] * pairs[:, 0] * pairs[:, 1]
            signal, error = products.sum(axis=0), np.linalg.norm(products, axis=0)
            return signal > np.minimum(0.25 * weights @ (pairs**2).mean(axis=1), _SURE * error)

        pairs = pairs * shared(pairs)
        total = np.einsum("s,sea,seb->ab", weights / 2, pairs, pairs)
        scale = np.sqrt(total.diagonal())
        unit = np.divide(1, scale, out=np.zeros(len(scale)), where=scale > 0)
        values, vectors = np.linalg.eigh(total * np.outer(unit, unit))
        axes = unit[:, None] * vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10])
        cross = axes.T @ (pairs[:, 0].T * weights) @ pairs[:, 1] @ axes
        axes = axes @ np.linalg.eigh(cross + cross.T)[1]
        axes = axes[:, shared(pairs @ axes)]
        return axes, total @ axes

    def information(self) -> Mean:
        found, (axes, back) = self.scored, self.axes()
        pairs, (rows, columns) = found.score @ axes, np.tril_indices(axes.shape[1])
        products = (pairs[:, 0, rows] * pairs[:, 1, columns] + pairs[:, 1, rows] * pairs[:, 0, columns]) / 2
        mean, errors = self.controlled(products, pairs[:, 1])
        zero, noise = self.controlled((axes.T @ found.bend @ axes)[:, rows, columns], pairs[:, 1])
        whole_bias = np.tensordot(self.weights, found.bias, 1)
        bias = (axes.T @ whole_bias @ axes)[rows, columns]
        variance = (noise**2).sum(axis=0) + bias**2
        # A control whose mean is plainly not 0 is no control.
        sound = zero**2 < _BEYOND_DOUBT**2 * variance
        slopes = np.divide((errors * noise).sum(axis=0), variance, out=np.zeros(len(zero)), where=sound)
        grouped = np.zeros((_GROUPS, len(mean)))
        group = np.random.default_rng(0).permutation(len(errors)) % _GROUPS
        np.add.at(grouped, group, errors - slopes * noise)
        square = np.zeros((2 + _GROUPS, *axes.shape[1:] * 2))
        square[:, rows, columns] = square[:, columns, rows] = np.vstack(
            [mean - slopes * zero, slopes * bias, grouped]
        )
        matrix, *parts = back @ square @ back.T
        return Mean(matrix, np.array(parts), whole_bias)
