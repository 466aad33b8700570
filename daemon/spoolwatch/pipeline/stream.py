"""The detecting half of a stream: observations in; verdicts counted and kept, and findings handed on to incidents."""

from collections.abc import Callable, Iterable

import numpy as np

from spoolwatch.detectors.arrivals import last_attempt
from spoolwatch.detectors.base import Detector
from spoolwatch.detectors.clock import TOLERANCE, Rewind, StreamClock
from spoolwatch.detectors.incidents import Incidents
from spoolwatch.events import Finding, Floats, Messages, Observations, Records, Rejections, Traffic, Verdicts
from spoolwatch.history.recorder import Recorder
from spoolwatch.pipeline.coverage import Doubt
from spoolwatch.pipeline.feed import Feed
from spoolwatch.pipeline.gathering import Gatherer
from spoolwatch.pipeline.time_warnings import TimeWarnings
from spoolwatch.registry import ALERT_KINDS
from spoolwatch.store import activity
from spoolwatch.store.database import Database

Listener = Callable[[Observations, Verdicts, dict[int, str]], None]
"""Hears each batch, its verdicts, and the ids of the incidents that single items opened, by item."""

# An item's time is a little before the moment that it can be read, so time is let pass only up to this long ago.
SETTLING = 5.0


def _trace(times: Floats, scores: Floats) -> Iterable[activity.TracePoint]:
    steps = np.floor(times / activity.TRACE_STEP)
    firsts = np.flatnonzero(np.diff(steps, prepend=np.nan))
    starts = steps[firsts] * activity.TRACE_STEP
    counts = np.diff(firsts, append=len(steps))
    totals = np.add.reduceat(scores, firsts)
    highest = np.maximum.reduceat(scores, firsts)
    return map(activity.TracePoint, starts.tolist(), counts.tolist(), totals.tolist(), highest.tolist())


class Stream:
    """One source's feed, clock and detectors."""

    def __init__(
        self,
        database: Database,
        feed: Feed,
        clock: StreamClock,
        detector: Detector,
        incidents: Incidents,
        history: Recorder,
    ) -> None:
        self.name = feed.name
        self.feed = feed
        self.clock = clock
        self.detector = detector
        self._database = database
        self._incidents = incidents
        self._history = history
        self._blind = incidents.open_keys(self.name, "blind")
        self._warnings = TimeWarnings(self.name, feed.tally.latest)
        self._doubt: Doubt | None = None
        self._gatherer = Gatherer()

    def take(self, batches: Iterable[Observations], now: float, listener: Listener | None) -> None:
        for batch in self.clock.admit(batches, now, more_is_coming=self.feed.behind):
            if isinstance(batch, Records):
                if batch.timed:
                    self._warnings.check_records(batch.times, now)
                    self._warnings.tell_of_strays(batch.strays)
                for gathered in self._gatherer.add(batch, self.detector.lane_of(batch)):
                    self._detect(gathered, listener)
                continue
            self.catch_up(listener)
            if isinstance(batch, Rewind):
                self._rewind(batch.time)
            else:
                self._detect(batch, listener)
                if isinstance(batch, Traffic):  # after the detectors, which name the account of a refusal
                    self._history.add(f"{self.name} {batch.origin or self.feed.tally.path}", batch, now)
        self._warnings.tell_of_strays(self.clock.strays)
        self.clock.strays = 0
        if not self.feed.behind:
            self.catch_up(listener)

    def catch_up(self, listener: Listener | None) -> None:
        """Scores the records that were held back for more to come. It is due before all else that the stream does."""
        for gathered in self._gatherer.release():
            self._detect(gathered, listener)

    def follow_wall_clock(self, now: float, listener: Listener | None) -> None:
        if rewind := self.clock.follow_wall_clock(now):
            self.catch_up(listener)
            self._rewind(rewind.time)

    def tick(self, is_blind: bool) -> None:
        """Lets time pass, unless input that is waiting or cannot be read might still fill it."""
        if not self.feed.behind:
            self._pass_time(self.feed.complete_until - SETTLING, is_blind)

    def end(self, now: float) -> None:
        """Finished input has been read: time passes up to its last line, which may follow a long gap."""
        latest = self.feed.tally.latest
        if latest is not None:
            believed = self.clock.time or latest
            self._pass_time(latest if believed <= latest <= now + TOLERANCE else believed, is_blind=False)

    def weigh(self, doubt: Doubt | None, now: float) -> None:
        """Takes a log for stopped when a spool shows that it has, or that its silence is not the mail's."""
        self._doubt = doubt
        is_told = None in self._blind or bool(self._incidents.open_keys(self.name, "silence"))
        if doubt and (doubt.is_conclusive or is_told):
            self._stop(doubt, now)
        elif self.feed.stopped:
            self.feed.set_stopped("")

    def check_sight(self, now: float) -> None:
        tally = self.feed.tally
        problems: dict[str | None, str] = dict(tally.lost.items())
        if tally.problem:
            problems = {None: f"Source {self.name} is blind: {tally.problem}"} | problems
        if not problems and not self._blind:
            return
        evidence = {"path": tally.path} if tally.path else {}
        for key, summary in problems.items():
            is_new = key not in self._blind
            if is_new or tally.checked == now:
                self._report_sight(Finding(now, "blind", key, summary, "critical", dict(evidence), count=int(is_new)))
        for key in self._blind:
            if key not in problems and not self.feed.behind:
                self._report_sight(Finding(now, "blind", key, evidence={"ended": "it is read again"}, ends=True))
        self._blind = self._incidents.open_keys(self.name, "blind")

    def save(self) -> None:
        self.feed.save()
        self.clock.save()
        self.detector.save()

    def _stop(self, doubt: Doubt, now: float) -> None:
        self.feed.set_stopped(doubt.reason)
        self.detector.skip(now)
        ended = {"ended": "mail is arriving: it is the log that has stopped"}
        for key in self._incidents.open_keys(self.name, "silence"):
            self._report_sight(Finding(now, "silence", key, evidence=ended, ends=True))

    def _report_sight(self, finding: Finding) -> None:
        self._incidents.report(self.name, finding, lets_time_pass=False)

    def _pass_time(self, until: float, is_blind: bool) -> None:
        if not is_blind:
            findings = self.detector.tick(until)
            if self._doubt and any(finding.kind == "silence" for finding in findings):
                self._stop(self._doubt, until)
                self.check_sight(until)
                findings = [finding for finding in findings if finding.ends]
            for finding in findings:
                self._incidents.report(self.name, finding)
        self._incidents.expire(self.name, until)

    def _rewind(self, now: float) -> None:
        self.detector.rewind(now)
        self._incidents.rewind(self.name, now)

    def _detect(self, batch: Observations, listener: Listener | None) -> None:
        if isinstance(batch, Rejections):
            verdicts = Verdicts(self.detector.reject(batch))
        else:
            verdicts = self.detector.detect(batch)
        opened: dict[int, str] = {}
        for finding in verdicts.findings:
            # History opens nothing, but an import in the midst of live mail may carry the end of an incident.
            if finding.ends or not batch.history:
                lets_time_pass = not isinstance(batch, Records | Rejections)
                incident = self._incidents.report(self.name, finding, lets_time_pass=lets_time_pass)
                if incident and ALERT_KINDS[finding.kind].is_about_one_item:
                    opened.setdefault(finding.item, incident)
        if isinstance(batch, Traffic) and (attempt := last_attempt(batch)):
            self.feed.tally.last_delivery = attempt.time
        self._keep(batch, verdicts)
        if listener:
            listener(batch, verdicts, opened)

    def _keep(self, batch: Observations, verdicts: Verdicts) -> None:
        scores = verdicts.anomaly_score
        flagged = verdicts.flagged
        if scores is None or flagged is None or not len(scores):
            return
        times = batch.times if isinstance(batch, Records) else verdicts.times
        if isinstance(batch, Messages):
            assert verdicts.spam_score is not None and verdicts.spam is not None
            rows = map(
                activity.ScoredMessage,
                batch.messages,
                verdicts.spam_score.tolist(),
                verdicts.spam.tolist(),
                scores.tolist(),
            )
            kept = (row for row in rows if row.message.delivery and row.message.unread != "old")
            activity.add_message_verdicts(self._database, self.name, kept)
            delivered = np.array([message.delivery for message in batch.messages])
            times = np.array([message.time for message in batch.messages])[delivered]
            scores = scores[delivered]
            flagged = flagged[delivered]
        self.feed.tally.flagged += int(np.count_nonzero(flagged))
        if times is not None and len(times):
            activity.add_trace(self._database, self.name, _trace(times, scores))
