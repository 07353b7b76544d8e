import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import nlmeis as nl
from nlmeis.binding.design import Design
from nlmeis.simulation.limits import MAX_REPLICATES
from nlmeis.simulation.simulate import Simulator

LEVEL = 1e-4  # of each test of a distribution
M, S = nl.param("m", 2.0), nl.param("s", 0.7)
NORMAL = nl.Model(nl.Normal(M, S))
ROWS = pd.DataFrame({"ID": np.arange(200) // 4})
CP = nl.compartments(cl=nl.lognormal("cl", 2), v=nl.lognormal("v", 20))
PK = nl.Model(nl.parts.combined(CP, 0.1, 0.1))


def draws(distribution, table=ROWS, **options):
    return nl.Model(distribution).simulate(table, replicates=100, **options)["DV"].to_numpy()


@pytest.mark.parametrize(
    ("distribution", "exact"),
    [
        (nl.Normal(M, -S), stats.norm(2, 0.7)),
        (nl.LogNormal(M, S), stats.lognorm(0.7, scale=2)),
        (nl.StudentT(M, S, 3), stats.t(3, 2, 0.7)),
        (
            nl.LogDensity(lambda y: -y, sampler=lambda u: M * S * (-np.log(u)) ** 0.5),
            stats.weibull_min(2, 0, 1.4),
        ),
        (nl.LogDensity(lambda y: -y, sampler=special.ndtri), stats.norm()),
    ],
)
def test_continuous_draws(distribution, exact):
    assert stats.kstest(draws(distribution), exact.cdf).pvalue > LEVEL


@pytest.mark.parametrize(
    ("distribution", "cdf"),
    [
        (nl.Bernoulli(S), stats.bernoulli(0.7).cdf),
        (nl.Bernoulli(logit=M), stats.bernoulli(special.expit(2)).cdf),
        (nl.Binomial(4 * M, S), stats.binom(8, 0.7).cdf),
        (nl.Poisson(M), stats.poisson(2).cdf),
        (nl.NegativeBinomial(M, S), stats.nbinom(1 / 0.7, 1 / 2.4).cdf),
        (nl.NegativeBinomial(M, 0), stats.poisson(2).cdf),
        (nl.Ordinal([M, S, -S]), lambda k: special.expit([-2, -0.7, 0.7])[k]),
    ],
)
def test_discrete_draws(distribution, cdf):
    dv = draws(distribution)
    edges = np.arange(min(int(dv.max()), 7))
    expected = len(dv) * np.diff([0, *cdf(edges), 1])
    assert stats.chisquare(np.bincount(np.minimum(dv, len(edges)).astype(int)), expected).pvalue > LEVEL


def test_effects_have_their_covariance_within_and_between_occasions():
    a, b, c = nl.effect("a", 1.0), nl.effect("b", 2.0), nl.effect("c", 0.5, per="OCC")
    model = nl.Model(nl.Normal(np.where(nl.column("K") == 0, a, b) + c, 0), correlated=[["a", "b"]])
    table = pd.DataFrame({"ID": 1, "K": [0, 1, 1], "OCC": [1, 1, 2]})
    dv = model.simulate(table, {"corr_a_b": 0.6}, 20_000)["DV"].to_numpy().reshape(-1, 3)
    exact = np.array([[1.25, 1.45, 1.2], [1.45, 4.25, 4], [1.2, 4, 4.25]])
    se = np.sqrt((exact**2 + np.outer(np.diag(exact), np.diag(exact))) / len(dv))
    assert (np.abs(np.cov(dv.T) - exact) < 4 * se).all()


def test_classes_follow_their_probabilities_and_hold_for_a_subject():
    group = nl.subpopulation("group", 0.2 + 0.3 * nl.column("X"), 0.5)
    table = pd.DataFrame({"ID": [1, 1, 2], "X": [0, 0, 1]})
    dv = nl.Model(nl.Normal(group, 0)).simulate(table, replicates=5000)["DV"].to_numpy(int).reshape(-1, 3)
    assert (dv[:, 0] == dv[:, 1]).all()
    assert stats.chisquare(np.bincount(dv[:, 0])[1:], [1000, 2500, 1500]).pvalue > LEVEL
    assert stats.chisquare(np.bincount(dv[:, 2])[1:], [2500, 2500]).pvalue > LEVEL


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (nl.Bernoulli(M), "p is 2 .* between 0 and 1"),
        (nl.Binomial(S, 0.5), "n is 0.7 .* whole number"),
        (nl.Poisson(-M), "mean is -2"),
        (nl.Poisson(M * 1e30), "mean is 2e"),
        (nl.NegativeBinomial(M, -S), "dispersion is -0.7"),
        (nl.Ordinal([S, M]), "logit2 is 2 .* cannot cross"),
        (nl.LogNormal(-M, S), "median is -2"),
        (nl.LogNormal(M, 1e4), "DV is (inf|0)"),
        (nl.StudentT(M, S, 0), "df is 0"),
        (nl.Normal(np.log(-M), S), "mean is nan"),
        (nl.LogDensity(lambda y: -y, sampler=lambda u: np.log(-u)), "DV is nan"),
    ],
    ids=str,
)
def test_invalid_arguments_name_the_row(distribution, message):
    with pytest.raises(nl.ModelError, match=f"Subject 0, row 1 .*{message}"):
        draws(distribution)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (nl.Model(nl.LogDensity(lambda y: -y)), {}, nl.ModelError, "sampler="),
        (nl.Model(nl.Normal(nl.subpopulation("g", M), 1)), {}, nl.ModelError, "between 0 and 1"),
        (nl.Model(nl.Normal(nl.column("DV"), 1)), {}, nl.ModelError, "overwrites"),
        (nl.Model(nl.Poisson(M)), {"lloq": 1}, nl.ModelError, "can be censored"),
        (NORMAL, {"lloq": {"pk": 1}}, nl.ModelError, "no endpoint that can be censored"),
        (NORMAL, {"lloq": "LLOQ"}, nl.DataError, "names no column"),
        (NORMAL, {"lloq": np.nan}, ValueError, "finite"),
        (NORMAL, {"lloq": 2, "uloq": 1}, nl.DataError, "below uloq"),
        (NORMAL, {"events": "all"}, ValueError, "interval"),
        (NORMAL, {"seed": 0.5}, ValueError, "seed"),
        *((NORMAL, {"replicates": n}, ValueError, "replicates") for n in (0, 1.5, "3", MAX_REPLICATES + 1)),
        (NORMAL, {"replicates": MAX_REPLICATES}, nl.DataError, "limit"),
    ],
)
def test_refusals(model, options, error, message):
    with pytest.raises(error, match=message):
        model.simulate(pd.concat([ROWS, ROWS]).assign(DV=1.0), **options)


def test_a_replicate_keeps_the_table_and_can_be_fitted():
    table = pd.DataFrame(
        {
            "subject": ["b", "a", "b", "a", "b", "a", None],
            "TIME": [0, 0, 1, 1, 2, 2, None],
            "AMT": [100, 100, 0, 0, 0, 0, None],
            "y": [0, 0, 3, 4, np.nan, 2, None],
        },
        index=[5] * 7,
    )
    before, columns = table.copy(), {"ID": "subject"}
    simulated = PK.simulate(table, replicates=3, columns=columns)
    pd.testing.assert_frame_equal(table, before)
    assert list(simulated)[:-5] == [*table, "REPLICATE"]
    for _, one in simulated.groupby("REPLICATE"):
        assert one["subject"].tolist() == list("bababa")
        assert one["y"].notna().tolist() == [False, False, True, True, False, True]
        assert np.isfinite(PK.loglike(one, method="laplace", columns=columns).llf)


def test_unscored_rows_keep_no_measured_value():
    simulated = NORMAL.simulate(pd.DataFrame({"ID": 1, "DV": [9, 9, 9], "MDV": [0, 1, 1], "EVID": [0, 0, 2]}))
    assert simulated["DV"].isna().tolist() == [False, True, True]


def test_replicates_are_not_merged_into_one_study():
    simulated = NORMAL.simulate(ROWS, replicates=2)
    for call in (NORMAL.fit, NORMAL.simulate, NORMAL.predict):
        with pytest.raises(nl.DataError, match="several replicates"):
            call(simulated)
    apart = simulated.assign(ID=simulated["ID"] + 1000 * simulated["REPLICATE"])
    assert len(NORMAL.loglike(apart).subjects) == 100


def test_the_censoring_of_the_table_is_not_carried_over():
    table = ROWS.assign(DV=1.5, CENS=1, LIMIT=0.0)
    with pytest.raises(nl.DataError, match="row 1.*two meanings"):
        NORMAL.simulate(table)
    simulated = NORMAL.simulate(table, limit="interval")
    assert (simulated["CENS"] == 0).all() and simulated["LIMIT"].isna().all()
    np.testing.assert_array_equal(simulated["DV"], NORMAL.simulate(ROWS)["DV"])


def test_limits_of_quantification_by_endpoint_and_column():
    model = nl.Model({"a": nl.Normal(M, S), "b": nl.LogNormal(M, S)})
    table = ROWS.assign(DVID=["a", "b"] * 100, LOQ=[np.nan, 1.0, np.nan, np.nan] * 50)
    free = model.simulate(table)["DV"]
    cut = model.simulate(table, lloq={"a": 1.5, "b": "LOQ"}, uloq={"a": 2.5})
    low, high = np.tile([1.5, 1, 1.5, -np.inf], 50), np.tile([2.5, np.inf], 100)
    np.testing.assert_array_equal(cut["DV"], free.clip(low, high))
    np.testing.assert_array_equal(cut["CENS"], 1 * (free < low) - (free > high))


@pytest.mark.parametrize(("limit", "kept"), [(1.8, (-0.2 / 0.7, np.inf)), (2.1, (-np.inf, 0.1 / 0.7))])
def test_truncation_keeps_values_on_the_side_of_the_prediction(limit, kept):
    dv = draws(nl.Normal(M, S), ROWS.assign(LIMIT=limit), limit="truncate")
    assert stats.kstest(dv, stats.truncnorm(*kept, 2, 0.7).cdf).pvalue > LEVEL


def test_censoring_that_the_table_cannot_express_is_refused():
    with pytest.raises(nl.DataError, match="cannot express"):
        NORMAL.simulate(ROWS.assign(LIMIT=3.0), limit="truncate", lloq=1.5)


def test_a_parameter_set_for_each_replicate():
    model = nl.Model(nl.Normal(M + nl.effect("a"), 0))
    design = Design(model.spec, pd.DataFrame({"ID": np.arange(4000)}), False)
    values = np.column_stack([np.arange(40), np.linspace(0, 3, 40)])
    dv = Simulator(design).draw(values, 40, 0).dv
    assert (np.abs(dv.mean(axis=0) - values[:, 0]) <= 4 * values[:, 1] / 4000**0.5).all()
    assert (np.abs(dv.std(axis=0) - values[:, 1]) <= 4 * values[:, 1] / 8000**0.5).all()


def test_a_seed_gives_the_same_people_in_any_table():
    model = nl.Model(nl.Normal(nl.lognormal("a", 1) * nl.subpopulation("group", 0.5), 0))
    many = model.simulate(ROWS, replicates=9).groupby(["REPLICATE", "ID"])["DV"].first()
    few = model.simulate(pd.DataFrame({"ID": [31, 4]}), replicates=3).set_index(["REPLICATE", "ID"])["DV"]
    np.testing.assert_array_equal(few, many[few.index])
    assert many.is_unique


def test_the_seed_alone_decides_the_numbers():
    distributed = pytest.importorskip("distributed")
    model = nl.Model({1: nl.Normal(CP, S), 2: nl.TimeToEvent(0.01 * CP)})
    one = pd.DataFrame({"TIME": [0, 1, 9], "AMT": [100, 0, 0], "DVID": [1, 1, 2]})
    table = pd.DataFrame({"ID": range(300)}).merge(one, how="cross")
    local = model.simulate(table, replicates=10, seed=3, threads=1)
    pd.testing.assert_frame_equal(
        model.simulate(table, replicates=10, seed=3, threads=3), local, check_exact=True
    )
    with distributed.Client(processes=False, n_workers=2, dashboard_address="127.0.0.1:0") as client:
        remote = model.simulate(table, replicates=10, seed=3, client=client)
    pd.testing.assert_frame_equal(remote, local, check_exact=True)
    assert not model.simulate(table, replicates=10, seed=4).equals(local)
    assert local["DV"][local["DVID"] == 1].dropna().is_unique  # no piece repeats another's stream
