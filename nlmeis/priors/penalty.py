"""A prior as a term of a fit's objective: its value, and its derivatives in a chart's coordinates."""

import numpy as np

from ..binding.chart import Chart
from ..binding.coordinates import Coordinates
from ..model.specification import Specification
from ..sampling.modes import directions, hessian_from
from .densities import Marginal
from .prior import Factor, Prior, total

_STEP = 1e-3  # of differences, in a density's width or the way to a bound


class Penalty:
    """Making one confines `coordinates` to where the prior is positive."""

    def __init__(self, prior: Prior, spec: Specification, coordinates: Coordinates) -> None:
        self._coordinates, self._widths = coordinates, np.full(len(spec.names), np.inf)
        self._correlated = np.union1d(
            coordinates.sd_places[coordinates.pairs[:, :2]], coordinates.pairs[:, 2]
        )
        self._groups: list[tuple[np.ndarray, list[Factor]]] = []
        self._separate: list[Factor] = []  # whose coordinates can all be differenced at once
        bounds = np.array([(p.lower, p.upper) for p in prior.confined(spec)]).reshape(-1, 2).T
        kinked = np.zeros(len(spec.names), bool)  # the mirror image of a density that falls from 0 has a peak
        for places, own in prior.placed(spec):
            self._widths[places] = getattr(own, "widths", np.inf)
            if isinstance(own, Marginal) and places[0] in coordinates.sd_places:
                first, second = own.logpdf(np.array([[0.0], 1e-5 * own.widths]))
                kinked[places] = second < first - 1e-8
        coordinates.confine(bounds[0], bounds[1], kinked)
        for factor in prior.factors(spec):
            self.add(factor)

    def add(self, factor: Factor) -> None:
        """Factors that share a coordinate are differenced together."""
        tied = np.isin(factor.places, self._correlated)
        if factor.separate:
            if not tied.all():
                self._separate.append(_part(factor, ~tied))
            if not tied.any():
                return
            factor = _part(factor, tied)
        places, factors = factor.places, [factor]
        if tied.any():
            places = np.union1d(places, self._correlated)
        own, kept = set(places.tolist()), []
        for other, members in self._groups:
            if own.isdisjoint(other.tolist()):
                kept.append((other, members))
            else:
                places, factors = np.union1d(places, other), [*members, *factors]
        self._groups = [*kept, (np.intersect1d(places, self._coordinates.free), factors)]

    def value(self, x: np.ndarray) -> float:
        factors = [*self._separate, *(own for _, members in self._groups for own in members)]
        found = float(total(factors, self._coordinates.values(x)))
        return found if found < np.inf else -np.inf

    def expansion(self, chart: Chart) -> tuple[float, np.ndarray, np.ndarray]:
        """The value, gradient and Hessian."""
        free, size = self._coordinates.free, len(chart.centre)
        room = np.minimum(chart.centre - chart.lower, chart.upper - chart.centre)
        reach = np.where(np.isin(free, self._correlated), np.minimum(room, 1.0) / 4, self._widths[free])
        steps = _STEP * np.minimum(reach, room)
        steps = np.where(steps < np.inf, steps, _STEP * chart.size)
        value, gradient, hessian = 0.0, np.zeros(size), np.zeros((size, size))
        centre = self._coordinates.values(chart.x)
        for places, terms, _ in self._separate:
            varies = np.isin(places, free)
            own, values = np.searchsorted(free, places[varies]), np.array([centre] * 3)
            values[:, places[varies]] += np.outer([0, 1, -1], steps[own])
            found = terms(values)
            here, up, down = found[:, varies]
            value += found[0].sum()
            gradient[own] += (up - down) / (2 * steps[own])
            hessian[own, own] += (up + down - 2 * here) / steps[own] ** 2
        for places, factors in self._groups:
            own, count = np.searchsorted(free, places), len(places)
            along = directions(count) * steps[own]
            moves = np.zeros((1 + 2 * len(along), size))
            moves[1:, own] = np.vstack([along, -along])
            found = total(factors, chart.values(moves))
            up, down = (found[1:] - found[0]).reshape(2, -1)
            value += found[0]
            gradient[own] += (up - down)[:count] / (2 * steps[own])
            hessian[own[:, None], own] += hessian_from(up + down, count) / np.outer(steps[own], steps[own])
        return value, gradient, hessian


def _part(factor: Factor, kept: np.ndarray) -> Factor:
    return Factor(factor.places[kept], lambda values: factor.terms(values)[..., kept], True)


def positive_part(matrix: np.ndarray) -> np.ndarray:
    """Without its negative eigenvalues, whatever the units."""
    scale = np.sqrt(np.abs(matrix.diagonal())) + 1e-150
    values, vectors = np.linalg.eigh((matrix / scale / scale[:, None]).clip(-1, 1))
    return (vectors * values.clip(0)) @ vectors.T * scale * scale[:, None]
