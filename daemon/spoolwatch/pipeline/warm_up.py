"""Runs a sample of each type of input through scratch state, so that no kernel compiles once the service is ready."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from spoolwatch import registry
from spoolwatch.config import Config, input_of, type_of
from spoolwatch.config.spam import SpamSettings
from spoolwatch.detectors.clock import StreamClock
from spoolwatch.events import Lesson, Lines, Mail, Messages, Records, Traffic
from spoolwatch.history.bloom import bloom_filter
from spoolwatch.pipeline.parts import Parts
from spoolwatch.store.database import Database, open_scratch

_NOON = 1_767_268_800.0
_MAIL = b"Subject: %d\nContent-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/html\n\n<p>caf&eacute;</p>"
_LESSONS = (Lesson("spam", "operator"), Lesson("ham", "operator"), None)


class _Sample(NamedTuple):
    source_type: str
    items: list[Mail] | list[Lines]


def _samples(config: Config) -> list[_Sample]:
    types = {input_of(settings): type_of(settings) for settings in config.sources}
    if config.is_worker:
        types = {each.input: name for name, each in registry.SOURCE_TYPES.items()}
    samples = [
        _Sample(name, [Lines(lines, "sample", "sample", 1, _NOON)])
        for name in dict.fromkeys([*types.values(), *map(type_of, config.sources)])
        for lines in registry.SOURCE_TYPES[name].samples
    ]
    if "mail" in types:
        mail = [Mail(_MAIL % at, _NOON + at, "sample", "a", lesson=lesson) for at, lesson in enumerate(_LESSONS)]
        samples.append(_Sample(types["mail"], mail))
    return samples


def _try_out(sample: _Sample, database: Database, config: Config, detects: bool) -> None:
    parts = Parts(database, config)
    settings = registry.resolve(registry.SOURCE_TYPES[sample.source_type].settings)(name="sample", path=Path())
    clock = StreamClock(parts.namespace(settings, "clock"), is_live=True)
    detector = parts.detector(settings) if detects else None
    extractor = parts.extractor(settings)
    # One by one, since mail takes another way where there is no lesson among it.
    extracted = (batch for item in sample.items for batch in extractor.extract([item]))
    batches = list(clock.admit(extracted, _NOON, more_is_coming=False))
    if not detector:
        return
    for batch in batches:
        if isinstance(batch, Messages | Records | Traffic):
            detector.detect(batch)
        if isinstance(batch, Traffic):
            bloom_filter("")
    detector.tick(_NOON + 7200)
    detector.status()
    detector.save()


def compile_kernels(config: Config, *, detects: bool, meanwhile: Callable[[], object]) -> None:
    """Another thread starts at once, from the last sample. This one joins in from the first, after `meanwhile`."""
    waiting = deque(_samples(config))
    takes_all_for_spam = SpamSettings(model=config.spam.model, threshold=-1000.0)
    config = structs.replace(config, spam=takes_all_for_spam)

    def work(take: Callable[[], _Sample]) -> None:
        while True:
            try:
                sample = take()
            except IndexError:
                return
            with open_scratch() as database, database.transaction():
                _try_out(sample, database, config, detects)

    with ThreadPoolExecutor(1, "warm-up") as pool:
        other = pool.submit(work, waiting.pop)
        try:
            meanwhile()
            work(waiting.popleft)
        finally:
            waiting.clear()
    other.result()
