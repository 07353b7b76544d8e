"""The order of convergence of both methods, which any wrong coefficient would spoil."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from nlmeis.kernels import assembler, runge_kutta
from nlmeis.kernels.compiler import _load
from nlmeis.kernels.kernel import ENTRY
from nlmeis.kernels.lanes import LANES, WIDTH, Code, cpu

START, TIME = [1.0, 0.5], 0.3


def slope(x, t):
    return [t * x[1] - x[0] * x[0], x[0] * x[1] - t * t]


def explicit(x, time, step):
    return runge_kutta.dormand_prince(slope, x, slope(x, time), time, step)


def stiff(x, time, step):
    jacobian = {(0, 0): -2.0 * x[0], (0, 1): time, (1, 0): x[1], (1, 1): x[0]}
    return runge_kutta.rodas(slope, x, slope(x, time), time, step, jacobian, [x[1], -2.0 * time], [1, 0])


def one_step(method, sizes):
    """The new point and its error estimate, with one step size in each lane."""
    code = Code(["values"])

    def body():
        values = code.array("values", LANES, WIDTH)
        new, error, _ = method([code.cast(x, LANES) for x in START], code.cast(TIME, LANES), values[0])
        values.write([*new, *error])

    code.define(ENTRY, body)
    kernel = _load(bytes(8) + assembler.object_file(str(code.module), *cpu()))
    values, scratch = np.tile(sizes, (4, 1)), np.empty(code.scratch_size + 1)
    arguments = np.array([values.ctypes.data])
    kernel.call(arguments.ctypes.data, scratch.ctypes.data)
    return values[:2], values[2:]


@pytest.mark.parametrize(("method", "order"), [(explicit, 5), (stiff, 4)])
def test_order_of_the_step_and_of_its_error_estimate(method, order):
    sizes = np.geomspace(0.01, 0.03, WIDTH)
    options = {"method": "DOP853", "rtol": 3e-14, "atol": 0}
    exact = [solve_ivp(lambda t, x: slope(x, t), (TIME, TIME + h), START, **options).y[:, -1] for h in sizes]
    new, estimate = one_step(method, sizes)
    for error, power in ((new - np.transpose(exact), order + 1), (estimate, order)):
        fitted = np.polyfit(np.log(sizes), np.log(np.linalg.norm(error, axis=0)), 1)[0]
        assert fitted == pytest.approx(power, abs=0.3)


def test_a_hub_is_eliminated_last_and_a_dense_system_not_at_all():
    star = [entry for i in range(100) for entry in ((0, i), (i, 0), (i, i))]
    assert 0 in runge_kutta.elimination_order(100, star)[-2:]
    assert runge_kutta.elimination_order(39, np.ndindex(39, 39)) == list(range(39))
    assert runge_kutta.elimination_order(40, np.ndindex(40, 40)) is None
