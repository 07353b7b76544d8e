import operator
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model.evaluating import X, Y, in_kernel, in_numpy
from scipy import special, stats

from nlmeis.model.expression import ZERO, call, walk
from nlmeis.model.functions import COMPOSITES, PRIMITIVES, derivatives, expand
from nlmeis.model.memory import previous
from nlmeis.model.numpy_calls import OPERATIONS

SIZES = [
    1e-200,
    1e-20,
    1e-8,
    1e-3,
    0.09,
    0.11,
    0.3,
    0.5,
    0.999,
    1,
    1.7,
    2,
    3,
    7.9,
    8.1,
    20,
    37,
    150,
    700,
    800,
]
SIZES += [1e5, 1e10, 1e50, 1e200, np.inf]
EDGES = np.array([0, np.nan, *SIZES, *np.negative(SIZES)])
x, y = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))

UNARY = [
    *(np.negative, np.abs, np.fabs, np.exp, np.log, np.sqrt, np.floor, np.ceil, np.sign, np.square),
    *(np.reciprocal, np.cbrt, np.exp2, np.log2, np.log10, np.log1p, np.expm1, np.sin, np.cos, np.tan),
    *(np.arctan, np.sinh, np.cosh, np.tanh, np.arcsinh, np.arctanh, np.logical_not),
    *(special.expit, special.logit, special.log_expit, special.gammaln, special.gamma, special.log_ndtr),
    *(special.ndtr, special.ndtri, special.erf, special.erfc),
]
BINARY = [
    *(np.add, np.subtract, np.multiply, np.divide, np.power, np.float_power, np.remainder, np.floor_divide),
    *(np.maximum, np.minimum, np.hypot, np.logaddexp, np.heaviside, special.xlogy),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or),
]
FUNCTIONS = {f.__name__: lambda a, b, f=f: f(a) for f in UNARY} | {f.__name__: f for f in BINARY}
FUNCTIONS |= {f"power {k}": lambda a, b, k=k: np.power(a, k) for k in (-3, -1.5, 0, 0.5, 0.75, 2, 2.5, 7, 33)}
FUNCTIONS |= {
    "where": lambda a, b: np.where(a, b, 2.0),
    "clip": lambda a, b: np.clip(a, -2, b),
    "clip from below": lambda a, b: np.clip(a, 0.4, None),
    "select": lambda a, b: np.select([a < 0, b < 0], [b, a], default=5),
    "isin": lambda a, b: np.isin(a, [1, 3, -20]),
    "logic": lambda a, b: (a < 1) & ~(b < 1) | (a == 3),
    "operators": lambda a, b: np.float64(2) - (+a) * 3 + 1 / abs(b),
}


def undefined_here(name):
    """Where the docs say that a model's function is NaN although NumPy's has a value."""
    return {
        **dict.fromkeys(["sin", "cos", "tan"], np.abs(x) >= 1e15),
        "gammaln": (x < 0) & (x != np.floor(x)),
        "gamma": x < 0,
        "xlogy": y < 0,
    }.get(name, np.zeros(len(x), bool))


@cache
def results(backend):
    return dict(zip(FUNCTIONS, backend([f(X, Y) for f in FUNCTIONS.values()], x, y), strict=True))


@pytest.mark.parametrize("backend", [in_kernel, in_numpy])
@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_function_equals_numpy_or_scipy(name, backend):
    expected = np.where(undefined_here(name), np.nan, FUNCTIONS[name](x, y))
    found, used, slack = results(backend)[name], np.ones(len(x), bool), np.full(len(x), 1e-306)
    if name in ("sin", "cos", "tan"):  # as much as rounding the argument changes them
        slack = 1e-15 * np.abs(x) * (1 + expected**2)
    elif name in ("gammaln", "ndtri", "logaddexp"):  # these cross 0 at ordinary arguments
        slack += 2e-14
        used = (x != -np.inf) | (name != "gammaln")
    elif name in ("remainder", "floor_divide"):  # defined by floor(x / y), which rounds
        ratio = np.abs(x / y)
        used = (ratio < 1e9) & (ratio > 1e-300) & ((np.abs(ratio - ratio.round()) > 1e-6) | (y % 1 == 0))
        slack = 1e-15 * np.abs(x)
    elif "power" in name:  # C gives these a value by convention only
        used = ~(np.isinf(x) & (x < 0)) & ~(np.isinf(y) & (x == -1))
    elif name == "hypot":  # and hypot(inf, NaN)
        used = ~np.isnan(x) & ~np.isnan(y) | np.isnan(expected)
    close = np.abs(found - expected) <= 3e-13 * np.where(np.isinf(expected), 0, np.abs(expected)) + slack
    wrong = used & ~(close | (found == expected) | (np.isnan(found) & np.isnan(expected)))
    assert not wrong.any(), np.column_stack([x, y, found, expected])[wrong][:5]


def test_every_operation_is_covered():
    used = {node.op for node in walk(f(X, Y) for f in FUNCTIONS.values())}
    assert {*PRIMITIVES, *COMPOSITES} - used == {
        "log_gamma_ratio",
        "log_stdtr",
        "box_cox",
        "student_t",
        "one_of",
    }


def test_functions_of_the_t_and_negative_binomial_distributions():
    sizes = [1e-6, 0.1, 0.9, 1, 1.5, 2, 2.4, 2.7, 3, 5, 10, 30]
    df, t = (a.ravel() for a in np.meshgrid([0.3, 1, 2.5, 4, 30, 500, 1e5], [0, *sizes, *np.negative(sizes)]))
    cdf, ratio = in_kernel([call("log_stdtr", X, Y), call("log_gamma_ratio", X, abs(Y))], df, t)
    expected = np.where(t < 0, np.log(stats.t.cdf(t, df)), np.log1p(-stats.t.sf(np.abs(t), df)))
    np.testing.assert_allclose(cdf, expected, rtol=1e-9)
    np.testing.assert_allclose(ratio, np.log(special.poch(df, np.abs(t))), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_derivatives_equal_differences_of_numpy(name):
    a = np.array([-2.3, -0.4, 0.05, 0.35, 0.8, 2.6])
    b = np.array([0.7, 1.3, -0.6, 2.2, 0.45, 1.1])
    step = 1e-6
    function = FUNCTIONS[name]
    root = expand([function(X, Y)])[function(X, Y)]
    value, *found = in_numpy([root, *derivatives([root], X), *derivatives([root], Y)], a, b)
    for slope, (da, db) in zip(found, step * np.eye(2), strict=True):
        expected = (1.0 * function(a + da, b + db) - function(a - da, b - db)) / (2 * step)
        defined = np.isfinite(value)
        assert defined.any()
        np.testing.assert_allclose(slope[defined], expected[defined], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("root", "slope"),
    [
        (special.log_expit(X), 0.5),
        (np.logaddexp(X, Y), 0.5),
        (np.tanh(X), 1),
        (np.arcsinh(X), 1),
        (np.log1p(X), 1),
        (special.log_ndtr(X), (2 / np.pi) ** 0.5),
        (X ** (Y + 1.7), 0),
        (np.maximum(np.log(X), -1), 0),
    ],
    ids=str,
)
def test_derivatives_at_zero_where_branches_meet(root, slope):
    found = in_numpy(derivatives([expand([root])[root]], X), np.zeros(1), np.zeros(1))
    assert found[0, 0] == pytest.approx(slope, abs=1e-12)


def log_t_cdf(t, df):
    return np.log(0.5 + 0.5 * np.sign(t) * special.betainc(0.5, df / 2, t * t / (df + t * t)))


@pytest.mark.parametrize("name", [*FUNCTIONS, "log_stdtr"])
@np.errstate(all="ignore")
def test_derivatives_at_round_numbers_where_parameters_start(name):
    """As of (WT / 70)**b at b = 0, where a definition may have a branch of its own."""
    a, b = (grid.ravel() for grid in np.meshgrid(*[[-1.0, 0.0, 0.5, 1.0, 2.0, 8.0]] * 2))
    function = FUNCTIONS.get(name, log_t_cdf)
    root = function(X, Y) if name in FUNCTIONS else call(name, Y, X)
    root = expand([root])[root]
    value, *found = in_numpy([root, *derivatives([root], X), *derivatives([root], Y)], a, b)
    for slope, (da, db) in zip(found, 1e-7 * np.eye(2), strict=True):
        left, here, right = (1.0 * function(a + k * da, b + k * db) for k in (-1, 0, 1))
        smooth = np.isfinite(value) & np.isclose((right - here) / 1e-7, (here - left) / 1e-7, 1e-4, 1e-4)
        smooth &= np.abs(right - left) < 2e-7 * 1e4 * (1 + np.abs(here))
        np.testing.assert_allclose(slope[smooth], ((right - left) / 2e-7)[smooth], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("op", PRIMITIVES)
def test_every_primitive_has_a_derivative(op):
    arity = 3 if op == "where" else 1 if op in ("neg", "abs", "exp", "log", "sqrt", "floor", "not") else 2
    args = [X, 2 * X, 3 * X][:arity]
    left, right = in_numpy([call(op, *args)], np.array([0.7 - 1e-6, 0.7 + 1e-6]), 0)[0]
    found = in_numpy(derivatives([call(op, *args)], X), np.array([0.7]), 0)
    assert found[0, 0] == pytest.approx((right - left) / 2e-6, abs=1e-8)


@pytest.mark.parametrize("root", [np.sin(X), X**Y, previous(X)], ids=str)
def test_an_unknown_operation_has_no_derivative_in_place_of_zero(root):
    with pytest.raises(NotImplementedError, match=root.op):
        derivatives([1 + root], X)


def test_the_variable_may_be_any_node():
    assert derivatives([3 * np.sin(X) + X], np.sin(X))[0].value == 3


def test_the_root_of_an_amount_that_stays_zero_has_no_slope():
    assert in_numpy(derivatives([np.sqrt(X * Y)], X), np.ones(1), np.zeros(1))[0, 0] == 0


def test_each_numpy_function_has_a_definition():
    assert set(OPERATIONS.values()) <= {*PRIMITIVES, *COMPOSITES}


def test_a_structural_zero_is_recognized():
    assert all(slope is ZERO for slope in derivatives([np.exp(Y) * Y, np.where(X > 0, Y, 1)], X))


# Formulas that are smooth and bounded enough for rounding to stay small, as functions of two arguments.
FORMULAS = st.recursive(
    st.sampled_from([lambda a, b: a, lambda a, b: b, lambda a, b: 0.7 + 0 * a]),
    lambda inner: (
        st.builds(
            lambda f, g: lambda a, b: f(g(a, b)),
            st.sampled_from(
                [np.tanh, np.sin, np.arctan, special.expit, special.erf, np.arcsinh, special.ndtr]
            ),
            inner,
        )
        | st.builds(
            lambda f, g, h: lambda a, b: f(g(a, b), h(a, b)),
            st.sampled_from(
                [operator.add, operator.sub, operator.mul, np.logaddexp, lambda u, v: u / (1 + v**2)]
            ),
            inner,
            inner,
        )
    ),
    max_leaves=8,
)


@settings(max_examples=8)
@given(st.lists(FORMULAS, min_size=3, max_size=5))
def test_random_formulas_and_their_derivatives_in_the_kernel(formulas):
    a, b = np.random.default_rng(0).normal(size=(2, 40))
    roots = [formula(X, Y) for formula in formulas]
    expanded = expand(roots)
    found = in_kernel([*roots, *derivatives([expanded[root] for root in roots], X)], a, b)
    slopes = [(formula(a + 1e-6, b) - formula(a - 1e-6, b)) / 2e-6 for formula in formulas]
    np.testing.assert_allclose(found[: len(roots)], [formula(a, b) for formula in formulas], atol=1e-12)
    np.testing.assert_allclose(found[len(roots) :], slopes, atol=1e-7)
