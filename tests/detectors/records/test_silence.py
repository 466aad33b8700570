import pytest

from tests.chance import only
from tests.detectors.records.support import START, Watch, comparable, minute_of, warnings
from tests.detectors.support import DAY, HOUR, MINUTE

HEADER = "time,host,cpu"


def reports(minutes, hosts="abc", value=lambda minute, host: 5, skew=lambda host: 0):
    """A value of None is no report."""
    rows = ((START + 60 * minute + skew(host), host, value(minute, host)) for minute in minutes for host in hosts)
    return [f"{time},{host},{cell}" for time, host, cell in rows if cell is not None]


def without_b(first, last, cell=None):
    return lambda minute, host: cell if host == "b" and first <= minute < last else 5


def test_a_key_that_stops_is_told_once_and_so_is_its_return(random):
    lines = [HEADER, *reports(range(400), value=without_b(200, 300))]
    stopped, ended = findings = Watch(key="host").read(lines)
    assert (stopped.kind, stopped.key, minute_of(stopped)) == ("silence", "b", 210)
    assert stopped.summary.startswith("No record from b for 11 minutes, since 2026-01-05 03:19;")
    assert (ended.ends, minute_of(ended)) == (True, 300)
    assert comparable(Watch(key="host").read_in_pieces(lines, random)) == comparable(findings)


@pytest.mark.parametrize(("interval", "round_lasts"), [(300, 200), (300, 2), (3600, 50)])
def test_a_key_is_missed_in_time_where_all_report_in_rounds(interval, round_lasts):
    rows = ((turn, host) for turn in range(60) for host in range(50) if host != 1 or turn < 40)
    lines = [f"{START + turn * interval + host * round_lasts / 50},h{host},5" for turn, host in rows]
    told = only(each for each in Watch(key="host").read([HEADER, *lines]) if each.key)
    assert told.key == "h1"
    assert 49 <= (told.time - START) / interval <= 50.1


def test_a_key_that_reports_only_errors_is_told_with_the_reason():
    told = only(Watch(key="host").read([HEADER, *reports(range(300), value=without_b(200, 300, "timeout"))]))
    assert told.key == "b"
    assert "No usable record from b" in told.summary
    assert "'timeout' is none" in told.summary


def test_a_series_that_reports_only_errors_is_told():
    told = only(Watch().read([HEADER, *reports(range(300), "b", without_b(200, 300, "timeout"))]))
    assert (told.key, minute_of(told)) == (None, 209)
    assert "'timeout' is none" in told.summary


def test_a_gap_in_all_keys_is_one_incident():
    stopped, ended = Watch(key="host").read([HEADER, *reports([*range(200), *range(500, 600)])])
    assert (stopped.key, minute_of(stopped), ended.key, minute_of(ended)) == (None, 209, None, 500)


@pytest.mark.parametrize("skew", [-2 * HOUR, 2 * HOUR, -400 * DAY, 400 * DAY])
def test_a_key_with_a_clock_of_its_own_is_not_silent_and_hides_no_other(skew):
    lines = [HEADER, *reports(range(300), value=without_b(200, 300), skew=lambda host: skew * (host == "c"))]
    assert [each.key for each in Watch(key="host").read(lines, now=START + 500 * DAY)] == ["b"]


def test_keys_that_come_in_blocks_or_in_files_of_their_own_are_not_silent():
    in_blocks = Watch(key="host")
    in_files = Watch(key="host")
    findings = in_blocks.read([HEADER])
    for host in "abc":
        findings += in_files.read([HEADER], file=host)
    for first in range(0, 1200, 200):
        for host in "abc":
            findings += in_blocks.read(reports(range(first, first + 200), host))
            now = START + 60 * (first + 200) if host == "c" else None
            findings += in_files.read(reports(range(first, first + 200), host), file=host, now=now)
    assert findings == []


def test_in_a_file_sorted_by_key_one_that_ends_early_is_told_at_its_time():
    lines = [HEADER, *reports(range(300), "a"), *reports(range(200), "b"), *reports(range(300), "c")]
    told = only(Watch(key="host").read(lines, now=START + 299 * 60))
    assert (told.key, minute_of(told)) == ("b", pytest.approx(209))


def test_a_nightly_pause_is_told_twice_and_is_then_usual():
    lines = reports(
        range(0, 7 * 1440, 10), value=lambda minute, host: None if host == "b" and minute % 1440 > 900 else 5
    )
    assert len(warnings(Watch(key="host").read([HEADER, *lines]))) == 2


def test_keys_that_come_at_random_or_only_a_few_times_are_not_missed(random):
    times = START + random.exponential(20, 20_000).cumsum()
    hosts = [f"user{random.integers(30)}" if at % 4 else f"job{at // 40}" for at in range(len(times))]
    lines = [HEADER, *(f"{time:.0f},{host},5" for time, host in zip(times, hosts, strict=True))]
    assert Watch(key="host").read(lines, now=float(times[-1])) == []


def test_a_key_that_stays_away_is_no_longer_expected():
    lines = [HEADER, *reports(range(0, 6 * 1440, 10), value=without_b(1000, 10**6))]
    _, ended = Watch(key="host").read(lines)
    assert "no longer expected" in ended.evidence["ended"]


def test_an_accepted_silence_is_not_told_again():
    watch = Watch(key="host")
    assert watch.read([HEADER, *reports(range(300), value=without_b(200, 900))])
    watch.detector.accept("silence", "b")
    assert watch.read(reports(range(300, 900), "ac"), now=START + 900 * 60) == []


@pytest.mark.parametrize(("minutes_a_write", "told_after"), [(1, 11 * MINUTE), (60, 3 * HOUR + MINUTE)])
def test_a_watched_file_that_stops_is_told_by_how_it_was_written(minutes_a_write, told_after):
    """Its records are dated long ago, so only the wall clock can tell."""
    watch = Watch(key="host")
    now = START + 100 * DAY
    findings = watch.read([HEADER, *reports(range(100))], now=now, history=True)
    for first in range(100, 100 + 5 * minutes_a_write, minutes_a_write):
        now += 60 * minutes_a_write
        findings += watch.detector.tick(now - 1)
        findings += watch.read(reports(range(first, first + minutes_a_write)), now=now)
    assert findings + watch.detector.tick(now + told_after - 2 * MINUTE) == []
    assert only(watch.detector.tick(now + told_after)).key is None
    assert watch.detector.tick(now + 2 * told_after) == []
    assert only(watch.read(reports([first + minutes_a_write]))).ends


@pytest.mark.parametrize(("own_keys", "told"), [("abc", ["b"]), ("ac", [])])
def test_a_worker_waits_for_other_partitions_and_tells_only_of_its_own_keys(own_keys, told):
    watch = Watch(key="host", is_own_key=own_keys.__contains__)
    findings = watch.read([HEADER, *reports(range(100))], origin="far")
    findings += watch.read(reports(range(100, 200), "a"), origin="far", now=START)
    findings += watch.read(reports(range(100, 200), "c"), origin="far")
    assert findings == []
    assert [each.key for each in watch.detector.tick(START + 60) + watch.detector.tick(START + 120)] == told


def with_fields(minutes, ms, state=lambda minute: "up"):
    return ["time,cpu,ms,state", *(f"{START + 60 * minute},5,{ms(minute)},{state(minute)}" for minute in minutes)]


def test_fields_that_stop_are_one_incident_until_all_are_back(random):
    lines = with_fields(range(400), lambda at: "" if 200 <= at < 300 else 7, lambda at: "" if 200 <= at < 350 else "up")
    findings = Watch().read(lines)
    told = only(warnings(findings))
    assert (minute_of(told), told.evidence["silent_fields"]) == (220, ["ms", "state"])
    assert minute_of(only(each for each in findings if each.ends)) == 350
    assert comparable(Watch().read_in_pieces(lines, random)) == comparable(findings)


def test_a_field_that_comes_seldom_or_now_and_then_is_not_missed(random):
    lines = with_fields(range(5000), lambda at: "" if at % 60 else 7, lambda at: "up" * (random.random() < 0.1))
    assert Watch().read(lines) == []


def test_a_field_that_is_newly_ignored_is_not_missed():
    watch = Watch()
    header, *lines = with_fields(range(400), lambda at: 7)
    watch.read([header, *lines[:200]])
    watch.settings = Watch(ignore=("MS",)).settings
    watch.restart()
    assert watch.read(lines[200:]) == []
