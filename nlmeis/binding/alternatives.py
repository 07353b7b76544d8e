"""Other starting values, near which a model is known to have further maxima."""

from collections.abc import Iterator

import numpy as np

from ..kernels.runner import column_value
from ..model.expression import Expr, walk
from ..model.functions import evaluate
from .design import Design
from .shifts import Shifts


def flip_flop_twins(design: Design, x: np.ndarray, start: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
    """The values that swap absorption and disposition, and so fit about as well; and whether they are nearer
    to `start` than `x` is."""
    for _, arguments in design.system.blocks:
        if "ka" in arguments:
            roots = [arguments[name] for name in ("ka", "v", "cl", "q", "q2") if name in arguments]
            here = _typical(design, roots, x)
            factor = here[2:].sum() / here[1] / here[0]
            if 0 < factor < np.inf and (faster := _scaled(design, roots, 0, factor, x)) is not x:
                away = np.log(here[0] / _typical(design, roots, start)[0])
                nearer = abs(away + np.log(factor)) < abs(away)
                yield (
                    _with_swapped_sds(design, roots, _scaled(design, roots, 1, factor, faster)),
                    bool(nearer),
                )


def _with_swapped_sds(design: Design, roots: list[Expr], x: np.ndarray) -> np.ndarray:
    """The twin's volume takes over the spread of absorption, and its absorption that of the volume."""
    effects = [
        [node.value for node in walk([root]) if node.op == "effect" and node.value.column is None]
        for root in roots[:2]
    ]
    places = [design.spec.position(own[0].sd.name) for own in effects if len(own) == 1]
    swapped = x.copy()
    if (
        len(places) == 2
        and design.coordinates.mirrored[places].all()
        and np.isin(places, design.coordinates.free).all()
    ):
        swapped[places] = x[places[::-1]].clip(0.1)
    return swapped


def shorter_delays(design: Design, x: np.ndarray) -> Iterator[np.ndarray]:
    """The values with one lag or duration cut to a third."""
    for rule in design.system.dosing:
        for delay in (rule[name] for name in ("lag", "duration") if name in rule):
            yield _scaled(design, [delay], 0, 1 / 3, x)


def parted_classes(design: Design, shifts: Shifts, x: np.ndarray, start: np.ndarray) -> Iterator[np.ndarray]:
    """Classes that overlap, or are empty, drawn apart along each effect whose centre they can move.

    An effect's sd stands in for the gap between two classes so well that no derivative shows the way.
    """
    from scipy.optimize import least_squares

    coordinates, classes, subjects = design.coordinates, design.classes, len(design.events.ids)
    free = coordinates.free

    def centres(values: np.ndarray) -> np.ndarray:
        """(classes, effects), and in a last column the classes' log priors."""
        moved = start.copy()
        moved[free] = values
        return shifts.values(moved, design.constants, subjects).reshape(subjects, classes, -1).mean(axis=0)

    slopes, here = shifts.derivatives(start, design.constants, subjects)[0], centres(x[free])
    prior, order = np.exp(here[:, -1]), centres(start[free]).argsort(axis=0, kind="stable").argsort(axis=0)
    for k in np.flatnonzero(np.ptp(slopes[:classes, :-1], axis=0).any(axis=1)):
        place, mean = coordinates.sd_places[k], prior @ here[:, k]
        if prior.min() > 0.2 / classes and np.diff(np.sort(here[:, k])).min() > 2 * x[place]:
            continue
        sd, wanted = np.sqrt(x[place] ** 2 + prior @ (here[:, k] - mean) ** 2), np.zeros(here.shape)
        wanted[:, :-1], wanted[:, -1] = prior @ here[:, :-1], -np.log(classes)
        wanted[:, k] += sd * np.linspace(-0.9, 0.9, classes)[order[:, k]]
        parted, moves = x.copy(), slopes.any(axis=(0, 1))
        parted[free[moves]] = least_squares(
            lambda values, wanted=wanted: (centres(values) - wanted).ravel(),
            start[free],
            bounds=(coordinates.lower[free], coordinates.upper[free]),
        ).x[moves]
        parted[place] = 0.5 * sd if place in free else x[place]
        yield parted


def _scaled(design: Design, roots: list[Expr], target: int, factor: float, x: np.ndarray) -> np.ndarray:
    """`x` with the parameter changed that scales one root alone, directly or as its log. Else `x` itself."""
    coordinates, wanted = design.coordinates, _typical(design, roots, x)
    wanted[target] *= factor
    used = {design.spec.position(node.value.name) for node in walk([roots[target]]) if node.op == "param"}
    tries = (
        np.where(np.arange(len(x)) == k, value, x)
        for k in sorted(used.intersection(coordinates.free))
        for value in (x[k] * factor, x[k] + np.log(factor))
        if coordinates.lower[k] < value < coordinates.upper[k]
    )
    return next((y for y in tries if np.allclose(_typical(design, roots, y), wanted, atol=0)), x)


def _typical(design: Design, roots: list[Expr], x: np.ndarray) -> np.ndarray:
    """The roots' medians over the first rows of the table, with effects of 0."""

    def leaf(node: Expr) -> np.ndarray | float:
        if node.op == "param":
            return x[design.spec.position(node.value.name)]
        if node.op in ("column", "matches"):
            return column_value(node, design.events.columns)[design.events.row[:1000]]
        return 0.0 if node.op == "effect" else 1.0

    values = evaluate(walk(roots), leaf)
    return np.array([np.median(values[root]) if np.ndim(values[root]) else values[root] for root in roots])
