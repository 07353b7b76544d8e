"""The information of the model that is linear in its effects around 0, as PopED and PFIM give it by default.

Observations are then normal, with mean f and covariance V = G G' + diag(sd²). Parameters that move f have the
block J' V⁻¹ J, which ignores that they move V too. The others have tr(V⁻¹ dV V⁻¹ dV) / 2.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..analysis.checking.residuals import blocks
from ..binding.cohort import Cohort, Position
from ..binding.design import Design
from ..binding.study import Study
from ..errors import DataError, ModelError
from ..estimation.integrals.linear import Linearization, linearization
from ..estimation.integrals.stencils import around
from ..kernels.threads import in_threads, without_blas_threads
from ..model.distributions import LogNormal, Normal
from ..model.memory import remembers_dv
from .protocol import Protocol
from .shrinkage import left_unknown

_STEP = 1e-4  # of central differences: in z, and relative in a parameter
_BENT = 1e-3  # the second difference over the first, beyond which a step is too long
_TOLERANCE = 1e-8  # of the ODE solver
_MOST_ROWS = 2000  # of one subject, since V is dense
_NUMBERS = 4_000_000  # of memory for one batch


class Linearized(NamedTuple):
    """For each subject."""

    matrices: np.ndarray  # over the free parameters, on the user's scale. NaN if the model is undefined
    unknown: np.ndarray  # see `left_unknown`
    undefined: np.ndarray  # the first event without a finite mean and a positive sd, or -1


def require_linearizable(protocol: Protocol) -> None:
    spec, events, (lloq, uloq, _) = protocol.spec, protocol.design.events, protocol.recording
    observed = [spec.distributions[number] for number in np.unique(events.endpoint[events.scored])]
    obstacles = [
        f"{type(d).__name__} observations" for d in observed if not isinstance(d, Normal | LogNormal)
    ]
    obstacles += ["a mixture"] * bool(spec.class_names)
    obstacles += ["censored values"] * (lloq is not None or uloq is not None)
    obstacles += ["truncated values"] * bool(events.truncate and np.isfinite(events.limit).any())
    if obstacles or any(remembers_dv(d.needed().values()) for d in observed):
        obstacle = [*obstacles, "observations that depend on earlier ones"][0]
        raise ModelError(f'The first-order information is not defined for {obstacle}. Use method="is".')
    counts = np.bincount(protocol.design.subject[events.scored])
    if counts.max() > _MOST_ROWS:
        raise DataError(
            f"Subject {events.ids[counts.argmax()]} has {counts.max():,} observations, and the limit of "
            f'method="fo" is {_MOST_ROWS:,}. Use method="is".'
        )


def linearized(design: Design, values: np.ndarray, threads: int) -> Linearized:
    x = design.coordinates.of(values)
    cohorts = Study.of(design, x, 1).cohorts
    with without_blas_threads():
        found = in_threads(partial(_of_cohort, x=x), cohorts, threads)
    order = np.argsort(np.concatenate([cohort.subjects for cohort in cohorts]))
    matrices, *rest = (np.concatenate(part)[order] for part in zip(*found, strict=True))
    back = np.linalg.inv(design.coordinates.jacobian(x))
    return Linearized(back.T @ matrices @ back, *rest)


def _central(cohort: Cohort, position: Position, steps: np.ndarray) -> tuple[Linearization, np.ndarray]:
    """With central differences along `steps` (subjects or 1, steps, inputs), and the second differences."""
    points = around(cohort, position, np.arange(cohort.size), np.zeros((cohort.size, cohort.dim)))
    line = linearization(points, np.concatenate([steps, -steps], axis=1))
    up, down = np.split(line.changes, 2, axis=1)
    return line._replace(changes=(up - down) / 2), up + down


def _in_effects(cohort: Cohort, position: Position) -> Linearization:
    line = _central(cohort, position, _STEP * position.mapping.T[None])[0]
    return line._replace(changes=line.changes / _STEP)


def _in_parameters(cohort: Cohort, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """J, and the steps that it took. A value tells little of the step that suits a parameter's unit."""
    coordinates, position = cohort.coordinates, cohort.position(x, _TOLERANCE)
    room = np.minimum(x - coordinates.lower, coordinates.upper - x)
    steps = _STEP * np.minimum(np.maximum(np.abs(x), 1.0), room)[coordinates.free]
    for left in (2, 1, 0):
        moves = [_beside(cohort, x, k, step) for k, step in enumerate(steps)]
        line, bends = _central(cohort, position, np.stack([(a.origin - b.origin) / 2 for a, b in moves], 1))
        usable = np.isfinite(line.mean) & (line.sd > 0)
        first, second = (np.abs(a[usable] / line.sd[usable, None]).sum(axis=0) for a in (line.changes, bends))
        bent = ~(second <= _BENT * first)
        if not (left and bent.any()):
            break
        steps = np.where(bent, steps / 100, steps)
    return line.changes / steps, steps


def _beside(cohort: Cohort, x: np.ndarray, k: int, step: float) -> list[Position]:
    """A step up and a step down in the k-th free parameter."""
    move = step * (np.arange(len(x)) == cohort.coordinates.free[k])
    return [cohort.position(x + move, _TOLERANCE), cohort.position(x - move, _TOLERANCE)]


@np.errstate(all="ignore")
def _of_cohort(cohort: Cohort, x: np.ndarray) -> Linearized:
    position, (slopes, steps) = cohort.position(x, _TOLERANCE), _in_parameters(cohort, x)
    line, in_mean = _in_effects(cohort, position), (np.abs(slopes) > 0).any(axis=0)
    of_mean, of_spread = np.flatnonzero(in_mean), np.flatnonzero(~in_mean)

    def moved(k: int, there: Position) -> Linearization:
        if (there.origin == position.origin).all():  # only the effects' covariance has changed
            return line._replace(changes=line.changes @ np.linalg.solve(position.factor, there.factor))
        if k in cohort.roles.error_sds:
            return line._replace(sd=_central(cohort, there, there.mapping.T[None, :0])[0].sd)
        return _in_effects(cohort, there)

    def change(k: int) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of G and of the sds."""
        up, down = (moved(k, there) for there in _beside(cohort, x, k, steps[k]))
        return (up.changes - down.changes) / (2 * steps[k]), (up.sd - down.sd) / (2 * steps[k])

    # Each row is in units of its own sd, so that V is I + G G'.
    unit, changes = line.sd[:, None], [change(k) for k in of_spread.tolist()]
    g, j = line.changes / unit, slopes[:, of_mean] / unit
    dg = np.reshape([own / unit for own, _ in changes], (len(changes), *g.shape))
    ds = np.reshape([own / line.sd for _, own in changes], (len(changes), len(g)))
    owner = np.repeat(np.arange(cohort.size), np.diff(line.start))
    wrong = ~np.isfinite(line.mean + g.sum(1) + j.sum(1) + dg.sum((0, 2)) + ds.sum(0)) | ~(line.sd > 0)
    undefined = np.full(cohort.size, -1)
    undefined[owner[wrong][::-1]] = line.event[wrong][::-1]

    matrices = np.zeros((cohort.size, len(steps), len(steps)))
    information = np.zeros((cohort.size, cohort.dim, cohort.dim))
    for block in blocks(owner, undefined[owner] < 0):
        parts = min(1 + block.size * block.shape[1] * (len(changes) + 1) // _NUMBERS, len(block))
        for rows in np.array_split(block, parts):
            own = owner[rows[:, :1, None]]
            of_means, of_spreads = _blocks(g[rows], j[rows], dg[:, rows], ds[:, rows])
            matrices[own, of_mean[:, None], of_mean] = of_means
            matrices[own, of_spread[:, None], of_spread] = of_spreads
            information[own[:, 0, 0]] = g[rows].mT @ g[rows]
    matrices[undefined >= 0] = np.nan
    values, vectors = np.linalg.eigh(information)
    cov = vectors / (1 + np.maximum(values, 0.0))[:, None] @ vectors.mT
    return Linearized(matrices, left_unknown(cohort, position, information, cov), undefined)


def _blocks(g: np.ndarray, j: np.ndarray, dg: np.ndarray, ds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For subjects with equally many rows. `dg` and `ds` have the parameters first."""
    identity = np.eye(g.shape[1])
    # V has the root R', with R from the QR of [I, G]'. Forming V would lose a tiny error beside the effects.
    root = np.linalg.qr(np.concatenate([np.broadcast_to(identity, (len(g), *identity.shape)), g.mT], 1), "r")
    whiten = np.linalg.inv(root).mT
    j, half = whiten @ j, whiten @ dg @ (whiten @ g).mT + (whiten * ds[:, :, None]) @ whiten.mT
    dv = (half + half.mT).reshape(len(dg), len(g), identity.size).swapaxes(0, 1)
    return j.mT @ j, 0.5 * dv @ dv.mT
