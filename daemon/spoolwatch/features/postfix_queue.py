"""The messages that a Postfix log has begun and not yet removed, kept across restarts.

Past the limit the oldest are dropped: their later lines still count for the host, but name no login.
"""

from itertools import islice

from msgspec import Struct

from spoolwatch.events import Shelf
from spoolwatch.packing import pack, unpack

MOST_OPEN = 50_000


class Queued(Struct, array_like=True, gc=False):
    """One queue id."""

    serial: int
    client: str = ""
    """The SMTP client's address or `local`; empty when Postfix made the message, or its start was not seen."""
    account: str = ""
    """The login, local user or trusted client that sent it."""
    message_id: str = ""
    sender: str = ""
    recipients: int = 0
    attempted: bool = False
    waiting: set[int] | None = None
    """Checksums of the recipients that are counted already, and will be logged again."""
    copies: tuple[str, ...] = ()
    """The queue ids under which a content filter gave it back."""
    piped: bool = False
    """A command took it, and may give it back after this id is removed."""


class OpenQueue:
    """A name is the host, the instance and the queue id. Whoever changes a `Queued` adds its name to `changed`."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        stored = ((name.decode(), unpack(value, Queued)) for name, value in shelf.items())
        self.messages = dict(sorted(stored, key=lambda pair: pair[1].serial))
        self.changed: set[str] = set()
        self._stored = set(self.messages)
        self._serial = max((message.serial for message in self.messages.values()), default=0)
        self._names: dict[str, list[str]] = {}
        for name, message in self.messages.items():
            if message.message_id:
                self._names.setdefault(message.message_id, []).append(name)

    def begin(self, name: str, client: str = "", account: str = "") -> Queued:
        if name in self.messages:
            self.remove(name)
        elif len(self.messages) >= MOST_OPEN:
            for oldest in list(islice(self.messages, MOST_OPEN // 10)):
                self.remove(oldest)
        self._serial += 1
        message = self.messages[name] = Queued(self._serial, client, account)
        self.changed.add(name)
        return message

    def identify(self, name: str, message_id: str) -> str | None:
        """Records the Message-ID, and returns the name of the latest other open message that has it."""
        self.messages[name].message_id = message_id
        self.changed.add(name)
        names = self._names.setdefault(message_id, [])
        names.append(name)
        return names[-2] if len(names) > 1 else None

    def remove(self, name: str) -> None:
        message_id = self.messages.pop(name).message_id
        if names := self._names.get(message_id):
            names.remove(name)
            if not names:
                del self._names[message_id]
        if name in self._stored:
            self.changed.add(name)
        else:
            self.changed.discard(name)

    def save(self) -> None:
        kept = {name for name in self.changed if name in self.messages}
        self._shelf.put_many((name.encode(), pack(self.messages[name])) for name in kept)
        for name in self.changed - kept:
            self._shelf.delete(name.encode())
            self._stored.discard(name)
        self._stored |= kept
        self.changed.clear()
