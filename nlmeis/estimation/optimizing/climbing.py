"""A trust region around Newton steps."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .objective import Local
from .quadratic import Quadratic

_TRIES, _SHRINK = 8, 0.3  # for one step, and by how much each shortens it
_PATIENCE = 4  # steps without progress
_CIRCLING = 0.1  # the promised gain within which such steps have found the top, of a kink or of a ridge
_CLOSE = 30.0  # times the gain that is enough: from there, one step should arrive


class Point(Local):
    @cached_property
    def quadratic(self) -> Quadratic:
        return Quadratic(self)

    def but(self, **changes: object) -> "Point":
        """With changes that leave its quadratic as it is."""
        other = copy(self)
        vars(other).update(changes)
        return other


# (x, a point nearby, whether the Hessian must be the true one) -> the point. Raises ArithmeticError where
# the objective is undefined.
Objective = Callable[[np.ndarray, Point, bool], Point]


class Climb(NamedTuple):
    point: Point
    reached: bool  # a maximum
    x: np.ndarray  # after one more step, if that is safe without a check
    obstacle: ArithmeticError | None = None  # what the latest step ran into


def climb(
    objective: Objective,
    point: Point,
    enough: float,
    limit: int,
    watch: Callable[[Point], bool] = lambda _: False,
) -> Climb:
    """Step until less than `enough` is left to gain, or nothing more can be. `watch` can end it."""
    radius, progress, obstacle, doubted, unconfirmed = 1.0, [0.0], None, False, 0
    for _ in range(limit):
        local = point.quadratic
        if watch(point):
            return Climb(point, False, point.x)
        if (
            point.final
            and local.concave
            and local.gain < enough / (1 + 9 * local.nears_bound) + local.noise_gain
        ):
            return Climb(point, True, local.moved(local.step(min(radius, 0.2))))
        if _has_stalled(progress, enough):
            break
        careful = (
            doubted or (not point.final and local.gain < _CLOSE * enough + local.noise_gain) or point.exact
        )
        trial, step, obstacle = _advanced(objective, point, radius, careful)
        if trial is None:
            if careful:
                break
            trial, step = objective(point.x, point, True), np.zeros(len(step))
        promised, length = local.promised(step), local.length(step)
        if obstacle is not None and promised < enough / 100:  # any nearer, and derivatives would fail too
            break
        gained = _gained(point, trial, step)
        # Without noise, the values are surer than slopes that come from differences.
        rise = gained - local.noise_gain / 2 if point.variance else min(gained, trial.value - point.value)
        progress = [*progress, progress[-1] + rise] if point.final and trial.final else [0.0]
        # Steps that get nowhere, as on a curved ridge, cast doubt on the Hessian.
        doubted |= local.gain > 1 and max(promised, abs(gained)) < enough
        shortened = length < 0.99 * local.length(local.step(radius))
        radius = min(radius, length) if shortened else radius
        if promised > enough / 10 + local.noise_gain or gained < -enough:
            # Steps that keep missing what they promise, and are not cut short, blame the Hessian.
            doubted |= local.gain < 10 and not 0.5 < gained / promised < 1.5
            radius = (
                0.5 * length
                if gained < 0.25 * promised
                else max(length * (2 + (gained > 0.75 * promised)), min(radius, 1.0) * (obstacle is None))
            )
        elif not shortened:  # too short a step to be judged
            radius = max(radius, min(3 * length, np.inf if abs(gained - promised) < promised / 4 else 1.0))
        # A saddle is noise if a step does not confirm it, and the next, shorter one does not either.
        if unconfirmed < 2:
            unconfirmed = 0 if gained > _CIRCLING else unconfirmed + (not local.concave)
        point = trial if unconfirmed < 2 else replace(trial, saddles=False)
    left = point.quadratic.gain - point.quadratic.noise_gain
    return Climb(point, point.final and left < _CIRCLING + enough and obstacle is None, point.x, obstacle)


def _has_stalled(progress: list[float], enough: float) -> bool:
    """Steps that gain little, but ever more, are still finding out how far the maximum is."""
    if len(progress) <= _PATIENCE or max(progress[-_PATIENCE:]) >= max(progress[:-_PATIENCE]) + enough:
        return False
    first, second, third = np.diff(progress[-4:])
    return not third > 1.5 * second > 2.25 * first > 0


def _advanced(
    objective: Objective, point: Point, radius: float, careful: bool
) -> tuple[Point | None, np.ndarray, ArithmeticError | None]:
    """A point that is not clearly lower, if a step or a part of it finds one."""
    local, obstacle = point.quadratic, None
    step, fall = local.step(radius), np.inf
    for _ in range(_TRIES):
        try:
            trial = objective(local.moved(step), point, careful)
        except ArithmeticError as error:
            obstacle = error
        else:
            noise = (point.variance + trial.variance) ** 0.5
            unclear = trial.value > point.value - 4 * noise - 0.02 * bool(noise) - 1e-4
            if trial.value > point.value or (
                unclear and _gained(point, trial, step) > -_CIRCLING - local.noise_gain
            ):
                return trial, step, obstacle
            before, fall = fall, point.value - trial.value
            if 0.95 * before < fall < 1.05 * before and local.promised(step) < 0.01 * fall:
                break  # a jump, which no shorter step avoids
        step = local.step(_SHRINK * local.length(step)) if step.any() else step
    return None, step, obstacle


def _gained(point: Point, trial: Point, step: np.ndarray) -> float:
    """Where noise hides it in the values, the slopes at both ends of a concave stretch tell it far better."""
    rise, noise = trial.value - point.value, 5 * (point.variance + trial.variance) ** 0.5
    if point.quadratic.promised(step) > point.quadratic.concave + noise:
        return rise
    sloped = 0.5 * float(point.gradient @ step - trial.gradient @ trial.quadratic.step_to(point.x))
    return sloped if abs(sloped - rise) < 1 + noise else rise  # unless a kink lies between
