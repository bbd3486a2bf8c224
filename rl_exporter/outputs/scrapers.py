"""Who has been scraping, so that a run that ends can wait for their last visit."""

import time
from typing import NamedTuple

MAX_WAIT_SECONDS = 62.0  # Prometheus's default interval is a minute
_ASSUMED_INTERVAL = 15.0  # for a scraper that has come only once
_SLACK_SECONDS = 2.0
_MAX_SCRAPERS = 16


class _Visits(NamedTuple):
    last: float
    interval: float


class Scrapers:
    def __init__(self) -> None:
        self._visits: dict[str, _Visits] = {}

    def note(self, peer: str, began: float) -> None:
        before = self._visits.get(peer)
        visit = _Visits(began, began - before.last if before else _ASSUMED_INTERVAL)
        others = [item for item in self._visits.items() if item[0] != peer]
        self._visits = dict([*others[-_MAX_SCRAPERS:], (peer, visit)])

    def seconds_to_wait(self, ended: float) -> float:
        """How long until every scraper that hasn't been since the end is overdue."""
        expected = (v.last + v.interval for v in self._visits.values() if v.last < ended)
        deadline = min(max(expected, default=0) + _SLACK_SECONDS, ended + MAX_WAIT_SECONDS)
        return max(deadline - time.monotonic(), 0)

    def wait_for_last_scrape(self, ended: float) -> None:
        while self.seconds_to_wait(ended):
            time.sleep(0.02)
