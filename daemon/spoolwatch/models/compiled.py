"""The one way to declare a numba kernel, and how its machine code is found.

A kernel that Python calls is loaded from the cache, or else built by `compiler.py` in another process. numba's own
cache looks only at a kernel's file, so it serves stale code after an edit to a kernel that is called from another file.
The locators here stamp a kernel with every kernel module that its file imports. A cache that is damaged or cannot be
written only costs time.
"""

import fcntl
import functools
import hashlib
import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, overload

import numba
from numba.core import caching, sigutils
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"\nfrom spoolwatch\.([\w.]+) import")


@functools.cache
def _stamp(path: Path) -> bytes:
    text = path.read_text(encoding="utf-8")
    if "@kernel" not in text and "@leaf" not in text:
        return b""
    imported = (_PACKAGE.joinpath(*name.split(".")).with_suffix(".py") for name in _IMPORT.findall(text))
    # Bounds checks change the machine code, and numba leaves them out of its key.
    own = f"{numba.config.BOUNDSCHECK}{text}".encode()
    return hashlib.sha256(own + b"".join(_stamp(other) for other in imported if other.exists())).digest()


class _StampedByImports:
    _py_file: str

    def get_source_stamp(self) -> bytes:
        return _stamp(Path(self._py_file))


class _Chosen(_StampedByImports, caching.UserProvidedCacheLocator): ...  # type: ignore[misc]


class _BesideCode(_StampedByImports, caching.InTreeCacheLocator): ...  # type: ignore[misc]


class _InHome(_StampedByImports, caching.UserWideCacheLocator): ...  # type: ignore[misc]


class _Places(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Chosen, _BesideCode, _InHome)


class _Cache(caching.Cache):  # type: ignore[misc]
    _impl_class = _Places


@contextmanager
def _in_turn(path: str) -> Iterator[None]:
    """Whoever finds a kernel being built waits for it, and does not build it too."""
    with ExitStack() as held:
        with suppress(OSError):
            held.callback(os.close, descriptor := os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """Loads machine code without importing numba's compiler, which takes longer than all the rest of a start."""

    def compile(self, signature: Any) -> Any:
        types = tuple(sigutils.normalize_signature(signature)[0])
        code = b"" if types in self.overloads else self._code(types)
        with global_compiler_lock:
            if types not in self.overloads:
                rtsys.initialize(self.targetctx)
                self.add_overload(CompileResult._rebuild(self.targetctx, *pickle.loads(code)))
            return self.overloads[types].entry_point

    def _code(self, types: tuple[Any, ...]) -> bytes:
        try:
            cache = _Cache(self.py_func)
        except RuntimeError:  # no folder is writable, so every start compiles
            return self._built(types)
        key, file = cache._index_key(types, self.targetctx.codegen()), cache._cache_file
        with _in_turn(f"{file._index_path}.lock"):
            try:
                code = file.load(key)
            except (OSError, EOFError, pickle.UnpicklingError):
                code = None
                with suppress(OSError):
                    file.flush()
            if code is None:
                code = self._built(types)
                with suppress(OSError):
                    file.save(key, code)
        return bytes(code)

    def _built(self, types: tuple[Any, ...]) -> bytes:
        from spoolwatch.models.compiler import built_apart

        return built_apart(self, types)

    @functools.cached_property
    def _callee(self) -> Any:
        from spoolwatch.models.compiler import Callee

        return Callee(self.py_func, self.targetoptions)

    @property
    def _numba_type_(self) -> Any:
        """What another kernel sees in its place."""
        return self._callee._numba_type_


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Function | None = None, /, **options: Any) -> Any:
    """Compiles without the GIL and with NumPy's arithmetic errors; `options` are those of `numba.njit`."""
    if function is None:
        return functools.partial(kernel, **options)
    if numba.config.DISABLE_JIT:
        return function
    return Kernel(function, targetoptions={"nopython": True, "nogil": True, "error_model": "numpy"} | options)


def leaf(function: Function) -> Function:
    """A kernel that allocates nothing: without reference counts its slices are free. Tests for NaN still work."""
    return kernel(_nrt=False, fastmath={"contract", "reassoc", "arcp"})(function)
