"""Markov chains over the parameters and the subjects' effects, within one mode's region.

A sweep interweaves Metropolis steps. Each subject is offered fresh effects, and some near its own. The
population moves while the individuals stay, which needs no model and suits effects that the data know well.
Then all parameters move and carry the effects along, which suits the others. One sd also does so alone.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..bars import progress_bar
from ..errors import ModelError
from ..sampling.skewed import SkewedMixture
from .individuals import Effects, Individuals
from .target import NO_LIKELIHOOD, Target

_ACCEPTED, _LONGEST = 0.27, 3.0  # the share of each kind of step that its length aims at, and a limit
_STEPS = {"shifts": 6, "sds": 8, "correlations": 12}  # in a sweep, while the individuals stay
_NUDGES = (1.2, 0.0), (0.0, 1.8)  # a stretch, then a step: the sizes that left a plateau soonest
_WARM_UP = (10, 15, 22, 33, 50, 75, 110, 165, 250)  # sweeps, after each of which the base is fitted again
_MIXED = 1.5  # the fewest effective draws of a chain, in the round that ends the warm-up
_DRIFT = 4.5  # standard errors
_FALL = 4.0  # of the log target, at least, to an sd beyond the chains' reach. A normal's is about 10
_SUBJECTS = 32  # for each draw of a subject in a likelihood for the evidence, whose noise grows with them


class Chains:
    """They are warmed up as they are made. `base` is a bent normal near their distribution."""

    def __init__(
        self, target: Target, modes: SkewedMixture, label: int, count: int, key: int, progress: bool
    ) -> None:
        self._target, self._modes, self._label, self._progress = target, modes, label, progress
        self._rng, self.base, self.evaluations = np.random.default_rng(key), modes.parts[label], 0
        dim = len(self.base.mean)
        self._blocks = _blocks(target)
        self._lengths = {name: 2 / len(own) ** 0.5 for name, own in self._blocks.items()}
        self._lengths["carried"], self._emphasis = 1.5 / (dim + 2) ** 0.5, np.ones(dim)
        self._u = self.base.placed(0.5 * self._rng.standard_normal((count, dim)))
        self._individuals = self._anchored(False)
        self._effects = self._fresh(self._u)
        self._warm_up()
        self._far_end = self.base  # of the bridge. One that was fitted to its draws would bias it
        self.points = np.empty((0, count, dim))  # after each sweep
        # The log of the target over the far end, now and then: at those points, and at its own draws.
        self.log_ratios, self.base_ratios = np.empty((2, 0, count))

    def _anchored(self, fresh: bool) -> Individuals:
        anchor: Any = self._target.estimator(self.base, fresh)
        return Individuals(anchor)

    def _log_prior(self, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.where(self._modes.labels(u) == self._label, self._target.log_prior(x), -np.inf)

    def _fresh(self, u: np.ndarray) -> Effects:
        self.evaluations += len(u)
        return self._individuals.drawn(self._target.space.x(u), self._rng)

    def _height(self, u: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        return self._log_prior(u, self._target.space.x(u)) + log_weights.sum(axis=1)

    def _accepts(self, rise: np.ndarray) -> np.ndarray:
        return rise > -self._rng.standard_exponential(rise.shape)

    def _take(self, new: Effects, where: np.ndarray) -> None:
        for mine, other in zip(self._effects, new, strict=True):
            mine[where] = other[where]

    def _renew(self) -> None:
        new = self._fresh(self._u)
        self._take(new, self._accepts(new.log_weight - self._effects.log_weight))

    def _nudge(self, stretch: float, step: float) -> None:
        """A subject on a plateau of its likelihood outweighs every fresh draw, and must walk back."""
        x = self._target.space.x(self._u)
        new, log_hastings = self._individuals.nudged(x, self._effects, stretch, step, self._rng)
        self._take(new, self._accepts(new.log_weight - self._effects.log_weight + log_hastings))
        self.evaluations += len(x)

    def _move_population(self) -> dict[str, float]:
        """By random walks in each block of parameters. Gives the shares that were accepted."""
        u, space, accepted = self._u, self._target.space, dict.fromkeys(self._blocks, 0.0)

        def height(points: np.ndarray) -> np.ndarray:
            x = space.x(points)
            return self._log_prior(points, x) + self._individuals.log_density(x, self._effects)

        heights = height(u)
        for name, block in self._blocks.items():
            factors = self._lengths[name] * self._step_factors(name)
            for _ in range(_STEPS[name]):
                other = u.copy()
                other[:, block] += (factors @ self._rng.standard_normal((len(u), len(block), 1)))[..., 0]
                moves = self._accepts((found := height(other)) - heights)
                u[moves], heights[moves] = other[moves], found[moves]
                accepted[name] += moves.mean() / _STEPS[name]
        self._effects = self._individuals.kept(space.x(u), self._effects)
        return accepted

    def _step_factors(self, name: str) -> np.ndarray:
        """Roots of the block's covariance, were the individuals known. None depends on the block itself."""
        block, space = self._blocks[name], self._target.space
        sds = np.sqrt(self.base.cov.diagonal())[block]
        if name != "shifts":  # their scales without bounds make that about the same everywhere
            return np.diag(np.minimum(len(self._target.draws) ** -0.5, sds))
        moved = np.tile(self.base.mean, (len(block), 1))
        moved[range(len(block)), block] += sds
        information = self._individuals.shift_information(
            *map(space.x, (self._u, self.base.mean[None], moved))
        )
        values, vectors = np.linalg.eigh(np.nan_to_num(information))
        return sds[:, None] * vectors / np.sqrt(np.maximum(values, 0) + 0.25)[:, None]  # two sds at most

    def _move_all(self) -> float:
        """A Crank-Nicolson step leaves the base as it is, so only the base's mismatch can refuse it."""
        z, rng = self.base.standardized(self._u)[0], self._rng
        # No one length suits all of a funnel.
        lengths = self._lengths["carried"] * rng.uniform(0.5, 1.5, (len(z), 1))
        angles = np.minimum(lengths * self._emphasis, np.pi / 2)
        other = self.base.placed(np.cos(angles) * z + np.sin(angles) * rng.standard_normal(z.shape))
        return self._carry(other, self.base.normal_log_density(self._u) - self.base.normal_log_density(other))

    def _move_sd(self) -> None:
        """By a walk on its own scale. On the log scale, a chain near 0 needs thousands of sweeps to return.

        The wider an sd is on that scale, the more often it is chosen.
        """
        space, block, rng, count = self._target.space, self._blocks["sds"], self._rng, len(self._u)
        widths = np.sqrt(self.base.cov.diagonal())
        low, high = space.x(self.base.mean + np.outer([0, 1], widths))[:, space.places]
        chosen = rng.choice(block, count, p=widths[block] ** 2 / (widths[block] ** 2).sum())
        steps = np.zeros(self._u.shape)
        steps[range(count), chosen] = (high - low)[chosen] * rng.standard_normal(count)
        self._carry(*space.stepped(self._u, steps))

    def _carry(self, other: np.ndarray, log_hastings: np.ndarray) -> float:
        """Offer the chains `other` points, with their effects carried there. Gives the share that move."""
        new = self._individuals.carried(self._target.space.x(other), self._effects.at_anchor)
        rise = self._height(other, new.log_weight) - self._height(self._u, self._effects.log_weight)
        self._take(new, moves := self._accepts(rise + log_hastings))
        self._u[moves], self.evaluations = other[moves], self.evaluations + len(other)
        return moves.mean()

    def _sweeps(self, count: int, label: str) -> Iterator[dict[str, float]]:
        """Yields the shares that each accepted."""
        for _ in progress_bar(label, self._progress, range(count)):
            self._renew()
            for stretch, step in _NUDGES:
                self._nudge(stretch, step)
            if "sds" in self._blocks:
                self._move_sd()
            yield self._move_population() | {"carried": self._move_all()}

    def _tune(self, accepted: dict[str, float], inertia: float) -> None:
        for name, share in accepted.items():
            self._lengths[name] = min(self._lengths[name] * np.exp((share - _ACCEPTED) / inertia), _LONGEST)

    def _learn(self, points: np.ndarray, sizes: np.ndarray, worth: float) -> None:
        """The slow parameters, whose effective `sizes` are small, get longer steps at the others' cost."""
        self.base = self.base.fitted(points, np.ones(len(points)), worth)
        slowness = 1 / (sizes - 0.95)  # a chain that never moves is worth 1
        self._emphasis = np.sqrt(self._emphasis * slowness / np.median(slowness)).clip(0.2, 3.0)

    def _warm_up(self) -> None:
        """Fit the base and the steps, until the chains mix within one round."""
        space, earlier = self._target.space, np.empty((0, self._u.shape[1]))
        for number, count in enumerate(_WARM_UP):
            seen = []
            for accepted in self._sweeps(count, f"warm-up {number + 1}"):
                self._tune(accepted, 1 + number)
                seen.append(self._u.copy())
            alive = np.flatnonzero(np.isfinite(self._height(self._u, self._effects.log_weight)))
            if not len(alive):
                raise ModelError(NO_LIKELIHOOD)
            states = np.array(seen)[:, alive]
            sizes = _effective(states)
            self._learn(np.vstack([earlier, *states]), sizes, 2 * len(alive) * np.median(sizes))
            earlier = np.concatenate(states)
            # A chain that has found no likelihood goes on from another's place.
            picks = np.resize(alive, len(self._u))
            self._u, self._individuals = self._u[picks], self._anchored(number == 2)
            self._effects = self._individuals.kept(
                space.x(self._u), Effects(*(own[picks] for own in self._effects))
            )
            if number > 2 and sizes.min() > _MIXED:
                break

    def extend(self, sweeps: int) -> None:
        """The steps go on learning, ever more slowly: a warm-up sees little of a long tail.

        If the chains then `drift`, their first half was still warm-up.
        """
        if len(self.points):
            sizes, some = _effective(self.points), self.points[:: 1 + len(self.points) // _WARM_UP[-1]]
            self._learn(np.concatenate(some), sizes, len(self._u) * np.median(sizes))
        draws = -(-len(self._target.draws) // _SUBJECTS)
        points, ratios = list(self.points), list(zip(self.log_ratios, self.base_ratios, strict=True))
        for accepted in self._sweeps(sweeps, "sampling"):
            self._tune(accepted, len(_WARM_UP) + len(points) / 10)
            points.append(self._u.copy())
            if not ratios or len(points) % (3 * draws) == 0:
                ratios.append(self._bridge_ends(draws))
        self.points, (self.log_ratios, self.base_ratios) = np.array(points), np.swapaxes(ratios, 0, 1)
        if self.drift:
            self.points, self.log_ratios, self.base_ratios = (
                own[len(own) // 2 :] for own in (self.points, self.log_ratios, self.base_ratios)
            )

    def _bridge_ends(self, draws: int) -> tuple[np.ndarray, np.ndarray]:
        """The log ratios at the chains' points and at the far end's, from so many `draws` of a subject.

        A chain's own effects with fresh ones are distributed as if its weight had been the mean of all.
        """
        other = self._far_end.placed(self._rng.standard_normal(self._u.shape))
        ours = [self._effects, *(self._fresh(self._u) for _ in range(draws - 1))]
        theirs = [self._fresh(other) for _ in range(draws)]
        first, second = (
            self._height(u, np.logaddexp.reduce([own.log_weight for own in end]) - np.log(draws))
            - self._far_end.normal_log_density(u)
            for u, end in ((self._u, ours), (other, theirs))
        )
        return first, second

    def failed(self) -> float:
        """The mean of `Heights.failed` where the chains stand. Their own effects were chosen not to fail."""
        estimator, key = self._target.estimator(self.base), int(self._rng.integers(2**63))
        return self._target(estimator, self._u, key, draws=16).failed.mean()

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
            within = np.isfinite(self._log_prior(ends, space.x(ends)))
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


def _blocks(target: Target) -> dict[str, np.ndarray]:
    """The coordinates of each kind that the kernel does not read."""
    coordinates = target.space.coordinates
    direct = coordinates.free[target.problem.study.roles.direct]
    kinds = {"direct": direct, "sds": coordinates.sd_places, "correlations": coordinates.angles}
    kind = np.select([np.isin(target.space.places, own) for own in kinds.values()], list(kinds), "shifts")
    return {name: np.flatnonzero(kind == name) for name in _STEPS if name in kind}


def _effective(states: np.ndarray) -> np.ndarray:
    """The draws that one chain is worth, among states (sweeps, chains, d), by how far their means differ."""
    return np.fmax(states.var(axis=(0, 1)) / states.mean(axis=0).var(axis=0), 1.0)
