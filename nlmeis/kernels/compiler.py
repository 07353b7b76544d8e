"""From a program to machine code that can be called, with a cache in memory and one on disk."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from ..cache import folder, read, write
from . import assembler
from .kernel import ENTRY, write_kernel
from .lanes import Code, cpu
from .program import Program
from .threads import stop_if_ended

_QUICK = 450_000  # characters of LLVM text that compile in about a second, even without AVX


class Compiled(NamedTuple):
    call: Any  # (address of the arguments, address of the scratch buffer); releases the GIL
    scratch_size: int
    engine: Any  # owns the machine code


_loaded: dict[str, Compiled] = {}
_lock = Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a lock that another thread holds
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def compiled(program: Program, writer: Callable[[Any], Code] = write_kernel) -> Compiled:
    key = sha256(f"{_toolchain()} {program.fingerprint}".encode()).hexdigest()
    with _lock:
        if key not in _loaded:
            path = folder() / f"{key}.kernel"
            _loaded[key] = _load(read(path) or write(path, _compile(program, writer)))
        return _loaded[key]


@cache
def _toolchain() -> str:
    """Everything but the program that the machine code depends on."""
    here = Path(__file__).parent
    sources = [
        path.read_bytes() for part in (here, here.parent / "model") for path in sorted(part.glob("*.py"))
    ]
    return repr(
        (sha256(b"".join(sources)).hexdigest(), llvmlite.__version__, llvm.get_process_triple(), cpu())
    )


def _compile(program: Program, writer: Callable[[Any], Code]) -> bytes:
    stop_if_ended()  # this thread may have waited for one that was stopped
    code = writer(program)
    text = str(code.module)
    content = assembler.object_file(text, *cpu()) if len(text) < _QUICK else _assembled_apart(text)
    return code.scratch_size.to_bytes(8, "little") + content


def _assembled_apart(text: str) -> bytes:
    """In a process, which Ctrl-C can end.

    LLVM cannot be stopped, and a thread left in it would hold llvmlite's lock against every later fit.
    """
    with TemporaryDirectory() as temporary:
        source, target = Path(temporary, "kernel.ll"), Path(temporary, "kernel.o")
        source.write_text(text)
        command = [sys.executable, "-P", assembler.__file__, str(source), str(target), *cpu()]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, env=environment) as child:
            try:
                while child.returncode is None:
                    stop_if_ended()
                    with suppress(TimeoutExpired):
                        output = child.communicate(timeout=0.1)[0]
            finally:
                child.kill()
                child.wait()  # which Popen skips after Ctrl-C
        if child.returncode:
            raise RuntimeError(
                f"The process that compiles the model ended with status {child.returncode}. Is memory short? "
                + output.decode(errors="replace")
            )
        return target.read_bytes()


def _load(content: bytes) -> Compiled:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), assembler.machine(*cpu()), use_lmm=True)
    engine.add_object_file(llvm.ObjectFileRef.from_data(content[8:]))
    engine.finalize_object()
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(engine.get_function_address(ENTRY))
    return Compiled(call, int.from_bytes(content[:8], "little"), engine)
