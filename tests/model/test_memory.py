"""Values carried from row to row, against closed forms and forward recursions written apart from them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logsumexp, ndtri

import nlmeis as nl

Z = 4.0
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)
LOG_WEIGHTS = np.log(WEIGHTS / WEIGHTS.sum())
PHI, SD = nl.param("phi", 0.6, 0, 1), nl.param("sd", 0.5, lower=0)
MEAN = nl.param("level", 2.0) + nl.effect("level", 0.7)
MARKOV = nl.Model(
    nl.Bernoulli(logit=nl.param("a", -1.0) + nl.param("b", 2.0) * nl.previous(nl.dv) + nl.effect("a", 0.8))
)


def table(subjects, rows, seed=None):
    steps = (
        np.ones((subjects, rows))
        if seed is None
        else np.random.default_rng(seed).gamma(2, 0.5, (subjects, rows))
    )
    return pd.DataFrame({"ID": np.repeat(np.arange(subjects), rows), "TIME": steps.cumsum(axis=1).ravel()})


def simulated(model, design, seed=0, **options):
    return model.simulate(design, seed=seed, **options).drop(columns="REPLICATE")


def covariance(time, phi=0.6, sd=0.5):
    return 0.7**2 + np.outer(sd, sd) * phi ** np.abs(np.subtract.outer(time, time))


def normal_llf(data, y="DV", **given):
    return sum(
        stats.multivariate_normal(np.full(len(own), 2.0), covariance(own["TIME"].to_numpy(), **given)).logpdf(
            own[y]
        )
        for _, own in data.dropna().groupby("ID")
    )


@pytest.mark.parametrize("method", ["is", "laplace", "focei", "quadrature"])
@pytest.mark.parametrize("logged", [False, True])
def test_serial_errors_at_uneven_times_are_multivariate_normal(method, logged):
    model = nl.Model(nl.LogNormal(np.exp(MEAN), SD, ar1=PHI) if logged else nl.Normal(MEAN, SD, ar1=PHI))
    data = simulated(model, table(12, 7, seed=1))
    data.loc[[3, 7, 20], "DV"] = np.nan
    data["Y"] = np.log(data["DV"]) if logged else data["DV"]
    found = model.loglike(data.sample(frac=1, random_state=0), method=method)
    error = Z * found.llf_se if method == "is" else 0
    assert error < 0.3 and abs(found.llf - (normal_llf(data, "Y") - logged * data["Y"].sum())) < error + 1e-4


def test_without_time_rows_are_one_apart():
    model = nl.Model(nl.Normal(MEAN, SD, ar1=nl.param("phi", -0.4, -1, 1)))
    data = simulated(model, table(8, 6))
    data.loc[2, "DV"] = np.nan
    found = model.loglike(data.drop(columns="TIME"), method="laplace").llf
    assert found == pytest.approx(normal_llf(data, phi=-0.4), abs=1e-5)


def test_each_endpoint_and_each_period_has_its_own_series():
    sd = SD * (1 + nl.time)
    model = nl.Model({1: nl.Normal(0, sd, ar1=PHI), 2: nl.Normal(0, sd, ar1=PHI)})
    period = table(1, 8, seed=2).assign(DVID=[1, 2, 2, 1, 2, 1, 1, 2], EVID=0)
    reset = pd.DataFrame({"ID": [0], "TIME": 0.0, "EVID": 3})
    data = simulated(model, pd.concat([period.assign(P=1), reset, period.assign(P=2)]))
    expected = 0
    for _, own in data.groupby(["P", "DVID"]):
        time = own["TIME"].to_numpy()
        expected += stats.multivariate_normal(cov=covariance(time, sd=0.5 * (1 + time)) - 0.7**2).logpdf(
            own["DV"]
        )
    assert model.loglike(data).llf == pytest.approx(expected)


def test_simulated_serial_errors_have_their_covariance():
    design, count = table(1, 5, seed=3), 20_000
    dv = nl.Model(nl.Normal(MEAN, SD, ar1=PHI)).simulate(design, replicates=count)["DV"].to_numpy()
    expected = covariance(design["TIME"].to_numpy())
    error = np.sqrt((expected**2 + expected[0, 0] ** 2) / count)
    assert (np.abs(np.cov(dv.reshape(count, 5).T) - expected) < Z * error).all()


def test_a_row_before_the_lag_passes_no_residual_on():
    cp = nl.compartments(cl=1, v=10, lag=1.5)
    design = pd.DataFrame({"ID": 1, "TIME": [0, 1, 2], "AMT": [100, 0, 0]})
    dv = nl.Model(nl.LogNormal(cp, SD, ar1=0.9)).simulate(design, replicates=2000).query("TIME == 2")["DV"]
    assert stats.kstest(np.log(dv), stats.norm(np.log(10) - 0.05, 0.5).cdf).pvalue > 1e-4


def test_residuals_account_for_the_correlation():
    model = nl.Model(nl.Normal(MEAN, SD, ar1=PHI))
    data = simulated(model, table(150, 8, seed=4).eval("TIME = TIME / 3"))
    rows = model.evaluate(data, method="laplace").table(500)
    assert (rows["PRED"] == 2).all()
    for name in ("CWRES", "NPDE"):
        assert abs(rows[name].corr(rows.groupby("ID")[name].shift())) < Z / len(rows) ** 0.5
    for _, own in rows[rows["ID"] < 3].groupby("ID"):
        whole, error = covariance(own["TIME"].to_numpy()), own["DV"] - 2
        assert (own["CWRES"] ** 2).sum() == pytest.approx(error @ np.linalg.solve(whole, error), rel=1e-4)
        innovations = np.linalg.solve(np.linalg.cholesky(whole - 0.7**2), own["DV"] - own["IPRED"])
        np.testing.assert_allclose(own["IWRES"], innovations, atol=1e-8)


@pytest.mark.parametrize("method", ["is", "quadrature"])
def test_a_markov_likelihood(method):
    data, expected = simulated(MARKOV, table(20, 8)), 0
    data.loc[[0, 11], "DV"] = np.nan
    for _, own in data.dropna().groupby("ID")["DV"]:
        p = expit(-1 + 2 * own.shift(fill_value=0).to_numpy() + 0.8 * NODES[:, None])
        expected += logsumexp(LOG_WEIGHTS + stats.bernoulli.logpmf(own, p).sum(axis=1))
    found = MARKOV.loglike(data.drop(columns="TIME"), method=method)
    error = Z * found.llf_se if method == "is" else 0
    assert error < 0.3 and abs(found.llf - expected) < error + 1e-3


def transitions(data, by):
    pairs = data.assign(LAST=data.groupby([*by, "ID"])["DV"].shift()).dropna()
    return pairs.groupby([*by, "LAST"])["DV"].mean()


def test_a_simulation_feeds_its_own_values_back():
    trial = simulated(MARKOV, table(8000, 6).assign(DV=0.0)).groupby("TIME")["DV"]
    up, stay, share = expit(-1 + 0.8 * NODES), expit(1 + 0.8 * NODES), 0
    for _, dv in trial:
        share = share * stay + (1 - share) * up
        assert abs(dv.mean() - np.exp(LOG_WEIGHTS) @ share) < Z * stats.sem(dv)


def test_simulated_transitions_match_the_observed_ones():
    data = nl.datasets.load("toenail")
    logit = nl.param("a", -3.0) + nl.param("b", 3.0) * nl.previous(nl.dv) + nl.param("t", 0.0) * nl.time
    fit = nl.Model(nl.Bernoulli(logit=np.where(nl.previous(1), logit, nl.param("start", 0.0)))).fit(data)
    found = transitions(fit.simulate(replicates=100)[["REPLICATE", "ID", "DV"]], ["REPLICATE"]).groupby(
        "LAST"
    )
    assert ((transitions(data[["ID", "DV"]], []) - found.mean()).abs() < 2 * found.std()).all()
    check = fit.predictive_check(100, level=0.99)
    assert not check["outside"].iloc[0] and check["observed"].iloc[0] > 0.3


MOVES = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.3, 0.1, 0.6]])
START = [0.5, 0.3, 0.2]
MEANS = [0, 2, 5]


def hidden_markov():
    means = [m + nl.effect("level", 0.4) for m in MEANS]

    def joint(chances, y):
        return [
            p * np.exp(-0.5 * (y - m) ** 2) / np.sqrt(2 * np.pi) for p, m in zip(chances, means, strict=True)
        ]

    def forward(*chances):
        seen = joint(chances, nl.dv)
        return [sum(p * move for p, move in zip(seen, column, strict=True)) / sum(seen) for column in MOVES.T]

    a, b, c = chances = nl.previous(forward, first=START)

    def sampler(u):
        later = np.where(u < a + b, means[1] + ndtri((u - a) / b), means[2] + ndtri((u - a - b) / c))
        return np.where(u < a, means[0] + ndtri(u / a), later)

    return nl.Model(nl.LogDensity(lambda y: np.log(sum(joint(chances, y))), sampler=sampler))


def test_a_hidden_markov_likelihood(tmp_path):
    data, expected = simulated(hidden_markov(), table(10, 15)), 0
    for _, own in data.groupby("ID")["DV"]:
        alpha = np.tile(START, (len(NODES), 1))
        for y in own:
            alpha = (alpha * stats.norm.pdf(y, MEANS + 0.4 * NODES[:, None])) @ MOVES
        expected += logsumexp(LOG_WEIGHTS + np.log(alpha.sum(axis=1)))
    fit = hidden_markov().evaluate(data)
    assert fit.llf_se < 0.1 and abs(fit.llf - expected) < Z * fit.llf_se + 1e-3
    fit.save(tmp_path / "fit.nlmeis")
    for model in (nl.load(tmp_path / "fit.nlmeis").model, pickle.loads(pickle.dumps(fit.model))):
        assert all(a is b for a, b in zip(model.spec.roots(), hidden_markov().spec.roots(), strict=True))


def test_a_simulated_hidden_chain_has_its_moments():
    dv = simulated(hidden_markov(), table(8000, 3))["DV"].to_numpy().reshape(-1, 3)
    for lag in (1, 2):
        expected = np.multiply(START, MEANS) @ np.linalg.matrix_power(MOVES, lag) @ MEANS + 0.4**2
        assert abs((dv[:, 0] * dv[:, lag]).mean() - expected) < Z * stats.sem(dv[:, 0] * dv[:, lag])


LAGS = {
    "second": nl.previous(nl.previous(nl.dv, 7), 8),
    "total": nl.previous(lambda total: total + nl.dv),
    "count": nl.previous(lambda count: count + 1, first=nl.time),
    "nested": nl.previous(lambda x: x + nl.previous(lambda y: y - x + nl.dv, 2), 1),
    "amount": nl.previous(nl.compartments(cl=1, v=1)),
}
TWO = nl.Model({1: nl.Normal(MEAN, 1), 2: nl.Normal(MEAN, 2)}, outputs=LAGS)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(-5, 5), st.booleans()), max_size=12)
)
def test_only_scored_rows_of_the_subject_and_endpoint_are_remembered(rows):
    rows = pd.DataFrame([*rows, (1, 1, 3, False)], columns=["ID", "DVID", "DV", "MDV"], dtype=float)
    doses = pd.DataFrame({"ID": [1, 2], "TIME": 0, "AMT": 1, "MDV": 1})
    data = pd.concat([doses, rows.assign(TIME=1 + np.arange(len(rows)))], ignore_index=True)
    for _, own in TWO.predict(data).groupby(["ID", "DVID"]):
        past, times, x, y = [8, 7], [], 1, 2
        for row in own.itertuples():
            count, amount = (times[0] + len(times), np.exp(-times[-1])) if times else (row.TIME, 0)
            expected = [past[-2], sum(past[2:]), count, x, amount]
            assert [getattr(row, name) for name in LAGS] == pytest.approx(expected)
            if not row.MDV:
                past, times, x, y = [*past, row.DV], [*times, row.TIME], x + y, y - x + row.DV


def test_a_subjects_last_row_knows_the_rows_before_it():
    data = pd.concat(
        [pd.DataFrame({"ID": [0, 1], "TIME": 0, "AMT": 1}), table(2, 4).assign(DV=range(8), DVID=1)]
    )
    last = TWO.evaluate(data, method="laplace").individuals(at="last", draws=16)
    assert last["total"].tolist() == [3, 15] and last["amount"].tolist() == pytest.approx([np.exp(-3)] * 2)


def test_a_parameter_that_is_carried_is_not_taken_for_a_constant():
    data = table(6, 3).assign(DV=np.random.default_rng(0).normal(size=18))
    later, eta = nl.param("later", 1.5), nl.effect("level", 0.7)
    carried, plain = (nl.Model(nl.Normal(x + eta, SD)) for x in (nl.previous(later), later * (nl.time > 1)))
    assert carried.loglike(data, method="laplace").llf == pytest.approx(
        plain.loglike(data, method="laplace").llf
    )


def test_an_answer_in_words_is_remembered_as_its_number():
    data = simulated(MARKOV, table(5, 6))
    words = data.assign(DV=data["DV"].map({0: "no", 1: "yes"}))
    assert MARKOV.predict(words)["PRED"].equals(MARKOV.predict(data)["PRED"])


def test_a_value_that_feedback_makes_invalid_is_named():
    with pytest.raises(nl.ModelError, match=r"mean is -\d+ for a simulated subject"):
        nl.Model(nl.Poisson(3 - nl.previous(nl.dv))).simulate(table(3, 20))


def test_a_model_prints_what_it_carries():
    assert repr(LAGS["second"]) == "previous(previous(DV, first=7), first=8)"
    assert repr(LAGS["total"]) == "previous(lambda last1_1: last1_1 + DV)"


def test_a_check_is_not_binned_by_what_was_observed():
    fit = MARKOV.evaluate(simulated(MARKOV, table(300, 4)).drop(columns="TIME"), method="laplace")
    check = fit.predictive_check(200, level=0.99)
    assert check["x"].unique().tolist() == [1, 2, 3, 4] and not check["outside"].any()
    with pytest.raises(nl.ModelError, match="PRED follows the observed"):
        fit.predictive_check(20, x="PRED")
    with pytest.raises(nl.ModelError, match="not expressions"):
        fit.predictive_check(20, x=nl.previous(nl.dv))


def test_a_check_finds_wrong_transitions_behind_the_right_shares():
    chain = MARKOV.fix(sd_a=0)
    data = simulated(chain, table(300, 4), params={"a": 0, "b": 0})
    data["DV"] = data.groupby("ID")["DV"].transform("first").where(data["TIME"] < 4, data["DV"])
    check = chain.evaluate(data, {"a": 0, "b": 0}, method="laplace").predictive_check(200, level=0.99)
    shares, changes = (check[check["statistic"] == x] for x in ("share of DV = 1", "share that changed"))
    last = data.groupby("ID")["DV"].diff()[data["TIME"] == 4].abs().mean()
    assert changes["observed"].tolist() == [0, 0, last] and changes["x"].tolist() == [2, 3, 4]
    assert changes["outside"].tolist() == [True, True, False] and not shares["outside"].any()
    np.testing.assert_allclose(changes["median"], 0.5, atol=Z * 1.25 * 0.5 / (300 * 200) ** 0.5 + 1 / 300)


SERIAL, ROWS = nl.Model(nl.Normal(MEAN, SD, ar1=PHI)), table(2, 3).assign(DV=1.0)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: SERIAL.loglike(ROWS.assign(TIME=[1, 2, 3, 1, 2, 2])), "Subject 1, row 6 .* same time"),
        (lambda: SERIAL.loglike(ROWS.assign(CENS=[0, 1, 0, 0, 0, 0])), "Subject 0, row 2 .* censored"),
        (lambda: MARKOV.predict(ROWS.drop(columns="DV")), "row 1 .* must be given"),
        (lambda: MARKOV.loglike(ROWS[::-1]), "Time falls"),
        (lambda: MARKOV.predict(ROWS.drop(columns="ID")), "ID"),
        (lambda: nl.Model(nl.Normal(0, SD, ar1=PHI)).loglike(ROWS.drop(columns="ID")), "ID"),
    ],
)
def test_a_table_that_hides_the_past_is_refused(call, reason):
    with pytest.raises(nl.DataError, match=reason):
        call()


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: nl.Normal(nl.dv, 1), "value that it is to predict"),
        (lambda: nl.Normal(nl.previous(nl.dv, first=nl.dv), 1), "value that it is to predict"),
        (lambda: nl.Normal(nl.compartments(cl=nl.previous(nl.dv), v=1), 1), "none between them"),
        (lambda: nl.TimeToEvent(nl.previous(nl.dv)), "none between them"),
        (lambda: nl.Normal(0, 1, ar1=1), "between -1 and 1"),
        (lambda: nl.Normal(nl.previous(lambda a, b: a), 1), "takes and returns as many"),
        (lambda: nl.Normal(nl.previous(lambda a, b: a, [0, 1])[0], 1), "takes and returns as many"),
    ],
)
def test_a_model_without_meaning_is_refused(build, reason):
    with pytest.raises(nl.ModelError, match=reason):
        nl.Model(build()).loglike(ROWS)
