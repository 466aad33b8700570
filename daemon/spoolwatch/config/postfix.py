"""Settings of the `postfix` source and of the traffic baselines."""

from pathlib import Path

from spoolwatch.config.values import SourceSettings


class PostfixSettings(SourceSettings, kw_only=True, frozen=True, tag="postfix"):
    path: Path | None = None
    journal: bool = False
