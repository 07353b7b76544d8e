"""Each long call has a bar, and `progress=False` leaves none, however deep it lies."""

import pandas as pd
import pytest
from tqdm import tqdm

import nlmeis as nl

MODEL = nl.Model(nl.LogNormal(nl.compartments(cl=nl.lognormal("cl", 2), v=20), nl.param("sd", 0.1, lower=0)))
PLAN, TARGET = nl.regimen(100, every=12, doses=3, times=[2, 12, 36], subjects=8), {"AUC": (30, None)}
SETS = pd.DataFrame({"cl": [1.9, 2.1]})
CALLS = {
    "fit": lambda fit, **shown: MODEL.fit(fit.data, **shown),
    "evaluate": lambda fit, **shown: MODEL.evaluate(fit.data, **shown),
    "loglike": lambda fit, **shown: MODEL.loglike(fit.data, **shown),
    "table": lambda fit, **shown: fit.table(20, **shown),
    "predictive_check": lambda fit, **shown: fit.predictive_check(20, **shown),
    "individuals": lambda fit, **shown: fit.individuals(**shown),
    "predict": lambda fit, **shown: fit.predict(given=fit.data, **shown),
    "loo": lambda fit, **shown: fit.loo(64, **shown),
    "simulate": lambda fit, **shown: fit.simulate(**shown),
    "simulate, given": lambda fit, **shown: fit.simulate(None, 2, given=fit.data, uncertainty=SETS, **shown),
    "simulate, rule": lambda fit, **shown: fit.simulate(PLAN, rule=lambda *_: 50, visits=[12], **shown),
    "exposure": lambda fit, **shown: fit.exposure(PLAN, replicates=2, **shown),
    "attainment": lambda fit, **shown: fit.attainment(PLAN, TARGET, uncertainty=SETS, draws=2, **shown),
    "choose_dose": lambda fit, **shown: fit.choose_dose(
        PLAN, [1], TARGET, replicates=9, given=fit.data, **shown
    ),
    "information": lambda fit, **shown: fit.information(tol=0.5, **shown),
    "nca": lambda fit, **shown: nl.nca(fit.data, route="bolus", **shown),
}


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(MODEL.simulate(PLAN))


@pytest.fixture
def bars(monkeypatch):
    shown, make = [], tqdm.__init__

    def noted(self, *arguments, **options):
        make(self, *arguments, **options)
        shown.extend([] if self.disable else [self.desc])

    monkeypatch.setattr(tqdm, "__init__", noted)
    return shown


@pytest.mark.parametrize("name", CALLS)
def test_a_call_shows_a_bar_unless_told_not_to(name, fit, bars):
    CALLS[name](fit, progress=False)
    assert bars == []
    CALLS[name](fit)
    assert bars


def test_a_quiet_report_has_no_bar_of_its_parts(fit, bars, tmp_path, monkeypatch):
    monkeypatch.setattr("nlmeis.analysis.plots.canvas.Picture._repr_png_", lambda _: b"")
    fit.report(tmp_path / "report.html", progress=False)
    assert bars == []
