from operator import add, and_, eq, floordiv, ge, invert, lt, mod, mul, neg, or_, sub, truediv

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from model.evaluating import X, Y

import nlmeis as nl
from nlmeis.model.expression import expression

CL = nl.lognormal("cl", 2.0) * (nl.column("WT") / 70) ** 0.75
V = nl.lognormal("v", 25.0)


def test_a_model_reads_as_equations():
    cp = nl.compartments(cl=CL, v=V, ka=nl.param("ka", 1, fixed=True))
    model = nl.Model(
        nl.Normal(cp, nl.param("prop", 0.1) * cp), correlated=[["cl", "v"]], outputs={"k": CL / V}
    )
    assert repr(model).splitlines() == [
        "cl_i = cl * exp(eta_cl) * (WT / 70)**0.75",
        "v_i = v * exp(eta_v)",
        "cp = compartments(ka=ka, cl=cl_i, v=v_i)",
        "k = cl_i / v_i",
        "DV ~ Normal(mean=cp, sd=prop * cp)",
        "eta_cl ~ Normal(0, sd_cl)",
        "eta_v ~ Normal(0, sd_v)",
        "correlated: cl, v",
        "initial values: cl = 2, v = 25, prop = 0.1, sd_cl = 0.3, sd_v = 0.3, corr_cl_v = 0",
        "fixed: ka = 1",
    ]


def test_states_endpoints_and_text():
    a = nl.states("a")
    model = nl.Model(
        {"count": nl.Poisson(a), 2: nl.TimeToEvent(X * (nl.column("SEX") == "m"))},
        odes={a: -X * a},
        initial={a: 3},
        dosing={a: nl.Dosing(lag=Y)},
    )
    assert repr(model).splitlines()[:5] == [
        "d a/dt = -x * a",
        "a(0) = 3",
        "doses into a: lag=y",
        "DV[DVID = count] ~ Poisson(mean=a)",
        "DV[DVID = 2] ~ TimeToEvent(hazard=x * (SEX == 'm'))",
    ]


def test_a_huge_shared_graph_prints_in_linear_space_under_unused_names():
    node = nl.param("x1", 1) + nl.column("x2")
    for _ in range(500):  # 2**500 leaves if written out
        node = node * node + 1
    text = repr(nl.Model(nl.Normal(node, 1)))
    assert len(text) < 20_000
    assert text.startswith("x3 = ")


BINARY = [add, sub, mul, truediv, floordiv, mod, pow, lt, ge, eq, and_, or_]
EXPRESSIONS = st.recursive(
    st.sampled_from([X, Y, expression(2), expression(-1.5)]),
    lambda inner: (
        st.builds(lambda f, a: f(a), st.sampled_from([neg, invert, np.exp]), inner)
        | st.builds(lambda f, a, b: f(a, b), st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=12,
)


@given(EXPRESSIONS)
def test_python_reads_the_text_as_the_same_expression(node):
    text = repr(node).replace("-1.5", "(-m)").replace("2", "two").replace("xtwo", "x2")
    names = {"x": X, "y": Y, "two": expression(2), "m": NegatesTo(-1.5), "exp": np.exp}
    assert "-1.5**" not in repr(node)
    formula, _, definitions = text.partition(" with ")
    exec(definitions, names)
    assert eval(formula, names) is node


class NegatesTo(float):
    """So that a negative number is read as one node."""

    def __neg__(self):
        return expression(float(self))
