"""Reads the committed dashboards, and runs their queries as Grafana would."""

import json
import re

from helpers import ROOT

DASHBOARDS = {
    p.stem: json.loads(p.read_text()) for p in (ROOT / "grafana/dashboards").glob("*.json")
}


def panels(dashboard):
    return [panel for panel in DASHBOARDS[dashboard]["panels"] if panel["type"] != "row"]


def expressions(dashboard):
    """By (panel, legend or column). Marks count as panels."""
    found = {
        (panel["title"], target["legendFormat"]): target["expr"]
        for panel in panels(dashboard)
        for target in panel["targets"]
    }
    marks = DASHBOARDS[dashboard]["annotations"].get("list", [])
    return found | {(mark["name"], ""): mark["expr"] for mark in marks}


class Viewer:
    def __init__(self, prometheus, dashboard, interval="20s", at=None, **chosen):
        """Variables that aren't `chosen` take their defaults, from their own queries."""
        self.prometheus = prometheus
        self.expressions = expressions(dashboard)
        self.at = {"time": at} if at else {}
        self.values = {"__rate_interval": interval, "__range": "1h"}
        for variable in DASHBOARDS[dashboard]["templating"]["list"][1:]:
            selector, label = re.fullmatch(
                r"label_values\((.+), (\w+)\)", variable["query"]
            ).groups()
            options = prometheus.api(f"label/{label}/values", **{"match[]": self.fill(selector)})
            assert options, variable["query"]
            default = variable.get("allValue") or variable.get("current", {}).get("value")
            self.values[variable["name"]] = chosen.get(variable["name"], default or options[0])

    def fill(self, expression):
        return re.sub(r"\$(\w+)", lambda match: self.values[match[1]], expression)

    def series(self, panel, legend=None):
        return self.prometheus.query(self.fill(self.expressions[panel, legend or panel]), **self.at)

    def value(self, panel, legend=None):
        (series,) = self.series(panel, legend)
        return float(series["value"][1])

    def empty(self):
        filled = {key: self.fill(expression) for key, expression in self.expressions.items()}
        return {key for key, query in filled.items() if not self.prometheus.query(query, **self.at)}
