"""How a run tells its user what is happening."""

from collections.abc import Mapping
from typing import Any


class Watcher:
    """Told how a run is going. Override what you need."""

    def noted(self, note: str) -> None:
        """Something that a simulated site's steward would be told about its records."""

    def announced(self, news: str) -> None:
        """A line of news from a real run: that it resumes, or that a site has approved."""

    def round_finished(self, figures: dict[str, Any], rounds: int) -> None:
        """One entry of the metrics' `rounds`, and how many there will be."""

    def waiting(self, reasons: Mapping[str, str]) -> None:
        """The sites that hold the run up now, and why. Empty once none does."""

    def left_out(self, site: str, reason: str) -> None:
        """The run goes on without this site."""
