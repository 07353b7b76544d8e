"""The optimizer on plain functions."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

from nlmeis.estimation.optimizing.climbing import Point, climb
from nlmeis.estimation.optimizing.identification import identified


@dataclass
class Box:
    centre: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def __post_init__(self):
        self.mirrored, self.size = np.zeros(len(self.centre), bool), np.maximum(np.abs(self.centre), 1.0)
        self.guessed = self.size <= 2

    def moved(self, to):
        return to

    of = moved


def maximized(function, start, lower=-np.inf, upper=np.inf):
    def objective(x, near=None, careful=True):
        gradient, hessian = approx_fprime(x, function, centered=True).ravel(), approx_hess3(x, function)
        box = Box(x, *(np.broadcast_to(bound, x.shape) for bound in (lower, upper)))
        return Point(x, box, function(x), gradient, hessian, np.abs(hessian), 0.0, 0 * hessian)

    with np.errstate(all="ignore"):
        top = climb(objective, objective(np.array(start, float)), 1e-9, 200)
        return top, identified(top.point, function, objective)


def test_a_curved_valley():
    top, _ = maximized(lambda x: -optimize.rosen(x), [-1.2, 1.0])
    assert top.reached and top.x == pytest.approx([1, 1], abs=1e-4)


def test_a_start_on_a_saddle():
    top, _ = maximized(lambda x: -((x[0] ** 2 - 1) ** 2) - x[1] ** 2, [0.0, 0.0])
    assert top.reached and np.abs(top.x) == pytest.approx([1, 0], abs=1e-4)


@settings(max_examples=25)
@given(st.lists(st.floats(-3, 3), min_size=3, max_size=3), st.floats(-0.45, 0.9))
def test_a_quadratic_in_a_box_ends_where_scipy_does(centre, correlation):
    matrix = 50 * (np.eye(3) + correlation * (1 - np.eye(3)))

    def function(x):
        return -0.5 * (x - centre) @ matrix @ (x - centre)

    top, _ = maximized(function, [0.5, 0.5, 0.5], 0.0, 2.0)
    best = optimize.minimize(lambda x: -function(x), np.ones(3), bounds=[(0, 2)] * 3, tol=1e-12)
    assert top.reached and function(top.x) > -best.fun - 0.02


def test_a_ridge_is_flat_and_a_narrow_ellipse_is_not():
    ridge = maximized(lambda x: -50 * (x[0] * x[1] - 4) ** 2 - (x[2] - 1) ** 2, [1.0, 2.0, 3.0], 0.0)[1]
    assert ridge.flat.shape[1] == 1 and abs(ridge.flat[2, 0]) < 1e-3 * abs(ridge.flat[0, 0])
    ellipse = maximized(lambda x: -50 * (x[0] + x[1]) ** 2 - 0.005 * x[0] ** 2, [1.0, 2.0])[1]
    assert not ellipse.flat.size and ellipse.covariance[0, 0] == pytest.approx(100, rel=1e-3)


def test_a_step_to_where_the_function_is_undefined_is_shortened():
    def function(x):
        if x[0] > 3.2:
            raise FloatingPointError
        return -(np.cosh(x[0] - 3) ** 0.1)

    top, _ = maximized(function, [-4.0])
    assert top.reached and top.x == pytest.approx([3], abs=1e-3)


def test_a_curved_ridge_with_a_top_is_not_flat_for_a_loose_coordinate_that_follows_it():
    def function(point):
        x, y, loose = point
        return -0.5 * ((20 * (y - x - x**2 / 4)) ** 2 + (x / 0.6) ** 2 + ((loose - 2.5 - 6 * x) / 12) ** 2)

    top, found = maximized(function, [0.1, 0.1, 0.1])
    assert top.reached and not found.flat.size
    assert found.covariance[0, 0] == pytest.approx(0.6**2, rel=0.01)
