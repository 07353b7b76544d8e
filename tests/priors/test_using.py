"""What is done with a posterior: comparing, predicting, keeping, and lending it to a later study."""

import pickle

import numpy as np
import pandas as pd
import posteriors
import pytest
from scipy import stats

import nlmeis as nl

MODEL, DATA, PRIOR, EXACT = posteriors.conjugate()
CENTRE, SPREAD = PRIOR["b0", "b1"].mean, PRIOR["b0", "b1"].cov


@pytest.fixture(scope="module")
def posterior():
    return MODEL.posterior(DATA, PRIOR, 2000, threads=1)


def test_bayes_factors_are_those_of_the_closed_forms(posterior):
    prior = {"b0": stats.norm(0, 1)}
    level = MODEL.fix(b1=0.4).posterior(DATA, prior, 400)
    cov = np.kron(np.eye(10), 0.64 + 0.25 * np.eye(3)) + 1
    gap = stats.multivariate_normal(0.4 * DATA["TIME"], cov).logpdf(DATA["DV"]) - EXACT.log_evidence
    table = nl.compare(posterior, level=level)
    assert list(table) == ["posterior 1", "level"] and table.loc["Bayes factor"].max() == 1
    assert (
        abs(table.loc["log Bayes factor"].diff()["level"] - gap)
        < 4 * table.loc["error of log Bayes factor"].max()
        < 0.1
    )
    assert "too close to call" in repr(nl.compare(posterior, posterior))
    with pytest.raises(nl.DataError, match="different data"):
        nl.compare(posterior, MODEL.posterior(DATA[3:], PRIOR, 100))
    with pytest.raises(nl.ModelError, match="with posteriors alone"):
        nl.compare(posterior, MODEL.fit(DATA))


def test_an_individual_prediction_has_the_uncertainty_of_the_parameters(posterior):
    """At a late time most of it is the slope's. All is jointly normal."""
    x = np.column_stack([np.ones(30), DATA["TIME"]])
    cov = np.kron(np.eye(10), 0.64 + 0.25 * np.eye(3)) + x @ SPREAD @ x.T
    late = np.array([1, 10.0])
    shared = x @ SPREAD @ late + 0.64 * (DATA["ID"] == 0).to_numpy()
    mean = late @ CENTRE + shared @ np.linalg.solve(cov, DATA["DV"] - x @ CENTRE)
    sd = (late @ SPREAD @ late + 0.64 - shared @ np.linalg.solve(cov, shared)) ** 0.5
    found = posterior.predict(pd.DataFrame({"ID": [0], "TIME": 10.0}), given=DATA).iloc[0]
    assert abs(found["IPRED_mean"] - mean) < 4 * sd / 64**0.5 and sd > 0.9
    assert abs(found["IPRED_sd"] / sd - 1) < 4 / 128**0.5


def test_simulations_and_the_predictive_check_vary_the_parameters(posterior):
    design = pd.DataFrame({"ID": [0], "TIME": 20.0})
    along = np.array([1, 20.0])
    sd = (along @ posterior.draws[["b0", "b1"]].cov() @ along + 0.64 + 0.25) ** 0.5
    for table in (
        posterior.simulate(design, 800),
        MODEL.simulate(design, replicates=800, uncertainty=posterior),
    ):
        assert abs(table["DV"].std() / sd - 1) < 4 / 1600**0.5 and sd > 2
    widths = [
        np.diff(own.predictive_check(400, percentiles=[50])[["lower", "upper"]]).mean()
        for own in (posterior, MODEL.evaluate(DATA, posterior.params))
    ]
    assert 1.1 < widths[0] / widths[1] < 2**0.5 + 0.1


def test_a_posterior_stands_for_its_data(posterior):
    first = MODEL.posterior(DATA[:15], PRIOR, 4000)
    second = MODEL.posterior(DATA[15:], first, 2000)
    assert abs(first.log_evidence + second.log_evidence - EXACT.log_evidence) < 4 / 4000**0.5
    for name, sd in EXACT.sds.items():
        assert abs(second.params[name] - EXACT.means[name]) < 4 * sd / 1000**0.5


def test_it_is_saved_drawn_and_converted(posterior, tmp_path):
    from arviz_stats.base import array_stats

    posterior.save(tmp_path / "posterior")
    for other in nl.load(tmp_path / "posterior"), pickle.loads(pickle.dumps(posterior)):
        assert isinstance(other, nl.Posterior) and other.summary() == posterior.summary()
        pd.testing.assert_frame_equal(other.draws, posterior.draws)
    assert "b0, b1 ~ multivariate normal" in posterior.summary()
    assert posterior.prior_share["b1"] == pytest.approx(EXACT.sds["b1"] ** 2 / 0.25, rel=0.25)
    assert [ax.get_xlabel() for ax in posterior.plot(units={"b1": "1/h"}).axes] == ["b0", "b1 (1/h)"]
    chains = posterior.to_arviz()["posterior"]["b1"].to_numpy()
    assert chains.mean() == pytest.approx(posterior.params["b1"])
    assert array_stats.ess(chains) == pytest.approx(posterior.ess["b1"], rel=0.25)


def test_threads_and_a_cluster_change_nothing(posterior):
    from distributed import Client

    with Client(
        processes=False, n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0"
    ) as client:
        for options in {"threads": 2}, {"client": client}:
            pd.testing.assert_frame_equal(
                MODEL.posterior(DATA, PRIOR, 2000, **options).draws, posterior.draws
            )


def test_weak_priors_print_as_they_are_written():
    prior = MODEL.weak_prior({"b0": stats.lognorm(0.5, scale=3)})
    assert repr(prior) == "{'b0': lognorm(0.5, scale=3),\n 'b1': norm(loc=0.5, scale=2.5)}"
    assert repr(prior | PRIOR).endswith("('b0', 'b1'): <multivariate_normal>}") and len(prior) == 2


def test_a_posterior_that_no_proposal_fits_says_so():
    """A thin ring."""
    radius = nl.param("a", 1.0) ** 2 + nl.param("b", 0.0) ** 2
    model, data = nl.Model(nl.Normal(radius, 1e-5)), pd.DataFrame({"ID": [1], "DV": 1.0})
    with pytest.warns(nl.ConvergenceWarning, match="NOT reliable"):
        found = model.posterior(data, {"a": stats.norm(), "b": stats.norm()}, 100)
    assert not found.reliable and "NOT reliable" in found.summary()
    with pytest.raises(nl.ModelError, match="not reliable"):
        model.fit(data, prior=found)


@pytest.mark.parametrize(
    ("prior", "options", "message"),
    [
        (None, {}, "has none for b0, b1. model.weak_prior"),
        ({"b0": stats.norm()}, {}, "has none for b1"),
        ({("b0", "b1", "sd_b0"): stats.multivariate_normal(np.ones(3))}, {}, "sd_b0, which is fixed"),
        (PRIOR, {"draws": 10**9}, "draws must be"),
    ],
)
def test_what_cannot_be_sampled_is_refused(prior, options, message):
    with pytest.raises(nl.ModelError, match=message):
        MODEL.posterior(DATA, prior, **options)


@pytest.mark.parametrize("option", ["client", "threads", "subjects"])
def test_a_label_that_is_an_options_name_is_refused(posterior, option):
    with pytest.raises(nl.ModelError, match=option):
        nl.compare(first=posterior, **{option: posterior})
