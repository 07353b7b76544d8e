import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import nlmeis as nl
from nlmeis.cli import main

MODEL = """
import nlmeis as nl
model = nl.Model(nl.Normal(nl.param("mean", 1.0), nl.param("sd", 1.0, lower=0)))
"""
FIT = ["fit", "model.py", "data.csv", "--out", "run1", "--column", "ID=Subject"]


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch, without_pixels):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(MODEL)
    Path("data.csv").write_text("Subject,DV\n007,1\n007,2\n7,6\n")


def test_the_demo_fits_theophylline_both_ways():
    output = subprocess.run(
        [sys.executable, "-m", "nlmeis", "demo"], capture_output=True, text=True, check=True
    )
    (row,) = [line for line in output.stdout.splitlines() if line.startswith("exact -2 log L")]
    assert [float(value) for value in row.split()[-2:]] == pytest.approx([360.70, 360.70], abs=0.4)
    assert "laplace" in output.stdout and "The fit converged." in output.stdout


def test_a_fit_is_stored_compared_and_reported_and_never_overwritten_unasked(capsys):
    assert main(FIT) == 0
    written = {path.name: path.read_bytes() for path in Path("run1").iterdir()}
    assert set(written) == {"fit.nlmeis", "estimates.csv", "subjects.csv", "observations.csv", "report.html"}
    estimates = pd.read_csv("run1/estimates.csv", index_col="parameter")["estimate"]
    assert list(estimates) == pytest.approx([3, (14 / 3) ** 0.5], rel=1e-3)
    assert list(nl.load("run1/fit.nlmeis").subjects.index) == ["007", "7"]

    for command in ([*FIT, "--seed", "1"], ["report", "run1"]):
        assert main(command) == 2
        assert "--overwrite" in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in Path("run1").iterdir()} == written

    assert main([*FIT, "--overwrite", "--method", "laplace", "--start", "run1"]) == 0
    assert main(["report", "run1/fit.nlmeis"]) == 0
    assert "Laplace approximation" in Path("run1/fit.html").read_text(encoding="utf-8")
    nl.load("run1/fit.nlmeis").save("subjects")  # also the name of an option of nl.compare
    capsys.readouterr()
    assert main(["compare", "run1", "subjects"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split() == ["mean", "3", "3"]


def test_a_fit_that_does_not_converge_is_kept_and_exits_with_1(capsys):
    Path("model.py").write_text(MODEL.replace('"mean", 1.0)', '"mean", 1.0) + abs(nl.effect("mean", 2.0))'))
    Path("data.csv").write_text("Subject,DV\n1,1\n1,2\n2,3\n2,5\n3,8\n3,7\n")
    assert main([*FIT, "--method", "quadrature", "--tol", "1e-12"]) == 1  # nodes cannot settle at a kink
    assert "did NOT converge" in capsys.readouterr().out
    assert "did NOT converge" in Path("run1/report.html").read_text(encoding="utf-8")


def test_output_survives_a_console_that_lacks_a_letter(monkeypatch):
    Path("model.py").write_text(MODEL.replace('"sd"', '"σ"'), encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(FIT) == main(["compare", "run1", "run1/fit.nlmeis"]) == 0
    assert rb"\u03c3" in console.buffer.getvalue()
    assert "σ" in nl.load("run1/fit.nlmeis").params


def test_a_table_in_another_encoding_needs_the_option(capsys):
    Path("data.csv").write_text("Subject,DV\nµ,1\nµ,2\né,6\n", encoding="cp1252")
    assert main(FIT) == 2
    assert "--encoding" in capsys.readouterr().err
    assert main([*FIT, "--encoding", "cp1252"]) == 0
    assert list(nl.load("run1/fit.nlmeis").subjects.index) == ["µ", "é"]


def test_a_script_can_bring_its_table_and_be_written_as_nonmem_would():
    Path("model.py").write_text(MODEL + 'data, options = "data.csv", {"columns": {"ID": "Subject"}}')
    assert main(["fit", "model.py", "--nonmem"]) == 0
    table = pd.read_csv("model_nlmeis/model_nlmeis.tab", sep=r"\s+", skiprows=1)
    assert list(table["ID"]) == [1, 1, 2] and list(table["RES"]) == pytest.approx([-2, -1, 3], rel=1e-2)


def test_a_scripts_options_hold_beside_a_table_and_flags(capsys):
    Path("model.py").write_text(MODEL + 'options = {"columns": {"DV": "Log"}, "method": "laplace"}')
    Path("data.csv").write_text("Subject,DV,Log\n1,10,1\n2,100,2\n3,1000,3\n")
    assert (
        main([*FIT, "--column", "CENS=BLQ"]) == 2
        and "Here that is --column NAME=HEADER" in capsys.readouterr().err
    )
    assert main(FIT) == 0
    fit = nl.load("run1/fit.nlmeis")
    assert fit.method == "laplace" and fit.params["mean"] == pytest.approx(2, rel=1e-2)


def test_a_command_never_replaces_its_input(capsys):
    assert main(FIT) == 0
    Path("own.py").write_text(MODEL + 'data = "run1/observations.csv"')
    written = {path: path.read_bytes() for path in Path("run1").iterdir()}
    for command in (
        ["report", "run1", "--out", "run1/../run1/fit.nlmeis"],
        ["fit", "model.py", "run1/observations.csv", *FIT[3:]],
        ["fit", "own.py", *FIT[3:]],
    ):
        assert main([*command, "--overwrite"]) == 2 and "command's input" in capsys.readouterr().err
    assert written == {path: path.read_bytes() for path in Path("run1").iterdir()}


def test_the_fit_is_saved_before_anything_is_printed(monkeypatch):
    monkeypatch.setattr(sys, "stdout", closed := io.StringIO())
    closed.close()
    assert main(FIT) == 2
    assert nl.load("run1/fit.nlmeis").converged


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.py", "x = 1", "variable named model"),
        ("model.py", "\nmodel = missing", "model.py, line 2: NameError"),
        ("model.py", "model = (", "SyntaxError"),
        ("model.py", None, "model.py"),
        ("data.csv", None, "data.csv"),
        ("data.csv", "Subject,DV\n1,BLQ\n", "Subject 1, row 1"),
        ("run1", "a file", "run1"),
    ],
)
def test_bad_input_exits_with_2_and_says_why(name, content, message, capsys):
    Path(name).unlink() if content is None else Path(name).write_text(content)
    assert main(FIT) == 2
    assert message in capsys.readouterr().err


def test_a_file_that_is_no_fit_is_refused(capsys):
    assert main(["compare", "data.csv"]) == 2
    assert "not a stored fit" in capsys.readouterr().err


def test_a_posterior_is_refused_where_a_fit_is_needed(capsys):
    model = nl.Model(nl.Normal(nl.param("mean", 1.0), nl.param("sd", 1.0, lower=0)))
    model.posterior("data.csv", model.weak_prior(), 100, columns={"ID": "Subject"}).save("drawn")
    for command in (["report", "drawn"], [*FIT, "--start", "drawn"]):
        assert main(command) == 2 and "holds a posterior" in capsys.readouterr().err


def test_a_table_with_two_readings_needs_the_option(capsys):
    Path("data.csv").write_text("Subject,DV\n1,-99\n1,2\n2,7\n")
    assert main(FIT) == 2 and "code for missing" in capsys.readouterr().err
    assert main([*FIT, "--no-strict"]) == 0
    assert nl.load("run1/fit.nlmeis").params["mean"] == pytest.approx(-30, abs=0.1)
