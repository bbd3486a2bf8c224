"""Metrics, alerts, CSV files and checkpoints for reinforcement-learning runs, in one line."""

from .errors import CheckpointError, MemoryLimitError
from .provenance import VERSION as __version__
from .run import Run
from .start import start_exporter
from .summary import GroupSummary, Summary
from .tracking.tracker import Tracker

__all__ = [
    "CheckpointError",
    "GroupSummary",
    "MemoryLimitError",
    "Run",
    "Summary",
    "Tracker",
    "__version__",
    "start_exporter",
]
