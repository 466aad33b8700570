"""The kernel that matches patterns, whose oracle is `re`."""

import re

import numpy as np
import pytest

from spoolwatch.features.logs.shortcut.patterns import Span, compiled, matches

_FIELDS = ("x", "y")


@pytest.mark.parametrize(
    "pattern",
    [
        r"a(?P<x>[ab]*+)(?>:(?P<y>\d{1,2}+):|)",
        r"(?>(?P<x>a)b|)(?>b\d|)(?P<y>.{0,3}+)$",
        r"(?>.*?:a)(?P<x>\w{2}(?>(?P<y>:)|))",
        r"[^:]++[:]?+(?P<x>.*+)",
    ],
)
def test_it_finds_what_re_finds(random, pattern):
    program, (_, entry) = compiled(["other", pattern], _FIELDS)
    matched = 0
    for _ in range(2000):
        text = "".join(random.choice(list("aab:1"), random.integers(8))).encode()
        spans = Span.zeros(len(_FIELDS))
        expected = re.match(pattern.encode(), text)
        assert matches(program, entry, np.frombuffer(text, np.uint8), 0, len(text), spans) == bool(expected)
        groups = expected.groupdict(b"") if expected else {}
        assert [text[start:end] for start, end in spans.tolist()] == [groups.get(name, b"") for name in _FIELDS]
        matched += bool(expected)
    assert matched > 50


@pytest.mark.parametrize("pattern", ["a*", "a|b", r"\d+", "(?:a)", "(?>a(?>b|)|)"])
def test_what_it_cannot_match_is_refused(pattern):
    with pytest.raises(ValueError, match=r"cannot match|must not nest"):
        compiled([pattern], _FIELDS)
