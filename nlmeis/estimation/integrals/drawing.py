"""Where a unit's points come from: its adapted proposal, one that the user chose, or a quadrature rule."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import log, pi
from typing import Any, NamedTuple

import numpy as np

from ... import sampling
from ...binding.cohort import Cohort
from ...errors import ModelError
from ...sampling.streams import branch, group_bounds
from .locating import in_pieces, true_curvature
from .plan import Plan, inverse
from .ridges import along_ridges
from .stencils import around, lanes_for

_INDEPENDENT_GROUPS = 32  # of draws that are no Sobol points


class Batch(NamedTuple):
    units: np.ndarray
    z: np.ndarray  # (units, d, draws)
    log_density: np.ndarray
    bounds: np.ndarray  # of independent groups of draws


Draw = Callable[[np.ndarray, np.ndarray, int], list[Batch]]  # of units, their keys and a number of draws


def unit_keys(cohort: Cohort, key: int) -> np.ndarray:
    return branch(branch(cohort.keys[cohort.owner], key), np.arange(cohort.size) % cohort.roles.classes)


def group_count(draws: int, fewest: int, qmc: bool) -> int:
    """More scrambles make the error better known, but larger. Each gets a power of two if it can."""
    if not qmc:
        return _INDEPENDENT_GROUPS
    groups = max(fewest, 8) if draws >= 2048 else fewest
    return groups * 3 // 2 if draws % 3 == 0 and groups > 1 else groups


def mode_covariances(cohort: Cohort, plan: Plan) -> np.ndarray:
    """Laplace's, from the true Hessian."""
    every, position, modes = np.arange(cohort.size), plan.position, plan.modes

    def piece(part: slice) -> np.ndarray:
        points = around(cohort, position, every[part], modes.point[part])
        return true_curvature(points, position.mapping.T, modes.curvature[part])

    lanes = lanes_for(cohort, cohort.dim * (cohort.dim + 1))
    return inverse(np.concatenate(in_pieces(cohort, piece, every, lanes, 1)))


def drawn_from(
    cohort: Cohort, plan: Plan, units: np.ndarray, keys: np.ndarray, draws: int, groups: int, qmc: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Points (units, d, draws) from the plan's own proposals, and their log densities."""
    z, log_density = plan.proposals.draw(units, keys, draws, groups, qmc)
    for row in np.flatnonzero(plan.ridged[units])[:, None]:
        z[row], log_density[row] = along_ridges(cohort, plan, units[row], keys[row], z[row], groups, qmc)
    return z, log_density


@dataclass(frozen=True)
class Adapted:
    """The default: each unit's own defensive mixture."""

    qmc: bool = True
    fewest: int = 4  # scrambles. A single one is cut into four, whose spread overstates its error
    most_at_once = 2**14

    def prepare(self, cohort: Cohort, plan: Plan) -> Draw:
        def draw(units: np.ndarray, keys: np.ndarray, draws: int) -> list[Batch]:
            groups = group_count(draws, self.fewest, self.qmc)
            z, log_density = drawn_from(cohort, plan, units, keys, draws, groups, self.qmc)
            return [Batch(units, z, log_density, group_bounds(draws, max(groups, 4)))]

        return draw


@dataclass(frozen=True)
class AtMode:
    """A proposal at each subject's conditional mode, for `proposal=`.

    Parameters
    ----------
    width : float
        The Laplace covariance is multiplied by its square.
    df : float, optional
        With it the proposal is Student t, and otherwise normal.

    Examples
    --------
    >>> found = model.loglike(data, fit.params, proposal=nl.AtMode(width=1.2, df=5))
    """

    width: float = 1.0
    df: float | None = None

    def __call__(self, subject: object, mode: np.ndarray, cov: np.ndarray) -> Any:
        if self.df is None:
            return sampling.Normal(mode, cov=self.width**2 * cov)
        return sampling.StudentT(mode, df=self.df, shape=self.width**2 * cov)


def _prior(subject: object, mode: np.ndarray, cov: np.ndarray) -> Any:
    return sampling.Normal(np.zeros(len(mode)))


NAMED = {"prior": _prior, "laplace": AtMode(), "wide": AtMode(1.5), "t": AtMode(df=4)}


@dataclass(frozen=True)
class Chosen:
    """Proposals for z of the user's choosing, or the adapted components under another scheme."""

    proposal: Any
    scheme: Any
    qmc: bool
    most_at_once = 2**14

    def _for(self, subject: object, mode: np.ndarray, cov: np.ndarray, choice: Any) -> Any:
        if isinstance(choice, Mapping):
            return self._for(subject, mode, cov, choice.get(subject))
        if isinstance(choice, str):
            if choice not in NAMED:
                raise ModelError(f"Unknown proposal {choice!r}. The named ones are {', '.join(NAMED)}.")
            choice = NAMED[choice]
        if isinstance(choice, list | tuple):
            return [self._for(subject, mode, cov, member) for member in choice]
        return choice(subject, mode, cov) if callable(choice) and not hasattr(choice, "logpdf") else choice

    def prepare(self, cohort: Cohort, plan: Plan) -> Draw:
        adapted = Adapted(self.qmc, 8).prepare(cohort, plan)
        if not cohort.dim:
            return adapted
        modes, covs = plan.modes.point, mode_covariances(cohort, plan)

        def one(unit: int, key: np.uint64, draws: int) -> Batch:
            subject = cohort.ids[cohort.owner[unit]]
            proposal = self._for(subject, modes[unit], covs[unit], self.proposal)
            if proposal is None and self.scheme == "N3":
                return adapted(np.array([unit]), np.array([key]), draws)[0]
            if proposal is None:
                own = plan.proposals.take(np.array([unit]))
                parts = zip(own.center, own.covariance(), strict=True)
                proposal = [AtMode(df=7)(subject, *part) for part in parts]
                proposal.append(AtMode(1.5, df=4)(subject, modes[unit], covs[unit]))
            if not sampling.covers(proposal, self.scheme):
                raise ModelError(
                    f"The proposal for subject {subject} cannot reach every z under scheme {self.scheme}, "
                    "so the likelihood would be too low. Mix it with a normal or a t, under N3."
                )
            found = sampling.draw(
                proposal, draws, int(key), self.scheme, self.qmc, group_count(draws, 8, self.qmc)
            )
            if found.points.shape[1] != cohort.dim:
                raise ModelError(
                    f"Subject {subject} has {cohort.dim} effects, its proposal {found.points.shape[1]}."
                )
            return Batch(np.array([unit]), found.points.T[None], found.log_density[None], found.bounds)

        def draw(units: np.ndarray, keys: np.ndarray, draws: int) -> list[Batch]:
            alike: dict[bytes, list[Batch]] = {}
            for unit, key in zip(units, keys, strict=True):
                batch = one(unit, key, draws)
                alike.setdefault(batch.bounds.tobytes(), []).append(batch)
            return [_joined(batches) for batches in alike.values()]

        return draw


def _joined(batches: list[Batch]) -> Batch:
    units, z, log_density, bounds = zip(*batches, strict=True)
    return Batch(np.concatenate(units), np.concatenate(z), np.concatenate(log_density), bounds[0])


@lru_cache(maxsize=16)
def hermite_grid(nodes: int, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """The product rule's points, and the log density under which their plain mean is that rule."""
    from scipy.special import roots_hermitenorm

    points, weights = roots_hermitenorm(nodes)
    digits = np.indices((nodes,) * dim).reshape(dim, nodes**dim)
    return points[digits], -(np.log(nodes * weights) + 0.5 * points**2)[digits].sum(axis=0)


@dataclass(frozen=True)
class Hermite:
    """Gauss-Hermite nodes at each mode, scaled by its curvature. `draws` is nodes**d, in a single group."""

    most_at_once = 2**62

    def prepare(self, cohort: Cohort, plan: Plan) -> Draw:
        factors = np.linalg.cholesky(mode_covariances(cohort, plan))
        scales = np.linalg.slogdet(factors)[1]

        def draw(units: np.ndarray, keys: np.ndarray, draws: int) -> list[Batch]:
            points, log_density = hermite_grid(round(draws ** (1 / max(cohort.dim, 1))), cohort.dim)
            z = plan.modes.point[units, :, None] + factors[units] @ points
            return [Batch(units, z, log_density - scales[units, None], np.array([0, draws]))]

        return draw


Drawer = Adapted | Chosen | Hermite


def log_normal_density(z: np.ndarray) -> np.ndarray:
    """log φ at points (units, d, draws)."""
    return -0.5 * np.einsum("udm,udm->um", z, z) - 0.5 * log(2 * pi) * z.shape[1]
