"""A search for the best times, by coordinate exchange from several starts.

It needs no derivatives, since a criterion jumps at a bolus and has many local maxima. Designs are evaluated
in large batches: all single exchanges at once, and then the best of them together.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Value = Callable[[np.ndarray], np.ndarray]  # of designs (n, visits)


class Effort(NamedTuple):
    starts: int
    far: int  # times from all over its window that each visit tries in a round
    near: tuple[float, ...]  # and the steps that it tries either way, as multiples of its last
    rounds: int
    enough: float  # a gain below which a round counts as idle


class Space(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray
    doses: np.ndarray  # their times
    spacing: float

    @property
    def digits(self) -> np.ndarray:
        """Powers of ten that make whole numbers of times, to five digits of each window's width."""
        return 10.0 ** (
            5 - np.floor(np.log10(np.where(self.upper > self.lower, self.upper - self.lower, 1.0)))
        )

    def far(self, rng: np.random.Generator, times: np.ndarray, count: int) -> np.ndarray:
        """(count, designs, visits): anywhere; soon after a dose; or at an edge, a dose or another visit."""
        shape, width = (count, *times.shape), self.upper - self.lower
        first = np.searchsorted(self.doses, self.lower, "right")
        last = np.searchsorted(self.doses, self.upper)
        pick = rng.integers(first, np.maximum(first, last) + 1, shape)
        anchor = np.where(pick < last, np.append(self.doses, 0.0)[pick], self.lower)
        other = times[np.arange(len(times))[:, None], rng.integers(times.shape[1], size=shape)]
        other += self.spacing * rng.choice([-1, 1], shape)
        anywhere = self.lower + width * rng.random(shape)
        soon = anchor + (self.upper - anchor) * 10 ** (-3 * rng.random(shape))
        edge = np.where(
            rng.random(shape) < 0.6, anchor - rng.integers(2, size=shape) / self.digits, self.upper
        )
        kind = (np.arange(count)[:, None, None] + rng.integers(6, size=times.shape)) % 6
        return self.snapped(np.choose(kind, [anywhere, soon, other, anywhere, soon, edge]))

    def snapped(self, times: np.ndarray) -> np.ndarray:
        return np.clip(np.round(times * self.digits) / self.digits, self.lower, self.upper)


def exchange(
    value: Value, planned: np.ndarray, space: Space, effort: Effort, seed: int, tick: Callable[[], object]
) -> np.ndarray:
    """The best design found. It is never worse than `planned`. `tick` is called after each round."""
    rng, free = np.random.default_rng(seed), np.flatnonzero(space.lower < space.upper)
    times = np.vstack([planned, space.far(rng, np.tile(planned, (effort.starts - 1, 1)), 1)[0]])
    best, idle, width = value(times), 0, space.upper - space.lower
    reach, steps = np.tile(0.03 * width, (len(times), 1)), np.outer([1, -1], effort.near).reshape(-1, 1, 1)
    for number in range(effort.rounds):
        every, top = np.arange(len(times)), best.max()
        tried = np.concatenate([space.far(rng, times, effort.far), space.snapped(times + steps * reach)])
        single = np.where((free[:, None] == np.arange(len(planned)))[:, None, None], tried, times)
        found = value(single.reshape(-1, len(planned))).reshape(len(free), len(tried), len(times))
        gains, wanted = found.max(axis=1).T - best[:, None], times.copy()
        wanted[:, free] = np.where(
            gains > 0, tried[found.argmax(axis=1).T, every[:, None], free], times[:, free]
        )

        # The best exchange, the best two, and so on; and all the short ones, since long ones interfere.
        rank = np.full(times.shape, len(free))
        rank[:, free] = np.argsort(np.argsort(-gains, axis=1, kind="stable"), axis=1)
        short = np.abs(wanted - times) <= 1.01 * max(effort.near) * reach + 1 / space.digits
        counts = np.unique(np.geomspace(1, len(free), 5).round())
        together = np.array([np.where(made, wanted, times) for made in (*(rank < n for n in counts), short)])
        together = np.concatenate([together, space.snapped((together[-1:] + times) / 2)])
        joint = value(together.reshape(-1, len(planned))).reshape(len(together), len(times))
        reach = np.where(wanted == times, reach / 3, np.minimum(np.abs(wanted - times), 0.1 * width))
        reach = np.where(short, np.maximum(reach, 3 / space.digits), 0.01 * width)
        better = joint.max(axis=0) > best
        times[better], best[better] = together[joint.argmax(axis=0), every][better], joint.max(axis=0)[better]
        tick()

        idle = idle + 1 if not best.max() - top > effort.enough else 0
        if idle > min(effort.starts, 3):
            break
        if number % 4 == 3:  # by now the better starts show
            kept = np.argsort(-best, kind="stable")[: max(len(best) // 2, min(len(best), 2))]
            times, best, reach = times[kept], best[kept], reach[kept]
    return times[best.argmax()]
