import numpy as np
import pytest

from spoolwatch.detectors.silence.detector import SilenceDetector
from spoolwatch.events import Message, Messages, Traffic
from spoolwatch.store.namespaces import scratch_namespace
from spoolwatch.traffic_events import Attempt
from tests.detectors.support import DAY, HOUR, MONDAY, WEEK, through_clock

NOON = MONDAY + 4 * WEEK + 12 * HOUR


def round_the_clock(random, per_hour, start, end):
    return np.sort(random.uniform(start, end, round(per_hour * (end - start) / HOUR)))


def office(random, per_hour, start=MONDAY, end=NOON):
    """Mail comes from 08:00 to 18:00 on weekdays."""
    times = round_the_clock(random, per_hour, start, end)
    return times[((times - MONDAY) // DAY % 7 < 5) & (abs(times % DAY / HOUR - 13) < 5)]


def logged(times):
    return Traffic(len(times), None, [Attempt(time, 0.0, "sent", True, 1) for time in np.array(times, float).tolist()])


def delivered(times, history):
    return Messages([Message(time, "place", "ann", True, None) for time in times.tolist()], history=history)


def new_detector():
    return SilenceDetector(scratch_namespace())


@pytest.mark.holds(0.98, trials=6)
@pytest.mark.parametrize(("per_hour", "hours"), [(10, 5), (60, 1), (1000, 0.25)])
def test_it_fires_with_no_input_and_ends_with_mail(random, per_hour, hours):
    detector = new_detector()
    times = office(random, per_hour)
    assert detector.detect(logged(times)).findings == []
    findings = detector.tick(NOON + hours * HOUR)
    assert findings
    missing = per_hour * (findings[0].time - times[-1]) / HOUR
    assert findings[0].evidence["expected"] == pytest.approx(missing, rel=0.4)
    assert detector.detect(logged([NOON + hours * HOUR + 1])).findings[-1].ends


@pytest.mark.holds(0.99)
def test_nights_and_weekends_are_no_silence(random):
    detector = new_detector()
    assert detector.detect(logged(office(random, 60, end=NOON - 2 * DAY))).findings == []
    assert detector.tick(NOON - 5 * HOUR) == []


@pytest.mark.holds(0.95, trials=6)
@pytest.mark.parametrize(("per_hour", "hours"), [(4, 12), (12, 3), (60, 1)])
@pytest.mark.parametrize("hour_of_day", [0, 3, 12])
def test_mail_that_never_rests_is_missed_as_soon_by_night(random, per_hour, hours, hour_of_day):
    stop = MONDAY + 4 * WEEK + hour_of_day * HOUR
    detector = new_detector()
    assert detector.detect(logged(round_the_clock(random, per_hour, MONDAY, stop))).findings == []
    assert detector.tick(stop + hours * HOUR)


@pytest.mark.holds(0.88)
@pytest.mark.parametrize("per_hour", [3, 12])
def test_a_holiday_with_only_the_mail_of_a_night_is_no_silence(random, per_hour):
    people = office(random, 60, end=MONDAY + 4 * WEEK)
    machines = round_the_clock(random, per_hour, MONDAY, NOON + DAY)
    assert new_detector().detect(logged(np.sort(np.append(people, machines)))).findings == []


@pytest.mark.holds(0.99)
def test_a_day_without_mail_is_no_silence_on_a_sparse_server(random):
    detector = new_detector()
    assert detector.detect(logged(office(random, 0.3))).findings == []
    assert detector.tick(NOON + DAY) == []


def test_a_server_that_is_never_quiet_is_watched_from_its_second_day():
    detector = new_detector()
    detector.detect(logged(np.arange(NOON - 30 * HOUR, NOON, 30)))
    assert detector.tick(NOON + HOUR)


def test_how_often_time_is_looked_at_changes_nothing(random, namespace):
    batch = logged(office(random, 60))
    once = new_detector()
    once.detect(batch)
    often = SilenceDetector(namespace)
    often.detect(batch)
    findings = []
    for now in np.arange(NOON, NOON + 5 * HOUR + 1, 100):
        often.save()
        often = SilenceDetector(namespace)
        findings += often.tick(now)
    assert findings == once.tick(NOON + 5 * HOUR) != []


@pytest.mark.holds(0.99)
@pytest.mark.parametrize(("accepted_kind", "is_told_again"), [("silence", False), ("flood", True)])
def test_accepted_hours_expect_nothing(random, accepted_kind, is_told_again):
    detector = new_detector()
    detector.detect(logged(office(random, 60)))
    assert detector.tick(NOON + 7 * HOUR)
    detector.accept(accepted_kind, None)
    findings = detector.detect(logged(office(random, 60, NOON + 7 * HOUR, NOON + WEEK))).findings
    findings += detector.tick(NOON + WEEK + 7 * HOUR)
    assert any(finding.time > NOON + WEEK for finding in findings) == is_told_again
    assert is_told_again or not findings


@pytest.mark.holds(0.99)
def test_a_clock_that_was_years_ahead_for_a_while_recovers(random):
    detector = new_detector()
    times = office(random, 60)
    times[-900:-800] += 3000 * DAY
    through_clock(detector, [logged(times)], now=NOON)
    findings = detector.tick(NOON + 2 * HOUR)
    assert findings
    assert NOON < findings[0].time < NOON + 2 * HOUR


@pytest.mark.holds(0.99)
def test_stored_mail_read_amid_new_mail_teaches_the_seasonality(random):
    times = office(random, 30)
    detector = new_detector()
    for part, history in [(times[:500], True), (times[-9:-5], False), (times[500:-9], True), (times[-5:], False)]:
        assert detector.detect(delivered(part, history)).findings == []
    assert [finding.kind for finding in detector.tick(NOON + 3 * HOUR)][:1] == ["silence"]
