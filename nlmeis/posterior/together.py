"""The subjects' likelihoods at many sets of parameters, whose draws share the lanes of one kernel call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..binding.cohort import Cohort
from ..estimation.integrals.drawing import unit_keys
from ..estimation.integrals.plan import Plan, shares
from ..estimation.methods.likelihood import Frozen
from ..kernels.lanes import WIDTH
from ..sampling.streams import stream
from ..sampling.tmixture import DEFENSIVE_SHARE
from .carrying import Carrier, in_all

_NUMBERS = 120_000  # of one block of draws, so that it stays in the CPU's cache
Given = Mapping[int, np.ndarray]  # the parameters, by place, that have values (points, the study's subjects)


class Values(NamedTuple):
    """At each of some points. A subject's noise is the relative variance of one independent draw's weight."""

    llf: np.ndarray  # not finite where there is none
    noise: np.ndarray  # (points, subjects), in the order of the cohorts
    failed: np.ndarray  # the share of draws at which the model is undefined, summed over subjects


@dataclass(frozen=True, eq=False)
class Together:
    cohorts: list[Cohort]
    frozen: Frozen

    @property
    def noise(self) -> np.ndarray:
        """Each subject's at the anchor, from more draws than a point gets."""
        found = []
        for cohort, plan in zip(self.cohorts, self.frozen.plans, strict=True):
            share = shares(cohort, plan.weights.log_mean + plan.position.log_prior)[1]
            found.append(np.bincount(cohort.owner, share**2 * plan.weights.noise * plan.weights.draws))
        return np.concatenate(found)

    def __call__(self, x: np.ndarray, draws: np.ndarray, key: int) -> Values:
        """At the points x (n, parameters), with these `draws` for each subject."""
        llf, noise, failed = self.by_subject(x, draws, key, {})
        return Values(llf.sum(axis=1), noise, failed.sum(axis=1))

    def by_subject(self, x: np.ndarray, draws: np.ndarray, key: int, given: Given) -> np.ndarray:
        """The fields of `Values`, each (points, subjects)."""
        ends = np.cumsum([len(cohort.subjects) for cohort in self.cohorts])
        parts = zip(self.cohorts, self.frozen.plans, np.split(draws, ends[:-1]), strict=True)
        return np.concatenate([self._cohort(*own, x, key, given) for own in parts], axis=2)

    def _cohort(
        self, cohort: Cohort, plan: Plan, draws: np.ndarray, x: np.ndarray, key: int, given: Given
    ) -> np.ndarray:
        origin, log_prior = origins(cohort, x, given)
        carrier = carrier_of(cohort, plan, self.frozen.scales, x, origin) if cohort.dim else None
        found = np.zeros((3, len(x), cohort.size))
        counts = draws[cohort.owner] if cohort.dim else np.ones(cohort.size, int)
        room = max(_NUMBERS // (origin.shape[2] + cohort.dim + 3), WIDTH)
        for count in np.unique(counts).tolist():
            own, lanes = np.flatnonzero(counts == count), in_all(count) if carrier else 1
            step = min(max(room // (lanes * len(own)), 8 * WIDTH // lanes, 1), len(x))
            for first in range(0, len(x), step):
                points = np.arange(first, min(first + step, len(x)))
                keys = unit_keys(cohort, stream(key, first))
                for units in np.array_split(own, min(-(-len(own) * step * lanes // room), len(own))):
                    inputs = np.repeat(origin[np.ix_(points, units)].transpose(1, 2, 0), lanes, axis=2)
                    log_density = carrier.draw(points, units, keys[units], count, inputs) if carrier else 0.0
                    base, mapping = np.zeros((len(units), 1, inputs.shape[1])), np.eye(inputs.shape[1])
                    log_h = cohort.runner.run(
                        cohort.owner[units], inputs, mapping, base, plan.position.tolerance
                    )
                    found[:, points[:, None], units] = summarized(
                        log_h.totals.reshape(len(units), -1, lanes) - log_density
                    )
        found[0] += log_prior
        if cohort.roles.classes == 1:
            return found
        mass, noise, failed = found.reshape(3, len(x), -1, cohort.roles.classes)
        llf = np.logaddexp.reduce(mass, axis=2)
        share = np.nan_to_num(np.exp(mass - llf[..., None]))
        return np.array([llf, (share**2 * noise).sum(axis=2), (share * failed).sum(axis=2)])


def carrier_of(cohort: Cohort, plan: Plan, scales: np.ndarray, x: np.ndarray, origin: np.ndarray) -> Carrier:
    """From the plan's position to the points x. `scales` are those of `Frozen`."""
    anchor, modes, coordinates, roles = plan.position, plan.modes, cohort.coordinates, cohort.roles
    factors = cohort.expanded(coordinates.cholesky(x, invertible=True))
    whiten = np.linalg.inv(anchor.factor)
    apart = modes.point - (origin[..., -cohort.dim :] - anchor.shifts) @ whiten.T
    pull = modes.point + (apart.transpose(1, 0, 2) @ plan.stiffness).transpose(1, 0, 2)
    # A wider error makes the data less firm. Each sd counts by how much it tells.
    places, errors = coordinates.free[roles.direct], np.isin(roles.direct, roles.error_sds)
    counts, firmness = anchor.x[places[errors]] / scales[errors], np.ones(len(x))
    if errors.any():
        firmness = counts.sum() / ((x / anchor.x)[:, places[errors]] ** 2 @ counts)
    if not errors.all():  # the others move the mode, to first order on the scale where they change less
        old, new = (own[..., : len(roles.parameters)] @ roles.axes for own in (anchor.origin, origin))
        logged = (coordinates.lower[places] >= 0) & (new > old) & (old > 0)
        change = np.where(logged, old * np.log(new / old), new - old) * ~errors
        pull -= (change.transpose(1, 0, 2) @ modes.cross.mT).transpose(1, 0, 2)
    stretch, factors = whiten @ factors, factors * (coordinates.sds(x) != 0)[:, cohort.effects, None]
    return Carrier(plan.proposals, modes.point, plan.stiffness, pull, stretch, firmness, factors)


def origins(cohort: Cohort, x: np.ndarray, given: Given) -> tuple[np.ndarray, np.ndarray]:
    """The kernel's inputs at effects of 0 (points, units, inputs), and the log prior of each unit's class."""
    given, places = {k: values[:, cohort.subjects] for k, values in given.items()}, cohort.roles.parameters
    shifts = cohort.roles.shifts.values(x, {**cohort.constants, **given}, len(cohort.subjects))
    origin, count = np.zeros((len(x), cohort.size, len(places) + 1 + cohort.dim)), len(places)
    origin[..., :count] = x[:, None, places]
    for k in np.flatnonzero(np.isin(places, list(given))):
        origin[..., k] = given[places[k]][:, cohort.owner]
    origin[..., count] = np.arange(cohort.size) % cohort.roles.classes + 1
    origin[..., count + 1 : count + shifts.shape[2]] = shifts[..., :-1]
    return origin, shifts[..., -1]


def summarized(log_weights: np.ndarray) -> np.ndarray:
    """From (units, points, draws) to the fields of `Values`, each (points, units)."""
    log_weights = np.ascontiguousarray(log_weights.T)  # NumPy is slow to reduce a short last axis
    peak, draws, failed = log_weights.max(axis=0), len(log_weights), np.zeros(log_weights.shape[1:])
    if not (peak < np.inf).all():
        undefined = ~(log_weights < np.inf)
        log_weights[undefined] = -np.inf
        # The last draws come from the population or the defensive component, and fail without harm.
        failed = undefined[: max(int(draws * 8 / 9 * (1 - DEFENSIVE_SHARE)), 1)].mean(axis=0)
        peak = log_weights.max(axis=0)
    log_weights -= np.maximum(peak, -1e300)
    weights = np.exp(np.maximum(log_weights, -300.0, out=log_weights), out=log_weights)
    total, squares = weights.sum(axis=0), np.einsum("mpu,mpu->pu", weights, weights)
    return np.array([peak + np.log(total / draws), draws * squares / total**2 - 1, failed])
