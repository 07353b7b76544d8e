import json
import os
import pickle
import struct
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import problems
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nlmeis as nl
from nlmeis.results import storage

FORMAT_1 = Path(__file__).with_name("format_1")


@pytest.fixture(scope="module")
def fit():
    model, data = problems.load("theophylline")
    data = data.assign(ID="S" + data.ID.astype(str), NOTE=pd.Categorical(data.TIME > 5))
    return model.fit(data.rename(columns={"ID": 7}).set_index(data.index // 2), seed=3, columns={"ID": 7})


@pytest.fixture(scope="module")
def stored(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "run.nlmeis"
    fit.save(path)
    return path


def assert_same(found, fit):
    assert type(found) is nl.Fit and repr(found.model) == repr(fit.model)
    assert found.settings == fit.settings and found.summary() == fit.summary()
    assert (found.llf, found.llf_se, found.ofv, found.converged) == (
        fit.llf,
        fit.llf_se,
        fit.ofv,
        fit.converged,
    )
    for name in ("data", "subjects", "effects", "history"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(fit, name), check_exact=True)
    for kind in ("observed", "sandwich"):
        np.testing.assert_array_equal(*(getattr(each.estimate.covariance, kind) for each in (found, fit)))
    assert found.data.attrs == fit.data.attrs
    assert found.params.equals(fit.params) and found.params_mc_se.equals(fit.params_mc_se)
    assert found.problem().loglike().llf == fit.problem().loglike().llf


def rewritten(stored, path, change):
    with zipfile.ZipFile(stored) as old, zipfile.ZipFile(path, "w") as new:
        document = json.loads(old.read("fit.json"))
        change(document)
        for name in old.namelist():
            new.writestr(name, json.dumps(document) if name == "fit.json" else old.read(name))
    return path


def test_a_loaded_fit_is_the_saved_one(fit, stored):
    assert_same(nl.load(stored), fit)


def test_fits_and_models_pickle(fit):
    assert_same(pickle.loads(pickle.dumps(fit)), fit)
    assert repr(pickle.loads(pickle.dumps(fit.model))) == repr(fit.model)


@pytest.mark.parametrize("name", ["sleepstudy", "warfarin_pkpd", "epilepsy"])
def test_other_kinds_of_model_return(name, tmp_path):
    model, data = problems.load(name)
    model = model.fix(**model.params.iloc[:1])
    fit = model.evaluate(data[data.ID.isin(data.ID.unique()[:4])], method="laplace")
    fit.save(tmp_path / "fit")
    assert_same(nl.load(tmp_path / "fit"), fit)


def test_the_first_format_still_opens():
    """Never write these files again: they stand for the files that users have."""
    fit = nl.load(FORMAT_1.with_suffix(".nlmeis"))
    assert fit.converged and fit.settings.seed == 1 and fit.settings.columns == {"ID": "Subject"}
    assert fit.data.dtypes.astype(str).to_dict().items() >= {"ARM": "category", "VISIT": "Int64"}.items()
    assert fit.params["cl"] == pytest.approx(2.75, abs=0.1) and np.isnan(fit.bse["power"])
    assert fit.effects.index[0] == "S1" and "corr_cl_v" in fit.params
    again = fit.problem(seed=2).loglike()
    assert abs(again.llf - fit.llf) < 4 * np.hypot(again.llf_se, fit.llf_se) < 0.3


@pytest.mark.filterwarnings("ignore::nlmeis.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("repeats_and_periods", ["ties", "gaps"]),
        ("first_state_and_bare_date", ["strict"]),
        ("regression", ["gaps", "strict"]),
        ("risk", ["risk_from", "strict"]),
        ("truncated_and_fixed", []),
    ],
)
def test_the_first_format_keeps_the_meaning_that_it_was_fitted_with(name, options, tmp_path):
    """The first release wrote these, from tables that today's defaults refuse or read otherwise."""
    old = nl.load(FORMAT_1 / f"{name}.nlmeis")
    old.save(tmp_path / "again")

    def llf(fit, reading):
        return fit.model.loglike(fit.data, fit.params, method=fit.method, **reading).llf

    for fit in (old, nl.load(tmp_path / "again")):
        assert llf(fit, fit.settings.reading) == pytest.approx(old.llf, abs=1e-5)
    assert ("rows censored below DV: 1" in str(old.summary())) == (name == "regression")
    assert len(old.table()) >= old.nobs
    for option in options:
        with suppress(nl.DataError):
            reading = {name: value for name, value in old.settings.reading.items() if name != option}
            assert abs(llf(old, reading) - old.llf) > 0.01


def test_the_table_options_are_stored_and_the_time_limit_is_not(tmp_path):
    options = {"ties": "peak", "gaps": "carry", "risk_from": "zero", "clock": "row", "strict": False}
    data = pd.DataFrame({"ID": 1, "TIME": [9, 4], "DV": 1})
    fit = nl.Model(nl.TimeToEvent(nl.param("rate", 0.1))).evaluate(
        data, max_time=60, encoding="cp1252", **options
    )
    fit.save(tmp_path / "fit")
    assert_same(nl.load(tmp_path / "fit"), fit)
    assert fit.settings.reading.items() >= options.items() and fit.settings.max_time is None


def test_a_fit_owns_its_table(fit, tmp_path):
    before, table = fit.data.copy(), fit.data
    table["DV"] *= 2
    table.iloc[1, 1] = 99
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(nl.load(tmp_path / "fit").data, before)
    with pytest.raises(AttributeError):
        fit.data = table


def test_a_distribution_that_is_code_is_refused(tmp_path):
    class Doubled(nl.Normal):
        def log_density(self):
            return 2 * super().log_density()

    fit = nl.Model(Doubled(nl.param("a", 1), 1)).evaluate(pd.DataFrame({"ID": 1, "DV": [0.5, 2]}))
    with pytest.raises(nl.ModelError, match="Doubled.*cannot be stored"):
        fit.save(tmp_path / "fit")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_replaced_file_stays_as_private_as_it_was(fit, tmp_path):
    (tmp_path / "fit").touch(0o600)
    fit.save(tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "options",
    [
        {"proposal": "t"},
        {"proposal": {np.int64(1): nl.AtMode(1.5, df=5), 2: ["prior", "t"]}},
        {
            "proposal": ["t", "prior", nl.AtMode(2)],
            "scheme": nl.sampling.Partition([[0, 1], [2]], ["N3", "R1"]),
        },
        {"proposal": ["t", "wide"], "scheme": nl.sampling.Partition(2), "seed": np.int64(4)},
    ],
)
def test_proposals_and_schemes_that_are_not_code_are_stored(options, tmp_path):
    model, data = problems.load("orange")
    fit = model.evaluate(data, draws=64, **options)
    fit.save(tmp_path / "fit")
    assert_same(nl.load(tmp_path / "fit"), fit)


def test_a_proposal_of_ones_own_is_passed_again(stored, tmp_path):
    def own(subject, mode, cov):
        return nl.sampling.Normal(mode, cov=2 * cov)

    model, data = problems.load("orange")
    fit = model.evaluate(data, proposal=own, draws=64)
    fit.save(tmp_path / "fit")
    without = nl.load(tmp_path / "fit")
    assert without.summary() == fit.summary()
    with pytest.raises(nl.ModelError, match=r"nl.load\(path, proposal="):
        without.problem().loglike()
    without.save(tmp_path / "again")
    assert_same(nl.load(tmp_path / "again", proposal=own), fit)
    with pytest.raises(nl.DataError, match="had no proposal"):
        nl.load(stored, proposal=own)


def test_a_failed_write_leaves_the_old_file(fit, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "fit").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left.*fit"):
        fit.save(tmp_path / "fit")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@settings(max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_damage_is_refused_or_harmless(fit, stored, share, cut):
    content = bytearray(stored.read_bytes())
    place = int(share * len(content))
    content[place] ^= 0x55
    path = stored.with_name("damaged")
    path.write_bytes(content[:place] if cut else content)
    try:
        found = nl.load(path)
    except nl.DataError as error:
        assert "damaged" in str(error)  # the file's name
    else:
        assert not cut and found.summary() == fit.summary() and found.data.equals(fit.data)


def test_truncated_foreign_and_newer_files_are_told_apart(stored, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(stored.read_bytes()[:-100])
    with pytest.raises(nl.DataError, match="truncated or damaged"):
        nl.load(path)
    for write in (pd.DataFrame({"a": [1]}).to_csv, lambda file: np.savez(file, a=1)):
        with open(path, "wb") as file:
            write(file)
        with pytest.raises(nl.DataError, match="not a stored fit"):
            nl.load(path)
    with pytest.raises(nl.DataError, match="newer format 3.*Upgrade"):
        nl.load(rewritten(stored, path, lambda document: document.update(version=3)))


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document["data"]["values"][1].update(dtype="|O"),
        lambda document: document["data"]["values"].__setitem__(2, document["data"]["values"][1]),
        lambda document: document["data"].update(index={"names": [None], "range": [0, 10**12, 1]}, values=[]),
        lambda document: document["model"]["nodes"][0].__setitem__(0, "eval"),
        lambda document: document["results"].pop("llf"),
    ],
)
def test_a_wrong_document_is_refused(stored, tmp_path, change):
    with pytest.raises(nl.DataError, match="truncated or damaged"):
        nl.load(rewritten(stored, tmp_path / "file", change))


def test_size_limits_hold_for_the_file_and_its_content(fit, stored, tmp_path, monkeypatch):
    path = tmp_path / "file"
    with open(path, "wb") as file:
        file.truncate(storage.MAX_BYTES + 1)
    with pytest.raises(nl.DataError, match="limit is 2,147,483,648"):
        nl.load(path)

    content = bytearray(stored.read_bytes())
    decompressed_size = content.rindex(b"PK\x01\x02") + 24
    struct.pack_into("<I", content, decompressed_size, storage.MAX_BYTES)
    path.write_bytes(content)
    with pytest.raises(nl.DataError, match="limit is 2,147,483,648"):
        nl.load(path)

    monkeypatch.setattr(storage, "MAX_JSON_BYTES", 1000)
    for action in (nl.load, fit.save):
        with pytest.raises(nl.DataError, match="its text takes .* limit is 1,000"):
            action(stored)


def test_long_text_that_rows_repeat_counts_in_full(stored, tmp_path, monkeypatch):
    def lengthen(document):
        document["data"]["values"][0].update(dtype="string", distinct=["x" * 10_000] * 12)

    monkeypatch.setattr(storage, "MAX_BYTES", 1_000_000)
    with pytest.raises(nl.DataError, match="limit is 1,000,000"):
        nl.load(rewritten(stored, tmp_path / "file", lengthen))
