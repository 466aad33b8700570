"""Builds each source's parts from the registry. Only what a configuration uses is imported."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from spoolwatch import registry
from spoolwatch.config import AnySource, Config, input_of, type_of
from spoolwatch.detectors.base import Context, Detector, group_of
from spoolwatch.detectors.keyed_state import MemoryBudget
from spoolwatch.events import Extractor, Source
from spoolwatch.state.namespace import Namespace
from spoolwatch.store.database import Database

if TYPE_CHECKING:
    from spoolwatch.detectors.logins.profiles import Profiles
    from spoolwatch.detectors.spam.classifier import Classifier
    from spoolwatch.features.mail.extractor import MailExtractor


class Parts:
    """Each part has its own namespace. All share one classifier, the accounts' profiles and a budget of memory."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database = database
        self._config = config
        self.memory = MemoryBudget()
        self.loaded_classifier: Classifier | None = None
        self._profiles: Profiles | None = None

    def classifier(self) -> Classifier:
        from spoolwatch.detectors.spam.classifier import Classifier

        if self.loaded_classifier is None:
            self.loaded_classifier = Classifier(self._config.spam, self._database.classifier_namespace())
        return self.loaded_classifier

    def profiles(self) -> Profiles:
        from spoolwatch.detectors.logins.profiles import Profiles

        if self._profiles is None:
            self._profiles = Profiles(self._database.namespace("accounts"))
        return self._profiles

    def namespace(self, settings: AnySource, part: str) -> Namespace:
        return self._database.source_namespace(settings.name, type_of(settings)).within(part)

    def source(self, settings: AnySource) -> Source:
        open_source = registry.resolve(registry.SOURCE_TYPES[type_of(settings)].source)
        source: Source = open_source(settings, self.namespace(settings, "cursor"), self._config)
        return source

    def extractor(self, settings: AnySource) -> Extractor:
        """Made after its detector, one of mail works ahead for the classifier."""
        make_extractor = registry.resolve(registry.SOURCE_TYPES[type_of(settings)].extractor)
        extractor: Extractor = make_extractor(settings, self.namespace(settings, "extractor"), self._config)
        if input_of(settings) == "mail" and self.loaded_classifier:
            cast("MailExtractor", extractor).assess_ahead = self.loaded_classifier.assess_ahead
        return extractor

    def context(self, settings: AnySource) -> Context:
        namespace = self.namespace(settings, "detectors")
        return Context(settings, self._config, namespace, self.memory, self.classifier, self.profiles)

    def detector(self, settings: AnySource) -> Detector:
        return group_of(registry.DETECTORS[input_of(settings)], self.context(settings))
