"""One set of effects for each subject in each of many chains, and its weight as a draw from the anchor."""

from typing import NamedTuple

import numpy as np

from ..binding.cohort import Cohort
from ..estimation.integrals.plan import Plan, with_prior
from .together import Together, carrier_of, origins


class Effects(NamedTuple):
    """Each field is (chains, subjects, ...), with the subjects in the order of the cohorts."""

    at_anchor: np.ndarray  # the draw, as the anchor's proposal made it
    shifted: np.ndarray  # the effects that it is carried to, with their shifts
    log_h: np.ndarray  # of the subject's data, given those
    log_weight: np.ndarray  # an unbiased estimate of the subject's likelihood has this log


def can_chain(anchor: object) -> bool:
    """Whether each subject has effects, and one class, and shares no effect with another."""
    return isinstance(anchor, Together) and all(own.dim and own.roles.classes == 1 for own in anchor.cohorts)


class Individuals:
    """A cohort with fewer effects than another leaves the last places of its own at 0."""

    def __init__(self, anchor: Together) -> None:
        ends = np.cumsum([cohort.size for cohort in anchor.cohorts])
        places = [slice(end - cohort.size, end) for cohort, end in zip(anchor.cohorts, ends, strict=True)]
        self._anchor = anchor
        self._parts = list(zip(anchor.cohorts, anchor.frozen.plans, places, strict=True))
        self._shape = ends[-1], max(cohort.dim for cohort in anchor.cohorts)

    def _empty(self, count: int) -> Effects:
        return Effects(*np.zeros((2, count, *self._shape)), *np.zeros((2, count, self._shape[0])))

    def drawn(self, x: np.ndarray, rng: np.random.Generator) -> Effects:
        """Independent draws, carried to the points x."""
        at_anchor = np.zeros((len(x), *self._shape))
        for cohort, plan, own in self._parts:
            keys = rng.integers(2**64, size=cohort.size, dtype=np.uint64)
            z = plan.proposals.points(np.arange(cohort.size), keys, len(x), len(x), False)
            at_anchor[:, own, : cohort.dim] = z.transpose(2, 0, 1)
        return self.carried(x, at_anchor)

    def nudged(
        self, x: np.ndarray, effects: Effects, stretch: float, step: float, rng: np.random.Generator
    ) -> tuple[Effects, np.ndarray]:
        """Effects near these, and the log of Hastings's factor for the ratio of their weights.

        A subject's distance from its mode is stretched, and it takes a step in the shape of its posterior.
        Both are random, with these sizes over the root of its dimension. Their opposites lead back.
        """
        at_anchor, log_hastings = effects.at_anchor.copy(), np.zeros(effects.log_weight.shape)
        for cohort, plan, own in self._parts:
            old, mode, dim = effects.at_anchor[:, own, : cohort.dim], plan.modes.point, cohort.dim
            ratio = np.exp(stretch / dim**0.5 * rng.standard_normal((len(x), cohort.size, 1)))
            shape = np.linalg.inv(np.linalg.cholesky(with_prior(plan.stiffness)))
            steps = np.einsum("cua,uab->cub", rng.standard_normal(old.shape), shape)
            at_anchor[:, own, :dim] = new = mode + ratio * (old - mode) + step * np.sqrt(ratio / dim) * steps
            before, after = (
                plan.proposals.log_density(np.arange(cohort.size), z.transpose(1, 2, 0).copy()).T
                for z in (old, new)
            )
            log_hastings[:, own] = after - before + dim * np.log(ratio[..., 0])
        return self.carried(x, at_anchor), log_hastings

    def carried(self, x: np.ndarray, at_anchor: np.ndarray) -> Effects:
        found = self._empty(len(x))._replace(at_anchor=at_anchor.copy())
        for cohort, plan, own in self._parts:
            origin = origins(cohort, x, {})[0]
            z = at_anchor[:, own, : cohort.dim]
            _, shifted, log_density = self._carry(cohort, plan, x, origin, z, True)
            varies = (cohort.coordinates.sds(x[0]) != 0)[cohort.effects]
            origin[..., -cohort.dim :][..., varies] = shifted[..., varies]
            found.shifted[:, own, : cohort.dim], found.log_h[:, own] = shifted, _log_h(cohort, plan, origin)
            found.log_weight[:, own] = found.log_h[:, own] - log_density
        found.log_weight[~np.isfinite(found.log_weight)] = -np.inf
        return found

    def kept(self, x: np.ndarray, effects: Effects) -> Effects:
        """The same individuals in other populations. The parameters that the kernel reads must not change."""
        found = self._empty(len(x))._replace(shifted=effects.shifted, log_h=effects.log_h)
        for (cohort, plan, own), (z, _) in zip(self._parts, self._standardized(x, effects), strict=True):
            at_anchor, _, log_density = self._carry(cohort, plan, x, origins(cohort, x, {})[0], z, False)
            found.at_anchor[:, own, : cohort.dim] = at_anchor
            found.log_weight[:, own] = effects.log_h[:, own] - log_density
        found.log_weight[~np.isfinite(found.log_weight)] = -np.inf
        return found

    def _carry(
        self, cohort: Cohort, plan: Plan, x: np.ndarray, origin: np.ndarray, z: np.ndarray, is_anchors: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the anchor's z or the population's: the anchor's, the shifted effects, and the log density."""
        carrier = carrier_of(cohort, plan, self._anchor.frozen.scales, x, origin)
        carrier = carrier._replace(factors=_factors(cohort, x))
        z, shifted = (own.transpose(1, 2, 0).copy() for own in (z, origin[..., -cohort.dim :]))
        log_density = carrier.carry(
            np.arange(len(x)), np.arange(cohort.size), z[..., None], int(is_anchors), shifted
        )
        return z.transpose(2, 0, 1), shifted.transpose(2, 0, 1), log_density[..., 0].T

    def _standardized(self, x: np.ndarray, effects: Effects) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each cohort: the z of these effects, and the matrices that give it."""
        found = []
        for cohort, _, own in self._parts:
            whiten = _inverses(_factors(cohort, x))
            apart = effects.shifted[:, own, : cohort.dim] - origins(cohort, x, {})[0][..., -cohort.dim :]
            found.append((apart @ whiten.mT, whiten))
        return found

    def log_density(self, x: np.ndarray, effects: Effects) -> np.ndarray:
        """Of each chain's individuals in its population, but for a constant."""
        total = np.zeros(len(x))
        for z, whiten in self._standardized(x, effects):
            total += z.shape[1] * np.log(whiten.diagonal(0, 1, 2)).sum(axis=1) - (z * z).sum(axis=(1, 2)) / 2
        return total

    def shift_information(self, x: np.ndarray, centre: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """At each x, what known individuals would tell of the steps from `centre` to each of `moved`."""
        total = np.zeros((len(x), len(moved), len(moved)))
        for cohort in self._anchor.cohorts:
            shifts = origins(cohort, np.vstack([centre, moved]), {})[0][..., -cohort.dim :]
            slopes, whiten = shifts[1:] - shifts[0], _inverses(_factors(cohort, x))
            products = np.tensordot(slopes, slopes, (1, 1))  # summed over the subjects first
            total += np.tensordot(whiten.mT @ whiten, products, ((1, 2), (1, 3)))
        return total


def _factors(cohort: Cohort, x: np.ndarray) -> np.ndarray:
    return cohort.expanded(cohort.coordinates.cholesky(x, invertible=True))


def _inverses(factors: np.ndarray) -> np.ndarray:
    """NaN for a singular one."""
    regular = factors.diagonal(0, 1, 2).min(axis=1)[:, None, None] > 1e-150
    return np.where(regular, np.linalg.inv(np.where(regular, factors, np.eye(factors.shape[1]))), np.nan)


def _log_h(cohort: Cohort, plan: Plan, inputs: np.ndarray) -> np.ndarray:
    """At inputs (chains, subjects, inputs). Each chain takes a lane."""
    width, subjects = inputs.shape[2], np.arange(cohort.size)

    def piece(part: slice) -> np.ndarray:
        points, base = inputs[:, part].transpose(1, 2, 0), np.zeros((len(subjects[part]), 1, width))
        return cohort.runner.run(subjects[part], points, np.eye(width), base, plan.position.tolerance).totals

    return np.concatenate(cohort.in_pieces(piece, subjects, len(inputs), len(inputs) * width))[:, 0].T
