"""The one way to declare a numba kernel.

numba's own cache looks only at a kernel's file, so it serves stale code after an edit to a kernel that is called from
another file. The locators here stamp a kernel with every kernel module that its file imports.
"""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, overload

import numba
from numba.core import caching

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from spoolwatch\.([\w.]+) import", re.MULTILINE)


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


_LOCATORS = ",".join(f"{__name__}.{locator.__name__}" for locator in (_Chosen, _BesideCode, _InHome))


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Function | None = None, /, **options: Any) -> Any:
    """Compiles without the GIL and with NumPy's arithmetic errors; `options` go to `numba.njit`."""
    if function is None:
        return functools.partial(kernel, **options)
    compile_ = functools.partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    others, numba.config.CACHE_LOCATOR_CLASSES = numba.config.CACHE_LOCATOR_CLASSES, _LOCATORS
    try:
        dispatcher = compile_(cache=True)
    except RuntimeError:  # no folder is writable, so every start compiles
        dispatcher = compile_()
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = others
    if not numba.config.DISABLE_JIT:
        # Else a kernel is compiled again for each constant that another one passes to it.
        template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda args, named: template(tuple(map(numba.types.unliteral, args)), named)
    return dispatcher


def leaf(function: Function) -> Function:
    """A kernel that allocates nothing: without reference counts its slices are free. Tests for NaN still work."""
    return kernel(_nrt=False, fastmath={"contract", "reassoc", "arcp"})(function)
