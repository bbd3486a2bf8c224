"""Where a run is."""

from pathlib import Path
from typing import NamedTuple


class Address(NamedTuple):
    """All that another process needs in order to record."""

    spool: Path
    host: str
    pid: int  # of the exporting process
    folder: Path
    attempt: int
    url: str
