"""Timing, and the rows of the table."""

import statistics
import time
import timeit
from typing import NamedTuple


class Row(NamedTuple):
    case: str
    ours: float
    peers: dict[str, float]
    target: str = ""
    unit: str = "s"


def interleaved(contenders, rounds, clock=time.thread_time, typical=statistics.median):
    """The typical cost of each function. They take turns, so that all meet the same noise."""
    costs = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            before = clock()
            work()
            costs[name].append(clock() - before)
    return {name: typical(each[1:]) for name, each in costs.items()}


def per_call(statements, namespace, calls=2000, rounds=25):
    """The calling thread's CPU time for one run of each statement.

    A mean, since a median would leave out the rare call that opens a new spool file.
    """
    timers = {name: timeit.Timer(code, globals=namespace) for name, code in statements.items()}
    loops = {name: lambda timer=timer: timer.timeit(calls) for name, timer in timers.items()}
    costs = interleaved(loops, rounds, typical=statistics.mean)
    return {name: cost / calls for name, cost in costs.items()}


def row(case, costs, target=""):
    return Row(case, costs.pop("ours"), costs, target)


def amount(value, unit):
    if unit != "s":
        return f"{value:,.3g} {unit}" if value < 1000 else f"{value:,.0f} {unit}"
    scale, name = next(
        pair
        for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
        if abs(value) >= pair[0] or pair[1] == "ns"
    )
    return f"{value / scale:.3g} {name}"


HEADER = (
    "| case | ours | best peer | ratio | target | other peers (ratio) |\n"
    "| --- | --- | --- | --- | --- | --- |"
)


def line(row):
    """A ratio is the peer's cost over ours."""
    best, *others = sorted(row.peers, key=row.peers.get) or [None]
    ratios = {name: f"{cost / row.ours:.2f}x" for name, cost in row.peers.items()}
    cells = (
        row.case,
        amount(row.ours, row.unit),
        f"{best}: {amount(row.peers[best], row.unit)}" if best else "",
        ratios.get(best, ""),
        row.target,
        ", ".join(f"{name} {ratios[name]}" for name in others),
    )
    return f"| {' | '.join(cells)} |"
