import importlib
import os
import pkgutil
import subprocess
import sys
from typing import Annotated

import numpy as np
import pytest
from numpy.lib.recfunctions import repack_fields

import spoolwatch
from spoolwatch.kernels import kernel
from spoolwatch.kernels.cache import source_digest
from spoolwatch.kernels.records import Array, Floats, Record, record_class

_CALL = """
from numba.core import event
from tests.test_kernels import doubled
with event.install_recorder("numba:run_pass") as passes:
    print(doubled(21), bool(passes.buffer))
"""


class Inner(Record):
    mean: float
    size: int


class Outer(Record):
    is_open: bool
    one: Inner
    many: Annotated[Array[Inner], 3]
    grid: Annotated[Floats, 2, 2]


@kernel
def added(one, other):
    return one + other


@kernel
def doubled(value):
    return added(value, value)


@kernel
def fill(outer):
    outer.is_open = True
    outer.one.mean = 1.5
    outer.many[2].size += 4
    outer.grid[1, 0] = added(outer.one.mean, 1.0)


@kernel
def mean_of(record):
    return record.mean


def call_in_a_new_process(cache, before=""):
    """Whether it said that it compiled, and whether it ran the compiler itself."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", before + _CALL], env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("42 "), done.stderr
    return "compiling" in done.stderr, "True" in done.stdout


def test_a_child_compiles_once_and_again_after_any_damage(tmp_path):
    assert call_in_a_new_process(tmp_path) == (True, False)
    assert call_in_a_new_process(tmp_path) == (False, False)
    for suffix in ("nbc", "nbi", "checksum"):
        (file,) = tmp_path.rglob(f"*.{suffix}")
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
        assert call_in_a_new_process(tmp_path) == (True, False)
    assert call_in_a_new_process(tmp_path) == (False, False)


_ONLY_TMP_IS_WRITABLE = """
import tempfile
real = tempfile.TemporaryFile
tempfile.TemporaryFile = lambda dir: real(dir=dir) if "spoolwatch-kernels" in dir else open("/", "w")
"""


@pytest.mark.parametrize(
    ("obstacle", "compiles_itself"),
    [(_ONLY_TMP_IS_WRITABLE, False), ("import sys; sys.executable = '/bin/false'", True)],
    ids=["no writable cache", "no child"],
)
def test_it_still_compiles(tmp_path, obstacle, compiles_itself):
    assert call_in_a_new_process(tmp_path, obstacle) == (True, compiles_itself)


def test_an_edit_to_an_imported_file_renames_the_cache_entry(tmp_path, monkeypatch):
    def digest_with(constant):
        package = tmp_path / constant / "spoolwatch"
        (package / "deep").mkdir(parents=True)
        (package / "top.py").write_text("from spoolwatch.deep import (\n    middle,\n)\n")
        (package / "deep" / "middle.py").write_text("from spoolwatch.bottom import LIMIT\n")
        (package / "bottom.py").write_text(f"LIMIT = {constant[0]}\n")
        (package / "unrelated.py").write_text(f"# {constant}\n")
        monkeypatch.setattr("spoolwatch.kernels.cache._SOURCE_ROOT", package.parent)
        return source_digest(package / "top.py")

    assert digest_with("1") == digest_with("1 again") != digest_with("2")


def test_each_type_of_argument_gets_its_own_code():
    assert [doubled(2), doubled(0.25), doubled(3)] == [4, 0.5, 6]
    padded = record_class("Padded", {"padding": float, "mean": float}).fresh()
    inner = Inner.fresh()
    padded.mean = 7.0
    inner.mean = 9.0
    assert [mean_of(padded), mean_of(inner), mean_of(padded)] == [7.0, 9.0, 7.0]


@pytest.mark.parametrize("function", [fill, fill.__wrapped__], ids=["compiled", "as Python"])
def test_a_record_is_changed_in_place(function):
    table = Outer.zeros(2)
    function(table[1])
    assert table[0].tobytes() == bytes(Outer.DTYPE.itemsize)
    assert table["is_open"].tolist() == [False, True]
    assert table[1].one.mean == 1.5
    assert table["many"]["size"][1].tolist() == [0, 0, 4]
    assert np.array_equal(table[1].grid, [[0, 0], [2.5, 0]])


def test_no_constant_record_has_padding():
    """numba fills a constant's padding with stray bytes, which a copy of it would carry into the stored state."""
    names = [found.name for found in pkgutil.walk_packages(spoolwatch.__path__, "spoolwatch.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    padding = {
        f"{module.__name__}.{name}": value.itemsize - repack_fields(value.dtype, recurse=True).itemsize
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, np.ndarray) and value.dtype.names and value.size
    }
    assert padding
    assert [name for name, size in padding.items() if size] == []
