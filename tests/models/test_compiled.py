import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoolwatch.models.compiled import leaf

_COUNT = """
import sys
from spoolwatch.features.mail_mime import occurrences
print(occurrences(b"abcabc", b"abc"), "numba.np.arraymath" in sys.modules)
"""


def count_in_a_new_process(cache, before=""):
    """Whether it said that it compiled, and whether it imported the compiler itself."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    done = subprocess.run([sys.executable, "-c", before + _COUNT], env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("2 "), done.stderr
    return "compiling" in done.stderr, "True" in done.stdout


def test_a_child_compiles_once_and_again_after_damage(tmp_path):
    assert count_in_a_new_process(tmp_path) == (True, False)
    assert count_in_a_new_process(tmp_path) == (False, False)
    for suffix in ("nbc", "nbi"):
        (file,) = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(file.read_bytes()[:40])
        assert count_in_a_new_process(tmp_path) == (True, False)
    assert count_in_a_new_process(tmp_path) == (False, False)


@pytest.mark.parametrize(
    ("obstacle", "compiles_itself"),
    [
        ("import tempfile; tempfile.TemporaryFile = lambda **_: open('/', 'w')", False),
        ("import sys; sys.executable = '/bin/false'", True),
    ],
    ids=["no writable cache", "no child"],
)
def test_it_still_compiles(tmp_path, obstacle, compiles_itself):
    assert count_in_a_new_process(tmp_path, obstacle) == (True, compiles_itself)


@leaf
def _copy_slices(values, start, stop, out):
    length = 0
    for part in (values[start:stop], values[start:], values[:stop]):
        for value in part:
            out[length] = value
            length += 1
    return length


@given(st.integers(0, 5), st.integers(-8, 8), st.integers(-8, 8))
def test_slices_in_a_kernel_are_numpys(size, start, stop):
    values, out = np.arange(float(size)), np.empty(15)
    length = _copy_slices(values, start, stop, out)
    assert out[:length].tolist() == [*values[start:stop], *values[start:], *values[:stop]]
