"""Panels as small records, and the one function that lays them out."""

import itertools
import json
import string
from dataclasses import dataclass, field
from typing import Any

from grafana_foundation_sdk.builders import common as build_common
from grafana_foundation_sdk.builders import (
    dashboard,
    heatmap,
    prometheus,
    stat,
    table,
    timeseries,
    xychart,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model

DATASOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
# Without a version, Grafana takes a panel's options for an old release's and migrates them.
_GRAFANA_VERSION = "13.1.3"
_HEIGHTS = {"stat": 4, "heatmap": 12, "table": 10}


@dataclass
class Panel:
    title: str
    description: str
    unit: str
    queries: dict[str, str]  # legend: PromQL
    kind: str = "timeseries"
    width: int = 8
    when_empty: str = "No run in this time range"
    repeat: str | None = None
    states: dict[int, tuple[str, str]] = field(default_factory=dict)  # value: text, colour
    overrides: dict[str, dict[str, Any]] = field(default_factory=dict)  # field: its properties


@dataclass
class Variable:
    name: str
    query: str
    many: bool = False
    newest_first: bool = False
    default: str | None = None


@dataclass
class Mark:
    name: str
    colour: str
    timestamps: str  # PromQL


@dataclass
class Dashboard:
    uid: str
    title: str
    description: str
    variables: list[Variable]
    rows: dict[str, list[Panel]]
    marks: list[Mark] = field(default_factory=list)


def render(source: Dashboard) -> str:
    board = (
        dashboard.Dashboard(source.title)
        .uid(source.uid)
        .description(source.description)
        .tags(["rl-exporter"])
        .readonly()
        .refresh("10s")
        .time("now-1h", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(
            dashboard.DashboardLink("rl-exporter")
            .type(model.DashboardLinkType.DASHBOARDS)
            .tags(["rl-exporter"])
            .keep_time(True)
        )
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
    )
    for variable in source.variables:
        board.with_variable(_variable(variable))
    for mark in source.marks:
        board.annotation(_mark(mark))
    ids = itertools.count(1)
    for title, panels in source.rows.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(_panel(panel).id(next(ids)))
    document = json.loads(JSONEncoder().encode(board.build()))
    for built in document["panels"]:
        if built["type"] != "row":
            built["pluginVersion"] = _GRAFANA_VERSION
    for control in (*document["links"], *document["annotations"].get("list", [])):
        del control["placement"]  # the SDK's default tucks them away in a menu
    return json.dumps(document, indent=1, sort_keys=True) + "\n"


def _variable(variable: Variable) -> dashboard.QueryVariable:
    sort = model.VariableSort
    built = (
        dashboard.QueryVariable(variable.name)
        .label(variable.name.replace("_", " ").capitalize())
        .datasource(DATASOURCE)
        .query(variable.query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(sort.ALPHABETICAL_DESC if variable.newest_first else sort.ALPHABETICAL_ASC)
    )
    if variable.many:
        built.multi(True).include_all(True).all_value(".+")
        built.current(model.VariableOption(text="All", value="$__all"))
    elif variable.default:
        built.current(model.VariableOption(text=variable.default, value=variable.default))
    return built


def _mark(mark: Mark) -> dashboard.AnnotationQuery:
    return (
        dashboard.AnnotationQuery()
        .name(mark.name)
        .datasource(DATASOURCE)
        .enable(True)
        .icon_color(mark.colour)
        .title_format(mark.name)
        .expr(f"1000 * {mark.timestamps}")
        .use_value_for_time(True)
    )


def _panel(panel: Panel) -> Any:
    built = (
        _KINDS[panel.kind](panel)
        .title(panel.title)
        .description(panel.description)
        .unit(panel.unit)
        .no_value(panel.when_empty)
        .datasource(DATASOURCE)
        .span(panel.width)
        .height(_HEIGHTS.get(panel.kind, 8))
    )
    for letter, (legend, promql) in zip(
        string.ascii_uppercase, panel.queries.items(), strict=False
    ):
        query = prometheus.Dataquery().ref_id(letter).expr(promql).legend_format(legend).range()
        if panel.kind in ("heatmap", "table"):
            query.format(panel.kind)
        if panel.kind == "table" or panel.states:
            query.instant()
        built.with_target(query.datasource(DATASOURCE))
    for name, properties in panel.overrides.items():
        values = [model.DynamicConfigValue(key, value) for key, value in properties.items()]
        built.override_by_name(name, values)
    if panel.repeat:
        built.repeat(panel.repeat).repeat_direction("h").max_per_row(3)
    return built


def state_mappings(states: dict[int, tuple[str, str]]) -> list[model.ValueMap]:
    results = {
        str(value): model.ValueMappingResult(text=text, color=colour)
        for value, (text, colour) in states.items()
    }
    return [model.ValueMap(options=results)] if states else []


def _legend() -> build_common.VizLegendOptions:
    return build_common.VizLegendOptions().show_legend(True).placement("bottom")


def _timeseries(panel: Panel) -> timeseries.Panel:
    tooltip = build_common.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI)
    return timeseries.Panel().legend(_legend()).tooltip(tooltip).line_width(2)


def _stat(panel: Panel) -> stat.Panel:
    return (
        stat.Panel()
        .reduce_options(build_common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(common.BigValueGraphMode.NONE)
        .color_mode("background" if panel.states else "none")
        .mappings(state_mappings(panel.states))
    )


def _heatmap(panel: Panel) -> heatmap.Panel:
    colours = heatmap.HeatmapColorOptions().mode("scheme").scheme("Viridis").steps(64).exponent(0.5)
    empty_cells = heatmap.FilterValueRange().le(1e-9)
    return heatmap.Panel().calculate(False).color(colours).filter_values(empty_cells).cell_gap(1)


def _against_first_query(panel: Panel) -> xychart.Panel:
    join = model.DataTransformerConfig("joinByField", options={"byField": "Time", "mode": "outer"})
    return (
        xychart.Panel()
        .with_transformation(join)
        .mapping("auto")
        .series([xychart.XYSeriesConfig()])
        .show("lines")
        .legend(_legend())
    )


def _table(panel: Panel) -> table.Panel:
    names = dict(zip((f"Value #{c}" for c in string.ascii_uppercase), panel.queries, strict=False))
    if len(names) == 1:  # Grafana numbers the value columns only when there are several
        names = {"Value": next(iter(panel.queries))}
    organize = {"excludeByName": {"Time": True}, "renameByName": names}
    return (
        table.Panel()
        .with_transformation(model.DataTransformerConfig("merge", options={}))
        .with_transformation(model.DataTransformerConfig("organize", options=organize))
    )


_KINDS = {
    "timeseries": _timeseries,
    "stat": _stat,
    "heatmap": _heatmap,
    "xy": _against_first_query,
    "table": _table,
}
