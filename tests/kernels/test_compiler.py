"""What gets compiled, into which instructions, and how the cache on disk behaves."""

import json
import os
import platform
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from kernels.solving import METHODS, model_of, predictor, table
from numpy.testing import assert_allclose

import nlmeis as nl
from nlmeis.kernels import assembler, compiler, lanes
from nlmeis.kernels.kernel import write_kernel
from nlmeis.kernels.threads import in_threads

CP = nl.compartments(cl=nl.lognormal("cl", 2), v=10, ka=1.5, q=1, vp=20)
DATA = table([1, 5], {"AMT": 100})
SCRIPT = """
import numpy as np, pandas as pd, nlmeis as nl
(x,) = nl.states("x")
model = nl.Model(nl.Normal(np.log(x), 1), odes={x: -x / (1 + np.exp(-x))})
print(model.predict(pd.DataFrame({"ID": 1, "TIME": [0, 1, 5], "AMT": [9, 0, 0]})).PRED.tolist())
"""
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 instructions")


@on_x86
@pytest.mark.parametrize("method", METHODS)
def test_the_arithmetic_is_on_vectors(method):
    code = write_kernel(predictor(model_of(CP), DATA, [np.log(CP)], method).runner.program)
    text = assembler.machine(*compiler.cpu()).emit_assembly(assembler.parsed(str(code.module)))
    packed, scalar = (len(re.findall(rf"\tv?(add|sub|mul|div|fn?m\w+){kind}d\t", text)) for kind in "ps")
    assert packed > 20 * scalar > 0
    assert not re.search(r"\b(exp|log|pow|sqrt|floor)\b", text)  # no calls of the scalar library


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """The programs that get compiled, starting from empty caches."""
    programs, original = [], compiler._compile
    monkeypatch.setenv("NLMEIS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "_loaded", {})
    monkeypatch.setattr(compiler, "_compile", lambda *x: programs.append(x[0]) or original(*x))
    return programs


def predicted_anew(factor=1):
    compiler._loaded.clear()
    return model_of(factor * CP).predict(DATA).PRED.tolist()


def test_new_data_names_and_starting_values_compile_nothing(compilations):
    def loglike(name, start, data):
        cp = nl.compartments(cl=nl.lognormal(name, start), v=nl.column("V"))
        return model_of(cp).loglike(data.assign(V=10, DV=3)).llf

    first = loglike("cl", 2, DATA)
    count = len(compilations)
    assert loglike("clearance", 3, table([1, 2, 7], {"AMT": 50, "RATE": 9, "SS": 1, "II": 8})) != first
    assert len(compilations) == count > 0


def test_the_disk_serves_the_same_model_and_no_other(compilations):
    first = predicted_anew()
    assert predicted_anew() == first
    assert len(compilations) == 1
    assert_allclose(predicted_anew(factor=2), 2 * np.array(first))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-100], lambda b: b[:500] + bytes(64) + b[564:]]
)
def test_a_damaged_file_is_replaced(damage, compilations, tmp_path):
    first = predicted_anew()
    (path,) = tmp_path.glob("*.kernel")
    path.write_bytes(damage(path.read_bytes()))
    path.chmod(0o444)
    assert predicted_anew() == first
    assert len(compilations) == 2


def test_another_models_file_is_not_loaded(compilations, tmp_path):
    first, _ = predicted_anew(), predicted_anew(factor=2)
    one, other = tmp_path.glob("*.kernel")
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0])
    one.write_bytes(contents[1])
    assert predicted_anew() == first


def test_a_cache_that_cannot_be_written_only_costs_time(compilations, tmp_path, monkeypatch):
    first = predicted_anew()
    monkeypatch.setenv("NLMEIS_CACHE_DIR", str(next(tmp_path.iterdir()) / "below_a_file"))
    assert predicted_anew() == first


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_long_compilation_and_leaves_the_next_one_unharmed(
    threads, compilations, monkeypatch, tmp_path, request
):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    slow, log = tmp_path / "slow.py", tmp_path / "log"
    slow.write_text(
        f"import os, time\nlog = open({str(log)!r}, 'a')\nprint(os.getpid(), file=log, flush=True)\n"
        "print('x' * 10**6, flush=True)\n"  # more than a pipe holds, so the parent is listening by then
        f"os.kill({os.getpid()}, 2)\ntime.sleep(60)\nprint('finished', file=log)"
    )
    monkeypatch.setattr(compiler, "_QUICK", 0)
    with monkeypatch.context() as patch:
        patch.setattr(assembler, "__file__", str(slow))
        with pytest.raises(KeyboardInterrupt):
            in_threads(predicted_anew, [1, 2], threads)
        with compiler._lock:  # a worker holds it until it has noticed
            (child,) = log.read_text().split()
    with pytest.raises(ProcessLookupError):
        os.kill(int(child), 0)
    apart = predicted_anew()
    monkeypatch.setattr(compiler, "_QUICK", np.inf)
    assert_allclose(predicted_anew(factor=2), 2 * np.array(apart))


def test_a_compiling_process_that_fails_says_why(compilations, monkeypatch):
    monkeypatch.setattr(compiler, "_QUICK", 0)
    monkeypatch.setattr(assembler, "__file__", "absent.py")
    with pytest.raises(RuntimeError, match="status 2.*absent.py"):
        predicted_anew()


def test_a_large_model_gets_short_blocks_and_the_same_values(compilations):
    model = model_of(sum(np.exp(-k * CP / 100) for k in range(1, 150)))
    assert_allclose(
        model.predict(DATA).PRED, [sum(np.exp(-np.arange(1, 150) * cp / 100)) for cp in predicted_anew()]
    )
    functions = write_kernel(compilations[0]).module.functions
    lengths = sorted(len(block.instructions) for function in functions for block in function.blocks)
    assert sum(lengths) > 3 * lanes._LONG_BLOCK and lengths[-1] < 1.1 * lanes._LONG_BLOCK


@on_x86
def test_processes_and_cpus_share_a_cold_cache(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_CPU")}
    environment["NLMEIS_CACHE_DIR"] = str(tmp_path)
    running = [
        subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, env=environment | cpu)
        for cpu in ({}, {}, {"NUMBA_CPU_NAME": "generic"})
    ]
    first, second, generic = (json.loads(process.communicate()[0]) for process in running)
    assert first == second
    assert_allclose(generic, first, rtol=1e-10)
    assert [path.suffix for path in tmp_path.iterdir() if path.suffix != ".numba"] == [".kernel"] * 2


def test_data_that_switch_a_state_off_get_their_own_code(compilations):
    (x,) = nl.states("x")
    model = model_of(x, odes={x: 0})
    assert model.predict(DATA).PRED.tolist() == [100, 100]
    assert model.predict(DATA.assign(CMT=[1, -1, 1])).PRED.tolist() == [100, 0]
