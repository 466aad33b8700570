"""Decodes what the broker holds. Kernels index with what they are given, so all that they rely on is checked here.

Whatever is wrong raises `MalformedError`, with the reason.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

import numpy as np
from msgspec import convert

from spoolwatch.events import LATEST_TIME, Answer, Column, Message, Messages, Observations, Records, Traffic
from spoolwatch.fleet.envelopes import Envelope, Pulse, SharedIncident
from spoolwatch.state.packing import unpack
from spoolwatch.store.alerts import alert_in
from spoolwatch.traffic_events import Attempt, Bounced, Sent, TrafficEvent

Value = TypeVar("Value")
# Size, recipients, links, attachments and hops.
_SHAPE_FIELDS = 5


class MalformedError(Exception):
    """The bytes are not what their subject is for."""


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # NumPy has several ways to refuse the description of an array
        raise MalformedError(str(error) or type(error).__name__) from None


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise MalformedError(reason)


def _is_time(value: float) -> bool:
    return abs(value) <= LATEST_TIME


def _is_array(value: Any, dtype: type, *shape: int) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == dtype and value.shape == shape


def decoded(data: bytes, shape: type[Value]) -> Value:
    with _decoding():
        return unpack(data, shape)


def envelope_in(data: bytes) -> Envelope:
    envelope = decoded(data, Envelope)
    _require(_is_time(envelope.sent), "it was sent at an impossible time")
    return envelope


def answer_in(body: bytes) -> Answer:
    answer = decoded(body, Answer)
    _require(_is_time(answer.time) and math.isfinite(answer.until), "the answer has an impossible time")
    return answer


def pulse_in(data: bytes) -> Pulse:
    pulse = decoded(data, Pulse)
    _require(not math.isnan(pulse.complete_until) and math.isfinite(pulse.clock_error), "it has an impossible time")
    return pulse


def incident_in(data: bytes) -> SharedIncident:
    shared = decoded(data, SharedIncident)
    _require(_is_time(shared.incident.opened) and _is_time(shared.incident.last), "it has an impossible time")
    with _decoding():
        for line in shared.lines:
            _require(datetime.fromisoformat(alert_in(line).time).tzinfo, "an alert's time has no zone")
    return shared


def observations_in(body: bytes) -> Observations:
    with _decoding():
        batch: Observations = unpack(body, Observations)
        if isinstance(batch, Traffic):
            batch.events = convert(batch.events, list[TrafficEvent])
    if isinstance(batch, Traffic):
        _check_traffic(batch)
    elif isinstance(batch, Records):
        _check_records(batch)
    elif isinstance(batch, Messages):
        _require(batch.messages, "it has no messages")
        for message in batch.messages:
            _check_message(message)
    else:
        _require(batch.rejections, "it has no rejections")
    return batch


def _check_traffic(batch: Traffic) -> None:
    _require(batch.events, "it has no events")
    _require(math.isfinite(sum(event.time + event.delay for event in batch.events)), "an event has no time")
    counts = (event.recipients for event in batch.of(Sent, Bounced, Attempt).events)
    _require(min(counts, default=1) >= 1, "an event has no recipients")


def _check_message(message: Message) -> None:
    _require(math.isfinite(message.time), "a message has no time")
    tokens = message.content
    if tokens is None:
        return
    from spoolwatch.models.bayes.tokens import SLOTS  # commands that only read must not load numba

    are_hashes = isinstance(tokens, np.ndarray) and _is_array(tokens, np.uint32, tokens.size)
    _require(are_hashes and tokens.max(initial=0) < SLOTS, "a message's content is not tokens")
    _require(len(message.shape) == _SHAPE_FIELDS and math.isfinite(sum(message.shape)), "a message has no shape")
    _require(message.identity or not message.lesson, "a lesson has no identity")


def _check_records(batch: Records) -> None:
    _require(isinstance(batch.times, np.ndarray) and batch.times.size, "it has no records")
    rows = batch.times.size
    has_times = _is_array(batch.times, np.float64, rows) and _is_time(np.abs(batch.times).max())
    _require(has_times and _is_time(batch.utc_offset), "a record has no time")
    _require(len(set(batch.numeric)) == len(batch.numeric), "a field is named twice")
    _require(_is_array(batch.values, np.float64, rows, len(batch.numeric)), "its values do not fit its fields")
    _require(not np.isinf(batch.values).any(), "a value is infinite")
    _require(batch.lines is None or _is_array(batch.lines, np.int32, rows), "its line numbers do not fit its records")
    for column in (batch.keys, batch.labels, *batch.categorical.values()):
        _require(column is None or _fits(column, rows), "a column of text does not fit its records")


def _fits(column: Column, rows: int) -> bool:
    if not _is_array(column.codes, np.int32, rows):
        return False
    return bool(column.codes.min() >= -1 and column.codes.max() < len(column.names))
