"""Writes the dashboards: python -m grafana.generate"""

from pathlib import Path

from . import fleet, run
from .layout import render

FOLDER = Path(__file__).parent / "dashboards"


def dashboards() -> dict[Path, str]:
    return {
        FOLDER / "run.json": render(run.DASHBOARD),
        FOLDER / "fleet.json": render(fleet.DASHBOARD),
    }


if __name__ == "__main__":
    for path, text in dashboards().items():
        path.write_text(text)
