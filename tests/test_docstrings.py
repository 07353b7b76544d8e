"""Each public name is in the API reference, and has a docstring with its parameters, result and an example.

The examples run with the names that the top of docs/api.md defines.
"""

import doctest
import inspect
import re
from pathlib import Path
from typing import get_args

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import nlmeis as nl
from nlmeis.model.expression import Expr

API = (Path(__file__).resolve().parents[1] / "docs" / "api.md").read_text("utf-8")
MODULES = {"nlmeis": nl} | {
    f"nlmeis.{name}": x for name in nl.__all__ if inspect.ismodule(x := getattr(nl, name))
}
STREAM = """$PROBLEM theophylline
$INPUT ID TIME DV AMT
$DATA study.csv IGNORE=@
$SUBROUTINES ADVAN2 TRANS2
$PK
KA = THETA(1) * EXP(ETA(1))
CL = THETA(2) * EXP(ETA(2))
V = THETA(3)
S2 = V
$ERROR
Y = F + EPS(1)
$THETA (0, 1.5) (0, 3) (0, 30)
$OMEGA 0.4 0.1
$SIGMA 0.5
$ESTIMATION METHOD=1 INTER
"""

pytestmark = pytest.mark.filterwarnings("error::nlmeis.ConvergenceWarning")


def shown(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


def is_ours(value):
    return getattr(value, "__module__", "").startswith("nlmeis")


def members(owner):
    """A class's methods and properties."""
    if issubclass(owner, BaseException | tuple):
        return {}
    found = {name: inspect.getattr_static(owner, name) for name in shown(owner)}
    found = {name: getattr(x, "fget", None) or getattr(x, "func", x) for name, x in found.items()}
    return {name: x for name, x in found.items() if inspect.isfunction(x) and is_ours(x)}


def is_property(owner, name):
    return not inspect.isfunction(getattr(owner, name))


def surface():
    """By name: what the modules export; and the classes that only calls and properties return."""
    exported = {}
    for prefix, module in MODULES.items():
        for name in module.__all__:
            value = inspect.unwrap(getattr(module, name))
            if callable(value) and value not in exported.values():
                exported[f"{prefix}.{name}"] = value
    results, waiting = {}, list(exported.values())
    while waiting:
        value = waiting.pop()
        if inspect.isclass(value):
            waiting += members(value).values()
            continue
        returned = inspect.signature(value).return_annotation
        for kind in filter(inspect.isclass, get_args(returned) or [returned]):
            plain = issubclass(kind, Expr | str | pd.DataFrame | nl.sampling.Proposal)
            if is_ours(kind) and not plain and kind not in [*exported.values(), *results.values()]:
                results[f"{kind.__module__}.{kind.__name__}"] = kind
                waiting.append(kind)
    return exported, results


EXPORTED, RESULTS = surface()
NAMED = EXPORTED | RESULTS
CLASSES = {name: value for name, value in NAMED.items() if inspect.isclass(value)}
METHODS = {
    f"{label}.{name}": (owner, name)
    for label, owner in CLASSES.items()
    for name in members(owner)
    if not is_property(owner, name)
}


def section(text, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+\n-+\n|\Z)", text, re.MULTILINE | re.DOTALL)
    return found[1] if found else ""


def entries(text, title):
    heads = re.findall(r"^[^\s:][^:\n]*", section(text, title), re.MULTILINE)
    return {name.strip().lstrip("*") for head in heads for name in head.split(",")}


def gaps(call, text):
    """What a docstring lacks, or has too much of."""
    found = []
    if inspect.isclass(call) and (issubclass(call, BaseException) or entries(text, "Attributes")):
        return found  # users get these, and do not make them
    signature = inspect.signature(call)
    described = entries(text, "Parameters")
    if "args" in described:  # which, with **options, stand for those of a fit
        described = described - {"args", "options"} | inspect.signature(nl.Model.fit).parameters.keys()
    if odd := (signature.parameters.keys() ^ described) - {"self"}:
        found.append(f"the parameters {sorted(odd)}")
    if not inspect.isclass(call) and signature.return_annotation is not None and not section(text, "Returns"):
        found.append("its result")
    return found


@pytest.mark.parametrize("name", NAMED)
def test_a_name_has_its_help(name):
    text = inspect.cleandoc(NAMED[name].__doc__ or "")
    assert ">>>" in section(text, "Examples")
    assert gaps(NAMED[name], text) == []


@pytest.mark.parametrize("label", METHODS)
def test_a_method_has_its_help(label):
    owner, name = METHODS[label]
    text = inspect.getdoc(getattr(owner, name)) or ""
    assert gaps(getattr(owner, name), text) == []
    # A result's own example may show its methods, which saves computing it for each.
    bases = [] if owner in (nl.Model, nl.Fit, nl.Posterior) else filter(is_ours, owner.__mro__)
    shared = "".join(section(inspect.getdoc(base) or "", "Examples") for base in bases)
    assert ">>>" in section(text, "Examples") or f"{name}(" in shared


@pytest.mark.parametrize("label", CLASSES)
def test_what_an_object_shows_is_described(label):
    owner = CLASSES[label]
    texts = [inspect.getdoc(base) or "" for base in filter(is_ours, owner.__mro__)]
    described = {
        name for text in texts for title in ("Attributes", "Parameters") for name in entries(text, title)
    }
    described |= {name for name in members(owner) if inspect.getdoc(getattr(owner, name))}
    fields = [name for name in getattr(owner, "__dataclass_fields__", ()) if not name.startswith("_")]
    unlisted = {name for base in owner.__mro__ for name in vars(base).get("_unlisted", ())}
    assert {*members(owner), *fields} - unlisted - described == set()


@pytest.mark.parametrize("module", MODULES.values(), ids=MODULES)
def test_a_module_shows_what_it_exports(module):
    assert shown(module) == sorted(name for name in module.__all__ if not name.startswith("_"))


def test_the_package_exports_all_that_it_imports():
    assert {name for name, x in vars(nl).items() if name[0] != "_" and not inspect.ismodule(x)} <= {
        *nl.__all__
    }


def test_the_reference_lists_every_name():
    listed = set(re.findall(r"^::: (\S+)", API, re.MULTILINE))
    constants = {f"nlmeis.{name}" for name in nl.__all__ if isinstance(getattr(nl, name), Expr)}
    whole = {name for name in EXPORTED if name.count(".") == 2 and name.rpartition(".")[0] in listed}
    assert {*NAMED, *constants} - listed - whole == set()


def test_the_reference_hides_what_completion_hides():
    hidden = {name for names in re.findall(r"!\^\((.*?)\)\$", API) for name in names.split("|")}
    unlisted = {name for c in CLASSES.values() for b in c.__mro__ for name in vars(b).get("_unlisted", ())}
    assert unlisted == hidden


@pytest.fixture(scope="module")
def names():
    found = {}
    exec(re.search(r"^```python\n(.*?)^```", API, re.MULTILINE | re.DOTALL)[1], found)
    return found


def test_instances_show_no_more_than_their_classes_describe(names):
    for made in (names["model"], names["fit"], names["posterior"], names["sample"]):
        kind = type(made)
        attributes = {
            name for base in kind.__mro__ for name in entries(inspect.getdoc(base) or "", "Attributes")
        }
        assert set(shown(made)) == members(kind).keys() | attributes


def test_the_parts_of_a_model_show_none_of_their_workings(names):
    assert (shown(nl.Normal(0, 1)), shown(names["cp"])) == ([], ["amount"])


def examples():
    owners = [
        *NAMED.values(),
        nl.Model.__getitem__,
        *(x for c in CLASSES.values() for x in members(c).values()),
    ]
    return {f"{x.__module__}.{x.__qualname__}": x.__doc__ for x in owners if ">>>" in (x.__doc__ or "")}


@pytest.mark.parametrize(("name", "text"), examples().items(), ids=examples())
def test_an_example(name, text, names, tmp_path, monkeypatch, without_pixels):
    monkeypatch.chdir(tmp_path)
    names["data"][["ID", "TIME", "DV", "AMT"]].to_csv("study.csv", index=False, na_rep=".")
    Path("run1.mod").write_text(STREAM)
    test, output = doctest.DocTestParser().get_doctest(text, dict(names), name, None, None), []
    failed = doctest.DocTestRunner(verbose=False).run(test, out=output.append).failed
    plt.close("all")
    assert not failed, "".join(output)
