import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from analysis.closed_forms import grid, theophylline_fit
from matplotlib.figure import Figure
from scipy import stats

import nlmeis as nl
from nlmeis.analysis.plots.predictive import _frame


def line(ax, label):
    (found,) = [each for each in ax.lines if each.get_label() == label]
    return found.get_xydata().T


def test_importing_the_package_leaves_matplotlib_alone():
    subprocess.run(
        [sys.executable, "-c", "import sys, nlmeis; sys.exit('matplotlib' in sys.modules)"], check=True
    )


def test_goodness_of_fit_shows_the_table():
    fit = theophylline_fit()
    table, figure = fit.table(), fit.plot_gof()
    for ax in figure.axes[:-1]:
        (dots,) = [each for each in ax.lines if each.get_marker() == "o"]
        np.testing.assert_array_equal(dots.get_xydata(), table[[ax.get_xlabel(), ax.get_ylabel()]])
    assert len(figure.axes) == 8 and figure._repr_png_().startswith(b"\x89PNG")
    assert fit.plot_gof(log=True).axes[0].get_yscale() == "log" != figure.axes[0].get_yscale()


def test_curves_follow_repeated_doses_resets_and_changing_covariates():
    cp = nl.compartments(cl=nl.lognormal("cl", 0.1) * nl.column("WT"), v=nl.param("v", 10.0, lower=0))
    data = pd.DataFrame(
        {
            "TIME": [0, 5, 20, 0, 4],
            "EVID": [1, 0, 0, 4, 0],
            "AMT": [100, 0, 0, 50, 0],
            "DV": [None, 6, 3, None, 2],
        }
    ).assign(ID="a", II=[12, 0, 0, 0, 0], ADDL=[1, 0, 0, 0, 0], WT=[10, 10, 20, 20, 20])
    fit = nl.Model(nl.Normal(cp, nl.param("add", 1.0, lower=0))).evaluate(
        pd.concat([data.assign(ID="b"), data])
    )
    (ax,) = fit.plot_individuals("a").axes
    for label, k in {"PRED": 0.1, "IPRED": fit.individuals(at="first").loc["a", "cl"] / 10}.items():
        t, y = line(ax, label)
        (gap,) = np.flatnonzero(np.isnan(t))
        first, second = t[:gap], t[gap + 1 :]
        exact = 10 * np.exp(-k * (first + np.maximum(first - 5, 0))) + (first > 12) * 10 * np.exp(
            -2 * k * (first - 12)
        )
        assert len(first) > 100
        np.testing.assert_allclose(y[:gap], exact, rtol=1e-6)
        np.testing.assert_allclose(y[gap + 1 :], 5 * np.exp(-2 * k * second), rtol=1e-6)


def test_a_survival_curve_starts_at_time_zero():
    model = nl.Model(nl.TimeToEvent(nl.lognormal("rate", 0.5, sd=1.0), repeated=True))
    fit = model.evaluate(pd.DataFrame({"ID": [1, 2], "TIME": [2.0, 3.0], "DV": [1, 0]}))
    t, y = line(fit.plot_individuals().axes[1], "PRED")
    assert t[0] < 1e-4 and t[-1] == 3
    np.testing.assert_allclose(y, np.exp(-0.5 * t), rtol=1e-4)
    with pytest.raises(ValueError, match="plot_vpc"):
        fit.plot_gof()


def test_the_predictive_picture_shows_its_table():
    fit = theophylline_fit()
    table, (ax,) = fit.predictive_check(50).query("statistic == '50%'"), fit.plot_vpc(50).axes
    np.testing.assert_array_equal(line(ax, "observed"), table[["x", "observed"]].T)


def test_effects_are_set_against_each_subjects_covariate():
    fit = theophylline_fit()
    ax = fit.plot_effects(["WT"]).axes[3]
    (dots,) = [each for each in ax.lines if each.get_marker() == "o"]
    expected = [fit.data.groupby("ID")["WT"].first(), fit.effects["eta_cl"]]
    np.testing.assert_allclose(dots.get_xydata().T, expected)


def test_a_forest_has_each_fits_interval():
    fit = theophylline_fit()
    fixed = fit.model.fix(ka=1.5).fit(fit.data, method="laplace")
    ax = nl.plot_forest(fit, **{r"$\wrong$": fixed}).axes[0]
    np.testing.assert_allclose(line(ax, "95% Wald interval")[0], fit.conf_int().loc["ka"])
    np.testing.assert_array_equal(line(ax, "no standard error"), [[1.5], [1]])
    assert ax.figure._repr_png_()  # as a formula, the label would raise


def test_pictures_that_make_no_sense_are_refused():
    plain = nl.Model(nl.Poisson(nl.param("mean", 3.0, lower=0))).evaluate(grid(101, [0.0], DV=1))
    for plot, reason in [
        (plain.plot_weights, "no effects"),
        (plain.plot_effects, "no effects"),
        (plain.plot_convergence, "no path"),
        (lambda: plain.plot_individuals(range(101)), "limit is 100"),
        (lambda: plain.plot_gof(endpoint="cp"), "endpoint 'cp'"),
        (lambda: plain.plot_vpc(corrected=True), "cannot move"),
    ]:
        with pytest.raises(ValueError, match=reason):
            plot()


def test_profiles_of_a_prediction_that_is_infinite_between_samples():
    """A urine concentration divides by a volume that is 0 on the other rows."""
    rows = [(i, t, 100.0 * (t == 0), 2 * (t == 3) + (t == 0)) for i in range(6) for t in (0, 1, 3, 6, 24)]
    table = pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "EVID"]).assign(VOL=lambda x: x["EVID"] == 0)
    amount = nl.compartments(cl=nl.lognormal("cl", 3), v=30) / nl.column("VOL")
    model = nl.Model(nl.LogNormal(amount, nl.param("sd", 0.1, lower=0)))
    figure = model.fit(model.simulate(table)).plot_individuals(log=True)
    assert 1 < figure.axes[0].get_ylim()[1] < 100


def test_individuals_are_drawn_against_any_column():
    table = pd.DataFrame({"ID": [1, 1, 1, 2], "X": [3.0, -4, 1, 2], "DV": [90, 0.1, 20, 50], "S": "a"})
    fit = nl.Model(nl.Normal(nl.param("slope", 25) * nl.column("X"), 1)).evaluate(table)
    first, second = ({line.get_label(): line for line in ax.lines} for ax in fit.plot_individuals(x="X").axes)
    np.testing.assert_allclose(first["IPRED"].get_xydata(), [[-4, -100], [1, 25], [3, 75]])
    np.testing.assert_allclose(first["DV"].get_xydata(), table[["X", "DV"]][:3])
    assert first["DV"].axes.get_yscale() == "linear" and second["IPRED"].get_marker() == "_"
    with pytest.raises(nl.DataError, match="row 1 .*column S must be a number"):
        fit.plot_individuals(x="S")


def test_a_formula_in_time_is_drawn_without_stairs():
    table = pd.DataFrame({"ID": 1, "TIME": [0.0, 1, 4], "AGE": [8.0, 9, 12], "DV": 1.0})
    fit = nl.Model(nl.Normal(nl.linear("AGE", table), 1)).evaluate(table, {"AGE": 2})
    time, curve = line(fit.plot_individuals().axes[0], "IPRED")
    np.testing.assert_allclose(curve, 2 * (8 + time))


TEXTS = {"labels": {"DV": "Theophylline", "Time": "Clock"}, "units": {"DV": "mg/L", "TIME": "h", "WT": "kg"}}


def test_axes_take_labels_and_units():
    fit, names = theophylline_fit(), set()
    for figure in (
        fit.plot_gof(**TEXTS),
        fit.plot_effects(["WT"], **TEXTS),
        nl.plot_forest(fit, units={"cl": "L/h"}),
        nl.plot_data(fit.data.rename(columns={"TIME": "Time"}), **TEXTS),
    ):
        names |= {text for ax in figure.axes for text in (ax.get_xlabel(), ax.get_ylabel())}
    assert {"Theophylline (mg/L)", "IPRED (mg/L)", "TIME (h)", "Clock (h)", "WT (kg)", "cl (L/h)"} <= names


def test_pictures_of_one_panel_share_a_figure_of_the_users():
    fit, figure = theophylline_fit(), Figure()
    axes = figure.subplots(1, 4)
    drawn = [
        nl.plot_data(fit.data, ax=axes[0], **TEXTS),
        fit.plot_vpc(20, ax=axes[1], **TEXTS),
        fit.plot_individuals(1, ax=axes[2], **TEXTS),
        fit.plot_regimens(
            nl.regimen(300, 12, 2),
            replicates=20,
            ax=axes[3],
            labels={"IPRED": "Theophylline"},
            units=TEXTS["units"],
        ),
    ]
    assert drawn == [figure] * 4 and not figure.legends and not figure.get_suptitle()
    assert all(ax.get_ylabel() == "Theophylline (mg/L)" and ax.has_data() and ax.get_legend() for ax in axes)
    with pytest.raises(nl.ModelError, match="2 panel"):
        fit.plot_individuals([1, 2], ax=axes[0])


def test_pictures_of_the_estimation_take_texts_and_axes():
    fit, labels = theophylline_fit(), {"cl": "Clearance", "ID": "Patient"}
    for plot, count, options, expected in [
        (fit.plot_convergence, 1 + len(fit.params), {"units": {"cl": "L/h"}}, "Clearance (L/h)"),
        (fit.plot_weights, 3, {}, "Patient"),
        (fit.plot_laplace_errors, 2, {}, "Patient"),
    ]:
        figure = Figure()
        assert plot(ax=figure.subplots(1, count), labels=labels, **options) is figure
        assert all(ax.has_data() for ax in figure.axes) and not figure.legends and not figure.get_suptitle()
        assert expected in {text for ax in figure.axes for text in (ax.get_title(), ax.get_ylabel())}


def test_strata_get_their_own_points_or_subjects():
    base = theophylline_fit()
    fit = base.model.evaluate(base.data.assign(ARM=np.where(base.data["ID"] < 4, "a", "b")), base.params)
    first = fit.table().query("ID < 4")
    np.testing.assert_array_equal(line(fit.plot_gof(by="ARM").axes[0], "ARM = a"), first[["PRED", "DV"]].T)
    assert [ax.get_title()[-1] for ax in fit.plot_individuals(by="ARM").axes] == [*"aaabbbbbb"]
    ax = fit.plot_effects(matrix=True, by="ARM").axes[4]
    np.testing.assert_array_equal(line(ax, "ARM = a"), fit.effects.loc[:3, ["eta_cl", "eta_v"]].T)


def test_the_matrix_shows_the_models_correlation():
    model = nl.Model(
        nl.Normal(nl.effect("a", 2.0) + nl.effect("b", 0.5) * nl.time, 0.1), correlated={("a", "b"): 0.6}
    )
    ax = model.evaluate(model.simulate(grid(9, [0.0, 1.0]))).plot_effects(matrix=True).axes[1]
    points, cov = line(ax, "95% of the population"), [[4, 0.6], [0.6, 0.25]]
    np.testing.assert_allclose((points * np.linalg.solve(cov, points)).sum(axis=0), stats.chi2.ppf(0.95, 2))
    assert ax.get_title().endswith("model 0.60")


def test_the_data_are_drawn_without_a_model():
    rows = [
        (1, 0, 10, 0, "pk", 0),
        (1, 1, 0, 5, "pk", 0),
        (1, 1, 0, 70, "pd", 0),
        (1, 14, 0, 2, "pk", 1),
        (2, 0, 10, 0, "pk", 0),
        (2, 3, 0, 4, "pk", 0),
    ]
    table = pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV", "DVID", "CENS"])
    table = table.assign(II=1.2 * table["AMT"], ADDL=table["AMT"] // 10, RATE=-2 * (table["AMT"] > 0))
    pd_, pk = nl.plot_data(table, units={"DV": {"pd": "%"}}).axes
    assert (pd_.get_ylabel(), pk.get_ylabel(), pk.get_title()) == ("DV (%)", "DV", "DVID = pk, 2 subjects")
    np.testing.assert_array_equal(pk.lines[0].get_xydata().T, [[1, 14, np.nan, 3], [5, 2, np.nan, 4]])
    (ax,) = nl.plot_data(table, "pk", x="TAD").axes
    np.testing.assert_array_equal(line(ax, "below this limit"), [[2], [2]])
    assert len(nl.plot_data(table, by="ID").axes) == 3
    again = pd.concat([table, table]).sort_values("ID", kind="stable")  # time starts again without a reset
    assert np.isnan(nl.plot_data(again, "pk").axes[0].lines[0].get_xdata()).sum() == 2
    for options, reason in [({"x": "PRED"}, "no column 'PRED'"), ({"endpoint": 3}, "endpoints are")]:
        with pytest.raises(ValueError, match=reason):
            nl.plot_data(table, **options)


def test_a_band_that_runs_on_for_decades_does_not_set_the_log_scale():
    table = pd.DataFrame({"observed": [50, 0.1], "median": [40, 0.06], "lower": [30, 1e-6], "upper": [60, 1]})
    _frame(ax := Figure().subplots(), table, True)
    assert ax.get_ylim() == pytest.approx((0.01, 120))
