"""The `login` alert: an account is entered by someone else, or passwords are attacked.

A new network alone is a trip. It takes a second sign: wrong passwords before it, other accounts entered from there,
further new networks, or the owner at work somewhere else. Wrong passwords from where an account is at home are its
owner's, and count for nothing.
"""

import math
from typing import Self

from msgspec import Struct

from spoolwatch.detectors.base import Context, Detector
from spoolwatch.detectors.logins.guessing import Guessing
from spoolwatch.detectors.logins.profiles import Level, Place, Profile, Profiles, Visit, place_of
from spoolwatch.events import Finding, Severity, Traffic, Verdicts
from spoolwatch.models.stats.seasonality import DAY, HOUR, MINUTE
from spoolwatch.networks import is_inside
from spoolwatch.state.component import Component
from spoolwatch.state.stored_dict import StoredDict
from spoolwatch.traffic_events import LoggedIn, LoginFailed, Refused, Sent
from spoolwatch.wording import counted, how_often, listed, number

_MOST_STRANGE_NETWORKS = 16_384
_MOST_NAMED = 16
_MOST_ENTERED = 500
_QUIET = 12 * HOUR
# Levels fade over the first, and show the habit over the second.
_LATELY = 3 * HOUR
_HABIT = 28 * DAY
_SURPRISE = 1e-4
_LEAST_GUESSES = 2.5
_MANY_GUESSES = 10.0
_LEAST_NAMES_GUESSED = 3
_LEAST_ACCOUNTS = 4
_LEAST_NEW_RANGES = 3.3
_AT_ONCE = HOUR
_MEANWHILE = 30 * MINUTE
_BETWEEN_VISITS = 10 * MINUTE
_LEAST_ALTERNATIONS = 3


class _Stranger(Struct):
    """What has lately come from a network that is at home nowhere here."""

    last: float
    names_guessed: list[str] = []
    guesses: dict[str, int] = {}
    """By account."""
    entered: list[str] = []
    first_entry: float = 0.0
    is_sending: bool = False
    told: str = ""
    """The client that its incident is about."""


_STRANGERS = Component("strange networks", 1, {"networks": _Stranger})


def _is_surprising(count: float, expected: float) -> bool:
    """By Chernoff's bound on a Poisson count."""
    expected = max(expected, 0.01)
    return count > expected and count * math.log(count / expected) - count + expected > -math.log(_SURPRISE)


def _add(profile: Profile, name: str, amount: float, time: float, scale: float = _LATELY) -> None:
    profile.levels.setdefault(name, Level()).add(amount, time, scale)
    profile.levels.setdefault(f"usual {name}", Level()).add(amount, time, _HABIT)


def _lately(profile: Profile, name: str, time: float, scale: float = _LATELY) -> tuple[float, float]:
    """The level, and the usual count a day without it."""
    level = profile.levels.get(name, Level()).at(time, scale)
    earlier = max(profile.levels.get(f"usual {name}", Level()).at(time, _HABIT) - 2 * level, 0.0)
    return level, earlier * DAY / min(max(time - profile.born, DAY), _HABIT)


class LoginDetector(Detector):
    """It comes first, and marks sendings and refusals with what the profiles show of them."""

    def __init__(self, profiles: Profiles, strangers: StoredDict[_Stranger], guessing: Guessing) -> None:
        self._profiles = profiles
        self._strangers = strangers
        self._guessing = guessing

    @classmethod
    def create(cls, context: Context) -> Self:
        namespace = context.namespace.within("strangers").open(_STRANGERS)
        strangers = StoredDict[_Stranger](namespace, _Stranger, _MOST_STRANGE_NETWORKS)
        return cls(context.profiles(), strangers, Guessing(context.namespace.within("guessing"), context.memory))

    def detect(self, batch: Traffic) -> Verdicts:
        findings = []
        guesses = []
        for item, event in zip(*batch.of(Sent, LoggedIn, LoginFailed, Refused), strict=True):
            if type(event) is LoginFailed:
                if self._note_failure(event):
                    guesses.append(item)
            elif type(event) is Refused:
                self._attribute(event)
            elif finding := self._enter(event):
                finding.item = item
                findings.append(finding)
        return Verdicts(findings + self._guessing.follow(batch, guesses))

    def accept(self, kind: str, key: str | None) -> None:
        if kind not in ("login", "sender"):
            return
        if key in self._profiles.accounts.entries:
            profile = self._profiles.of(key, 0.0)
            profile.told = 0.0
            for visit in profile.networks.values():
                visit.is_foreign = False
                visit.is_suspect = False
        elif kind == "login":
            self._guessing.accept()

    def save(self) -> None:
        self._profiles.save()
        self._strangers.save()
        self._guessing.save()

    def _attribute(self, refusal: Refused) -> None:
        """The log may not name the login. A sender's own address, from where it has just been, shows it."""
        profile = self._profiles.accounts.entries.get(refusal.account or refusal.sender)
        visit = profile and profile.networks.get(place_of(refusal.client).network)
        if visit and abs(refusal.time - visit.last) < DAY:
            refusal.account = refusal.account or refusal.sender
        if refusal.account and profile and not is_inside(refusal.client):
            refusal.is_from_new_network = not self._profiles.is_familiar(
                profile, place_of(refusal.client), refusal.time
            )

    def _stranger(self, place: Place, time: float) -> _Stranger:
        stranger = self._strangers.entries.get(place.network)
        if stranger is None or abs(time - stranger.last) > (_QUIET if stranger.entered else _LATELY):
            stranger = _Stranger(time)
        stranger.last = time
        self._strangers.put(place.network, stranger)
        return stranger

    def _note_failure(self, failure: LoginFailed) -> bool:
        """Returns whether it is a guess."""
        time = failure.time
        place = place_of(failure.client)
        profile = self._profiles.accounts.entries.get(failure.key)
        if profile and (is_inside(failure.client) or self._profiles.is_familiar(profile, place, time)):
            return False
        if self._profiles.is_used_by_several(place, time):
            return False
        stranger = self._stranger(place, time)
        if failure.key not in stranger.names_guessed and len(stranger.names_guessed) < _LEAST_NAMES_GUESSED:
            stranger.names_guessed.append(failure.key)
        if profile:
            self._profiles.accounts.touch(failure.key)
            _add(profile, "guesses", failure.attempts, time)
            self._profiles.guesses().add(failure.attempts, time, _LATELY)
            profile.guessers = [*(each for each in profile.guessers if each != failure.client), failure.client][
                -_MOST_NAMED:
            ]
            if len(stranger.guesses) < _MOST_NAMED or failure.key in stranger.guesses:
                stranger.guesses[failure.key] = stranger.guesses.get(failure.key, 0) + failure.attempts
        return True

    def _enter(self, event: Sent | LoggedIn) -> Finding | None:
        time = event.time
        profile = self._profiles.of(event.key, time)
        if type(event) is Sent and (event.sender != event.key or not profile.domains):
            event.is_forged = self._profiles.is_forged(event.key, profile, event.sender.rpartition("@")[2], time)
        place = place_of(event.client)
        if place.is_here:
            return None
        is_first = place.network not in profile.networks
        visit = self._profiles.visit(event.key, profile, place, time)
        if not visit.is_still_foreign:
            if type(event) is Sent:
                profile.sent_from_home = time
            return None
        if type(event) is Sent:
            event.is_from_new_network = True
        if event.key.startswith("client="):  # which has no password
            return None
        if is_first:
            stranger = self._stranger(place, time)
            stranger.first_entry = stranger.first_entry or time
            stranger.entered = [*stranger.entered[-_MOST_ENTERED:], event.key]
            _add(profile, "new ranges", float(self._profiles.is_first_in_range(profile, place)), time, _AT_ONCE)
        return self._of_many_accounts(event, place, visit) or self._of_one_account(event, profile, place, visit)

    def _of_many_accounts(self, event: Sent | LoggedIn, place: Place, visit: Visit) -> Finding | None:
        stranger = self._strangers.entries.get(place.network)
        if not stranger or event.key not in stranger.entered:
            return None
        has_guessed = len(stranger.names_guessed) >= _LEAST_NAMES_GUESSED
        if not stranger.told:
            if len(stranger.entered) < _LEAST_ACCOUNTS:
                return None
            if not has_guessed and self._profiles.have_moved(stranger.entered, place, stranger.first_entry):
                return None
            stranger.told = event.client
            stranger.is_sending = type(event) is Sent
        self._stranger(place, event.time)
        visit.is_suspect |= has_guessed
        accounts = list(stranger.entered)
        deed = "sent mail as" if stranger.is_sending else "logged in to"
        summary = (
            f"{stranger.told} has {deed} {counted(len(accounts), 'account')} that had never used its network"
            f"{', after wrong passwords for several names' if has_guessed else ''}: {listed(accounts)}."
        )
        kind, key = ("sender", f"client={stranger.told}") if stranger.is_sending else ("login", stranger.told)
        evidence = {"new_network": True, "accounts": accounts}
        finding = Finding(
            event.time, kind, key, summary, "critical" if has_guessed else "warning", evidence, quiet=_QUIET
        )
        finding.queue_ids = [event.queue_id] if type(event) is Sent else []
        return finding

    def _of_one_account(self, event: Sent | LoggedIn, profile: Profile, place: Place, visit: Visit) -> Finding | None:
        time = event.time
        sign = self._sign_of_guessing(event, profile, place) if visit.first == time else None
        sign = sign or _sign_of_habits(profile, visit, time)
        if sign is None:
            is_told = abs(time - profile.told) < _QUIET
            profile.told = time if is_told else profile.told
            return Finding(time, "login", event.key, quiet=_QUIET) if is_told else None
        reason, severity = sign
        visit.is_suspect |= severity == "critical"
        profile.told = time
        service = "SMTP" if isinstance(event, Sent) else event.service.upper()
        whence = f"from {event.client}, a network that the account has never used"
        summary = f"Someone logged in as {event.key} by {service} {whence}, {reason}."
        evidence = {"new_network": True, "client": event.client, "wrong_passwords_from": profile.guessers}
        return Finding(time, "login", event.key, summary, severity, evidence, quiet=_QUIET, explained_by=("sender",))

    def _sign_of_guessing(self, event: Sent | LoggedIn, profile: Profile, place: Place) -> tuple[str, Severity] | None:
        stranger = self._strangers.entries.get(place.network) or _Stranger(0.0)
        if len(stranger.names_guessed) >= _LEAST_NAMES_GUESSED:
            return "just after wrong passwords for several names came from there", "critical"
        guesses, usual = _lately(profile, "guesses", event.time)
        from_here = stranger.guesses.get(event.key, 0)
        from_elsewhere = guesses - from_here
        reason = f"after {counted(round(guesses), 'wrong password')} (usually {how_often(usual)})"
        if from_elsewhere >= _LEAST_GUESSES and _is_surprising(from_elsewhere, usual * _LATELY / DAY):
            # While all accounts are guessed at, some owner will happen to be somewhere new.
            is_singled_out = 2 * guesses >= self._profiles.guesses().at(event.time, _LATELY)
            if is_singled_out:
                return reason, "critical" if from_elsewhere >= _MANY_GUESSES else "warning"
            if abs(event.time - profile.levels["guesses"].time) < _BETWEEN_VISITS:
                return reason, "warning"
        # Its owner may be there with an old password, which a phone tries every few minutes.
        if from_here >= _MANY_GUESSES and guesses >= 0.8 * from_here:
            return f"after {number(from_here)} wrong passwords from there", "warning"
        return None


def _sign_of_habits(profile: Profile, visit: Visit, time: float) -> tuple[str, Severity] | None:
    ranges, usual = _lately(profile, "new ranges", time, _AT_ONCE)
    if visit.first == time and ranges >= _LEAST_NEW_RANGES and _is_surprising(ranges, usual * _AT_ONCE / DAY):
        return (
            f"after {number(round(ranges) - 1)} other new networks within the hour (usually {how_often(usual)})",
            "warning",
        )
    meanwhile = profile.levels.setdefault("meanwhile", Level())
    is_another_visit = time - meanwhile.time >= _BETWEEN_VISITS
    if max(visit.first, meanwhile.time, time - _MEANWHILE) < profile.sent_from_home <= time and is_another_visit:
        meanwhile.add(1.0, time, _LATELY)
        if meanwhile.value >= _LEAST_ALTERNATIONS - 0.5 and usual < 0.1:
            return "several times while the account was also sending from its usual network", "warning"
    return None
