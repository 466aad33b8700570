"""Which source, extractor and judge serve each type of source. Only what a configuration uses is imported."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from spoolwatch.config import AnySource, Config, type_of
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
        return open_source(settings, self.shelf(settings, "cursor"))

    def extractor(self, settings: AnySource) -> Extractor:
        if isinstance(settings, RecordSettings):
            from spoolwatch.features.records import RecordExtractor

            return RecordExtractor(settings, self.shelf(settings, "extractor"))
        if isinstance(settings, PostfixSettings):
            from spoolwatch.features.postfix import PostfixExtractor

            return PostfixExtractor(settings, self.shelf(settings, "extractor"))
        from spoolwatch.features.mail import MailExtractor

        return MailExtractor(self._config.spam, self._config.keep_subjects)

    def judge(self, settings: AnySource) -> Judge[Any]:
        shelf = self.shelf(settings, "judge")
        if isinstance(settings, RecordSettings):
            from spoolwatch.engine.records import RecordJudge

            return RecordJudge(settings.anomaly, settings.classes, shelf)
        if isinstance(settings, PostfixSettings):
            from spoolwatch.engine.traffic import TrafficJudge

            return TrafficJudge(settings, shelf)
        from spoolwatch.engine.mail import MailJudge

        return MailJudge(self.classifier, self._config.mail_anomaly, shelf)
