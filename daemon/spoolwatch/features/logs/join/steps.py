"""Writes down what has happened to a message, as the history keeps it."""

from spoolwatch.features.logs.join.addresses import LONGEST_ADDRESS
from spoolwatch.features.logs.join.messages import LONGEST_REPLY, Delivery, Message
from spoolwatch.features.logs.join.providers import taker_of
from spoolwatch.traffic_events import Fate, Step, Turn

# A message whose start was not seen is most often an outsider's.
_FROM_OUTSIDE = frozenset(("outsider", "trusted client", "unknown"))


def step_of_delivery(message: Message, delivery: Delivery, turn: Turn, account: str, mailbox: str = "") -> Step:
    return Step(
        delivery.time,
        delivery.delay,
        delivery.fate or delivery.outcome,
        turn,
        message.id,
        message.first_id,
        message.message_id,
        message.client,
        account,
        message.sender,
        delivery.recipient,
        delivery.original and delivery.original[:LONGEST_ADDRESS].lower(),
        delivery.route.name or taker_of(delivery)[0],
        delivery.reply[:LONGEST_REPLY],
        mailbox,
        not account and message.origin in _FROM_OUTSIDE and turn != "archive",
    )


def step_of_message(message: Message, time: float, fate: Fate, reply: str, recipient: str) -> Step:
    return Step(
        time=time,
        delay=0.0,
        fate=fate,
        turn="later",
        queue_id=message.id,
        first_id=message.first_id,
        message_id=message.message_id,
        client=message.client,
        account=message.account,
        sender=message.sender,
        recipient=recipient,
        original="",
        via="",
        reply=reply[:LONGEST_REPLY],
        recipients=max(message.deferred, 1),
    )
