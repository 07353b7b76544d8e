"""A cohort's plan: where each unit's mass lies, and how many draws it gets. It moves with the parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...binding.cohort import Cohort, Position
from ...sampling.modes import solve
from ...sampling.tmixture import TMixtures


class Weights(NamedTuple):
    """What some draws showed, for each of some integrals. Variances are relative ones, of the mean weight."""

    unit: np.ndarray
    draws: np.ndarray
    log_mean: np.ndarray
    variance: np.ndarray
    ess: np.ndarray
    failures: np.ndarray
    risk: np.ndarray  # the share of the integral that failed draws could have held
    moments: np.ndarray  # of (1, z)

    @property
    def noise(self) -> np.ndarray:
        """The variance if the draws were independent."""
        return np.maximum(1 / np.maximum(self.ess, 1.0) - 1 / np.maximum(self.draws, 1), 0.0)

    @property
    def unevenness(self) -> np.ndarray:
        return np.log(self.draws / np.maximum(self.ess, 1.0))


class Modes(NamedTuple):
    """Each unit's highest known mode of log h - z'z / 2, and the information of its data there."""

    point: np.ndarray
    peak: np.ndarray
    information: np.ndarray  # on z
    cross: np.ndarray  # between z and the direct parameters
    by_case: np.ndarray  # (units, cases, d + axes, d + axes): on z and on each case's own direct parameters

    @property
    def curvature(self) -> np.ndarray:
        return with_prior(self.information)

    @property
    def log_mass(self) -> np.ndarray:
        """Laplace's approximation of each integral."""
        return self.peak - 0.5 * np.linalg.slogdet(self.curvature)[1]


@dataclass(frozen=True)
class Plan:
    """It is replaced, never changed."""

    position: Position
    modes: Modes
    proposals: TMixtures
    # The information averaged over a proposal's components. It says how firmly the data hold their draws.
    stiffness: np.ndarray
    ridged: np.ndarray  # the units whose draws follow a ridge
    draws: np.ndarray | None = None  # of each subject, in each class
    weights: Weights | None = None  # of each unit's latest draws for the value alone
    errors: tuple[np.ndarray, np.ndarray] | None = None  # of the latest gradient: subjects, and their parts
    unsettled: np.ndarray | None = None  # the units whose proposals have changed much since `weights`
    log_means: np.ndarray | None = None  # of each unit's weights, in the draws of the latest gradient
    # How often each proposal was fitted to the gradient's draws. It fits those too well to use them again.
    mends: np.ndarray | int = 0


def joined(parts: Sequence[Any], order: np.ndarray | None = None) -> Any:
    """Named tuples of arrays, end to end."""
    whole = parts[0] if len(parts) == 1 else type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))
    return whole if order is None else taken(whole, order)


def taken(whole: Any, rows: np.ndarray) -> Any:
    """Some rows of a named tuple of arrays."""
    return type(whole)(*(field[rows] for field in whole))


def with_prior(information: np.ndarray) -> np.ndarray:
    """The curvature of log h - z'z / 2. Its diagonal is raised enough to survive rounding."""
    identity, raised = _identities(information.shape[-1])
    return information * raised + identity


@cache
def _identities(dim: int) -> tuple[np.ndarray, np.ndarray]:
    return np.eye(dim), 1 + 1e-12 * np.eye(dim)


def inverse(matrices: np.ndarray) -> np.ndarray:
    inverted = np.linalg.inv(matrices)
    return 0.5 * (inverted + inverted.mT)


def normal_moments(mode: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Of (1, z)."""
    centre = np.column_stack([np.ones(len(mode)), mode])
    moments = centre[:, :, None] * centre[:, None]
    moments[:, 1:, 1:] += inverse(curvature)
    return moments


def shares(cohort: Cohort, log_mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each unit's log mass: its subject's, and its own part of that."""
    if cohort.roles.classes == 1:
        return log_mass, np.ones(len(log_mass))
    by_class = log_mass.reshape(-1, cohort.roles.classes)
    total = np.logaddexp.reduce(by_class, axis=1)
    return total, np.nan_to_num(np.exp(by_class - total[:, None])).ravel()


def carried(z: np.ndarray, information: np.ndarray, stretch: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Where a mode z goes when the population becomes `offset` + `stretch` z, if log h is quadratic."""
    pull = z + (information @ (z - offset)[..., None])[..., 0]
    return solve(with_prior(stretch.mT @ information @ stretch), (pull[..., None, :] @ stretch)[..., 0, :])


def predicted(
    cohort: Cohort, plan: Plan, position: Position, information: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The modes at another position, and the stretch of z that leads there."""
    before, modes = plan.position, plan.modes
    whiten, z = np.linalg.inv(before.factor), modes.point
    if len(cohort.roles.direct):
        change = (position.origin - before.origin)[:, : len(cohort.roles.parameters)] @ cohort.roles.axes
        z = z - solve(modes.curvature, (modes.cross @ change[..., None])[..., 0])
    stretch, offset = whiten @ position.factor, (position.shifts - before.shifts) @ whiten.T
    z = carried(z, information, stretch, offset)
    return np.where(np.isfinite(z), z, 0.0), stretch


def moved(cohort: Cohort, plan: Plan, position: Position, found: Modes | None = None) -> Plan:
    """The same plan at another position, without evaluating the model.

    Where the data are firm, draws keep the individual's parameters. Where they say nothing, draws keep z.
    What a direct parameter does is predicted only to first order, so modes `found` there are better.
    """
    centre, stretch = predicted(cohort, plan, position, plan.stiffness)
    stiffness, held = stretch.mT @ plan.stiffness @ stretch, stretch.mT @ plan.stiffness
    if found is not None and len(cohort.roles.direct) > len(cohort.roles.error_sds):
        apart = found.point - centre
        followed = (apart * apart).sum(axis=1, keepdims=True) < 1  # and not another mode
        centre = centre + followed * (apart - solve(found.curvature, apart))
    if found is not None and not cohort.roles.kinks:
        # Only its size follows the mode's. Where two modes merge, the shape there says nothing of the mass.
        old, new = (
            m.trace(0, 1, 2) + 1 for m in (stretch.T @ plan.modes.information @ stretch, found.information)
        )
        stiffness = stiffness * (new / old).clip(0.1, 10.0)[:, None, None]
    # Of the maps between the two normal approximations, take the one nearest to that rule.
    before, after = (np.linalg.cholesky(with_prior(matrix)) for matrix in (plan.stiffness, stiffness))
    after = np.linalg.inv(after)
    left, _, right = np.linalg.svd(after @ (np.eye(cohort.dim) + held) @ np.linalg.inv(before).mT)
    matrix = after.mT @ left @ right @ before.mT
    modes = plan.modes
    return replace(
        plan,
        position=position,
        modes=found
        or modes._replace(
            point=centre, information=stretch.T @ modes.information @ stretch, cross=stretch.T @ modes.cross
        ),
        proposals=plan.proposals.moved(centre - (matrix @ modes.point[..., None])[..., 0], matrix),
        stiffness=stiffness,
    )
