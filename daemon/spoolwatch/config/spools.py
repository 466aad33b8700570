"""Settings of the `maildir` and `mbox` sources."""

from pathlib import Path

from spoolwatch.config.values import Duration, SourceSettings


class SpoolSettings(SourceSettings, kw_only=True, frozen=True):
    path: Path
    learn_from_folders: bool = True
    ham_after: Duration = Duration.parse("1d")


class MaildirSettings(SpoolSettings, kw_only=True, frozen=True, tag="maildir"):
    pass


class MboxSettings(SpoolSettings, kw_only=True, frozen=True, tag="mbox"):
    pass
