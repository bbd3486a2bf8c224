"""Draws sources: reward on top, logged values and hardware below."""

import itertools
import math
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..extras import needs
from .history import Curve
from .smoothing import Band, across_seeds, smooth
from .sources import Source

with needs("report"):
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

MAX_VALUES = 9
MAX_GROUPS = 8
_COLUMNS = 3
# Okabe and Ito's colours, which readers with a colour deficiency can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.xmargin": 0,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,  # a name with dollar signs is text
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}

Panel = dict[str, list[Band]]  # each line's seeds, by its label


class Picture:
    """Takes sources one at a time and keeps only their lines, so that memory doesn't add up."""

    def __init__(self, window: int | None, values: list[str] | None) -> None:
        self.rewards: dict[tuple[str, str], list[Band]] = {}  # by name and group
        self.values: dict[str, Panel] = {}
        self.left_out: set[str] = set()
        self._hardware: dict[str, Panel] = {}
        self._window = window
        self._wanted = values
        self._counts_steps = False

    def add(self, source: Source) -> None:
        self.left_out.update(f"group {group}" for group in list(source.rewards)[MAX_GROUPS:])
        for group, curve in list(source.rewards.items())[:MAX_GROUPS]:
            self._add_line(self.rewards, (source.name, group), curve, self._window)
        for name, curve in sorted(source.values.items(), key=lambda item: _rank(item[0])):
            if self._wanted is not None:
                if name not in self._wanted:
                    continue
            elif name not in self.values and len(self.values) == MAX_VALUES:
                self.left_out.add(name)
                continue
            self._add_line(self.values.setdefault(name, {}), source.name, curve, None)
        for title, curve in source.hardware.items():
            if curve.steps[-1]:
                self._add_line(self._hardware.setdefault(title, {}), source.name, curve, None)

    def _add_line(
        self, lines: dict[Any, list[Band]], key: Any, curve: Curve, window: int | None
    ) -> None:
        if len(curve.steps) and curve.steps[-1]:
            self._counts_steps = True
        else:  # the program counts no steps
            curve = curve._replace(steps=np.arange(1.0, len(curve.steps) + 1))
        if len((band := smooth(curve, window)).steps):
            lines.setdefault(key, []).append(band)

    def save(self, path: Path) -> None:
        with matplotlib.rc_context(_STYLE):
            self._figure().savefig(path)

    def _figure(self) -> Figure:
        below = [*self.values.items(), *self._hardware.items()]
        columns = min(len(below), 2 if len(below) == 4 else _COLUMNS) or 1
        heights = [3.2] * bool(self.rewards) + [1.5] * math.ceil(len(below) / columns)
        figure = Figure(figsize=(7, sum(heights) + 0.3), layout="constrained")
        grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
        names = [name for name, _ in self.rewards] + [name for _, panel in below for name in panel]
        styles = _styles(dict.fromkeys(names))
        top = self._draw_rewards(figure.add_subplot(grid[0, :]), styles) if self.rewards else None
        for index, (title, panel) in enumerate(below):
            cell = grid[bool(top) + index // columns, index % columns]
            axes = figure.add_subplot(cell)
            axes.set_title(textwrap.fill(title, 32), loc="left")
            for name, seeds in panel.items():
                _draw(axes, seeds, styles[name], 1.0)
            axes.xaxis.set_major_locator(MaxNLocator(4))
            if index >= len(self.values):
                axes.set_ylim(0, 105 if "%" in title else 1.2 * axes.get_ylim()[1])
            if top:
                axes.set_xlim(top.get_xlim())
            if index + columns >= len(below):
                axes.set_xlabel(self._x_label())
        return figure

    def _draw_rewards(self, axes: Any, styles: dict[str, dict[str, str]]) -> Any:
        groups = list(dict.fromkeys(group for _, group in self.rewards))
        lines, labels = [], []
        for (name, group), seeds in self.rewards.items():
            if len(styles) == 1:
                style = _styles(groups)[group]
            else:
                style = styles[name] | (
                    {"linestyle": _DASHES[groups.index(group) % 4]} if groups[1:] else {}
                )
            lines.append(_draw(axes, seeds, style, 1.6))
            label = f"{name}: {group}" if len(groups) > 1 else name
            labels.append(f"{label} ({len(seeds)} runs)" if len(seeds) > 1 else label)
        kinds = {len(seeds) > 1 for seeds in self.rewards.values()}
        bands = [("10th to 90th percentile", "± 1 s.d. over runs")[kind] for kind in sorted(kinds)]
        axes.set_title(f"band: {', or '.join(bands)}", loc="right", color="0.4", fontsize=8)
        axes.set(xlabel=self._x_label(), ylabel="Episode reward")
        axes.set_xlim(left=0)
        axes.legend(lines, labels, loc="best", ncols=1 + len(lines) // 9)
        return axes

    def _x_label(self) -> str:
        return "Environment steps" if self._counts_steps else "Episodes, or values logged"


def _rank(name: str) -> tuple[bool, bool]:
    """Stable-Baselines3 logs its clocks, and the episodes again, before anything else."""
    return name.startswith(("time/", "rollout/ep_")), "loss" not in name


def _styles(names: Iterable[str]) -> dict[str, dict[str, str]]:
    looks = itertools.cycle(itertools.product(_DASHES, _COLOURS))
    return {n: {"linestyle": dash, "color": c} for n, (dash, c) in zip(names, looks, strict=False)}


def _draw(axes: Any, seeds: list[Band], style: dict[str, str], width: float) -> Any:
    band = seeds[0] if len(seeds) == 1 else across_seeds(seeds)
    axes.fill_between(
        band.steps, band.low, band.high, color=style["color"], alpha=0.18, linewidth=0
    )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    marker = "o" if len(band.steps) < 12 else ""
    return axes.plot(
        band.steps, band.middle, linewidth=width, marker=marker, markersize=3, **style
    )[0]
