"""What follows a fit accepts what the fit did, and depends on no unit, label or meaningless order."""

import numpy as np
import pandas as pd
import pytest
from analysis.closed_forms import grid
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import nlmeis as nl
from nlmeis.analysis.checking.bins import between_edges, spread_out
from nlmeis.model.ratio_scale import is_ratio_scale

CL, V, SD = nl.lognormal("cl", 1.0, 0.3), nl.lognormal("v", 10.0, 0.2), nl.param("sd", 0.15, lower=0)
CP = nl.compartments(cl=CL, v=V)


def dosed(subjects, times, amounts=100.0):
    table = grid(subjects, [0.0, *times]).drop(columns="DV", errors="ignore")
    return table.assign(
        AMT=np.where(table["TIME"] == 0, np.resize(amounts, subjects).repeat(1 + len(times)), 0)
    )


def simulated(model, table, **options):
    return model.simulate(table, **options).drop(columns="REPLICATE")


@pytest.mark.parametrize("logged", [False, True])
def test_a_random_lag_on_the_log_scale_is_accepted_by_every_call(logged, tmp_path):
    cp = nl.compartments(cl=CL, v=V, ka=1.0)
    model = nl.Model(
        nl.Normal(np.log(cp), SD) if logged else nl.LogNormal(cp, SD),
        dosing={"depot": nl.Dosing(lag=nl.lognormal("lag", 1.1, 0.4))},
    )
    data = simulated(model, dosed(40, [1.0, 3.0, 6.0, 12.0]))
    before = data["DV"] == (-np.inf if logged else 0)
    assert 10 < before.sum() < 35 and (data.loc[before, "TIME"] == 1).all()
    fit = model.evaluate(data[~before], {"lag": 1.1}, tol=1.0)
    npde = fit.table().query("TIME > 1")["NPDE"]
    assert stats.kstest(npde, "norm").pvalue > 1e-3
    for corrected in (False, True):
        assert fit.predictive_check(50, corrected=corrected).notna().all(axis=None)
    fit.plot_gof()._repr_png_()
    fit.plot_vpc(50)._repr_png_()
    fit.plot_individuals([1])._repr_png_()
    assert len(fit.predict(given=fit.data)) == len(model.predict(fit.data)) == fit.nobs


def test_people_for_whom_the_model_is_undefined_are_drawn_again():
    model = nl.Model(nl.Poisson(nl.param("m", 20.0) + nl.effect("m", 10.0)))
    fit = model.evaluate(grid(5, [0.0, 1.0], DV=np.arange(20.0, 30.0)), method="laplace")
    dv, exact = fit.simulate(replicates=4000)["DV"], stats.truncnorm(-2, np.inf, 20, 10)
    assert abs(dv.mean() - exact.mean()) < 4 * dv.std() / 20_000**0.5
    assert fit.table()["NPDE"].notna().all()


def test_an_endpoint_without_a_sampler_leaves_the_others_their_checks():
    model = nl.Model({1: nl.Normal(CL, SD), 2: nl.LogDensity(lambda y: -y / CL - np.log(CL))})
    fit = model.evaluate(grid(9, [0.0, 1.0], DV=1.0, DVID=[1, 2] * 9), method="laplace")
    assert fit.table()["NPDE"].notna().tolist() == [True, False] * 9 and len(fit.predictive_check(20))
    for call in (lambda: fit.predictive_check(endpoint=2), fit.simulate):
        with pytest.raises(nl.ModelError, match="sampler="):
            call()


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_corrected_logs_are_those_of_the_lognormal_in_any_unit(unit):
    natural = nl.Model(nl.LogNormal(CP, SD))
    data = simulated(natural, dosed(40, [1.0, 4.0, 9.0], [100, 400]))
    logs = nl.Model(nl.Normal(np.log(CP * unit), SD)).evaluate(
        data.assign(DV=np.log(data["DV"] * unit)), method="laplace"
    )
    # Of 40 values, these percentiles need no interpolation.
    options = {"corrected": True, "percentiles": [100 * 3 / 39, 100 * 20 / 39]}
    a, b = (fit.predictive_check(41, **options) for fit in (natural.evaluate(data, method="laplace"), logs))
    columns = ["observed", "lower", "median", "upper"]
    np.testing.assert_allclose(np.exp(b[columns]) / unit, a[columns], rtol=1e-6)


def test_the_model_decides_between_a_ratio_and_a_difference():
    line = nl.param("a", 1.0) + nl.param("b", 1.0) * nl.time
    ratios = [nl.Normal(x, SD) for x in (CP, 1000 * CP, CP + SD, V * (1 - CP / (1 + CP)))]
    differences = [nl.Normal(x, SD) for x in (line, V - CP, np.log10(CP), V * np.log(CP + 1e-6))]
    assert all(map(is_ratio_scale, [*ratios, nl.Normal(line, SD * line), nl.LogNormal(line, SD)]))
    assert not any(map(is_ratio_scale, [*differences, nl.Normal(np.log(CP), SD * np.log(CP))]))


def test_each_stratum_has_its_own_limit():
    model, table = nl.Model(nl.LogNormal(CP, SD)), dosed(180, [1.0, 10.0, 40.0])
    table = table.assign(STUDY=table["ID"] % 3, SEX=table["ID"] % 2)
    data = simulated(model, table.assign(LOQ=table["STUDY"].map({0: 4, 1: 0.2})), lloq="LOQ")
    fit = model.evaluate(data, method="laplace")
    check = fit.predictive_check(100, by=["STUDY", "SEX"])
    shares, rows = check.query("statistic == 'share below the limit'"), data.query("AMT == 0")
    np.testing.assert_allclose(
        shares["observed"], rows.query("STUDY < 2").groupby(["STUDY", "SEX", "TIME"])["CENS"].mean()
    )
    medians = check.query("statistic == '5%'")["observed"]
    np.testing.assert_allclose(medians, rows.groupby(["STUDY", "SEX", "TIME"])["DV"].quantile(0.05))
    assert check["outside"].mean() < 0.15 and check["stratum"].iloc[0] == "STUDY = 0, SEX = 0"
    lines = [
        [line.get_ydata()[0] for line in ax.lines if "limit" in line.get_label()]
        for ax in fit.plot_vpc(20, by="STUDY").axes
    ]
    assert sum(lines, []) == [4, 0.2]
    assert stats.kstest(fit.table()["NPDE"], "norm").pvalue > 1e-3


def test_numbered_studies_are_strata_and_a_period_keeps_its_own_value():
    table = grid(36, [0.0, 1.0, 2.0, 3.0], EVID=[2, 0, 3, 0] * 36, FOOD=["no", ".", ".", "yes"] * 36, DV=1.0)
    table = table.assign(STUDY=table["ID"] % 12, WT=table["ID"] * 1.5, EVID=[2, 0, 3, 0] * 36)
    fit = nl.Model(nl.Normal(CL, SD)).evaluate(table, method="laplace")
    sizes = {
        by: fit.predictive_check(20, by=by, percentiles=[50]).groupby("stratum")["n"].sum()
        for by in ("STUDY", "WT", "FOOD")
    }
    assert sizes["STUDY"].tolist() == [6] * 12 and sizes["WT"].tolist() == [18] * 4
    assert sizes["FOOD"].to_dict() == {"FOOD = no": 36, "FOOD = yes": 36}


def test_default_bins_show_the_sparse_end_of_the_range():
    time = nl.datasets.load("mavoglurant").query("EVID == 0")["TIME"].to_numpy()
    bins = spread_out(time, 12)
    assert pd.Series(time).groupby(bins).median().round().tolist()[-3:] == [24, 36, 48]


@given(
    st.lists(st.integers(0, 60), min_size=1, max_size=150),
    st.integers(1, 12),
    st.sampled_from([1 / 60, 0.1, 7]),
)
def test_bins_do_not_depend_on_the_unit_or_the_origin(values, count, unit):
    x = np.array(values, float) ** 2
    np.testing.assert_array_equal(spread_out(x * unit + 19.8, count), spread_out(x, count))


def test_a_row_on_an_edge_is_in_a_bin_that_was_asked_for():
    x = np.array([0, 1, 2, 12.3 - 0.1 - 0.2, 24.1 - 12.1, 13])
    assert between_edges(x, np.array([0, 2, 12])).tolist() == [1, 1, 1, 2, 2, 3]


def test_npde_does_not_depend_on_the_order_of_rows_without_times():
    model = nl.Model(nl.Normal(nl.effect("a", 3.0) + nl.column("X"), 1.0))
    data = simulated(model, pd.DataFrame({"ID": np.arange(60) // 3, "X": np.arange(60) % 7}))
    a, b = (model.evaluate(d, method="laplace").table(20_000)["NPDE"] for d in (data, data[::-1]))
    assert np.abs(a - b).mean() < 4 / 20_000**0.5


def test_no_column_is_lost_or_doubled(tmp_path):
    model = nl.Model(nl.Normal(CL, SD), outputs={"llf": CL, "WT": 2 * CL})
    data = grid(3, [0.0, 1.0], DV=1.0, PRED=7, PRED_data=8, WT=9, REPLICATE=10).rename_axis("sample")
    fit = model.evaluate(data, method="laplace")
    fit.write_tables(tmp_path)
    written = pd.read_csv(tmp_path / "observations.csv")
    for table in (model.predict(data), fit.predict(), fit.table(), fit.simulate(), written):
        assert table.columns.is_unique and {7, 8, 9, 10} <= set(table.iloc[0])
    assert written["sample"].tolist() == list(range(6))
    assert not any("." in name for name in pd.read_csv(tmp_path / "subjects.csv"))


def test_tables_are_replaced_together_and_stay_private(tmp_path, monkeypatch):
    model = nl.Model(nl.Normal(CL, SD))
    first, second = (model.evaluate(grid(3, [0.0, 1.0], DV=dv), method="laplace") for dv in (1.0, 2.0))
    first.write_tables(tmp_path)
    (tmp_path / "observations.csv").chmod(0o600)
    before = {p: p.read_bytes() for p in tmp_path.iterdir()}
    mode = (tmp_path / "observations.csv").stat().st_mode
    room = iter(range(2))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("os.fsync", fsync)
        second.write_tables(tmp_path, overwrite=True)
    assert {p: p.read_bytes() for p in tmp_path.iterdir()} == before
    second.write_tables(tmp_path, overwrite=True)
    assert (tmp_path / "observations.csv").stat().st_mode == mode


def test_later_calls_keep_to_the_threads_of_the_fit(monkeypatch):
    model = nl.Model(nl.Normal(CP, SD))
    data = simulated(model, dosed(300, [1.0, 4.0, 9.0]))
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 4)
    fit, free = (model.evaluate(data, method="laplace", threads=n) for n in (1, 2))
    monkeypatch.setattr("nlmeis.kernels.threads._pool", lambda *_: pytest.fail("more threads were used"))
    nl.compare(free, threads=1)
    fit.table(100), fit.individuals(), fit.predictive_check(40), fit.simulate(replicates=40), fit.bootstrap(2)
    fit.laplace_errors(), fit.predict(given=fit.data), nl.compare(fit)


@pytest.mark.parametrize(
    ("call", "options"),
    [
        *(
            ("predictive_check", o)
            for o in ({"bins": ["a"]}, {"bins": []}, {"percentiles": "x"}, {"level": 2})
        ),
        *(("predictive_check", o) for o in ({"seed": 0.5}, {"corrected": "no"}, {"bins": 0})),
        *(("simulate", o) for o in ({"uncertainty": "sir"}, {"events": 1}, {"lloq": [1]})),
        ("table", {"seed": "a"}),
        ("individuals", {"at": "end"}),
        ("individuals", {"outputs": ["cl"]}),
        ("cov_params", {"kind": "robust"}),
        ("wald_test", {"r_matrix": "c = 1"}),
        ("plot_individuals", {"subjects": []}),
        ("lr_test", {"reduced": None}),
    ],
    ids=str,
)
def test_bad_options_raise_one_error(call, options):
    fit = nl.Model(nl.Normal(CL, SD)).evaluate(grid(3, [0.0, 1.0], DV=1.0), method="laplace")
    with pytest.raises(nl.ModelError):
        getattr(fit, call)(**options)


@pytest.mark.parametrize("rows", ["empty DV", "no DV", "dose alone"])
def test_a_patient_without_a_sample_has_the_population_s_spread(rows):
    heavy = np.where(nl.subpopulation("size", 0.8) == 2, 100, 1)
    model = nl.Model(nl.LogNormal(heavy * nl.compartments(cl=0.0, v=V), SD))
    fit = model.evaluate(simulated(model, dosed(9, [1.0])), method="laplace")
    new = dosed(1, [2.0]).assign(ID="new")
    given = {"empty DV": new.assign(DV=None), "no DV": new, "dose alone": new[:1]}[rows]
    found = fit.predict(new, given, draws=4096).iloc[0]
    exact = {"PRED": 10, "IPRED": 10, "IPRED_mean": 208 * np.exp(0.02)}
    exact |= {
        "IPRED_lower": 10 * np.exp(0.2 * stats.norm.ppf(0.05 / 0.8)),
        "IPRED_upper": 1000 * np.exp(0.2 * stats.norm.ppf(0.75)),
    }
    np.testing.assert_allclose(
        found[list(exact)].astype(float), list(exact.values()), rtol=4 * 0.4 / 4096**0.5
    )


def test_residuals_do_not_depend_on_the_unit_of_one_endpoint():
    def table(unit):
        model = nl.Model({1: nl.Normal(CL, SD), 2: nl.Normal(unit * CL * V, unit * SD)})
        data = simulated(
            model, grid(6, [0.0, 1.0, 2.0, 3.0], DVID=[1, 2] * 12).drop(columns="DV", errors="ignore")
        )
        return model.evaluate(data, method="laplace").table(50)[["IWRES", "CWRES", "NPDE"]]

    np.testing.assert_allclose(table(1000.0), table(1.0), atol=1e-6)


def test_later_calls_use_the_client_of_the_fit_while_it_is_open():
    distributed, model = pytest.importorskip("distributed"), nl.Model(nl.Normal(CP, SD))
    with distributed.Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0") as client:
        fit = model.evaluate(simulated(model, dosed(9, [1.0, 4.0])), method="laplace", client=client)
        with distributed.get_task_stream(client) as tasks:
            remote = fit.table(50)
    assert tasks.data and fit.table(50).equals(remote)


def test_parameter_draws_keep_to_where_the_model_is_defined():
    data = pd.DataFrame({"ID": range(100), "DV": np.repeat([0, 1, 2], [50, 1, 49])})
    fit = nl.Model(nl.Ordinal([nl.param("a", 0.5), nl.param("b", -0.5)])).fit(data)
    gap = fit.parameter_draws(4000).eval("a - b")
    mean, sd = fit.params @ [1, -1], np.sqrt(np.array([1, -1]) @ fit.cov_params() @ [1, -1])
    assert mean < 1.1 * sd
    assert stats.kstest(gap, stats.truncnorm(-mean / sd, np.inf, mean, sd).cdf).pvalue > 1e-4
    assert fit.simulate(replicates=200, uncertainty=True)["DV"].isin([0, 1, 2]).all()


def test_a_check_can_use_the_tables_own_time_after_dose_and_takes_no_shares_for_percentiles():
    model = nl.Model(nl.Normal(CP, SD))
    fit = model.evaluate(simulated(model, dosed(20, [1.1, 4.2])).eval("TAD = TIME // 1"), method="laplace")
    assert set(fit.predictive_check(20, x="TAD")["x"]) == {1.1, 4.2}
    assert set(fit.predictive_check(20, x="TAD_data")["x"]) == {1, 4}
    with pytest.raises(nl.ModelError, match=r"as \(5, 50, 95\) do"):
        fit.predictive_check(percentiles=(0.05, 0.5, 0.95))


def test_the_report_gives_each_limit_its_own_panel(tmp_path, monkeypatch):
    model, table = nl.Model(nl.Normal(CP, SD)), dosed(24, [1.0, 20.0, 60.0])
    table = table.assign(ARM=table["ID"] % 2, SITE=table["ID"] // 4, ASSAY=table["ID"] // 12)
    data = simulated(model, table.assign(L=0.5 + table["ASSAY"]), lloq="L").drop(columns="L")
    fit, strata = model.evaluate(data, method="laplace"), []
    for name in set(dir(nl.Fit)) - {"plot_vpc"}:
        if name.startswith("plot_"):
            monkeypatch.setattr(nl.Fit, name, lambda *_, **__: "")
    monkeypatch.setattr("nlmeis.analysis.reporting.report._monte_carlo", lambda _: "")
    monkeypatch.setattr(nl.Fit, "plot_vpc", lambda _, by, **__: strata.append(by) or "")
    fit.report(tmp_path / "report.html")
    assert strata == ["ASSAY"]


def test_gamma_values_are_corrected_by_a_ratio():
    model = nl.Model(nl.Gamma(nl.column("DOSE") * nl.param("slope", 2.0), 4))
    data = simulated(model, grid(200, [1.0, 2.0]).assign(DOSE=lambda d: 10.0 ** (d["ID"] % 3), DV=1.0))
    check = model.evaluate(data).predictive_check(200, corrected=True, percentiles=[50])
    exact, error = stats.gamma(4, scale=5).median(), 1.25 * 10 / 200**0.5
    np.testing.assert_allclose(check["observed"], exact, atol=4 * error)
    np.testing.assert_allclose(check["median"], exact, atol=4 * 1.25 * error / 200**0.5)
