from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoolwatch import wording


def test_controls_become_escapes_and_letters_stay():
    assert wording.inert("a\x1b[2J\x9b\u202eé日本\n") == "a\\x1b[2J\\x9b\\u202eé日本\\n"


@given(st.floats(1e9, 4e9))
def test_an_alerts_time_is_never_early(time):
    assert -1e-6 <= datetime.fromisoformat(wording.rfc3339(time)).timestamp() - time < 0.0011


@pytest.mark.parametrize(("seconds", "words"), [(1, "1 second"), (1200, "20 minutes"), (3 * 86400, "3 days")])
def test_durations(seconds, words):
    assert wording.duration(seconds) == words
