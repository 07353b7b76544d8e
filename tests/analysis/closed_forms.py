"""Small studies whose conditional distributions are known exactly, shared by the tests of diagnostics."""

from functools import cache

import numpy as np
import problems
from estimation.oracles import study
from scipy import stats

import nlmeis as nl

SLEEP = {"b0": 251.4, "b1": 10.5, "add": 25.6, "sd_b0": 23.8, "sd_b1": 5.7, "corr_b0_b1": 0.4}
OMEGA = np.array([[23.8**2, 0.4 * 23.8 * 5.7], [0.4 * 23.8 * 5.7, 5.7**2]])
BETA, SD = np.array([251.4, 10.5]), 25.6


@cache
def sleep_fit():
    model, data = problems.load("sleepstudy")
    return model.evaluate(data, SLEEP)


@cache
def theophylline_fit():
    model, data = problems.load("theophylline")
    return model.fit(data)


def regressors(times):
    return np.column_stack([np.ones(len(times)), times])


def conditional(rows):
    """The mean and covariance of a sleepstudy subject's intercept and slope, given its rows."""
    x = regressors(rows["TIME"])
    cov = np.linalg.inv(np.linalg.inv(OMEGA) + x.T @ x / SD**2)
    return BETA + cov @ x.T @ (rows["DV"].to_numpy() - x @ BETA) / SD**2, cov


def grid(subjects, times, **columns):
    """A table with every subject at every time."""
    return study(times, subjects).assign(**columns)


def rounded_sleep_fit(width, cens=1, **wrong):
    """Simulated subjects, each of whose values is reported as the interval that it fell into."""
    model = sleep_fit().model
    data = model.simulate(grid(600, [0.0, 4.0, 9.0]), SLEEP, seed=1)
    middle = (np.floor(data["DV"] / width) + 0.5) * width
    data = data.assign(
        TRUE=data["DV"], DV=middle + cens * width / 2, LIMIT=middle - cens * width / 2, CENS=cens
    )
    return model.evaluate(data, SLEEP | wrong, method="laplace", limit="interval")


def mixture_model():
    """Two classes of random intercepts, at 0 and at 3."""
    second = nl.subpopulation("class", nl.param("p", 0.3, 0, 1)) == 2
    level = np.where(second, nl.param("high", 3.0), 0.0) + nl.effect("level", sd=1.0)
    return nl.Model(nl.Normal(level, nl.param("add", 1.0, lower=0)))


def mixture_terms(y):
    """Each class's prior times the density of one subject's observations under `mixture_model`."""
    cov = np.eye(len(y)) + 1.0
    return np.array(
        [p * stats.multivariate_normal(np.full(len(y), m), cov).pdf(y) for p, m in ((0.3, 0), (0.7, 3))]
    )


@cache
def mixture_fit():
    data = grid(4, [0.0, 1.0], DV=[1.0, 1.5, -1.0, 0.5, 4.0, 3.0, 7.0, -3.0])
    return mixture_model().evaluate(data)
