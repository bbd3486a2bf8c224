"""Reads CSV files in pieces of bounded size, with PyArrow."""

import io
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..extras import needs
from ..folder.manifest import RunFolderError
from ..folder.tables import Table
from .dialect import GROUPING, MISSING, Dialect, decimal_mark, sniff

with needs("report"):
    import pyarrow
    import pyarrow.compute as compute
    import pyarrow.csv
    from tqdm import tqdm

Column = NDArray[np.float64]
TEXT_COLUMNS = ("group", "name", "uuid")
_BLOCK_BYTES = 1 << 20
_RELEASE_SECONDS = 2


class NotNumbers(RunFolderError):
    pass


class Piece(NamedTuple):
    """Rows of a file. A text column holds indexes into `texts`, and an empty cell is NaN."""

    columns: dict[str, Column]
    texts: list[str]


def progress(name: str, total: float, unit: str = "B") -> Any:
    """On a terminal, and only once the work has taken a second."""
    return tqdm(
        desc=name, total=total, unit=unit, unit_scale=True, delay=1, leave=False, disable=None
    )


def read_table(
    part: Path, table: Table, columns: Sequence[str], last_bytes: int | None = None
) -> Iterator[Piece]:
    """One of a run's own files, which may be growing. `last_bytes` reads only about its end."""
    path = part / table.file
    if not table.size(part):
        return
    dialect = sniff(path, lambda found: set(columns) <= set(found), ", ".join(columns))
    span = (0, path.stat().st_size)
    if table.is_as_written(part):
        span = (
            table.row_start_near_end(part, last_bytes) if last_bytes else 0,
            table.whole_size(part),
        )
    for piece in read(path, dialect, columns, span):
        yield piece._replace(texts=[text.removeprefix("'") for text in piece.texts])


def read(
    path: Path, dialect: Dialect, columns: Sequence[str], span: tuple[int, int] | None = None
) -> Iterator[Piece]:
    start, stop = span or (0, path.stat().st_size)
    mark = None
    if not any(dialect.sample):
        return
    names = {column: str(dialect.columns.index(column)) for column in columns}
    released = threading.Event()
    with path.open("rb") as file, progress(path.name, stop - start) as bar:
        file.seek(start)
        try:
            for batch in _batches(_Span(file, stop, bar, released), dialect, [*names.values()]):
                cells = {column: batch.column(name) for column, name in names.items()}
                mark = mark or decimal_mark(path, dialect.delimiter, _with_marks(cells))
                yield _piece(cells, mark or ".", path)
        except (pyarrow.ArrowInvalid, UnicodeError) as error:
            error.__traceback__ = None  # it holds the span
            raise RunFolderError(f"{path}: {error}") from None
        finally:
            # A thread of Arrow's frees the span. If Python is exiting by then, the process aborts.
            released.wait(_RELEASE_SECONDS)


def _batches(span: "_Span", dialect: Dialect, names: list[str]) -> Any:
    return pyarrow.csv.open_csv(
        span,
        pyarrow.csv.ReadOptions(
            block_size=_BLOCK_BYTES,
            skip_rows=0 if span.start else dialect.skip_lines,
            column_names=[str(index) for index in range(len(dialect.columns))],
            encoding=dialect.encoding.removesuffix("-sig"),
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            newlines_in_values=True,
            invalid_row_handler=span.judge_row,
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=names,
            column_types=dict.fromkeys(names, pyarrow.binary()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _with_marks(cells: dict[str, Any]) -> Iterator[str]:
    for name, column in cells.items():
        if name not in TEXT_COLUMNS:
            for cell in column.filter(compute.match_substring_regex(column, "[.,]")):
                yield cell.as_py().decode(errors="replace")


def _piece(cells: dict[str, Any], mark: str, path: Path) -> Piece:
    piece = Piece({}, [])
    for name, column in cells.items():
        if name in TEXT_COLUMNS:
            encoded = column.fill_null(b"").dictionary_encode()
            piece.texts.extend(t.decode(errors="replace") for t in encoded.dictionary.to_pylist())
            piece.columns[name] = encoded.indices.to_numpy().astype(float)
        else:
            try:
                numbers = _numbers(column, mark)
            except pyarrow.ArrowInvalid as error:
                raise NotNumbers(f"{path}, column {name}: {error}") from None
            piece.columns[name] = numbers.to_numpy(zero_copy_only=False)
    return piece


def _numbers(cells: Any, mark: str) -> Any:
    if mark == ".":
        try:
            return cells.cast(pyarrow.float64())
        except pyarrow.ArrowInvalid:
            pass  # then they are written for people to read
    # Windows-1252's no-break space and apostrophe. In UTF-8, neither byte can follow a digit.
    text = compute.replace_substring_regex(cells, r"(\d)[\xa0\x92]", r"\1 ").cast(pyarrow.string())
    text = compute.utf8_trim_whitespace(compute.utf8_rtrim(text, "% "))
    text = compute.if_else(compute.is_in(text, pyarrow.array(MISSING)), None, text)
    other = ",."[mark == ","]
    separator = f"(?:{GROUPING}|[{other}])"
    grouped = compute.match_substring_regex(
        text, rf"^\D?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d*)?$"
    )
    text = compute.if_else(grouped, compute.replace_substring_regex(text, separator, ""), text)
    text = compute.replace_substring(compute.replace_substring(text, "\u2212", "-"), mark, ".")
    return text.cast(pyarrow.float64())


class _Span(io.RawIOBase):
    """A file up to an offset, which moves a progress bar. Arrow holds no other Python object."""

    def __init__(
        self, file: io.BufferedReader, stop: int, bar: Any, released: threading.Event
    ) -> None:
        self.start = file.tell()
        self._file, self._stop, self._bar = file, stop, bar
        weakref.finalize(self, released.set)

    def judge_row(self, row: Any) -> str:
        """One that has the wrong number of cells."""
        return "error" if row.text.strip(' \t",;|') else "skip"

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        left = 0 if self._file.closed else self._stop - self._file.tell()
        data = self._file.read(left if size < 0 else min(size, left)) if left else b""
        self._bar.update(len(data))
        return data


def whole(pieces: Iterator[Piece], columns: Sequence[str]) -> Piece:
    """All the pieces as one."""
    ids: dict[str, int] = {}
    buffers = {name: bytearray() for name in columns}  # these grow in place, unlike arrays
    for piece in pieces:
        renumbered = np.array([ids.setdefault(text, len(ids)) for text in piece.texts], float)
        for name, column in piece.columns.items():
            numbers = renumbered[column.astype(int)] if name in TEXT_COLUMNS else column
            buffers[name] += numbers.tobytes()
    return Piece({name: np.frombuffer(buffer) for name, buffer in buffers.items()}, list(ids))
