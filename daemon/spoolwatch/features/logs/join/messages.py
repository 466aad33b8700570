"""What a log has said so far of one queued message, and what it says of one attempt to deliver it."""

from typing import Literal

from msgspec import Struct

from spoolwatch.traffic_events import Fate, Outcome

LONGEST_REPLY = 300

Origin = Literal["unknown", "outsider", "login", "local user", "trusted client", "list"]
"""`unknown` is the server itself, or a message whose start was not seen. `list` is a list server, or a forward."""


class Message(Struct, gc=False, omit_defaults=True):
    """One queue id."""

    id: str
    queue: str
    origin: Origin = "unknown"
    client: str = ""
    account: str = ""
    """The key of whoever here answers for it."""
    first_id: str = ""
    """The id that it had before any filter, where that was another."""
    message_id: str = ""
    sender: str = ""
    submitted_by: str = ""
    """The sender that a local user gave, which the server may go on to rewrite."""
    is_queued: bool = False
    mark: str = ""
    """What its copy will have too: its Message-ID, or else its sender, since a copy is then given an id of its own."""
    is_notice: bool = False
    """The server wrote it, as a bounce."""
    recipients: int = 0
    """0 where the log does not say."""
    attempted: int = 0
    deferred: int = 0
    """How many recipients still wait."""
    first_recipient: str = ""
    waiting: bytes = b""
    """Checksums of the recipients that are counted already, and will be logged again."""
    unclaimed: bytes = b""
    """Those of `waiting` that were its original's. Any of them may turn out to be an alias."""
    deferred_aliases: tuple[tuple[str, str], ...] = ()
    """Each deferred recipient with its address before aliases, for a dialect that names it otherwise on delivery."""
    deferred_by: tuple[tuple[str, bool], ...] = ()
    """The providers and transports that it waits for, and whether each is local."""
    has_gaps: bool = False
    """`waiting` lacks some."""
    command: str = ""
    """The transport whose program it was given to, and which may give it back."""
    piped: bytes = b""
    """Checksums of the recipients that were counted when a command took it, or its original."""
    piped_by: str = ""
    """The command that took its original."""
    is_copy: bool = False
    copy: str = ""
    """The queue id under which a filter last gave it back."""
    recipients_of_copies: int = 0
    arrived: float = 0.0
    """For a dialect whose deliveries do not give their delay."""

    @property
    def queue_id(self) -> str:
        """Empty before a filter in front of the queue, where the name of a process stands in as its `id`."""
        return "" if " " in self.id else self.id


class Route(Struct, frozen=True, gc=False):
    """Where a delivery goes."""

    kind: Literal["mailbox", "command", "relay"]
    """A `command` is a program that may be a filter, a list server or the end."""
    name: str = ""
    """Of the transport, or of the provider that runs the next host; empty where none was reached."""
    address: str = ""
    """The next host's; empty where none was reached."""
    is_inside: bool = False
    """It is on this host or a private network."""
    is_for_own_domains: bool = False
    """It is the way to a server behind this one, as far as the line shows."""
    may_be_a_list_server: bool = False
    """It counts as a mailbox, but a list server is reached in the same way."""

    @property
    def may_be_a_filter(self) -> bool:
        """Otherwise it takes a second message with the same Message-ID to show that it is one."""
        return self.may_be_a_list_server or (self.is_inside and self.kind != "mailbox")


class Delivery(Struct, gc=False):
    """One attempt at one recipient."""

    time: float
    delay: float
    recipient: str
    original: str
    """The address before aliases, where that was another."""
    route: Route
    outcome: Outcome
    reply: str
    fate: Fate | None = None
    """Where the history is to say more than the outcome: that it bounced as `expired`, say."""
