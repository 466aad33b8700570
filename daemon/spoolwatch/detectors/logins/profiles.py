"""Where each account is entered from, and as whom it sends. All sources share these, so IMAP and SMTP make one.

Only an account that has been entered has one, so names that are merely guessed cost nothing.
"""

import math
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from spoolwatch.models.stats.seasonality import DAY, WEEK
from spoolwatch.networks import is_inside
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.stored_dict import StoredDict
from spoolwatch.traffic_events import Sent

MOST_ACCOUNTS = 20_000
_MOST_NETWORKS = 24
_MOST_RANGES = 16_384
_MOST_DOMAINS = 8
_MOST_WITNESSES = 8
_DAYS_TO_SETTLE = 3
_SAME_VISIT = 60.0
# A range is a carrier's pool once this many of its networks have been used: by one account, or by several.
_OWN_POOL = 2
_HOSTS_POOL = 8
_ACCOUNTS_FOR_A_POOL = 3


class Place(Struct, frozen=True, gc=False):
    """Where a client is."""

    network: str
    """Its /24, or for IPv6 its /48."""
    range: str
    """Its /16, or its /32."""
    is_here: bool
    """It is a local user, or on this host or a private network."""


class Visit(Struct, array_like=True, gc=False):
    """One account's use of one network."""

    first: float
    last: float
    is_foreign: bool
    """Nothing tied the network to the account or to this host, when it was first used."""
    is_suspect: bool = False
    """It stays foreign, however often it is used."""
    days: int = 1
    """On how many it has been used, where a day is a spell of 24 hours."""
    day_began: float = 0.0

    def is_its_owners(self, time: float) -> bool:
        """A day has passed without trouble. An address that changes daily is never used again."""
        return not self.is_suspect and (not self.is_foreign or time - self.first > DAY)

    @property
    def is_still_foreign(self) -> bool:
        return self.is_suspect or (self.is_foreign and self.days < _DAYS_TO_SETTLE)


class Level(Struct, array_like=True, gc=False):
    """A count that fades."""

    value: float = 0.0
    time: float = 0.0

    def at(self, time: float, scale: float) -> float:
        return self.value * math.exp(-abs(time - self.time) / scale)

    def add(self, amount: float, time: float, scale: float) -> None:
        self.value = self.at(time, scale) + amount
        self.time = time


class Profile(Struct, omit_defaults=True):
    """One account."""

    born: float
    networks: dict[str, Visit] = {}
    domains: dict[str, float] = {}
    """Of its envelope senders, each with when it was first used."""
    levels: dict[str, Level] = {}
    guessers: list[str] = []
    """The latest clients that have given wrong passwords for it."""
    sent_from_home: float = 0.0
    told: float = 0.0
    """When its open `login` incident last had a finding."""


class _Use(Struct, array_like=True):
    """Of a network, a range or a domain, by all accounts."""

    first: float
    accounts: list[str] = []
    networks: list[str] = []
    last: float = 0.0


_PROFILES = Component("account profiles", 1, {"accounts": Profile, "uses": _Use, "levels": Level})
_HOST = "host"


@lru_cache(maxsize=16_384)
def place_of(client: str) -> Place:
    is_here = client == "local" or is_inside(client)
    if "." in client:
        network = client.rpartition(":")[2].rpartition(".")[0]
        return Place(network, network.rpartition(".")[0], is_here)
    groups = client.split(":")
    return Place(":".join(groups[:3]), ":".join(groups[:2]), is_here)


def _range_of(network: str) -> str:
    return network.rpartition("." if "." in network else ":")[0]


def _visits_in_range(profile: Profile, place: Place) -> list[Visit]:
    start = place.range  # which is quicker to ask first
    return [visit for name, visit in profile.networks.items() if name.startswith(start) and _range_of(name) == start]


def _worth(entry: tuple[str, Visit]) -> float:
    """What was used on several days outlasts what was used once, and later."""
    _, visit = entry
    return visit.last + 8 * (visit.last - visit.first)


class Profiles:
    """Sources may be read at different paces, so times need not come in order."""

    def __init__(self, namespace: Namespace) -> None:
        namespace = namespace.open(_PROFILES)
        self.accounts = StoredDict[Profile](namespace.within("accounts"), Profile, MOST_ACCOUNTS)
        self._uses = StoredDict[_Use](namespace.within("uses"), _Use, _MOST_RANGES)
        self._levels = StoredDict[Level](namespace.within("levels"), Level, 1)

    @property
    def is_empty(self) -> bool:
        return not self.accounts.entries

    def of(self, account: str, time: float) -> Profile:
        """To change."""
        profile = self.accounts.entries.get(account)
        if profile is None:
            profile = Profile(time)
            self.accounts.put(account, profile)
            self._note_use(_HOST, account, time)
        else:
            self.accounts.touch(account)
        return profile

    def guesses(self) -> Level:
        """Wrong passwords for all accounts that have a profile, to change."""
        level = self._levels.entries.get("guesses") or Level()
        self._levels.put("guesses", level)
        return level

    def is_familiar(self, profile: Profile, place: Place, time: float) -> bool:
        """Whether the account, or enough of its colleagues, come from there or from near it."""
        if visit := profile.networks.get(place.network):
            return visit.is_its_owners(time)
        near = _visits_in_range(profile, place)
        if near and sum(each.is_its_owners(time) for each in near) >= _OWN_POOL:
            return True
        if self.is_used_by_several(place, time):
            return True
        pool = self._uses.entries.get(f"{place.range}*")
        is_a_pool = pool and len(pool.networks) >= _HOSTS_POOL and len(pool.accounts) >= _ACCOUNTS_FOR_A_POOL
        return bool(pool and is_a_pool and time - pool.first > DAY)

    def is_used_by_several(self, place: Place, time: float) -> bool:
        use = self._uses.entries.get(place.network)
        return use is not None and len(use.accounts) > 1 and time - use.first > DAY

    def have_moved(self, accounts: list[str], place: Place, since: float) -> bool:
        """Whether most of them shared a network that nobody has used since, as when an office's address changes."""
        profiles = [self.accounts.entries[each] for each in accounts if each in self.accounts.entries]
        users = Counter(network for profile in profiles for network in profile.networks if network != place.network)
        shared = (self._uses.entries.get(network) for network, count in users.items() if 2 * count > len(profiles))
        return any(use and since - WEEK < use.last <= since for use in shared)

    def is_first_in_range(self, profile: Profile, place: Place) -> bool:
        return len(_visits_in_range(profile, place)) == 1

    def learn(self, sendings: Iterable[Sent]) -> None:
        for sent in sendings:
            profile = self.of(sent.key, sent.time)
            self.is_forged(sent.key, profile, sent.sender.rpartition("@")[2], sent.time)
            if not place_of(sent.client).is_here:
                self.visit(sent.key, profile, place_of(sent.client), sent.time)

    def visit(self, account: str, profile: Profile, place: Place, time: float) -> Visit:
        """Notes the use of a network. The visit's `first` is this time if it is the first."""
        visit = profile.networks.get(place.network)
        if visit is not None and 0 <= time - visit.last < _SAME_VISIT:
            return visit
        if visit is None:
            is_foreign = self._is_settled(profile, time) and not self.is_familiar(profile, place, time)
            visit = Visit(time, time, is_foreign, day_began=time)
            self._note_use(place.network, account, time)
            self._note_use(f"{place.range}*", account, time, place.network)
            if len(profile.networks) >= _MOST_NETWORKS:
                del profile.networks[min(profile.networks.items(), key=_worth)[0]]
            profile.networks[place.network] = visit
        else:
            visit.last = max(visit.last, time)
            if time - visit.day_began >= DAY:
                visit.days += 1
                visit.day_began = time
        if (use := self._uses.entries.get(place.network)) and time > use.last:
            use.last = time
            self._uses.touch(place.network)
        return visit

    def is_forged(self, account: str, profile: Profile, domain: str, time: float) -> bool:
        """Whether the account sends from a domain that is new to this host, and is not one that always does."""
        first = profile.domains.get(domain)
        if first is not None and time - first > DAY:
            return False
        if first is None and len(profile.domains) < _MOST_DOMAINS:
            profile.domains[domain] = time
        use = self._note_use(f"@{domain}", account, time) if first is None and domain in profile.domains else None
        use = use or self._uses.entries.get(f"@{domain}")
        always_does = sum(time - each > DAY for each in profile.domains.values()) == _MOST_DOMAINS
        is_ours = not domain or account.endswith(f"@{domain}") or (use and time - use.first > DAY)
        return self._is_settled(profile, time) and not is_ours and not always_does

    def save(self) -> None:
        self.accounts.save()
        self._uses.save()
        self._levels.save()

    def _is_settled(self, profile: Profile, time: float) -> bool:
        """Until then everything is new."""
        host = self._uses.entries.get(_HOST)
        return time - profile.born > 2 * DAY or (host is not None and time - host.first > WEEK)

    def _note_use(self, name: str, account: str, time: float, network: str = "") -> _Use:
        use = self._uses.entries.get(name) or _Use(time)
        use.first = min(use.first, time)
        if account not in use.accounts and len(use.accounts) < _MOST_WITNESSES:
            use.accounts.append(account)
        if network and network not in use.networks and len(use.networks) < _HOSTS_POOL:
            use.networks.append(network)
        self._uses.put(name, use)
        return use
