"""Markov chains within one mode's region: their warm-up, their record, and the checks on it."""

from functools import partial
from typing import Any

import numpy as np

from ..bars import progress_bar
from ..estimation.parallel.cluster import gathered
from ..sampling.skewed import SkewedMixture, SkewedT
from .individuals import Individuals
from .target import Target
from .walkers import Ends, Sweep, Walkers

_WARM_UP = (10, 15, 22, 33, 50, 75, 110, 165, 250)  # sweeps, after each of which the base is fitted again
_MIXED = 1.5  # the fewest effective draws of a chain, in the round that ends the warm-up
_DRIFT = 4.5  # standard errors
_FALL = 4.0  # of the log target, at least, to an sd beyond the chains' reach. A normal's is about 10
_SUBJECTS = 32  # for each draw of a subject in a likelihood for the evidence, whose noise grows with them
_TASK = 20  # sweeps on a client: worth sending the walkers, and soon over after Ctrl-C


class Chains:
    """They are warmed up as they are made."""

    def __init__(
        self, target: Target, modes: SkewedMixture, label: int, count: int, key: int, progress: bool
    ) -> None:
        self._target, self._progress = target, progress
        self._walkers = Walkers(
            target.portable(), modes, label, count, key, self._anchored(modes.parts[label])
        )
        self._warm_up()
        self._far_end = self._walkers.base  # of the bridge. One that was fitted to its draws would bias it
        self.points = np.empty((0, *self._walkers.u.shape))  # after each sweep
        # The log of the target over the far end, now and then: at those points, and at its own draws.
        self.log_ratios, self.base_ratios = np.empty((2, 0, count))

    @property
    def evaluations(self) -> int:
        return self._walkers.evaluations

    def _anchored(self, base: SkewedT, fresh: bool = False) -> Individuals:
        anchor: Any = self._target.estimator(base, fresh)
        return Individuals(anchor)

    def _run(self, sweeps: list[Sweep], label: str) -> tuple[list[np.ndarray], list[Ends]]:
        """Each sweep waits for the one before, so a client gets one task at a time."""
        client, points, ends = self._target.client, [], []
        size = 1 if client is None else _TASK
        with progress_bar(label, self._progress, total=len(sweeps)) as bar:
            for first in range(0, len(sweeps), size):
                task = partial(Walkers.run, sweeps=sweeps[first : first + size])
                ((self._walkers, seen, found),) = gathered(task, [self._walkers], client)
                points += seen
                ends += found
                bar.update(len(seen))
        return points, ends

    def _warm_up(self) -> None:
        """Fit the base and the steps, until the chains mix within one round."""
        earlier = self._walkers.u[:0]
        for number, count in enumerate(_WARM_UP):
            seen = self._run([Sweep(1 + number)] * count, f"warm-up {number + 1}")[0]
            states = np.array(seen)[:, alive := self._walkers.alive()]
            sizes = _effective(states)
            self._walkers.learn(np.vstack([earlier, *states]), sizes, 2 * len(alive) * np.median(sizes))
            earlier = np.concatenate(states)
            self._walkers.resume(alive, self._anchored(self._walkers.base, number == 2))
            if number > 2 and sizes.min() > _MIXED:
                break

    def extend(self, sweeps: int) -> None:
        """The steps go on learning, ever more slowly: a warm-up sees little of a long tail.

        If the chains then `drift`, their first half was still warm-up.
        """
        if len(self.points):
            sizes, some = _effective(self.points), self.points[:: 1 + len(self.points) // _WARM_UP[-1]]
            self._walkers.learn(np.concatenate(some), sizes, self.points.shape[1] * np.median(sizes))
        draws = -(-len(self._target.draws) // _SUBJECTS)
        bridge, every = (self._far_end, draws), 3 * draws
        plan = [
            Sweep(len(_WARM_UP) + done / 10, bridge if not done or (done + 1) % every == 0 else None)
            for done in range(len(self.points), len(self.points) + sweeps)
        ]
        points, ends = self._run(plan, "sampling")
        self.points = np.concatenate([self.points, points])
        ratios = [*zip(self.log_ratios, self.base_ratios, strict=True), *ends]
        self.log_ratios, self.base_ratios = np.swapaxes(ratios, 0, 1)
        if self.drift:
            self.points, self.log_ratios, self.base_ratios = (
                own[len(own) // 2 :] for own in (self.points, self.log_ratios, self.base_ratios)
            )

    def failed(self) -> float:
        """The mean of `Heights.failed` where the chains stand. Their own effects were chosen not to fail."""
        estimator, key = self._target.estimator(self._walkers.base), int(self._walkers.rng.integers(2**63))
        return self._target(estimator, self._walkers.u, key, draws=16).failed.mean()

    def hemmed_in(self) -> list[str]:
        """The parameters along which the target stays high beyond where any chain has been.

        Where carrying the effects fails, all chains stop at the same wall, and look well mixed.
        """
        target, space, points = self._target, self._target.space, np.concatenate(self.points)
        mean, found = points.mean(axis=0), []
        least = target.height(mean) - _FALL if len(target.moving) else np.inf
        for j in target.moving:
            z = (points[:, j] - mean[j]) / points[:, j].std()
            ends = mean + np.outer([z.min() - 1, z.max() + 1], z @ (points - mean) / len(z))
            within = np.isfinite(self._walkers.log_prior(ends, space.x(ends)))
            if any(target.height(end) > least for end in ends[within]):
                found.append(space.coordinates.names[space.places[j]])
        return found

    @property
    def drift(self) -> bool:
        """Whether the chains all move one way from their first half to their second."""
        first, second = np.array_split(self.points, 2)
        change = second.mean(axis=0) - first.mean(axis=0)
        errors = change.std(axis=0, ddof=1) / len(change) ** 0.5
        return not (np.abs(change.mean(axis=0)) <= _DRIFT * errors).all()


def _effective(states: np.ndarray) -> np.ndarray:
    """The draws that one chain is worth, among states (sweeps, chains, d), by how far their means differ."""
    return np.fmax(states.var(axis=(0, 1)) / states.mean(axis=0).var(axis=0), 1.0)
