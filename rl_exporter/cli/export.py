"""Write a run's history as JSON, or as OpenMetrics for Prometheus's backfill."""

import argparse
import sys
from pathlib import Path

from ..files import replacing
from ..folder import manifest, tables
from ..report import runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="RUN", type=Path, help="a run's folder")
    parser.add_argument(
        "--format",
        choices=("json", "openmetrics"),
        default="json",
        help="openmetrics is for `promtool tsdb create-blocks-from` (default: %(default)s)",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="default: standard output"
    )


def run(options: argparse.Namespace) -> None:
    if options.output and options.output.suffix == ".csv":
        raise ValueError("export writes JSON or OpenMetrics. The run's folder has its CSV files")
    if options.output and _belongs_to_a_run(options.output.resolve()):
        raise ValueError(f"--output: {options.output} is a run's own file. Choose another name")
    first, *others = runs.find(options.path)
    if others:
        raise ValueError(f"{options.path} holds {1 + len(others)} runs. Name one, such as {first}")
    stored = runs.StoredRun(first)
    from ..report import to_json, to_openmetrics

    write = to_json.write if options.format == "json" else to_openmetrics.write
    output = options.output
    if output is None:
        write(stored, sys.stdout.buffer)
    elif not output.parent.is_dir():
        raise ValueError(f"--output: the folder {output.parent} doesn't exist")
    else:
        in_place = output.is_symlink() or (output.exists() and not output.is_file())  # /dev/null
        with output.open("wb") if in_place else replacing(output, durable=False) as file:
            write(stored, file)


def _belongs_to_a_run(path: Path) -> bool:
    return path.name in (manifest.FILE, "log.txt") and path.with_name(tables.SYSTEM.file).exists()
