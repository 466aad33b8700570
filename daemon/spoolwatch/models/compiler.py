"""Builds the machine code of kernels that the cache lacks.

LLVM never gives back the memory that it compiles in, so each thread has a child process do that, which ends when it has
been idle for a moment. Where the child fails, the kernel is built in this process, and any error is raised from there.
"""

import atexit
import functools
import gc
import importlib
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from llvmlite.binding import newpassmanagers as passes
from numba.core import codegen, compiler, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from spoolwatch.models import slices  # noqa: F401

_IDLE_SECONDS = 3.0


class _Unoptimised(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Only ever linked into a caller, which optimises the whole once and turns it into machine code."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None: ...

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _CalleeCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.flags.no_compile = True
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class Callee(CPUDispatcher):  # type: ignore[misc]
    """A kernel as other kernels call it: it needs no wrapper for Python and no machine code of its own."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        unwrapped = options | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=unwrapped, pipeline_class=_CalleeCompiler)

    def get_call_template(self, args: Any, named: Any) -> Any:
        # Else it is compiled again for each constant that is passed to it.
        return super().get_call_template(tuple(map(numba.types.unliteral, args)), named)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result._replace(entry_point=result.fndesc)
        self.targetctx.insert_user_function(result.fndesc, result.fndesc, [result.library])


def _built(kernel: Any, types: tuple[Any, ...]) -> bytes:
    entry = CPUDispatcher(kernel.py_func, targetoptions=kernel.targetoptions | {"no_cfunc_wrapper": True})
    with global_compiler_lock:
        entry.compile(types)
        return bytes(serialize.dumps(entry.overloads[types]._reduce()))


class _Child:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._idle = threading.RLock(), threading.Timer(0, self.end)
        atexit.register(self.end)

    def ask(self, request: object) -> bytes:
        with self._lock:
            self._idle.cancel()
            try:
                process = self._process = self._process or self._started()
                assert process.stdin and process.stdout
                process.stdin.write(pickle.dumps(request))
                process.stdin.flush()
                code: bytes = pickle.load(process.stdout)
            except BaseException:
                self.end()
                raise
            self._idle = threading.Timer(_IDLE_SECONDS, self.end)
            self._idle.daemon = True
            self._idle.start()
            return code

    def end(self) -> None:
        with self._lock:
            if process := self._process:
                self._process = None
                with suppress(BrokenPipeError), process:
                    process.kill()

    @staticmethod
    def _started() -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # an interrupt is the parent's to answer
        )


@functools.cache
def _announce() -> None:
    logging.getLogger(__name__).warning("compiling for this processor, which can take a minute; it is then cached")


@functools.cache
def _child(_thread: int) -> _Child:
    return _Child()


def built_apart(kernel: Any, types: tuple[Any, ...]) -> bytes:
    _announce()
    try:
        return _child(threading.get_ident()).ask((kernel.__module__, kernel.__name__, types))
    except (OSError, EOFError, pickle.UnpicklingError):
        return _built(kernel, types)


def serve() -> None:
    """The child's side. It ends with an error when its input does."""
    gc.set_threshold(100_000)
    for manager in (passes.ModulePassManager, passes.FunctionPassManager):
        manager._dispose = passes.NewPassManager._dispose  # llvmlite inherits one that frees nothing
    while True:
        module, name, types = pickle.load(sys.stdin.buffer)
        pickle.dump(_built(getattr(importlib.import_module(module), name), types), sys.stdout.buffer)
        sys.stdout.buffer.flush()
