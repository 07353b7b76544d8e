from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import nlmeis as nl
from nlmeis.building.kinetics import fewer_compartments
from nlmeis.building.ranking import Ranked
from nlmeis.building.structure import Structure
from nlmeis.building.variability import pruned
from nlmeis.cli import main
from nlmeis.estimation.settings import Settings

QUIET = {"threads": 1, "progress": False}
SIMPLE = {"compartments": 1, "elimination": "linear", "error": "proportional", "correlations": False}
TIMES = [0.25, 0.5, 1, 2, 3, 5, 8, 12, 24]


def study(cp, subjects=24, doses=None, **options):
    rows = pd.DataFrame({"TIME": [0, *TIMES], "AMT": [100.0] + [0] * len(TIMES)})
    design = pd.DataFrame({"ID": range(subjects)}).merge(rows, how="cross")
    for name, values in (doses or {}).items():
        design[name] = np.where(design["AMT"] > 0, np.resize(values, subjects)[design["ID"]], 0)
    model = nl.Model(nl.parts.proportional(cp, 0.1), **options)
    return model.simulate(design)[[*design, "DV"]]


def oral(**more):
    return nl.compartments(
        cl=nl.lognormal("cl", 4), v=nl.lognormal("v", 30), ka=nl.lognormal("ka", 1.2), **more
    )


def test_phenobarbital_is_found_to_be_intravenous_and_dosed_by_weight():
    data = nl.datasets.load("phenobarbital")
    found = nl.select_model(data, ["WT", "APGR"], compartments=1, elimination="linear", **QUIET)
    assert found.best.model.states == ("central",) and found.selected == [("cl", "WT"), ("v", "WT")]
    assert found.best.bic < 875.27 + 5 * np.log(155) + 0.5  # the textbook model's
    assert found.best.converged and found.best.settings.draws is None
    # An absorbed model fits better before weight enters, with a volume of 0.
    lost = found.runs[found.runs["note"].str.contains("Not identified")]
    assert lost["criterion"].min() < found.runs["criterion"][1] and not lost["accepted"].any()


def test_a_second_compartment_is_found_in_any_units_and_numbering():
    cp = nl.compartments(
        cl=nl.lognormal("cl", 4), v=nl.lognormal("v", 10), q=nl.param("q", 8), vp=nl.param("vp", 30)
    )
    data = study(cp, doses={"RATE": [500.0]})
    coded = data.assign(TIME=data["TIME"] * 60, RATE=data["RATE"] / 60, DV=data["DV"] * 1e3, CMT=5)
    kept, options = coded.copy(), SIMPLE | {"compartments": [1, 2], "effects": ["cl", "v"]}
    plain, other = (nl.select_model(table, **options, **QUIET).best for table in (data, coded))
    assert set(plain.params.index) == {"cl", "v", "q", "vp", "prop", "sd_cl", "sd_v"}
    assert plain.params["vp"] == pytest.approx(30, abs=4 * plain.bse["vp"])
    assert other.params["q"] * 6e4 == pytest.approx(plain.params["q"], abs=0.2 * plain.bse["q"])
    pd.testing.assert_frame_equal(coded, kept)


def test_zero_order_absorption_is_told_from_first_order():
    cp = nl.compartments(
        cl=nl.lognormal("cl", 4), v=nl.lognormal("v", 30), duration=nl.param("duration", 2.5)
    )
    data = study(cp, doses={"RATE": [-2]}).drop(columns="RATE")
    options = {"absorption": ["first order", "zero order"], "lag": False, "effects": ["cl", "v"]}
    best = nl.select_model(data, **options, **SIMPLE, **QUIET).best
    assert best.params["duration"] == pytest.approx(2.5, abs=4 * best.bse["duration"])
    assert (best.data["RATE"] == -2).sum() == 24


def test_two_routes_give_a_bioavailability():
    data = study(oral(bioavailability=0.6), doses={"CMT": [1, 2]})
    data["CMT"] = data["CMT"].replace(0, 2)
    options = {"absorption": "first order", "lag": False, "effects": ["cl", "v", "ka"]}
    best = nl.select_model(data, **options, **SIMPLE, **QUIET).best
    assert best.params["f"] == pytest.approx(0.6, abs=4 * best.bse["f"])


def test_saturation_is_scored_and_then_fitted():
    central = nl.states("central")
    cp = central / nl.lognormal("v", 10)
    data = study(cp, 12, odes={central: -nl.parts.michaelis_menten(cp, nl.lognormal("vmax", 6, 0.15), 3)})
    options = SIMPLE | {"elimination": None, "absorption": "intravenous", "effects": ["cl", "vmax", "v"]}
    best = nl.select_model(data, **options, **QUIET).best
    assert best.params["km"] == pytest.approx(3, abs=4 * best.bse["km"])


@pytest.mark.long
def test_a_slow_absorption_that_only_made_up_for_saturation_gives_way_to_a_bolus():
    central = nl.states("central")
    cp = central / nl.lognormal("v", 30, 0.15)
    loss = nl.parts.michaelis_menten(cp, nl.lognormal("vmax", 15), 1)
    options = {"elimination": None, "absorption": ["intravenous", "first order"], "lag": False}
    found = nl.select_model(study(cp, odes={central: -loss}), **SIMPLE | options, **QUIET)
    assert "first order" in found.runs["change"][found.runs["accepted"]].iloc[0]
    assert found.best.model.states == ("central",)
    assert found.best.params["km"] == pytest.approx(1, abs=4 * found.best.bse["km"])


@pytest.mark.parametrize(("absorption", "transits", "lag"), [("first order", 0, True), ("erlang", 1, False)])
def test_the_equations_agree_with_the_closed_form(absorption, transits, lag):
    values = {"cl": 4, "v": 10, "q": 8, "vp": 30, "ka": 2, "mtt": 0.5, "lag": 0.3, "prop": 0.1}
    solved = Structure(absorption, lag, 2, "linear", "proportional", transits=transits).specification(
        values, None, 1
    )
    closed = nl.compartments(cl=4, v=10, q=8, vp=30, ka=2, lag=0.3 * lag)
    found, expected = (
        model.predict(nl.regimen(100, times=TIMES))["PRED"]
        for model in (nl.Model.of(solved), nl.Model(nl.Normal(closed, 1)))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


def test_of_the_effects_on_a_ridge_the_largest_may_stay():
    effects = frozenset(["cl", "v", "ka"])
    at = SimpleNamespace(
        structure=Structure("first order", False, 2, "linear", "additive", effects=effects),
        space=SimpleNamespace(occasion=None),
        fit=SimpleNamespace(unidentified=["v", "ka", "sd_v", "sd_ka"]),
        values={"sd_cl": 0.3, "sd_v": 0.5, "sd_ka": 0.2},
        worth=lambda sd: 100.0 * (sd == "sd_cl"),
        penalty=6.0,
    )
    assert [move.structure.effects for move in pruned(at, frozenset())] == [{"cl"}, {"cl", "v"}]


def test_a_lone_compartment_takes_over_the_volume_and_spread_of_a_fast_one():
    at = SimpleNamespace(
        structure=Structure("intravenous", False, 2, "linear", "additive", effects=frozenset(["cl", "vp"])),
        space=SimpleNamespace(compartments=[1, 2], effects={"cl", "v", "vp"}),
        values={"cl": 4.0, "v": 1.0, "q": 400.0, "vp": 30.0},
        is_weak=lambda name, times: True,
    )
    (move,) = fewer_compartments(at)
    assert move.structure.effects == {"cl", "v"} and move.starts[0]["v"] == pytest.approx(31, rel=0.02)


def test_a_ranking_fit_is_precise_unless_it_is_beaten():
    model, data = nl.Model(nl.parts.additive(oral(), 1)), nl.datasets.load("theophylline")
    full = model.fit(data, **QUIET)
    leading, beaten = (
        Ranked(bar, model.spec, data, model.spec.values({}), Settings(draws=128), 1).estimate(True, False)
        for bar in (-2 * full.llf, -2 * full.llf - 20)
    )
    assert leading.evaluation.subjects["draws"].min() > beaten.evaluation.subjects["draws"].max() == 128
    for found in (leading, beaten):
        error = np.hypot(found.evaluation.llf_se, full.llf_se)
        assert not found.problems and found.evaluation.llf == pytest.approx(full.llf, abs=0.05 + 4 * error)


def test_listed_models_are_ranked_and_the_unusable_ones_never_win():
    cp, data = oral(), nl.datasets.load("theophylline")
    models = {
        "additive": nl.Model(nl.parts.additive(cp, 1)),
        "proportional": nl.Model(nl.parts.proportional(cp, 0.2)),
        "redundant": nl.Model(nl.parts.combined(cp * nl.param("scale", 1, lower=0), 1, 0.1)),
    }
    found = nl.select_model(data, models=models, criterion=1, **QUIET)
    runs = found.runs.set_index("name")
    assert runs["accepted"].tolist() == [True, False, False] and runs["criterion"].idxmin() == "redundant"
    assert "Subject" in runs.loc["proportional", "note"] and "scale" in runs.loc["redundant", "note"]
    assert runs.loc["additive", "criterion"] == pytest.approx(360.71 + 7, abs=0.3)
    with pytest.raises(nl.ModelError, match="None of the 1 models.*Subject"):
        nl.select_model(data, models=[models["proportional"]])


@pytest.mark.parametrize(
    ("change", "options", "error", "words"),
    [
        ({}, {"compartments": 4}, nl.ModelError, "from 1 to 3"),
        ({}, {"error": []}, nl.ModelError, "error is empty"),
        ({}, {"criterion": "dic"}, nl.ModelError, "criterion must be"),
        ({}, {"absorption": "transit", "lag": True}, nl.ModelError, "can have a lag"),
        ({}, {"models": [SimpleNamespace()]}, nl.ModelError, "list of nl.Model"),
        ({}, {"models": [], "lag": True}, nl.ModelError, "cannot go with models="),
        ({}, {"resume": 3}, nl.ModelError, "resume takes"),
        ({}, {"compartment": 1}, nl.ModelError, "'compartments'"),
        ({}, {"covariates": ["wt"]}, nl.DataError, "no column 'wt'"),
        ({}, {"occasions": "VISIT"}, nl.DataError, "no column 'VISIT'"),
        ({"RATE": lambda d: d["AMT"]}, {"absorption": "first order"}, nl.ModelError, "doses rule out"),
        ({"RATE": lambda d: -np.sign(d["AMT"])}, {}, nl.DataError, "Row 1: column RATE is -1"),
        ({"CMT": lambda d: d["EVID"] * (3 + d["ID"] % 2)}, {}, nl.DataError, "routes are unclear"),
        ({"DV": 0.0}, {}, nl.DataError, "No positive concentration"),
    ],
)
def test_bad_input_is_named(change, options, error, words):
    with pytest.raises(error, match=words):
        nl.select_model(nl.datasets.load("theophylline").assign(**change), **options)


def test_the_command_writes_a_fit_its_record_and_a_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    nl.datasets.load("phenobarbital").rename(columns={"ID": "Baby", "WT": "<b>"}).to_csv(
        "data.csv", index=False
    )
    command = "select data.csv --out run --column ID=Baby --covariates <b> --compartments 1 --no-correlations"
    command += " --absorption intravenous --elimination linear --error additive --threads 1"
    assert main(command.split()) == 0
    runs, page = pd.read_csv("run/runs.csv"), (tmp_path / "run/report.html").read_text("utf-8")
    assert nl.load("run/fit.nlmeis").bic == pytest.approx(runs["criterion"].min(), abs=0.3)
    assert "add &lt;b&gt; on v (power)" in page and "Covariate effects" in page and "<b>" not in page
    assert main(command.split()) == 2 and "--overwrite" in capsys.readouterr().err
