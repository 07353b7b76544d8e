"""The calls of a model take their options as `fit` does."""

import pickle
from inspect import signature

import problems
import pytest

import nlmeis as nl

MODEL, DATA = problems.load("theophylline")


@pytest.mark.parametrize("call", ["fit", "evaluate", "loglike", "integrand", "predict", "simulate"])
def test_an_unknown_option_is_a_bad_option(call):
    subject = {"params": None, "subject": 1} if call == "integrand" else {}
    with pytest.raises(nl.ModelError, match="'colums'.*Did you mean 'columns'"):
        getattr(MODEL, call)(DATA, colums={}, **subject)


def test_so_it_is_in_any_call():
    fit = MODEL.evaluate(DATA, method="focei")
    for call in [
        lambda: nl.param("a", 1, lowr=0),
        lambda: nl.Normal(0, 1, ar=0.5),
        lambda: nl.parts.transit(2, 1, nam="x"),
        lambda: nl.read_data("x.csv", encodin="x"),
        lambda: fit.bootstrap(sed=1),
        lambda: fit.simulate(sed=1),
        lambda: fit.predict(DATA, tie="peak"),
    ]:
        with pytest.raises(nl.ModelError, match="no option"):
            call()
    assert pickle.loads(pickle.dumps(nl.load)) is nl.load


def test_the_options_of_a_fit_with_a_prior_can_be_passed_on_whole():
    options = {"prior": MODEL.weak_prior(), "ties": "peak"}
    assert MODEL.predict(DATA, **options).equals(MODEL.predict(DATA))
    assert MODEL.simulate(DATA, **options).equals(MODEL.simulate(DATA))


def test_columns_given_as_covariates_are_told_where_they_belong():
    with pytest.raises(nl.ModelError, match="select_covariates"):
        MODEL.fit(DATA, covariates=["WT"])


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="stays fixed") as caught:
        MODEL.fix(ka=1).predict(DATA, {"ka": 2})
    assert caught[0].filename == __file__


def test_other_slips_are_named_too():
    with pytest.raises(nl.ModelError, match="Did you mean 'draws'"):
        MODEL.loglike(DATA, draw=64)


@pytest.mark.parametrize("call", [nl.Model.evaluate, nl.Model.loglike])
def test_the_signature_shows_the_options_of_fit(call):
    own = [parameter for name, parameter in signature(call).parameters.items() if name != "params"]
    assert own == list(signature(nl.Model.fit).parameters.values())


@pytest.mark.parametrize("call", [MODEL.evaluate, MODEL.loglike])
def test_options_stand_in_the_order_of_fit(call):
    renamed, columns = DATA.rename(columns={"ID": "Who"}), {"ID": "Who"}
    by_position = call(renamed, None, "is", 3, None, columns, "wide", "N3", 64)
    assert by_position.llf == call(DATA, seed=3, proposal="wide", draws=64, progress=False).llf
    assert set(by_position.subjects["draws"]) == {64}


def test_start_gives_what_params_leaves_out():
    held = MODEL.evaluate(DATA, {"cl": 3}, start={"cl": 1, "v": 30})
    assert held.params.to_dict() == MODEL.params.to_dict() | {"cl": 3, "v": 30}
    assert MODEL.loglike(DATA, start=held).llf == MODEL.loglike(DATA, held.params).llf
    with pytest.raises(nl.ModelError, match="fixed at 2"):
        MODEL.fix(cl=2).loglike(DATA, start={"cl": 3})
