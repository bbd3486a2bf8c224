"""Finds the header of a CSV file as people save it, and how its numbers are written."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ..folder.manifest import RunFolderError

_SAMPLE_BYTES = 65536
_MAX_TITLE_LINES = 50
_FORMULA_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?"]
MISSING = ["", "NA", "N/A", "n/a", "null", "NULL", "None", "-", *_FORMULA_ERRORS]
GROUPING = "[ \u00a0\u202f'\u2019]"


class Dialect(NamedTuple):
    encoding: str
    delimiter: str
    skip_lines: int  # up to and including the header
    columns: list[str]  # in lower case, with underscores
    sample: list[list[str]]

    def cells(self, column: str) -> list[str]:
        """Those of the sample that hold something."""
        index = self.columns.index(column)
        cells = ("".join(row[index : index + 1]).strip() for row in self.sample)
        return [cell for cell in cells if cell not in MISSING]

    def is_numeric(self, column: str) -> bool:
        number = rf"[-+\u2212]?([\d.,\ufffd]|{GROUPING})+(e[-+]?\d+)?%?|[-+]?(nan|inf)"
        cells = self.cells(column)
        return bool(cells) and all(re.fullmatch(number, cell, re.I) for cell in cells[:5])


def sniff(path: Path, is_header: Callable[[list[str]], bool], expected: str) -> Dialect:
    with path.open("rb") as file:
        head = file.read(_SAMPLE_BYTES)
    encoding = json.detect_encoding(head)  # UTF-8, 16 or 32, with or without a BOM
    lines = re.split(r"\r\n|\r|\n", head.decode(encoding, "replace").replace("\0", ""))
    if len(head) == _SAMPLE_BYTES:
        lines.pop()  # it may be cut short
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in cells]
            if is_header(columns):
                sample = list(csv.reader(lines[number:], delimiter=delimiter))
                return Dialect(encoding, delimiter, number, columns, sample)
    cause = f"has no header with {expected}" if head.strip() else "is empty"
    raise RunFolderError(f"{path} {cause}")


def decimal_mark(path: Path, delimiter: str, cells: Iterable[str]) -> str | None:
    """From the numbers themselves: 1.5 and 1,234.5 show it, 1.234 could be either, and 1 can't."""
    unsure = None
    for cell in map(str.strip, cells):
        marks = re.findall("[.,]", cell)
        if re.fullmatch(r"\D?[1-9]\d{0,2}[.,]\d{3}", cell):
            unsure = unsure or cell
        elif marks:
            return marks[-1] if marks.count(marks[-1]) == 1 else ",."[marks[-1] == ","]
    if unsure and ("," in unsure or delimiter != ","):
        raise RunFolderError(
            f"{path}: {unsure!r} may have a decimal mark or a thousands separator. "
            "Save the file with plain numbers, such as 1234 or 1.2340"
        )
    return "." if unsure else None
