"""Snapshots in Prometheus's formats, as prometheus-client writes them."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import prometheus_client
from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.samples import Sample
from prometheus_client.utils import floatToGoString

from ..catalog import METRICS, REWARD, Distribution, Metric, Point
from ..health import Health

_OWN_NAMES = {metric.name.removesuffix("_total") for metric in METRICS}
_BUILT_IN = {
    prometheus_client.GC_COLLECTOR,
    prometheus_client.PLATFORM_COLLECTOR,
    prometheus_client.PROCESS_COLLECTOR,
}
_MAX_TEMPLATES = 20_000  # more than one run's limits allow


class _Collected(NamedTuple):
    """Stands in for a registry."""

    families: Iterable[Family]

    def collect(self) -> Iterable[Family]:
        return self.families


class Template(NamedTuple):
    header: str  # the metric's HELP and TYPE lines
    lines: str  # the series' lines, each with %s for its value


class Format:
    """The library writes each series' lines once, and later scrapes fill in only the numbers.

    Escaping the same labels again for every line was most of the exporter's CPU time.
    """

    def __init__(self, accept: str, labels: Mapping[str, str]) -> None:
        self._encode: Callable[[Any], bytes] = choose_encoder(accept)[0]
        self._labels = labels
        self._template_for = functools.lru_cache(_MAX_TEMPLATES)(self._template)

    def encode(self, families: Iterable[Family]) -> bytes:
        return self._encode(_Collected(families))

    def text(self, points: Iterable[Point]) -> str:
        by_header: defaultdict[str, list[str]] = defaultdict(list)
        for point in points:
            header, lines = self._fill(point)
            by_header[header].append(lines)
        return "".join(header + "".join(series) for header, series in by_header.items())

    def samples_at(self, points: Iterable[Point], when: float) -> str:
        """Lines with a timestamp, and no headers. A line end in a label is always escaped."""
        return "".join(self._fill(point)[1] for point in points).replace("\n", f" {when:.3f}\n")

    def _fill(self, point: Point) -> tuple[str, str]:
        metric, value, labels = point
        if not isinstance(value, Distribution):
            header, lines = self._template_for(metric, labels, ())
            return header, lines % _spell(value)
        header, lines = self._template_for(metric, labels, value.bounds)
        counts = tuple(itertools.accumulate(value.counts))
        sums = (counts[-1], _spell(value.total)) if _has_sum(metric) else ()
        return header, lines % (counts + sums)

    def _template(
        self, metric: Metric, label_values: tuple[str, ...], bounds: tuple[float, ...]
    ) -> Template:
        labels = dict(zip(metric.labels, label_values, strict=True), **self._labels)
        family = Family(metric.name.removesuffix("_total"), metric.help, metric.kind)
        if metric.kind == "histogram":
            family.samples = [
                Sample(f"{metric.name}_bucket", {**labels, "le": _spell(bound)}, 0)
                for bound in (*bounds, math.inf)
            ]
            if _has_sum(metric):
                family.samples += [Sample(metric.name + s, labels, 0) for s in ("_count", "_sum")]
        else:
            family.samples = [Sample(metric.name, labels, 0)]
        lines = self.encode([family]).decode().split("\n")
        starts = (line.rpartition(" ")[0] for line in lines[2 : 2 + len(family.samples)])
        return Template(
            f"{lines[0]}\n{lines[1]}\n", "".join(f"{s.replace('%', '%%')} %s\n" for s in starts)
        )


def _has_sum(metric: Metric) -> bool:
    # A sum that can fall is no counter, and OpenMetrics allows a count only beside a sum.
    return metric is not REWARD


def _spell(number: float) -> str:
    return str(floatToGoString(number))


class Exposition:
    def __init__(self, labels: Mapping[str, str], health: Health) -> None:
        self._labels = labels
        self._health = health
        self._formats: dict[str, Format] = {}
        self._content_type = functools.lru_cache(16)(lambda accept: choose_encoder(accept)[1])
        self._built_in: dict[Format, bytes] = {}

    def render(self, points: list[Point], accept: str) -> tuple[bytes, str]:
        """The body and content type of a scrape: ours, then the default registry's metrics."""
        content_type = self._content_type(accept)
        if content_type not in self._formats:
            newest = {content_type: Format(accept, self._labels)}
            self._formats = dict(list(self._formats.items())[-3:]) | newest
        chosen = self._formats[content_type]
        theirs = self._built_in.get(chosen) if _has_only_built_in() else None
        return chosen.text(points).encode() + (theirs or self._collect(chosen)), content_type

    def read_built_in(self) -> None:
        """Off the scrape path: they read /proc, and wait for the GIL after each system call."""
        formats = self._formats.values() if _has_only_built_in() else ()
        self._built_in = {chosen: self._collect(chosen) for chosen in formats}

    def _collect(self, chosen: Format) -> bytes:
        with self._health.guard("a collector in prometheus_client's default registry"):
            theirs = prometheus_client.REGISTRY.collect()
            return chosen.encode(family for family in theirs if family.name not in _OWN_NAMES)
        return chosen.encode([])


def _has_only_built_in() -> bool:
    """The program's own metrics must be fresh. The registry has no public list of collectors."""
    return set(getattr(prometheus_client.REGISTRY, "_collector_to_names", ())) == _BUILT_IN
