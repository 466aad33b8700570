"""The typed values and contracts that cross packages.

A source yields items, an extractor turns them into observations, detectors return verdicts and findings, and findings
fold into incidents, whose changes are alerts. Times are seconds since the epoch. Commands that only read import this
module, so it does not import NumPy.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias, get_args

from msgspec import Struct, field, structs

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats: TypeAlias = NDArray[np.float64]
    Ints: TypeAlias = NDArray[np.int32]
    Flags: TypeAlias = NDArray[np.bool_]
    Hashes: TypeAlias = NDArray[np.uint32]
else:
    Floats = Ints = Flags = Hashes = Any

Label = Literal["spam", "ham"]
FolderRole = Literal["wanted", "unknown", "junk", "trash", "sent"]
"""`wanted` is the inbox, an archive and the like."""
Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
# About the year 9000. A file's time can be anything, and a much later one could not be written.
LATEST_TIME = 2.2e11
INBOX = "INBOX"


class SpoolwatchError(Exception):
    """A failure whose message tells the operator the cause and the way out."""


class UnreadableError(SpoolwatchError):
    """A whole file or source cannot be understood without the operator's help."""


class TooManyLinesError(SpoolwatchError):
    """A reading would take too much memory as records. Nothing has changed: read again, `most` lines at a time."""

    def __init__(self, most: int) -> None:
        super().__init__(f"more than {most} lines in one reading")
        self.most = most


# Items: what sources return.


class Lesson(Struct, frozen=True, gc=False):
    """What a message is, and on whose word. A label of None takes the word back."""

    label: Label | None
    teacher: Literal["kept", "junk", "rescued", "operator"]


class Filing(Struct, frozen=True, gc=False):
    """Where a message lies, and how it came there. A delivery to the inbox has none."""

    folder: str
    """Its name in the mailbox."""
    role: FolderRole
    move: Literal["", "kept", "junk", "rescued", "filed"] = ""
    """What the user did after its delivery: the teacher of a lesson, or `filed` in a folder of unknown role."""
    marked_as_spam: bool = False
    """By another filter. This is looked for only in a folder of unknown role."""

    @property
    def is_discarded(self) -> bool:
        return self.role in ("junk", "trash")


class Mail(Struct, gc=False):
    """One stored message: a delivery to count and score, a lesson to learn, both, or a move that teaches nothing."""

    raw: bytes
    """Decompressed, without an mbox's `From ` line. Empty when the content was not read."""
    time: float
    place: str
    mailbox: str | None = None
    delivery: bool = True
    lesson: Lesson | None = None
    unread: Literal["", "encrypted", "old"] = ""
    """Why a sound message comes without content: it counts as traffic only."""
    rejected: str = ""
    filing: Filing | None = None


class Lines(Struct):
    """Consecutive whole lines of one file, as UTF-8, each ending in a newline."""

    data: bytes
    place: str
    file_id: str
    """Stays the same through a rename, and changes when the file starts again."""
    first_line: int
    """The number of the first of them in the file, from 1."""
    time: float
    """When the file was last written: the time of lines that carry none."""
    last: bool = False
    """Nothing more will come from this file."""


class Reading(Struct):
    """One bounded turn of a source. Its items are all history, or none is."""

    items: Sequence[Any] = ()
    history: bool = False
    more: bool = False
    """More is waiting: read again at once."""
    problem: str = ""
    """Why the source, or a part of it, cannot be read now. Repeated on every turn while it lasts."""
    note: str = ""
    """Progress or a caveat for `status`, in a few words."""
    lost: dict[str, str] = field(default_factory=dict)
    """Why each of a fleet's hosts is not heard, while the rest are."""
    until: float | None = None
    """The event time up to which nothing more will come, where that is not the present."""
    answers: Sequence[Answer] = ()
    set_aside: Sequence[Rejection] = ()
    """Items that were taken out of it because they are known to do harm."""


class Source(Protocol):
    def roots(self) -> list[Path]:
        """The folders whose file events are worth a turn."""

    def notice(self, path: str | None) -> None:
        """A hint that the path changed; None when hints were lost."""

    def read(self, now: float) -> Reading: ...
    def save(self) -> None:
        """Puts the cursor in the namespace; a commit follows."""

    def close(self) -> None: ...


class Rewinds(Protocol):
    """What a source of `Lines` does when their extractor cannot take the last reading."""

    def put_back(self, reason: str) -> None: ...
    def shorten(self, most_lines: int) -> None: ...


# Observations: what extractors return. All of them can be packed and sent to a fleet, mail through `for_fleet`.


class Rejection(Struct, frozen=True, omit_defaults=True):
    place: str
    reason: str
    time: float | None = None
    """With `key`, that of a record in a series, if it could be read."""
    key: str | None = None


class Shape(NamedTuple):
    """What a message is like, apart from its words."""

    size: float
    """In bytes."""
    recipients: float
    links: float
    attachments: float
    hops: float


class Message(Struct, gc=False):
    """What is kept of a `Mail`."""

    time: float
    place: str
    mailbox: str | None
    """None for mail that lies in no account, such as a lone mbox that is scanned."""
    delivery: bool
    lesson: Lesson | None
    unread: str = ""
    rejected: str = ""
    sender: str = ""
    subject: str = ""
    message_id: str = ""
    identity: bytes = b""
    """The same for every stored copy of the message. A delivery with no lesson may lack it."""
    shape: tuple[float, ...] = ()
    """The values of a `Shape`, or none where the message is unread or rejected."""
    content: Any = None
    """What the classifier reads."""
    former_tokens: Any = None
    """Of a lesson that the tokenizer's first version read otherwise: what it would have taught then."""
    misdated: bool = False
    """It is dated long before the mail around it, as an imported message is, so it is no part of any rate."""
    filing: Filing | None = None
    find_link_hosts: Any = None
    """A function that gives them, at some cost. Only a delivery has it, and it is not sent to a fleet."""

    @property
    def folder(self) -> str:
        return self.filing.folder if self.filing else INBOX


class _Batch(Struct, kw_only=True, tag=True):
    history: bool = False
    origin: str = ""
    """In a fleet, the name of the forwarders' source that it came from."""
    shared: bool = False
    """In a fleet, traffic that every worker scores, because all keys share a baseline. Each reports its own keys."""


class Messages(_Batch):
    messages: list[Message]
    sent: float | None = None
    """In a fleet, when a batch of lessons was sent: the one clock by which all workers age their counts."""


class Column(Struct):
    """Text values, stored once each: row `i` holds `names[codes[i]]`, or nothing where the code is -1."""

    names: list[str]
    codes: Ints

    def part(self, rows: slice) -> Column:
        return Column(self.names, self.codes[rows])


class FieldRoles(Struct, frozen=True, omit_defaults=True):
    """The fields that gave a batch its times and keys, and what its source's settings say of the others."""

    time: str = ""
    key: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    """In folded case, as are `counters` and `gauges`."""
    counters: tuple[str, ...] = ()
    gauges: tuple[str, ...] = ()
    requests: bool | None = None

    def is_ignored(self, name: str) -> bool:
        """A field that had values before it was ignored is still in every batch."""
        return any(f"{name.casefold()}.".startswith(f"{ignored}.") for ignored in self.ignored)


class Records(_Batch):
    """Consecutive records, by column.

    From one batch to the next `numeric` and `categorical` only grow, at the end. A batch is cut where they do, so no
    record is scored with a field that only later records have.
    """

    numeric: tuple[str, ...]
    values: Floats
    """(rows, numeric), C order: finite, or NaN where missing."""
    times: Floats
    """The event times of a series; else when the rows were written."""
    timed: bool
    categorical: dict[str, Column] = field(default_factory=dict)
    keys: Column | None = None
    labels: Column | None = None
    utc_offset: float = 0.0
    """Added to `times`, gives the wall-clock time that daily seasonality follows. A batch is cut where it changes."""
    place: str = ""
    lines: Ints | None = None
    """Each row's line in the file."""
    strays: int = 0
    """How many rows were given the time of their neighbours."""
    roles: FieldRoles = FieldRoles()

    def part(self, rows: slice) -> Records:
        return structs.replace(
            self,
            values=self.values[rows],
            times=self.times[rows],
            categorical={name: column.part(rows) for name, column in self.categorical.items()},
            keys=self.keys and self.keys.part(rows),
            labels=self.labels and self.labels.part(rows),
            lines=None if self.lines is None else self.lines[rows],
        )

    def key_of(self, row: int) -> str | None:
        if self.keys is None or self.keys.codes[row] < 0:
            return None
        name: str = self.keys.names[self.keys.codes[row]]
        return name

    def place_of(self, row: int) -> str:
        return self.place if self.lines is None else f"{self.place}:{self.lines[row]}"


class Rejections(_Batch):
    """Consecutive items that could not be used."""

    rejections: list[Rejection]


class Understanding(Struct):
    """How much of a mail log has been understood."""

    mail_lines: int = 0
    """Those of Postfix, Exim and Dovecot."""
    understood: int = 0
    messages: int = 0
    joined: int = 0
    """The messages that were followed from their client to a delivery."""
    sample: str = ""
    """The latest mail line that was not understood, after its place."""

    def __add__(self, later: Understanding) -> Understanding:
        return Understanding(
            self.mail_lines + later.mail_lines,
            self.understood + later.understood,
            self.messages + later.messages,
            self.joined + later.joined,
            later.sample or self.sample,
        )


class ReadAs(Struct):
    """How the fields of a source of records are read."""

    time: str | None
    key: list[str]
    numeric: list[str]
    categorical: list[str]
    counters: list[str] = []
    is_by_minute: bool = False
    """It is a log, whose rate and shares are judged."""
    hints: list[str] = []
    """Signs that it is misread, each with the setting that would mend that."""
    problem: str = ""
    """Why nothing in it can be scored."""


_KIND_NUMBERS: dict[type, int] = defaultdict(count().__next__)


class Selection(NamedTuple):
    """Some events of a batch."""

    places: list[int]
    events: list[Any]


class Traffic(_Batch, dict=True):
    """What consecutive lines of a mail log said."""

    lines: int
    until: float | None
    """The time on the last of them."""
    events: list[Any]
    foreign: bool = False
    """None of them is from the program that the source is for."""
    understanding: Understanding | None = None

    def of(self, *kinds: type) -> Selection:
        """The events of these types, in order."""
        if kinds not in self._selections:
            import numpy as np

            is_wanted = np.zeros(256, bool)
            is_wanted[[_KIND_NUMBERS[kind] for kind in kinds]] = True
            places = np.flatnonzero(is_wanted.take(np.frombuffer(self._kinds, np.uint8))).tolist()
            events = self.events
            self._selections[kinds] = Selection(places, [events[at] for at in places])
        return self._selections[kinds]

    @cached_property
    def _kinds(self) -> bytes:
        return bytes(map(_KIND_NUMBERS.__getitem__, map(type, self.events)))

    @cached_property
    def _selections(self) -> dict[tuple[type, ...], Selection]:
        return {}


Observations = Messages | Records | Traffic | Rejections


class Extractor(Protocol):
    def extract(self, items: Sequence[Any]) -> list[Observations]:
        """In input order. Raises `UnreadableError`, having changed nothing, when a whole file needs the operator."""

    def save(self) -> None: ...


# Verdicts: what detectors return.


class Finding(Struct, gc=False):
    """A detector's word that an incident of this kind and key is under way, or has ended."""

    time: float
    kind: str
    key: str | None
    summary: str = ""
    """One sentence, seen against usual. Required to open an incident; left empty, the last one stands."""
    severity: Severity = "warning"
    evidence: dict[str, Any] = field(default_factory=dict)
    """Plain JSON values, not NumPy's; each key replaces that key of the incident's evidence."""
    item: int = -1
    """The index in the batch of the item that led to it, or -1."""
    count: int = 1
    """How many items it adds to the incident."""
    quiet: float | None = None
    """Seconds of event time with no further finding after which the incident closes; None waits for `ends`."""
    ends: bool = False
    thread: str = ""
    """Tells apart incidents that share a kind and a key, such as steady spam and a wave."""
    account: str | None = None
    """The login or mailbox that content points at: it joins an open `sender` or `flood` incident of that account."""
    began: float | None = None
    """When the trouble did, if that was well before it could be told."""
    explained_by: tuple[str, ...] = ()
    """The kinds of incident that, if one began at about that time, are taken to have the same cause."""
    queue_ids: Sequence[str] = ()
    """Those that it adds to the incident's."""


class Verdicts(Struct):
    """A detector's answer to one batch. Arrays have a row per item; a column that it does not fill is None."""

    findings: list[Finding] = field(default_factory=list)
    """In the order of the items that led to them."""
    anomaly_score: Floats | None = None
    """About -log10 of how often a normal item is this strange; higher than that where a field has heavy tails."""
    flagged: Flags | None = None
    regime: Ints | None = None
    spam_score: Floats | None = None
    spam: Flags | None = None
    class_names: list[str] = field(default_factory=list)
    classes: Floats | None = None
    """(rows, class_names) posteriors: NaN for a label not learned before that row, and for all where undefined."""
    times: Floats | None = None
    """When each `anomaly_score` was given, where scores are not one per message or record."""


class Regime(Struct):
    name: str
    description: str
    stationary: float
    observed: float
    dwell: float | None
    """How long a sojourn is expected to last, in the stream's `unit`."""
    visited: bool = True
    """Whether a sojourn in it has ended before."""


class RegimeView(Struct):
    """One stream's regimes, as an operator reads them."""

    key: str | None
    current: int
    since: float
    probability: float
    regimes: list[Regime]
    transition: list[list[float]]
    unit: Literal["seconds", "records"]
    band: list[tuple[float, float, int]]
    """The recent Viterbi path: start, end and regime."""


class Agreement(Struct):
    """The verdicts on new mail since some time, against what the other filter and the users did with it."""

    since: float
    caught: int = 0
    """Flagged, and delivered where its recipient looks."""
    filtered: int = 0
    """Delivered straight to Junk or Trash."""
    filtered_and_flagged: int = 0
    junked: int = 0
    junked_and_flagged: int = 0
    rescued: int = 0
    rescued_and_passed: int = 0
    kept_though_flagged: int = 0


class JunkLikeFolder(Struct):
    """A name of unknown role, and the latest messages that came to folders of that name."""

    name: str
    messages: int
    spam: int
    example: str


class DetectorStatus(Struct):
    """What a detector has learned, for commands that only read."""

    warming: list[str] = field(default_factory=list)
    """What cannot raise an alert yet and why, a sentence each."""
    regimes: list[RegimeView] = field(default_factory=list)
    agreement: list[Agreement] = field(default_factory=list)
    """Parts, to be added up."""
    junk_like: list[JunkLikeFolder] = field(default_factory=list)
    counters: list[str] = field(default_factory=list)
    is_by_minute: bool = False
    """As in `ReadAs`."""


# Incidents and alerts.


class Incident(Struct):
    id: str
    source: str
    kind: str
    key: str | None
    severity: Severity
    summary: str
    evidence: dict[str, Any]
    opened: float
    last: float
    """The time of its latest finding."""
    count: int
    closed: float | None = None
    muted: bool = False
    """It opened under a mute and has raised no alert."""
    acked: float | None = None


class Alert(Struct):
    """One line of the alert log."""

    id: str
    event: Literal["opened", "updated", "closed"]
    time: str
    kind: str
    source: str
    key: str | None
    severity: Severity
    summary: str
    evidence: dict[str, Any]
    count: int
    notify: bool = True
    """False where it tells nothing that is worth another notification."""


class Answer(Struct, frozen=True):
    """The operator's word on one incident or, for a mute, on all that match the parts given."""

    action: Literal["ack", "accept", "mute"]
    time: float
    incident: str | None = None
    source: str | None = None
    kind: str | None = None
    key: str | None = None
    until: float = 0.0


class Tally(Struct):
    """A source's counts and health, as last committed."""

    items: int = 0
    flagged: int = 0
    rejected: int = 0
    rejected_in_a_row: int = 0
    last_rejection: str = ""
    foreign: int = 0
    """Other programs' lines in a mail log, where none of the source's own program is among them."""
    understanding: Understanding = field(default_factory=Understanding)
    read_as: ReadAs | None = None
    recent_mail_lines: float = 0.0
    recent_misread: float = 0.0
    """Fading weights, which are 1 where all of the latest lines are mail lines, and are not understood."""
    last_delivery: float | None = None
    """The event time of a log's latest attempt at a delivery."""
    latest: float | None = None
    """The event time of the latest item."""
    heard: float = 0.0
    """When a log last told of mail in a reading that followed closely on the one before, whatever times they bore."""
    checked: float | None = None
    """When the service last read it."""
    behind_since: float | None = None
    """When the service found the backlog that it is still clearing."""
    problem: str = ""
    lost: dict[str, str] = field(default_factory=dict)
    note: str = ""
    path: str = ""
    moved: bool = False
    """Its path was changed, and what the new one holds is still being read as history."""
