"""Draw reward against steps, with logged values and hardware below.

Runs that differ only in their seed are drawn as their mean and spread.
"""

import argparse
import sys
from pathlib import Path

from .. import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        metavar="PATH",
        type=Path,
        nargs="+",
        help="a run, a folder of runs, a timestep,reward,loss CSV, or an SB3 monitor.csv",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        default=Path("reward.png"),
        help="a .png, .pdf or .svg (default: %(default)s)",
    )
    parser.add_argument(
        "--window", metavar="N", type=int, help="episodes to smooth over (default: a 20th of them)"
    )
    parser.add_argument(
        "--values",
        metavar="NAME",
        nargs="*",
        help="the logged values to draw (default: 9, losses first)",
    )


def run(options: argparse.Namespace) -> None:
    if options.output.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--output must end in .png, .pdf or .svg: {options.output}")
    window = None if options.window is None else arguments.count("--window", options.window, 1)
    from ..report import figure, runs, sources

    picture, faults = figure.Picture(window, options.values), runs.Faults()
    for source in sources.load(*options.paths, values=options.values, faults=faults):
        picture.add(source)
    if not (picture.rewards or picture.values):
        faults.raise_any()
    if missing := [name for name in options.values or () if name not in picture.values]:
        raise ValueError(f"--values: nothing was logged as {', '.join(missing)}")
    if not (picture.rewards or picture.values):
        raise ValueError(
            f"{', '.join(map(str, options.paths))}: there are no episodes or values yet"
        )
    picture.save(options.output)
    if left_out := sorted(picture.left_out):
        others = ", and others" * (len(left_out) > 20)  # no count: not every name has been read
        print(f"Not drawn: {', '.join(left_out[:20])}{others}", file=sys.stderr)
    print(options.output)
    faults.raise_any()
