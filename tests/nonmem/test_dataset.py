from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
from nonmem.streams import INITIALS, ROWS, from_script, pred

import nlmeis as nl
from nlmeis import read_nonmem
from nlmeis.nonmem import read_dataset


def rows(text, labels="ID TIME DV", options=""):
    return read_dataset(StringIO(text), f"$INPUT {labels}\n$DATA x {options}").to_numpy().tolist()


def test_items_are_read_as_fortran_reads_them():
    text = "#ID\n1, 2 ,3,extra\n1\t\t2-1\r\n  1  .   1D1\n1,+\n1,-.5E+1,\n\n"
    assert rows(text) == [[1, 2, 3], [1, 0, 0.2], [1, 0, 10], [1, 0, 0], [1, -5, 0]]
    assert rows("1,,.\n1,-99,2", options="NULL=7 MISDAT=-99") == [[1, 7, 7], [1, 0, 2]]
    assert rows(" 1  125 2.50\n 2 -1.5  100", options="(F2.0,2(1X,F4.2))") == [[1, 1.25, 2.5], [2, -1.5, 1]]


def test_labels_go_by_position():
    table = read_dataset(StringIO("1 a 2 3 b 4"), "$INP id SEX=DROP CP=DV\n$INPUT AMT=DOSE SKIP WT\n$DATA x")
    assert table.to_dict("list") == {"ID": [1], "DV": [2], "AMT": [3], "WT": [4]}


TEXT = "ID,G,DV\nC1,m,1\n1,m,1\n2,f,1.0\n3,f,10\n4,x,."


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("IGNORE=@", [1, 2, 3, 4]),
        ("IGN=I IGNORE='C' IGNORE=(DV.EQ.1)", [2, 3, 4]),  # as text
        ("IGNORE @ IGNORE(DV.EQN.1)", [3, 4]),
        ("IGNORE=@ IGNORE=(G='m',\n DV>=10)", [2, 4]),
        ("ignore=@ accept=(g x) ACCEPT=(DV.GT.5)", [3, 4]),
        ("IGNORE=(G.NE.f, DV.LT.5)", [3]),  # the header has gone before DV is a number
        ("IGNORE=@ RECORDS=3 IGNORE=(ID==1)", [2, 3]),
        ('IGNORE=" \n IGNORE=@ IGNORE=(ID.GT.1)', [1]),
        ("IGNORE=@ RECS=ID REPL=3", [1, 2, 3]),
    ],
)
def test_filters(options, kept):
    assert [row[0] for row in rows(TEXT, "ID G=DROP DV", options)] == kept


def test_a_subject_starts_wherever_id_changes_and_the_code_reads_the_id_as_given():
    run = pred("Y=ID+ETA(1)+EPS(1)", ROWS.assign(ID=[5, 5, 2, 2, 5, 5, 2, 7]))
    assert list(run.data["ID"]) == [1, 1, 2, 2, 3, 3, 4, 5]
    assert list(run.model.predict(run.data, **run.options)["PRED"]) == [5, 5, 2, 2, 5, 5, 2, 7]


@pytest.mark.parametrize(
    ("label", "days", "hours"),
    [
        ("DATE", ["12/31/99", "1-1-00"], 24),
        ("DAT1", ["28.2.2024", "1.3.2024"], 48),
        ("DAT2", ["23-2-28", "23-3-1"], 24),
        ("DAT3", ["2020/1/2", "2020/2/2"], 24),
        ("DATE", ["3/31", "4/2"], 48),
        ("DATE", ["-1", "2"], 72),
    ],
)
def test_dates_and_clock_times_become_rounded_hours(label, days, hours):
    text = (
        f"1,{days[0]},9:15,0\n1,{days[1]},14:40,0\n1,{days[1]},15,4\n1,{days[1]},15:30:36,0\n2,{days[0]},8,0"
    )
    assert [row[1] for row in rows(text, f"ID {label}=DROP TIME EVID")] == [0, hours + 5.42, 0, 0.51, 0]


def test_translate_divides_and_rounds():
    assert rows("1,8,12:30", "ID TIME II", "TRANSLATE=(TIME/24, II/24/4)") == [[1, 0.33, 0.5208]]


def test_text_in_an_item_is_refused_with_its_place():
    with pytest.raises(nl.DataError, match=r"line 2, item 3 \(CP\): 'BLQ'"):
        rows("1,0,1\n1,1,BLQ", "ID TIME CP=DV")


def test_a_path_resolves_as_on_windows_or_is_replaced():
    Path("Data").mkdir()
    Path("runs").mkdir()
    ROWS.to_csv("Data/My Study.CSV", index=False)
    stream = (
        "$PROB\n$INPUT ID TIME DV X\n$DATA {} IGNORE=@ IGNORE=(X.EQ.3)\n$PRED Y=X+ETA(1)+EPS(1)\n" + INITIALS
    )
    path = Path("runs/a.ctl")
    path.write_text(stream.format(r'"..\data\my study.csv"'))
    expected = read_nonmem(path).data
    assert len(expected) == 7

    path.write_text(stream.format(r"C:\elsewhere.csv"))
    with pytest.raises(nl.DataError, match="line 3.*elsewhere.csv. Pass data="):
        read_nonmem(path)
    for data in ("Data/My Study.CSV", ROWS, ROWS.astype(float).set_axis(list("abcd"), axis=1)):
        pd.testing.assert_frame_equal(from_script(read_nonmem(path, data)).data, expected)
    with pytest.raises(nl.DataError, match="by position"):
        read_nonmem(path, ROWS[["ID", "DV", "TIME", "X"]])


def test_labels_that_only_look_standard_are_ordinary_columns():
    table = ROWS.assign(
        CENS=1, LIMIT=9, AMT=3, EVID=1, DUR=2, C=0, TINF=1, TIME=ROWS["TIME"][::-1].to_numpy()
    )
    run, plain = pred("Y=AMT+CENS+X+ETA(1)+EPS(1)", table), pred("Y=4+X+ETA(1)+EPS(1)")
    same = [x.model.loglike(x.data, method="laplace", **x.options).llf for x in (run, plain)]
    assert same[0] == pytest.approx(same[1])
