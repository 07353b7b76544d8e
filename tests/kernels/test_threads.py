import threading

import numpy as np
import pytest
from kernels.solving import model_of, solve, table

import nlmeis as nl
from nlmeis.kernels import runner
from nlmeis.kernels.lanes import WIDTH
from nlmeis.kernels.threads import in_threads


def test_nested_calls_keep_the_order():
    found = in_threads(lambda row: in_threads(lambda column: (row, column), range(3), 2), range(5), 2)
    assert found == [[(row, column) for column in range(3)] for row in range(5)]


def test_workers_drop_their_remaining_pieces_after_an_interrupt():
    started, interrupted, left, done = threading.Event(), threading.Event(), threading.Event(), []

    def piece(number):
        started.set()
        interrupted.wait(60)
        done.append(number)

    def job(interrupts):
        if interrupts:
            started.wait(60)
            raise KeyboardInterrupt
        try:
            in_threads(piece, range(100), 2)
        finally:
            left.set()

    with pytest.raises(KeyboardInterrupt):
        in_threads(job, [True, False], 2)
    interrupted.set()
    assert left.wait(60)
    assert done == [0]


def test_a_long_solve_returns_now_and_then_so_that_it_can_be_stopped(monkeypatch):
    x, y = nl.states("x y")
    pace = nl.lognormal("pace", 1.0)
    model = model_of(x, odes={x: pace * y, y: -pace * x - 1e-9 * x**3}, initial={x: 1})
    data, effects, pauses = table([0, 300]), {"pace": np.linspace(-0.1, 0.1, 128)}, []
    whole = solve(model, data, [x], effects)
    monkeypatch.setattr(runner, "STEPS_AT_ONCE", 100)
    monkeypatch.setattr(runner, "stop_if_ended", lambda: pauses.append(1))
    assert (solve(model, data, [x], effects) == whole).all() and len(pauses) == 128 // WIDTH
    assert whole[1, 0] == pytest.approx(np.cos(300 * np.exp(effects["pace"])), abs=1e-4)
