"""The messages that a log has begun and not yet removed, by queue id. They are kept across restarts.

A service may log under a name and a host of its own, so a name alone shows no other queue. Two names stand for two
queues only if a queue manager has logged under each. Past the bound the oldest messages give way: their later lines
still count for the host, but name no login.
"""

from spoolwatch.features.logs.join.messages import Message
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.stored_dict import StoredDict

MOST_OPEN = 65_536
_MOST_QUEUES = 4096
_MOST_WITH_ONE_ID = 16

_QUEUE = Component("log queue", 1, {"open": list[Message], "managed": bool, "hashed": Message})


def _hash(text: str, seed: int = 0) -> int:
    """64-bit FNV-1a, folded."""
    value = seed ^ 0xCBF29CE484222325
    for byte in text.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return (value ^ value >> 32) | 1


def _likeness(queue: str, other: str) -> tuple[bool, bool]:
    host, _, instance = queue.rpartition(" ")
    other_host, _, other_instance = other.rpartition(" ")
    return host == other_host, instance == other_instance


class Queue:
    """A message that it returns may be changed, and is then saved."""

    def __init__(self, namespace: Namespace) -> None:
        namespace = namespace.open(_QUEUE)
        self._open = StoredDict[list[Message]](namespace.within("open"), list[Message], MOST_OPEN)
        self._managed = StoredDict[bool](namespace.within("managed"), bool, _MOST_QUEUES)
        # What was open in state format 1, which knew a message only by a hash of its queue and id.
        self._hashed = StoredDict[Message](namespace.within("hashed"), Message, MOST_OPEN)
        self._by_id = self._open.entries
        self.ids = self._by_id.keys()
        self.touch = self._open.touch

    def add(self, message: Message) -> None:
        """In place of any that had its id in its queue."""
        messages = [message]
        if message.id in self._by_id:
            messages += [other for other in self._by_id[message.id] if other.queue != message.queue]
            del messages[_MOST_WITH_ONE_ID:]
        self._open.put(message.id, messages)

    def find(self, queue_id: str, queue: str) -> Message | None:
        for message in self._by_id.get(queue_id, ()):
            if message.queue == queue:
                self.touch(queue_id)
                return message
        candidates = [each for each in self.in_any_queue(queue_id) if not self._are_apart(each.queue, queue)]
        if candidates:
            return max(candidates, key=lambda each: _likeness(each.queue, queue))
        return self._unhash(queue_id, queue)

    def in_any_queue(self, queue_id: str) -> list[Message]:
        """The newest first."""
        if queue_id not in self._by_id:
            return []
        self.touch(queue_id)
        return self._by_id[queue_id]

    def remove(self, message: Message) -> None:
        messages = self._by_id.get(message.id, ())
        if len(messages) > 1:
            self._open.put(message.id, [other for other in messages if other is not message])
        elif messages:
            self._open.drop(message.id)

    def has_manager(self, queue: str) -> None:
        if queue not in self._managed.entries:
            self._managed.put(queue, True)

    def messages(self) -> list[Message]:
        """The oldest first."""
        return [message for messages in self._by_id.values() for message in reversed(messages)]

    def save(self) -> None:
        self._open.save()
        self._managed.save()
        self._hashed.save()

    def _are_apart(self, queue: str, other: str) -> bool:
        return queue in self._managed.entries and other in self._managed.entries

    def _unhash(self, queue_id: str, queue: str) -> Message | None:
        if not self._hashed.entries:
            return None
        key = f"{_hash(queue_id, seed=_hash(queue)):x}"
        message = self._hashed.entries.get(key)
        if message:
            self._hashed.drop(key)
            message.id = queue_id
            message.queue = queue
            self.add(message)
        return message
