"""Small control streams, written for a test."""

from pathlib import Path

import numpy as np
import pandas as pd

from nlmeis import read_nonmem

INITIALS = "$THETA 1.5 0.4 2.5\n$OMEGA 0.2\n$SIGMA 0.3"
ROWS = pd.DataFrame(
    {
        "ID": [1, 1, 1, 1, 2, 2, 2, 3],
        "TIME": [0, 1, 2, 4, 0, 1.5, 3, 1],
        "DV": [1.0, 2.5, 0.5, 3.0, 2.0, 1.0, 4.0, 2.0],
        "X": [1, 0, 2, 3, 2, 2, 0, 1],
    }
)


def read(text, table=ROWS, data="", **options):
    """`text` follows $PROBLEM, $INPUT and $DATA, from line 4. The files are in the current folder."""
    table.to_csv("data.csv", index=False)
    Path("run1.mod").write_text(
        f"$PROBLEM a test\n$INPUT {' '.join(table)}\n$DATA data.csv IGNORE=@ {data}\n{text}\n", "utf-8"
    )
    return read_nonmem("run1.mod", **options)


def pred(code, table=ROWS, more=""):
    return read(f"$PRED\n{code}\n{INITIALS}\n{more}", table)


def predicted(run, params=None):
    return run.model.predict(run.data, params, **run.options)["PRED"].to_numpy()


def loglike(run, **options):
    return run.model.loglike(run.data, **run.options, **options).llf


def from_script(run):
    names = {}
    exec(compile(run.script(), "script", "exec"), names)
    pd.testing.assert_frame_equal(names["data"], run.data)
    assert set(names["options"]) == set(run.options)
    assert dict(names["model"].params) == dict(run.model.params)
    return type("Run", (), {name: names[name] for name in ("model", "data", "options")})


def integrated(likelihood, variance, table=ROWS):
    """The log likelihood of a model with one eta, from `likelihood(rows, eta)` of a subject's rows."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    subjects = [[np.prod(likelihood(x, z * variance**0.5)) for z in nodes] for _, x in table.groupby("ID")]
    return np.log(np.array(subjects) @ weights / weights.sum()).sum()
