"""Which source, extractor and judge serve each type of source. Only what a configuration uses is imported."""

from __future__ import annotations

from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spoolwatch.config import AnySource, Config, type_of
from spoolwatch.config.fleet import NatsSettings
from spoolwatch.config.postfix import PostfixSettings
from spoolwatch.config.records import RecordSettings
from spoolwatch.config.spools import MaildirSettings, MboxSettings
from spoolwatch.events import Extractor, Judge, Shelf, Source
from spoolwatch.store.database import Database

if TYPE_CHECKING:
    from spoolwatch.engine.classifier import Classifier

CLASSIFIER_SHELF = "classifier"


def open_source(settings: AnySource, shelf: Shelf, finished: bool = False) -> Source:
    if isinstance(settings, MaildirSettings):
        from spoolwatch.sources.maildir import MaildirSource

        return MaildirSource(settings, shelf, finished)
    if isinstance(settings, MboxSettings):
        from spoolwatch.sources.mbox import MboxSource

        return MboxSource(settings, shelf, finished)
    if isinstance(settings, PostfixSettings) and settings.journal:
        from spoolwatch.sources.journal import JournalSource

        return JournalSource(settings, shelf)
    from spoolwatch.sources.lines import LineSource

    assert settings.path
    return LineSource(
        settings.path, shelf, finished, rotated_history=isinstance(settings, PostfixSettings) and not finished
    )


def forwarded_sources(worker: NatsSettings) -> dict[str, AnySource]:
    """The settings by which a worker judges each form of batch."""
    name, path = worker.name, Path()
    return {
        "content": MaildirSettings(name=name, path=path),
        "log": PostfixSettings(name=name, path=path, false_alerts_per_week=worker.false_alerts_per_week),
        "records": RecordSettings(name=name, path=path, anomaly=worker.anomaly, classes=worker.classes),
    }


class Parts:
    """Builds each source's parts on its own shelves, around the one classifier that all mail shares."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config = database, config

    @cached_property
    def classifier(self) -> Classifier:
        from spoolwatch.engine.classifier import Classifier

        return Classifier(self._config.spam, self._database.shelf(CLASSIFIER_SHELF))

    @property
    def has_classifier(self) -> bool:
        return "classifier" in vars(self)

    def shelf(self, settings: AnySource, part: str) -> Shelf:
        return self._database.shelf(f"{type_of(settings)} source").within(settings.name).within(part)

    def source(self, settings: AnySource) -> Source:
        if isinstance(settings, NatsSettings) and self._config.fleet:
            from spoolwatch.sources.fleet.source import NatsSource

            return NatsSource(settings, self._config.fleet, self.shelf(settings, "cursor"))
        return open_source(settings, self.shelf(settings, "cursor"))

    def extractor(self, settings: AnySource) -> Extractor:
        if isinstance(settings, NatsSettings):
            from spoolwatch.sources.fleet.source import Unpacked

            return Unpacked()
        if isinstance(settings, RecordSettings):
            from spoolwatch.features.records import RecordExtractor

            return RecordExtractor(settings, self.shelf(settings, "extractor"))
        if isinstance(settings, PostfixSettings):
            from spoolwatch.features.postfix import PostfixExtractor

            return PostfixExtractor(settings, self.shelf(settings, "extractor"))
        from spoolwatch.features.mail import MailExtractor

        return MailExtractor(self._config.spam, self._config.keep_subjects)

    def judge(self, settings: AnySource) -> Judge[Any]:
        return self._judge(settings, self.shelf(settings, "judge"))

    def _judge(self, settings: AnySource, shelf: Shelf) -> Judge[Any]:
        if isinstance(settings, NatsSettings):
            return self._fleet_judge(settings, shelf)
        if isinstance(settings, RecordSettings):
            from spoolwatch.engine.records import RecordJudge

            return RecordJudge(settings.anomaly, settings.classes, shelf)
        if isinstance(settings, PostfixSettings):
            from spoolwatch.engine.traffic import TrafficJudge

            return TrafficJudge(settings, shelf)
        from spoolwatch.engine.mail import MailJudge

        alone = not self._config.is_worker
        return MailJudge(self.classifier, self._config.mail_anomaly, shelf, traffic=alone, ages=alone)

    def _fleet_judge(self, worker: NatsSettings, shelf: Shelf) -> Judge[Any]:
        from spoolwatch.engine.fleet import FleetJudge, Form
        from spoolwatch.engine.spool_traffic import SpoolTrafficJudge
        from spoolwatch.sources.fleet.parcels import owns

        def new_judge(form: Form, its_shelf: Shelf) -> Judge[Any]:
            if form == "arrivals":
                return SpoolTrafficJudge(its_shelf)
            return self._judge(forwarded_sources(worker)[form], its_shelf)

        assert self._config.fleet
        return FleetJudge(new_judge, lambda: self.classifier, partial(owns, worker, self._config.fleet), shelf)
