"""Who has been scraping, so that a run that ends can wait for their last visit."""

import math
import time
from typing import NamedTuple

MAX_WAIT_SECONDS = 62.0  # Prometheus's default interval is a minute
_ASSUMED_INTERVAL = 15.0  # for a scraper that has come only once
_SLACK_SECONDS = 2.0
_MAX_SCRAPERS = 16
_CLOSED = 0  # in place of a port

Peer = tuple[str, int]


class _Visits(NamedTuple):
    last: float
    interval: float
    served: float  # when the last one began that has had its whole answer


class Scrapers:
    def __init__(self) -> None:
        self._visits: dict[Peer, _Visits] = {}  # replaced, not changed, so any thread may read it

    def note(self, peer: Peer, began: float) -> None:
        """Scrapers are told apart by connection. A new one succeeds its host's closed one."""
        visits = dict(self._visits)
        before = visits.pop(peer, None) or visits.pop((peer[0], _CLOSED), None)
        interval = began - before.last if before else _ASSUMED_INTERVAL
        visits[peer] = _Visits(began, interval, before.served if before else -math.inf)
        self._visits = dict(list(visits.items())[-_MAX_SCRAPERS:])

    def sent(self, peer: Peer) -> None:
        if visits := self._visits.get(peer):
            self._visits = self._visits | {peer: visits._replace(served=visits.last)}

    def closed(self, peer: Peer) -> None:
        self._visits = {(k[0], _CLOSED) if k == peer else k: v for k, v in self._visits.items()}

    def seconds_to_wait(self, ended: float) -> float:
        """How long until every scraper that hasn't been since the end is overdue."""
        expected = (v.last + v.interval for v in self._visits.values() if v.served < ended)
        deadline = min(max(expected, default=0) + _SLACK_SECONDS, ended + MAX_WAIT_SECONDS)
        return max(deadline - time.monotonic(), 0)

    def wait_for_last_scrape(self, ended: float) -> None:
        while self.seconds_to_wait(ended):
            time.sleep(0.02)
