"""Tells an archive, which the server adds to messages as a blind copy (`always_bcc` and its kin).

No line marks such a recipient. But it is never a message's only one, and it goes with one address after another.
"""

from msgspec import Struct

from spoolwatch.features.logs.join.messages import Message
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.stored_dict import StoredDict

LEAST_COMPANIONS = 8
_MOST_CANDIDATES = 2048
_MOST_ARCHIVES = 1024

_ARCHIVES = Component("log archives", 1, {"companions": list[str], "archives": bool})


class Addressed(Struct, gc=False):
    """All that is needed here of a `Message`."""

    sender: str
    recipients: int
    first_recipient: str = ""


class Archives:
    """An address that gets a message of its own is no archive, and starts again."""

    def __init__(self, namespace: Namespace) -> None:
        namespace = namespace.open(_ARCHIVES)
        # Who else each address's messages to two were for.
        self._companions = StoredDict[list[str]](namespace.within("companions"), list[str], _MOST_CANDIDATES)
        self._archives = StoredDict[bool](namespace.within("archives"), bool, _MOST_ARCHIVES)

    def is_archive(self, message: Message | Addressed, recipient: str) -> bool:
        """Called once for each recipient."""
        if recipient == message.sender:  # a copy to oneself
            return False
        if message.recipients == 1:
            if recipient in self._companions.entries:
                self._companions.drop(recipient)
            elif recipient in self._archives.entries:
                self._archives.drop(recipient)
            return False
        if recipient in self._archives.entries:
            return True
        if message.recipients == 2 and message.first_recipient:
            self._note_pair(recipient, message.first_recipient)
            self._note_pair(message.first_recipient, recipient)
        elif message.recipients == 2:
            message.first_recipient = recipient
        return False

    def save(self) -> None:
        self._companions.save()
        self._archives.save()

    def _note_pair(self, address: str, companion: str) -> None:
        companions = self._companions.entries.get(address, [])
        if companion in companions:
            return
        if len(companions) + 1 < LEAST_COMPANIONS:
            self._companions.put(address, [*companions, companion])
        else:
            self._companions.drop(address)
            self._archives.put(address, True)
