"""Any text gives a model or one of our errors, and never another model in silence."""

import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from nonmem.streams import INITIALS, ROWS, from_script, pred, read

import nlmeis as nl
from nlmeis import read_nonmem

Y = "Y=THETA(1)+ETA(1)+EPS(1)"
PK = "$SUB ADVAN1\n$PK\nK=THETA(1)*EXP(ETA(1))\n{}\n$ERROR\nY=F+EPS(1)\n" + INITIALS
DOSED = ROWS.assign(AMT=[1, 0, 0, 0, 1, 0, 0, 0], II=[1, 0, 0, 0, 1, 0, 0, 0], ADDL=[2, 0, 0, 0, 2, 0, 0, 0])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ('"  Y=2', "line 6: Verbatim Fortran"),
        ("Y=Y+FUNCA(VECTRA)", r"line 6: FUNCA\(...\) is read"),
        ("Y=Y+THETA(4)", r"line 6: THETA\(4\)"),
        ("Y=Y+WT", "line 6: WT"),
        ("CALL MINE(Y)", "line 6: CALL MINE"),
        ("CORRL2(1,1)=0.5", "line 6: Setting CORRL2"),
        ("IF (PRED_IGNORE_DATA_TEST==1) PRED_IGNORE_DATA=1", "line 6: Setting PRED_IGNORE_DATA"),
        ("IF (ICALL.EQ.1) DV=LOG(DV)", "line 6: Changing DV"),
        ("$INFN\nIF (ICALL==1) THEN\nDO WHILE (DATA)\nX=1\nENDDO\nENDIF", "line 8: A loop"),
        ("IF (X>1) RETURN", "line 6: RETURN"),
        ("IF (THETA(1)>1) F_FLAG=1", "line 4: An F_FLAG"),
        ("DO WHILE (Y<5)\nY=Y+1\nENDDO", "line 6: A loop"),
        ("DO WHILE (1>0)\nZ=1\nENDDO", "line 6: The loop runs more than 1,000"),
        (
            "I=0\nDO WHILE (I<999)\nJ=0\nDO WHILE (J<999)\nJ=J+1\nENDDO\nI=I+1\nENDDO",
            "more than 200,000 steps",
        ),
        ("IF (X>0) THEN\n" * 51, "line 56: .* nested more than 50"),
        ("Y=Y" + "+X" * 10_001, "line 6: The line is longer"),
        ("Y=Y" + "*Y" * 5000, "nested more than 2,000"),
        ("IF (X>0) THEN", "line 6: This block never ends"),
        ("ELSE", "line 6: This belongs to no IF"),
        ("Y=__import__('os')", "line 6: This cannot be read"),
        ("INCLUDE other.txt", "line 6: INCLUDE"),
        ("$THETAI\nTHETA=LOG(THETAI)", r"line 6: The record \$THETAI"),
        ("$NEWS", r"line 6: The record \$NEWS"),
        ("$MSFI a.msf", r"line 6: \$MSFI"),
        ("$SIM (1)\n$PROB 2\n$EST", "line 7: Using the data that the problem before simulated"),
        ("$DATA RECS=4\n$PROB 2\n$DATA data.csv\n$EST", "line 3: Reading on from RECORDS"),
        ("$PRIOR TNPRI", "line 6: TNPRI"),
        ("$SUBROUTINES CONTR=a.f90", "line 6: The routine CONTR"),
        ("$EST METHOD=1 CENTERING", "line 6: The option CENTERING"),
        ("$ABBR FUNCTION B(V,5)", "line 6: This FUNCTION"),
        ("$ABBR REPLACE A=A+A+A+A+A+A+A+A+A\n$PRED\nY=A", "line 8: Replacements make the line longer"),
        ("$DATA FILTER=2", "line 6: The option FILTER"),
        ("$THETA (2,1)", "line 6: The initial estimate"),
        ("$OMEGA BLOCK(2) 1 2 1", "line 6: The block is not positive definite"),
        ("$OMEGA BLOCK(2) 1 2", r"line 6: BLOCK\(2\) takes 3"),
        ("$THETA (1)x9999 (1)x9999", "line 6: There are more than 1,000 thetas"),
        ("Y=Y*Y\n$SIM (1) ONLYSIM", "line 4: Simulating a Y"),
        (";" * 250_000, "larger than 250,000 bytes"),
        ("$INPUT" + " DROP" * 1000, "line 6: .* more than 1,000 items"),
        ("$DATA" + " IGNORE=(X>9)" * 501, "line 6: .* more than 500 conditions"),
    ],
    ids=lambda text: text[:24],
)
def test_a_refusal_names_the_file_the_line_and_the_construct(code, message):
    with pytest.raises(nl.ModelError, match=f"^run1.mod.*{message}"):
        pred(f"{Y}\n{code}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PK.format("K=K*A(1)"), r"line 7: A\(1\) is read"),
        (PK.format("F1=1+DOSTIM"), "line 7: DOSTIM"),
        (PK.format("TSCALE=2"), "line 7: Setting TSCALE"),
        (PK.format("MTIME(1)=2\nF1=MPAST(1)"), "line 5: MPAST in a dose's bioavailability"),
        (PK.format("CALLFL=-2\nF1=AMT"), "line 5: Reading a dose's items"),
        (PK.replace("ADVAN1", "ADVAN1 TRANS2").format(""), "line 4: ADVAN1 TRANS2 needs CL"),
        (PK.replace("ADVAN1", "ADVAN1 OTHER=a.f90").format(""), "line 4: The user's routine OTHER"),
        (PK.replace("ADVAN1", "ADVAN16").format(""), "line 4: ADVAN16"),
        (PK.replace("ADVAN1", "ADVAN6\n$MODEL NCOMP=1 I_SS=1").format(""), "line 5: I_SS"),
        (
            PK.replace("ADVAN1", "ADVAN6\n$MODEL NCOMP=1").format("$DES\nIF (T>1) R=1\nDADT(1)=R"),
            "line 9: R is",
        ),
    ],
    ids=lambda text: text[:24],
)
def test_a_refusal_of_predpp(text, message):
    with pytest.raises(nl.ModelError, match=f"^run1.mod.*{message}"):
        read(text, DOSED)


def test_the_text_of_a_file_stays_text_in_its_script():
    attack = "'\"); import os; os.mkdir('made') #"
    run = read(
        f"""$SUB ADVAN5
        $MODEL COMP=("a');os" DEFDOSE)
        $PK LAMBDA=THETA(1)
        NL=LAMBDA*2
        K10=NL*THETA(2)*THETA(3)
        $ERROR Y=F+ETA(1)+EPS(1)
        $THETA 1 ; {attack}
        2 ; lambda
        3 ; nl
        $OMEGA 1 ; σ²
        $SIGMA 1 ; \\N{{""",
        DOSED,
        data="IGNORE=(X.EQ.\"'''\\\")",
    )
    assert repr(from_script(run).model) == repr(run.model)
    assert not Path("made").exists()


WHOLE = """$SIZES LVR=40
$PROB all
$INPUT ID TIME CP=DV X AMT II ADDL DATE=DROP
$DATA data.csv IGNORE=@ IGNORE=(X.GT.5) NULL=0 TRANSLATE=(TIME/1/3)
$ABBR REPLACE ETA(X_K)=ETA(2,3) REPLACE THETA(A,B)=THETA(1 TO 2)
$ABBR DECLARE Z(2) INTEGER I
$SUB ADVAN6 TOL=3
$MODEL NCOMP=2 COMP=(DEPOT,DEFDOSE) COMP=(CENTRAL INITIALOFF)
$MIX
NSPOP=2
P(1)=THETA(3)
P(2)=1-P(1)
$PK (NEW TIME)
K=THETA(A)*EXP(ETA(1)+ETA(X_K))*MIXNUM
I=1
DO WHILE (I<=X)
I=I+1
ENDDO
Z(2)=I
A_0(1)=Z(2)
$DES
DADT(1)=-K*A(1)*T
DADT(2)=K*A(1)
$ERROR
IF (NEWIND.NE.2) OLD=0
W=THETA(B)+OLD
IF (X.GT.1) OLD=X
IF (DV.LT.1.AND.X/=0) THEN
F_FLAG=1
Y=PHI((1-F)/W)
ELSE
YLO=0
Y=F+W*EPS(1)
ENDIF
$THETA (0,1) ; K
2 FIX (0,.5,1)x1
$OMEGA 1
$OMEGA BLOCK(1) VALUES(.1,0)
$OMEGA BLOCK SAME(1)
$SIGMA 1 FIX
$PRIOR NWPRI
$THETAP 1 FIX
$THETAPV 1 FIX
$OMEGAP 1 FIX
$OMEGAPD 3 FIX
$EST METHOD=1 LAPLACE MAXEVAL=9 NOPRIOR=0
$SIM (12) SUBPROBLEMS=2
$TABLE ID ETAS(1:LAST) K=KK FILE=a FORMAT=,1PE12.5
"""
TOKENS = re.findall(r"\w+|\n|\W", WHOLE)
PIECES = st.sampled_from(sorted({*TOKENS, "", "1E999", "-1", "99999999999999999999", "()", "\0", "&", "'"}))
CHANGES = st.lists(st.tuples(st.integers(0, len(TOKENS) - 1), PIECES | st.text(max_size=3)), max_size=3)


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(CHANGES)
def test_any_text_gives_a_model_or_one_of_our_errors(changes):
    DOSED.to_csv("data.csv", index=False)
    text = "".join((dict(enumerate(TOKENS)) | dict(changes)).values())
    Path("run1.mod").write_text(text, "utf-8", "replace")
    with contextlib.suppress(*(nl.ModelError, nl.DataError) if changes else ()):
        compile(read_nonmem("run1.mod").script(), "script", "exec")
