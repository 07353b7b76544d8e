"""The present state of a set of Markov chains over the parameters and the subjects' effects, and its moves.

A sweep interweaves Metropolis steps. Each subject is offered fresh effects, and some near its own. The
population moves while the individuals stay, which needs no model and suits effects that the data know well.
Then all parameters move and carry the effects along, which suits the others. One sd also does so alone.
"""

from typing import NamedTuple

import numpy as np

from ..errors import ModelError
from ..sampling.skewed import SkewedMixture, SkewedT
from .individuals import Effects, Individuals
from .target import NO_LIKELIHOOD, Target

_ACCEPTED, _LONGEST = 0.27, 3.0  # the share of each kind of step that its length aims at, and a limit
_STEPS = {"shifts": 6, "sds": 8, "correlations": 12}  # in a sweep, while the individuals stay
_NUDGES = (1.2, 0.0), (0.0, 1.8)  # a stretch, then a step: the sizes that left a plateau soonest

Ends = tuple[np.ndarray, np.ndarray]


class Sweep(NamedTuple):
    inertia: float
    bridge: tuple[SkewedT, int] | None = None  # a far end and a subject's draws, to take `Ends` after it


class Walkers:
    """In one mode's region. `u` has their points, and `base` is a bent normal near their distribution."""

    def __init__(
        self, target: Target, modes: SkewedMixture, label: int, count: int, key: int, individuals: Individuals
    ) -> None:
        self._target, self._modes, self._label, self._individuals = target, modes, label, individuals
        self.rng, self.base, self.evaluations = np.random.default_rng(key), modes.parts[label], 0
        dim = len(self.base.mean)
        self._blocks = _blocks(target)
        self._lengths = {name: 2 / len(own) ** 0.5 for name, own in self._blocks.items()}
        self._lengths["carried"], self._emphasis = 1.5 / (dim + 2) ** 0.5, np.ones(dim)
        self.u = self.base.placed(0.5 * self.rng.standard_normal((count, dim)))
        self._effects = self._fresh(self.u)

    def log_prior(self, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.where(self._modes.labels(u) == self._label, self._target.log_prior(x), -np.inf)

    def _fresh(self, u: np.ndarray) -> Effects:
        self.evaluations += len(u)
        return self._individuals.drawn(self._target.space.x(u), self.rng)

    def _height(self, u: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        return self.log_prior(u, self._target.space.x(u)) + log_weights.sum(axis=1)

    def _accepts(self, rise: np.ndarray) -> np.ndarray:
        return rise > -self.rng.standard_exponential(rise.shape)

    def _take(self, new: Effects, where: np.ndarray) -> None:
        for mine, other in zip(self._effects, new, strict=True):
            mine[where] = other[where]

    def _renew(self) -> None:
        new = self._fresh(self.u)
        self._take(new, self._accepts(new.log_weight - self._effects.log_weight))

    def _nudge(self, stretch: float, step: float) -> None:
        """A subject on a plateau of its likelihood outweighs every fresh draw, and must walk back."""
        x = self._target.space.x(self.u)
        new, log_hastings = self._individuals.nudged(x, self._effects, stretch, step, self.rng)
        self._take(new, self._accepts(new.log_weight - self._effects.log_weight + log_hastings))
        self.evaluations += len(x)

    def _move_population(self) -> dict[str, float]:
        """By random walks in each block of parameters. Gives the shares that were accepted."""
        u, space, accepted = self.u, self._target.space, dict.fromkeys(self._blocks, 0.0)

        def height(points: np.ndarray) -> np.ndarray:
            x = space.x(points)
            return self.log_prior(points, x) + self._individuals.log_density(x, self._effects)

        heights = height(u)
        for name, block in self._blocks.items():
            factors = self._lengths[name] * self._step_factors(name)
            for _ in range(_STEPS[name]):
                other = u.copy()
                other[:, block] += (factors @ self.rng.standard_normal((len(u), len(block), 1)))[..., 0]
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
            *map(space.x, (self.u, self.base.mean[None], moved))
        )
        values, vectors = np.linalg.eigh(np.nan_to_num(information))
        return sds[:, None] * vectors / np.sqrt(np.maximum(values, 0) + 0.25)[:, None]  # two sds at most

    def _move_all(self) -> float:
        """A Crank-Nicolson step leaves the base as it is, so only the base's mismatch can refuse it."""
        z, rng = self.base.standardized(self.u)[0], self.rng
        # No one length suits all of a funnel.
        lengths = self._lengths["carried"] * rng.uniform(0.5, 1.5, (len(z), 1))
        angles = np.minimum(lengths * self._emphasis, np.pi / 2)
        other = self.base.placed(np.cos(angles) * z + np.sin(angles) * rng.standard_normal(z.shape))
        return self._carry(other, self.base.normal_log_density(self.u) - self.base.normal_log_density(other))

    def _move_sd(self) -> None:
        """By a walk on its own scale. On the log scale, a chain near 0 needs thousands of sweeps to return.

        The wider an sd is on that scale, the more often it is chosen.
        """
        space, block, rng, count = self._target.space, self._blocks["sds"], self.rng, len(self.u)
        widths = np.sqrt(self.base.cov.diagonal())
        low, high = space.x(self.base.mean + np.outer([0, 1], widths))[:, space.places]
        chosen = rng.choice(block, count, p=widths[block] ** 2 / (widths[block] ** 2).sum())
        steps = np.zeros(self.u.shape)
        steps[range(count), chosen] = (high - low)[chosen] * rng.standard_normal(count)
        self._carry(*space.stepped(self.u, steps))

    def _carry(self, other: np.ndarray, log_hastings: np.ndarray) -> float:
        """Offer the chains `other` points, with their effects carried there. Gives the share that move."""
        new = self._individuals.carried(self._target.space.x(other), self._effects.at_anchor)
        rise = self._height(other, new.log_weight) - self._height(self.u, self._effects.log_weight)
        self._take(new, moves := self._accepts(rise + log_hastings))
        self.u[moves], self.evaluations = other[moves], self.evaluations + len(other)
        return moves.mean()

    def run(self, sweeps: list[Sweep]) -> tuple["Walkers", list[np.ndarray], list[Ends]]:
        """Gives itself, since a client's task moves a copy; the points after each sweep; and the ends."""
        points, ends = [], []
        with self._target.problem.naming_rows():
            for inertia, bridge in sweeps:
                self._sweep(inertia)
                points.append(self.u.copy())
                if bridge:
                    ends.append(self._bridge_ends(*bridge))
        return self, points, ends

    def _sweep(self, inertia: float) -> None:
        """Every kind of step. Their lengths then learn from it, the less the larger `inertia` is."""
        self._renew()
        for stretch, step in _NUDGES:
            self._nudge(stretch, step)
        if "sds" in self._blocks:
            self._move_sd()
        for name, share in (self._move_population() | {"carried": self._move_all()}).items():
            self._lengths[name] = min(self._lengths[name] * np.exp((share - _ACCEPTED) / inertia), _LONGEST)

    def learn(self, points: np.ndarray, sizes: np.ndarray, worth: float) -> None:
        """The slow parameters, whose effective `sizes` are small, get longer steps at the others' cost."""
        self.base = self.base.fitted(points, np.ones(len(points)), worth)
        slowness = 1 / (sizes - 0.95)  # a chain that never moves is worth 1
        self._emphasis = np.sqrt(self._emphasis * slowness / np.median(slowness)).clip(0.2, 3.0)

    def alive(self) -> np.ndarray:
        """The chains that have found a likelihood."""
        found = np.flatnonzero(np.isfinite(self._height(self.u, self._effects.log_weight)))
        if not len(found):
            raise ModelError(NO_LIKELIHOOD)
        return found

    def resume(self, alive: np.ndarray, individuals: Individuals) -> None:
        """From the places of these chains, with another anchor's proposals."""
        picks = np.resize(alive, len(self.u))
        self.u, self._individuals = self.u[picks], individuals
        effects = Effects(*(own[picks] for own in self._effects))
        self._effects = individuals.kept(self._target.space.x(self.u), effects)

    def _bridge_ends(self, far_end: SkewedT, draws: int) -> Ends:
        """The log ratios at the chains' points and at the far end's, from so many `draws` of a subject.

        A chain's own effects with fresh ones are distributed as if its weight had been the mean of all.
        """
        other = far_end.placed(self.rng.standard_normal(self.u.shape))
        ours = [self._effects, *(self._fresh(self.u) for _ in range(draws - 1))]
        theirs = [self._fresh(other) for _ in range(draws)]
        first, second = (
            self._height(u, np.logaddexp.reduce([own.log_weight for own in end]) - np.log(draws))
            - far_end.normal_log_density(u)
            for u, end in ((self.u, ours), (other, theirs))
        )
        return first, second


def _blocks(target: Target) -> dict[str, np.ndarray]:
    """The coordinates of each kind that the kernel does not read."""
    coordinates = target.space.coordinates
    direct = coordinates.free[target.problem.study.roles.direct]
    kinds = {"direct": direct, "sds": coordinates.sd_places, "correlations": coordinates.angles}
    kind = np.select([np.isin(target.space.places, own) for own in kinds.values()], list(kinds), "shifts")
    return {name: np.flatnonzero(kind == name) for name in _STEPS if name in kind}
