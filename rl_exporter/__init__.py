"""Metrics, alerts, CSV files and checkpoints for reinforcement-learning runs, in one line."""

from .provenance import VERSION as __version__
from .run import Run
from .start import start_exporter
from .summary import GroupSummary, Summary

__all__ = ["GroupSummary", "Run", "Summary", "__version__", "start_exporter"]
