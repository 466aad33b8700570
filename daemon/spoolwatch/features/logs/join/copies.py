"""Tells the messages that a filter or a list server gives back under a new queue id.

Only mail from inside can be a copy. With the original's envelope sender it is a filter's: it takes over the original's
login and client, and the hop between the two is no delivery. With another sender it is a list's or a forward, which
nobody here wrote.
"""

from collections.abc import Collection

from spoolwatch.features.logs.join.addresses import without_verp
from spoolwatch.features.logs.join.messages import Delivery, Message
from spoolwatch.features.logs.join.queue import MOST_OPEN, Queue
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.stored_dict import StoredDict

_MOST_AWAITED = 2048
_MOST_KNOWN = 4096
_LEAST_MEMBERS = 3
_FROM_OUTSIDE = ("outsider", "login")

_COPIES = Component("log copies", 1, {"awaited": Message, "filters": bool, "lists": int})


def named_id(reply: str) -> str:
    """`queued as ID`, `forwarded as ID` or Exim's `id=ID` ends a reply."""
    return reply.rpartition(" ")[2].removeprefix("id=") if " as " in reply or " id=" in reply else ""


def _take_origin(copy: Message, original: Message) -> None:
    copy.origin = original.origin
    copy.client = original.client
    copy.account = original.account
    copy.first_id = original.first_id or original.queue_id


class Copies:
    """It learns which commands are filters, and which senders are lists."""

    def __init__(self, queue: Queue, namespace: Namespace) -> None:
        namespace = namespace.open(_COPIES)
        self._queue = queue
        # Messages that were given to a program and then removed, by their marks.
        self._awaited = StoredDict[Message](namespace.within("awaited"), Message, _MOST_AWAITED)
        self._filters = StoredDict[bool](namespace.within("filters"), bool, _MOST_KNOWN)
        # The most members that a post has gone to, by the list's account and return address.
        self._lists = StoredDict[int](namespace.within("lists"), int, _MOST_KNOWN)
        self._originals: dict[str, Message] = {}
        # Local users' messages that are not yet queued, by their senders.
        self._submitted: dict[str, Message] = {}
        self._index_open_messages()

    def note_submitted(self, message: Message) -> None:
        self._bound_indexes()
        if message.submitted_by:
            self._submitted[message.submitted_by] = message

    def recognise(self, message: Message) -> None:
        """Called when the message has been queued."""
        self._forget_submitted(message)
        message.mark = message.message_id or f"from {message.sender}"
        if message.origin not in _FROM_OUTSIDE and self._is_copy(message):
            return
        self._bound_indexes()
        self._originals[message.mark] = message

    @property
    def marks(self) -> Collection[str]:
        """Of the open messages that may yet be copied."""
        return self._originals

    def inherit(self, copy: Message, original: Message) -> None:
        _take_origin(copy, original)
        copy.is_copy = True
        copy.attempted = original.attempted
        copy.deferred = original.deferred
        copy.waiting = original.waiting
        copy.unclaimed = original.waiting
        copy.has_gaps = original.has_gaps
        copy.piped = original.piped
        copy.piped_by = original.command
        original.copy = copy.id

    def is_handed_on(self, message: Message, delivery: Delivery) -> bool:
        """Whether a successful delivery only led to another queue id, whose lines say what became of the message."""
        route = delivery.route
        if route.kind == "command":
            message.command = route.name
            return bool(message.copy) or route.name in self._filters.entries or self._is_picked_up(message)
        named = named_id(delivery.reply)
        if named and self.hand_on(message, named, delivery):
            return True
        if message.copy and route.is_inside and (named or route.kind == "relay"):
            return True
        if route.may_be_a_list_server:
            message.command = route.name
        return False

    def hand_on(self, message: Message, queue_id: str, delivery: Delivery | None = None) -> bool:
        """Gives its origin to the message that a reply names. A remote server may name any, so that needs proof."""
        for copy in self._queue.in_any_queue(queue_id):
            if copy is not message and copy.origin != "list" and _is_believed(message, copy, delivery):
                _take_origin(copy, message)
                message.copy = copy.id
                return True
        return False

    def note_filter(self, command: str) -> None:
        if command and command not in self._filters.entries:
            self._filters.put(command, True)

    def forget(self, message: Message) -> None:
        """It has been removed from the queue. A program may still give it back."""
        self._forget_submitted(message)
        mark = message.mark
        if self._originals.get(mark) is message:
            del self._originals[mark]
        if message.command:
            self._awaited.put(mark, message)

    def save(self) -> None:
        self._awaited.save()
        self._filters.save()
        self._lists.save()

    def _forget_submitted(self, message: Message) -> None:
        if self._submitted.get(message.submitted_by) is message:
            del self._submitted[message.submitted_by]

    def _bound_indexes(self) -> None:
        if len(self._originals) + len(self._submitted) > 2 * MOST_OPEN:  # some have given way, and were never removed
            self._index_open_messages()

    def _index_open_messages(self) -> None:
        messages = self._queue.messages()
        self._originals = {each.mark: each for each in messages if each.is_queued and not each.is_copy}
        self._submitted = {each.submitted_by: each for each in messages if each.submitted_by and not each.is_queued}

    def _is_copy(self, message: Message) -> bool:
        if message.is_copy:
            return True
        if not message.message_id and message.origin == "unknown":  # a retry from before the log began
            return False
        original = self._original_with(message.message_id) or self._original_without_id(message)
        if original and original.sender == message.sender:
            original.recipients_of_copies += message.recipients or 1
            self.inherit(message, original)
            return True
        return self._is_from_list(message, original)

    def _original_with(self, mark: str) -> Message | None:
        if original := self._originals.get(mark):
            self._queue.touch(original.id)
        elif original := self._awaited.entries.get(mark):
            self._awaited.touch(mark)
        return original

    def _original_without_id(self, message: Message) -> Message | None:
        original = self._original_with(f"from {message.sender}")
        if not original or original.origin == "unknown" or original.account == message.account:
            return None
        return original if original.recipients_of_copies < (original.recipients or 1) else None

    def _is_from_list(self, message: Message, post: Message | None) -> bool:
        name = f"{message.account} {without_verp(message.sender)}" if post or self._lists.entries else ""
        members = self._lists.entries.get(name, 0)
        # A script may use one Message-ID for all of its mail.
        if post and (post.command or post.account != message.account):
            post.recipients_of_copies += message.recipients or 1
            if post.recipients_of_copies >= max(members + 1, _LEAST_MEMBERS):
                members = post.recipients_of_copies
                self._lists.put(name, members)
        elif not members:
            return False
        message.origin = "list"
        message.account = ""
        message.is_copy = True
        message.recipients = max(message.recipients, members)
        return True

    def _is_picked_up(self, message: Message) -> bool:
        """Whether the command's copy has been submitted, though not yet queued."""
        submitted = self._submitted.get(message.sender)
        return submitted is not None and submitted.account != message.account


def _is_believed(message: Message, copy: Message, delivery: Delivery | None) -> bool:
    if delivery is None or (copy.id == message.copy and delivery.route.is_inside):
        return True
    if delivery.route.may_be_a_filter and (copy.is_copy or copy.origin not in _FROM_OUTSIDE):
        return True
    is_the_same = copy.is_queued and copy.mark == message.mark and copy.sender == message.sender
    came_back = copy.client == delivery.route.address and copy.recipients <= message.recipients
    return is_the_same and (delivery.route.is_inside or came_back)
