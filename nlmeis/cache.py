"""Machine code on disk. A cache that is missing, damaged or read-only only costs time."""

import inspect
import os
import pickle
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import current_thread, main_thread
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from platformdirs import user_cache_dir


def folder() -> Path:
    return Path(os.environ.get("NLMEIS_CACHE_DIR") or user_cache_dir("nlmeis"))


def read(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == _seal(path, stored[32:]):
            return stored[32:]
    return None


def write(path: Path, content: bytes) -> bytes:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as temporary:
            draft = Path(temporary, path.name)
            draft.write_bytes(_seal(path, content) + content)
            draft.replace(path)
    return content


def _seal(path: Path, content: bytes) -> bytes:
    return sha256(path.name.encode() + content).digest()


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` without the GIL, cached here.

    Numba's `cache=True` runs a damaged file or raises on it, and fails at import if no folder is writable.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = numba.njit(nogil=True, **options)(function)
        dispatcher._cache = _Overloads(function)
        dispatcher.compile = partial(_off_the_main_thread, dispatcher.compile)
        return dispatcher

    return decorate


def _off_the_main_thread(compile: Callable[[Any], Any], signature: Any) -> Any:
    """LLVM calls back into numba, where Ctrl-C would be swallowed and leave the function half built."""
    if current_thread() is not main_thread():
        return compile(signature)
    with ThreadPoolExecutor(1) as aside:
        return aside.submit(compile, signature).result()


class _Overloads(NullCache):
    """One file for each signature, named by everything that its machine code depends on."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.source = function, Path(inspect.getfile(function)).read_bytes()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        content = read(self._path(sig, target_context.codegen()))
        return content and CompileResult._rebuild(target_context, *pickle.loads(content))

    def save_overload(self, sig: Any, cres: Any) -> None:
        write(self._path(sig, cres.codegen), dumps(cres._reduce()))

    def _path(self, signature: Any, codegen: Any) -> Path:
        # Numba freezes global numbers, and some are imported from other files.
        numbers = {name: x for name, x in self.function.__globals__.items() if isinstance(x, int | float)}
        toolchain = sys.version, numba.__version__, codegen.magic_tuple()
        key = repr((self.source, self.function.__qualname__, numbers, signature, toolchain))
        chosen = numba.config.CACHE_DIR  # type: ignore[attr-defined]
        return Path(chosen or folder()) / f"{sha256(key.encode()).hexdigest()}.numba"
