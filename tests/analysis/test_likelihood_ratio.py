import numpy as np
import problems
import pytest
import uncertainty
from scipy import stats
from uncertainty import line_data, lines

import nlmeis as nl
from nlmeis.analysis.inferring.chi_bar import cone_weights


@pytest.fixture(scope="module")
def sleep():
    model, data = problems.load("sleepstudy")
    return model.fit(data)


def exact_statistic(fit, **fixed):
    deviance = uncertainty.growth_deviance(fit.data)
    return uncertainty.least_deviance(deviance, fit.params, **fixed) - uncertainty.least_deviance(
        deviance, fit.params
    )


@pytest.mark.parametrize(
    ("fixed", "mixture"),
    [
        ({"b1": 8}, {1: 1}),
        ({"b1": 8, "corr_b0_b1": 0}, {2: 1}),
        ({"sd_b1": 0}, {1: 0.5, 2: 0.5}),
        ({"sd_b0": 0, "corr_b0_b1": 0, "b1": 10}, {2: 0.5, 3: 0.5}),
    ],
)
def test_the_statistic_and_its_null_distribution(sleep, fixed, mixture):
    found = sleep.lr_test(sleep.model.fix(**fixed).fit(sleep.data))
    assert abs(found.statistic - exact_statistic(sleep, **fixed)) < 4 * found.mc_se < 0.6
    assert found.mixture == mixture and found.df == max(mixture) and found.settled
    assert found.pvalue == pytest.approx(
        sum(w * stats.chi2.sf(found.statistic, k) for k, w in mixture.items())
    )


def test_draws_are_added_only_near_the_threshold(sleep):
    reduced, exact = sleep.model.fix(b1=7.4).fit(sleep.data), exact_statistic(sleep, b1=7.4)
    rough = sleep.model.fit(sleep.data, draws=32)
    far, near = (rough.lr_test(reduced, stats.chi2.sf(exact + gap, 1)) for gap in (5, 0.0))
    assert far.settled and far.mc_se >= 2 * rough.llf_se and not far.reject
    assert near.mc_se < far.mc_se / 2 and abs(near.statistic - exact) < 4 * near.mc_se
    assert not near.settled and "Too close to call" in repr(near)


@pytest.mark.parametrize("correlated", [False, True])
def test_weights_for_two_variances_follow_the_expected_information(correlated):
    data = line_data(3, subjects=1500)
    found = lines(["b0", "b1"], correlated).fit(data, "focei").lr_test(lines([]).fit(data, "focei"))
    one, time = np.ones(5), np.arange(5.0)
    parts = [
        np.outer(one, one),
        *[np.outer(one, time) + np.outer(time, one)] * correlated,
        np.outer(time, time),
    ]
    information = [[np.trace(a @ b) for a in [*parts, np.eye(5)]] for b in [*parts, np.eye(5)]]
    exact = cone_weights(np.linalg.inv(information)[:-1, :-1], [2] if correlated else [1, 1])
    # A correlation of scores has a standard error near 0.02 here, which moves a weight by 0.005.
    np.testing.assert_allclose([found.mixture[k] for k in range(len(exact))], exact, atol=0.02)
    assert not found.notes


@pytest.mark.parametrize("name", ["one variance", "one variance and its correlation"])
@pytest.mark.long
def test_simulated_statistics_follow_the_mixture(name):
    tests = list(uncertainty.null_tests(name, 60))
    assert None not in tests
    (low, high), statistics = tests[0].mixture, [test.statistic for test in tests]
    mean = (low + high) / 2
    assert abs(np.mean(statistics) - mean) < 3 * ((2 * mean + 0.25) / 60) ** 0.5


@pytest.mark.long
def test_simulated_statistics_of_a_whole_block_follow_the_mixture():
    models, statistics = uncertainty.NULLS["two variances and their correlation"][:2], []
    for seed in range(100):
        full, reduced = (model.fit(line_data(seed), threads=1) for model in models)
        statistics.append(2 * (full.llf - reduced.llf))
    found = full.lr_test(reduced)  # the weights depend on the design, which the studies share
    assert found.boundary == ["sd_b0", "corr_b0_b1", "sd_b1"] and not found.notes
    mean = sum(weight * df for df, weight in found.mixture.items())
    variance = sum(weight * df * (df + 2) for df, weight in found.mixture.items()) - mean**2
    # That rules out the conservative weights, whose mean is 2.5.
    assert abs(np.mean(statistics) - mean) < 3 * (variance / 100) ** 0.5 < 2.5 - mean


def test_too_few_subjects_get_the_conservative_weights():
    data = line_data(0, subjects=6, sd_b0=1.0, sd_b1=1.0)
    found = lines(["b0", "b1"]).fit(data).lr_test(lines([]).fit(data))
    assert found.mixture == {1: 0.5, 2: 0.5} and "conservative" in repr(found)


def test_another_parameter_fixed_on_its_bound():
    data = line_data(0, subjects=10)
    model = nl.Model(nl.Normal(1 + nl.time + nl.param("extra", 0.1, lower=0), nl.param("add", 1, lower=0)))
    full = model.fit(data)
    assert full.lr_test(model.fix(extra=0).fit(data)).mixture == {0: 0.5, 1: 0.5}
    left_out = full.lr_test(nl.Model(nl.Normal(1 + nl.time, nl.param("add", 1, lower=0))).fit(data))
    assert left_out.mixture == {0: 0.5, 1: 0.5} and not left_out.notes
    renamed = full.lr_test(nl.Model(nl.Normal(1 + nl.time, nl.param("sd", 1, lower=0))).fit(data))
    assert renamed.mixture == {1: 1} and "extra" in renamed.notes[0]


def test_what_is_left_out_is_traced_to_its_bound_or_to_the_inside():
    mean, treated = nl.lognormal("mean", 3.0), nl.column("TRT") == 1
    poisson = nl.Model(nl.Poisson(mean))
    data = poisson.simulate(line_data(0, subjects=40).eval("TRT = ID % 2"))
    reduced = poisson.fit(data.assign(ID=data["ID"].astype(str)).iloc[::-1])
    for distribution, mixture in [
        (nl.NegativeBinomial(mean, nl.param("dispersion", 0.2, lower=0)), {0: 0.5, 1: 0.5}),
        (nl.Poisson(mean * np.where(treated, nl.param("ratio", 1.2, lower=0), 1)), {1: 1}),
    ]:
        found = nl.Model(distribution).fit(data).lr_test(reduced)
        assert found.mixture == mixture and not found.notes


def test_leaving_out_a_part_with_an_idle_parameter_is_refused():
    base, add = nl.param("base", 1) + nl.effect("base"), nl.param("add", 1, lower=0)
    full = nl.Model(nl.Normal(base + nl.parts.emax(nl.time, nl.param("emax", 3), nl.param("t50", 1, 0)), add))
    data = full.simulate(line_data(0, subjects=40))
    with pytest.raises(nl.ModelError, match="model, t50 could take any value"):
        full.fit(data).lr_test(nl.Model(nl.Normal(base, add)).fit(data))


def test_comparisons_that_mean_nothing_are_refused(sleep):
    model, data = sleep.model, sleep.data
    reduced = model.fix(b1=8)
    with pytest.raises(nl.DataError, match="different data"):
        sleep.lr_test(reduced.fit(data.iloc[1:]))
    for full, other, message in [
        (sleep, reduced.fit(data, "laplace"), "one method"),
        (reduced.fit(data), sleep, r"full.lr_test\(reduced\)"),
        (sleep, reduced.evaluate(data), "reduced fit has not converged"),
        (reduced.fit(data), model.fix(b0=250, add=25).fit(data), "not nested: the full model fixes b1"),
    ]:
        with pytest.raises(nl.ModelError, match=message):
            full.lr_test(other)


def test_a_better_reduced_model_and_a_vanishing_parameter_are_refused():
    data, add = line_data(0, subjects=20), nl.param("add", 1, lower=0)
    curve = nl.Model(nl.Normal(nl.param("size", 1) * (1 + nl.time) ** nl.param("power", 1), add))
    with pytest.raises(nl.ModelError, match="power could take any value"):
        curve.fit(data).lr_test(curve.fix(size=0).fit(data))
    with pytest.raises(nl.ModelError, match="fits better"):
        nl.Model(nl.Normal(nl.param("b0", 1), add)).fit(data).lr_test(
            nl.Model(nl.Normal(1 + nl.time, add)).fit(data)
        )


def test_table_options_may_differ_only_where_they_change_nothing():
    data = nl.datasets.load("phenobarbital")
    growing = data.assign(WT=data["WT"] * (1 + data["TIME"] / 200))

    def fit(table, power, **options):
        size = nl.column("WT") ** nl.param("power", 1.0, fixed=not power)
        cp = nl.compartments(cl=nl.lognormal("cl", 0.005) * size, v=nl.lognormal("v", 1.0))
        return nl.Model(nl.parts.proportional(cp, 0.2)).fit(table, **options)

    assert fit(data, True).lr_test(fit(data, False, covariates="previous")).df == 1
    with pytest.raises(nl.DataError, match="covariates='previous'"):
        fit(growing, True).lr_test(fit(growing, False, covariates="previous"))
