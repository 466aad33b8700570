"""The `delivery` alert: a provider, a transport of this host, or every provider, fails to take mail.

Each cause of failure is watched apart, by a CUSUM test: a failure adds how much likelier it is in trouble than at the
provider's usual share, and a success takes some away. A run that comes to nothing is learned.
"""

import math
from typing import Self

from spoolwatch.detectors import lifecycle
from spoolwatch.detectors.base import Context, Detector
from spoolwatch.detectors.delivery.causes import Cause, cause_of
from spoolwatch.detectors.delivery.state import PROVIDERS, Provider, Run, tally
from spoolwatch.detectors.delivery.summaries import evidence_of, recovery_of, summary_of
from spoolwatch.events import Finding, Traffic, Verdicts
from spoolwatch.models.stats.seasonality import DAY, HOUR, MINUTE
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.stored_dict import StoredDict
from spoolwatch.traffic_events import Attempt, Retried
from spoolwatch.wording import moment

_ALL = "*"
_MOST_PROVIDERS = 16_384
_MOST_WAITING = 5000
_RECENT_RECIPIENTS = 32
_MEMORY = 5000.0  # attempts
_RUNS_A_WEEK = 3000.0  # no host has more, so the test errs on the quiet side

_SHARE_IN_TROUBLE = 0.5
_LEAST_SHARES: dict[Cause, float] = {"refused": 0.005, "unreachable": 0.005, "recipient": 0.03}
# A provider with no past borrows this many attempts from the host. One that is never reached is mostly mistyped.
_BORROWED = 20.0
_FIRST_SHARE = 0.05
_FIRST_SHARES: dict[Cause, float] = {"unreachable": 0.35, "recipient": 0.25}
# What a failure counts for, where it is no new witness.
_SAME_MESSAGE = 0.05
_SAME_RECIPIENT = 0.25
_SAME_ACCOUNT: dict[Cause, float] = {"refused": 0.6, "unreachable": 0.6, "recipient": 0.0}
# A deferral may be a moment's restart.
_LEAST_SPAN = 3 * MINUTE
_FAILURES_AT_ONCE = 10
_LEAST_PROVIDERS = 3
_FADING = 12 * HOUR
_QUIET = 3 * DAY
_SUCCESSES_TO_RECOVER = 3
_ONE_ACCOUNT = 0.7


def _weight(run: Run, cause: Cause, attempt: Attempt, is_local: bool) -> float:
    if attempt.queue_id and attempt.queue_id == run.queue_id:
        return _SAME_MESSAGE
    if attempt.recipient and attempt.recipient in run.recipients and (cause == "recipient" or not is_local):
        return 0.0 if cause == "recipient" else _SAME_RECIPIENT
    return _SAME_ACCOUNT[cause] if attempt.account in run.accounts and not is_local else 1.0


def _note_failure(run: Run, attempt: Attempt) -> None:
    run.last = attempt.time
    run.failures += 1
    run.successes_in_a_row = 0
    run.reply = attempt.reply
    run.queue_id = attempt.queue_id
    run.recipients = [*run.recipients[-_RECENT_RECIPIENTS:], attempt.recipient]
    tally(run.destinations, attempt.destination)
    tally(run.accounts, attempt.account)
    tally(run.providers, attempt.provider or attempt.destination)
    if attempt.outcome == "bounced":
        run.bounces += 1
    elif len(run.waiting) < _MOST_WAITING:
        run.waiting.setdefault(attempt.queue_id, attempt.time - attempt.delay)
    else:
        run.more_waiting += 1


class DeliveryDetector(Detector):
    """While all providers fail for one cause, none is told apart; and one that is told counts no more towards all."""

    def __init__(self, false_alerts_per_week: float, namespace: Namespace) -> None:
        self._threshold = math.log(_RUNS_A_WEEK / false_alerts_per_week)
        self._providers = StoredDict[Provider](namespace.open(PROVIDERS), Provider, _MOST_PROVIDERS)
        self._all = self._providers.entries.get(_ALL) or Provider()
        self._findings: list[Finding] = []
        self._item = -1

    @classmethod
    def create(cls, context: Context) -> Self:
        return cls(context.settings.false_alerts_per_week, context.namespace)

    def detect(self, batch: Traffic) -> Verdicts:
        self._findings = []
        places, events = batch.of(Attempt, Retried)
        providers = self._providers.entries
        touch = self._providers.touch
        everyone = self._all
        for item, event in zip(places, events, strict=True):
            provider = providers.get(event.provider) or self._add(event)
            touch(event.provider)
            if type(event) is Attempt and not event.is_retry:
                provider.attempts += 1.0
                if not provider.is_local:
                    everyone.attempts += 1.0
            if event.outcome != "sent" or provider.runs or (everyone.runs and not provider.is_local):
                self._item = item
                self._weigh(event, provider)
        if places:
            self._providers.put(_ALL, everyone)
        return Verdicts(self._findings)

    def accept(self, kind: str, key: str | None) -> None:
        provider = self._all if key is None else self._providers.entries.get(key)
        if kind == "delivery" and provider:
            for cause in [cause for cause, run in provider.runs.items() if run.is_open]:
                _adopt(provider, cause)
            self._providers.put(key or _ALL, provider)

    def save(self) -> None:
        self._providers.save()

    def _add(self, event: Attempt | Retried) -> Provider:
        provider = Provider(is_local=event.is_local)
        self._providers.put(event.provider, provider)
        return provider

    def _weigh(self, event: Attempt | Retried, provider: Provider) -> None:
        watched = {} if provider.is_local else {_ALL: self._all}
        if event.provider:
            watched[event.provider] = provider
        relieves = isinstance(event, Retried) or event.outcome == "sent" or event.is_retry
        for key, each in watched.items():
            for cause, run in list(each.runs.items()):
                if abs(event.time - run.last) > (_QUIET if run.is_open else 2 * _FADING):
                    _end(each, cause)
                elif relieves:
                    self._relieve(key, each, cause, event)
        if isinstance(event, Attempt) and event.outcome != "sent" and (found := cause_of(event.reply)):
            if event.time < self._all.open_until and _ALL in watched and found not in self._all.runs:
                self._all.runs[found] = Run(event.time, event.time, self._usual(self._all, found), self._all.attempts)
                self._all.runs[found].is_open = True
            told = [key for key, each in watched.items() if found in each.runs and each.runs[found].is_open]
            for key in told[:1] or watched:
                self._fail(key, watched[key], found, event)
                if found in watched[key].runs and watched[key].runs[found].is_open:
                    break

    def _usual(self, provider: Provider, cause: Cause) -> float:
        first = (self._all.failures.get(cause, 0.0) + _BORROWED * _FIRST_SHARE) / (self._all.attempts + _BORROWED)
        if provider.is_local or provider is self._all:
            first = _FIRST_SHARE
        else:
            first = max(first, _FIRST_SHARES.get(cause, _FIRST_SHARE))
        usual = (provider.failures.get(cause, 0.0) + _BORROWED * first) / (provider.attempts + _BORROWED)
        return min(max(usual, _LEAST_SHARES[cause]), 1.0)

    def _fail(self, key: str, provider: Provider, cause: Cause, attempt: Attempt) -> None:
        time = attempt.time
        if cause not in provider.runs:
            if provider.attempts > _MEMORY:
                provider.failures = {each: n * _MEMORY / provider.attempts for each, n in provider.failures.items()}
                provider.attempts = _MEMORY
            provider.runs[cause] = Run(time, time, self._usual(provider, cause), provider.attempts - 1)
        run = provider.runs[cause]
        evidence = math.log(max(_SHARE_IN_TROUBLE, (1 + run.usual) / 2) / run.usual)
        run.score *= math.exp(-abs(time - run.last) / _FADING)
        run.score += _weight(run, cause, attempt, provider.is_local) * evidence
        _note_failure(run, attempt)
        added = 1
        if not run.is_open and self._is_trouble(key, run):
            run.is_open = True
            added = run.failures
            provider.incidents *= math.exp(-abs(time - provider.latest_incident) / lifecycle.HABIT_MEMORY)
            provider.incidents += 1
            provider.latest_incident = time
        if run.is_open:
            finding = self._report(key, provider, cause, time, added)
            if abs(time - run.began) >= lifecycle.LASTING:
                finding.ends = True
                finding.evidence["ended"] = lifecycle.ADOPTED_IN_WORDS
                _adopt(provider, cause)

    def _is_trouble(self, key: str, run: Run) -> bool:
        has_lasted = run.bounces > 0 or run.last - run.began >= _LEAST_SPAN or run.failures >= _FAILURES_AT_ONCE
        is_general = len(run.providers) >= _LEAST_PROVIDERS and 3 * max(run.providers.values()) <= 2 * run.failures
        return run.score >= self._threshold and has_lasted and (key != _ALL or is_general)

    def _relieve(self, key: str, provider: Provider, cause: Cause, event: Attempt | Retried) -> None:
        run = provider.runs[cause]
        was_waiting = run.waiting.pop(event.queue_id, None) is not None
        if event.outcome != "sent":
            return
        # One provider may run several services, of which only one fails.
        is_alike = (
            was_waiting or provider.is_local or key == _ALL or event.recipient.rpartition("@")[2] in run.destinations
        )
        if not is_alike:
            run.score -= min(40 * run.usual, math.log(2))
        else:
            run.score -= math.log(_SHARE_IN_TROUBLE / run.usual) if was_waiting and run.usual < 0.2 else math.log(2)
            run.successes += 0 if isinstance(event, Retried) else 1
            run.accepted_since = run.accepted_since if run.successes_in_a_row else event.time
            run.successes_in_a_row += 1
        if not run.is_open:
            if run.score <= 0:
                _end(provider, cause)
            return
        if _has_recovered(run, event, provider.is_local):
            # All providers have one incident, whatever its causes.
            if key != _ALL or sum(each.is_open for each in provider.runs.values()) == 1:
                self._tell_recovery(key, provider, cause, event.time)
            _end(provider, cause)

    def _tell_recovery(self, key: str, provider: Provider, cause: Cause, time: float) -> None:
        provider.open_until = 0.0
        run = provider.runs[cause]
        run.successes = max(run.successes - run.successes_in_a_row, 0)
        accepted_since = moment(run.accepted_since)
        finding = self._report(key, provider, cause, time, 0)
        finding.ends = True
        finding.evidence["ended"] = f"it has recovered, and has accepted mail again since {accepted_since}"
        finding.summary = recovery_of(finding.key, run, time)

    def _report(self, key: str, provider: Provider, cause: Cause, time: float, count: int) -> Finding:
        run = provider.runs[cause]
        name = None if key == _ALL else key
        summary = summary_of(name, provider.is_local, cause, run, time)
        evidence = evidence_of(provider.is_local, cause, run)
        finding = Finding(time, "delivery", name, summary, "warning", evidence, self._item, count, _QUIET)
        finding.thread = "" if name is None else cause
        finding.began = run.began
        finding.explained_by = ("fault",) if provider.is_local or name is None else ()
        # The failures of one hijacked account belong to its incident.
        account = max(run.accounts, key=run.accounts.__getitem__)
        if run.accounts[account] >= _ONE_ACCOUNT * run.failures and not provider.is_local:
            finding.account = account or None
        self._findings.append(finding)
        return finding


def _has_recovered(run: Run, success: Attempt | Retried, is_local: bool) -> bool:
    """A provider that only slows us down takes retries, and some new mail in between."""
    calm = success.time - run.last
    if isinstance(success, Retried):
        return not run.waiting and (is_local or calm >= 2 * HOUR)
    usual_streak = (run.successes - run.successes_in_a_row) / run.failures
    is_steady = calm >= min(max((run.last - run.began) / 2, 5 * MINUTE), HOUR)
    return is_steady and run.successes_in_a_row >= max(_SUCCESSES_TO_RECOVER, 5 * usual_streak)


def _adopt(provider: Provider, cause: Cause) -> None:
    """What the run showed is all that is known from now on."""
    run = provider.runs.pop(cause)
    failing = run.failures / max(provider.attempts - run.attempts_before, run.failures)
    provider.attempts = max(provider.attempts, 10 * _BORROWED)
    provider.failures[cause] = failing * provider.attempts


def _end(provider: Provider, cause: Cause) -> None:
    run = provider.runs.pop(cause)
    if not run.is_open or provider.incidents > lifecycle.HABIT:
        provider.failures[cause] = provider.failures.get(cause, 0.0) + run.failures
    else:
        provider.attempts = max(provider.attempts - run.failures, 0.0)
