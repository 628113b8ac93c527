"""Delimited text as columns, a block at a time. NumPy reads the clean blocks, and the csv module the others."""

import contextlib
import csv
import enum
import functools
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from umilegs.errors import NotARecording, UserError
from umilegs.files import require_file
from umilegs.trajectories.recording import require_frames

MAX_TEXT_BYTES, MAX_LINE_CHARACTERS = 2 * 2**30, 2**20
MAX_VALUES = 250_000_000
MAX_LINES_IN_CELL = 1000
MIN_NUMBERS = 6  # In a row that holds a pose
HEAD_LINES, HEAD_CHARACTERS = 500, 2**20
BLOCK_CHARACTERS = 2**20
SAMPLED_ROWS = 4
DELIMITERS = "\t;|, "  # A space stands for any run of blanks. csv.Sniffer takes decimal commas for the delimiter
FILLERS, COMMENT_MARKS = ' \t,;|"\0', ("#", "//", "%", "```")
NUMBER = re.compile(r"[+\u2212-]?((\d++[.,]?\d*+|[.,]\d++)(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)
MISSING = re.compile(r"|-+|n/?a|null|none|-?nan\(ind\)|#(n/a|[a-z/0]+[!?]|#+)", re.IGNORECASE)  # The last are spreadsheets'
SWAP_MARKS = str.maketrans(",.", ".,")


class Kind(enum.Enum):
    """Each value is the type that NumPy parses it as."""

    NUMBER = "f8"
    """A number, or missing. Anything else is refused."""
    ANY = "d"
    """Numbers if they all are, and otherwise text."""
    TEXT = "O"
    SKIPPED = "U1"
    BLANK = "U2"
    """After a trailing delimiter."""


def require_values(count: int) -> None:
    if count > MAX_VALUES:
        raise UserError(f"has over {MAX_VALUES:,} numbers beside its pictures, which is the limit. Read it in parts")


def rows_in(lines: Any, delimiter: str) -> Any:
    lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines) if delimiter == " " else lines
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(rows_in([line], delimiter), [])]


def count_numbers(row: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell.strip())) for cell in row)


def is_comment(line: str) -> bool:
    return line.lstrip(FILLERS).startswith(COMMENT_MARKS)


def delimiter_of(line: str) -> str | None:
    """None unless the line is a row of numbers."""
    return next((delimiter for delimiter in DELIMITERS if count_numbers(cells(line, delimiter)) >= MIN_NUMBERS), None)


def count_lines(path: Path) -> int:
    feeds, returns, last = 0, 0, b"\n"
    with path.open("rb") as file:
        while block := file.read(BLOCK_CHARACTERS):
            feeds, returns = feeds + block.count(b"\n"), returns + (0 if feeds else block.count(b"\r"))
            last = block[-1:]
    return (feeds or returns) + (last not in b"\r\n")


def whole_line(file: IO[str]) -> str:
    if len(line := file.readline(MAX_LINE_CHARACTERS)) == MAX_LINE_CHARACTERS:
        raise UserError(f"has a line of over {MAX_LINE_CHARACTERS:,} characters. Save one pose on each line")
    return line


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise UserError(
            "is neither UTF-8 text nor another format that `umilegs data info --help` lists. If it is text, save it as UTF-8"
        ) from None
    except csv.Error as problem:
        raise UserError(f"cannot be split into cells ({problem}). Check its quotes") from None


def head_of(path: Path) -> list[str]:
    """The first lines, in which the header and the layout are looked for."""
    require_file(path, MAX_TEXT_BYTES)
    with opened(path) as file:
        text = (file.read(HEAD_CHARACTERS) + whole_line(file)).replace("\xa0", " ")
    most = csv.field_size_limit()
    return [line[:most] for line in text.split("\n", HEAD_LINES)[:HEAD_LINES]]


class Texts(dict[str, str]):
    """Keeps one copy of each text, however many rows repeat it."""

    def __init__(self, marks_are_swapped: bool) -> None:
        self.marks_are_swapped = marks_are_swapped

    def __missing__(self, cell: str) -> str:
        text = cell.translate(SWAP_MARKS) if self.marks_are_swapped else cell
        return self.setdefault(cell, text.replace("\xa0", " ").strip().rstrip("\0"))

    def of(self, column: Any) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, column), object, len(column))


@dataclass
class Table:
    """The rows from line `start` on, counted from 0. Comments, empty rows and repeats of the header are passed over."""

    path: Path
    head: list[str]
    delimiter: str
    start: int
    header_line: str | None = None
    commented_rows: int = 0
    """Comments that look like rows of numbers."""
    _has_decimal_commas: bool = False
    _first_is_label: bool = False
    _kinds: list[Kind] = field(default_factory=list)
    _not_numbers: set[int] = field(default_factory=set)

    @classmethod
    def from_first_numbers(cls, path: Path, head: list[str]) -> Table:
        rows = ((n, delimiter_of(line)) for n, line in enumerate(head) if not is_comment(line))
        start, delimiter = next(((n, delimiter) for n, delimiter in rows if delimiter), (0, None))
        if delimiter is None:
            raise NotARecording("has no rows of poses. `umilegs data info --help` lists the formats")
        width = len(cells(head[start], delimiter))

        def is_row(line: str) -> bool:
            """Untracked, or named like a comment."""
            row = cells(line, delimiter)
            is_numbers = count_numbers(row) > 0 and all(NUMBER.fullmatch(cell) or MISSING.fullmatch(cell) for cell in row)
            return len(row) == width and (is_numbers or count_numbers(row) >= MIN_NUMBERS)

        while start and is_row(head[start - 1]):
            start -= 1
        return cls(path, head, delimiter, start)

    def first_rows(self) -> Iterator[list[str]]:
        """Those of the head that hold a pose."""
        rows = (cells(line, self.delimiter) for line in self.head[self.start :] if not is_comment(line))
        return (row for row in rows if count_numbers(row) >= MIN_NUMBERS)

    @functools.cached_property
    def sample(self) -> list[list[str]]:
        return list(itertools.islice(self.first_rows(), SAMPLED_ROWS))

    @property
    def width(self) -> int:
        return len(list(itertools.dropwhile(lambda cell: not cell, reversed(self.sample[0]))))

    def sampled(self, index: int) -> list[str]:
        return [cell for row in self.sample for cell in row[index : index + 1] if not MISSING.fullmatch(cell)]

    def read(self, kinds: list[Kind]) -> dict[int, np.ndarray]:
        """Floats, with NaN where one is missing, or texts, for each column that is not skipped."""
        lines = count_lines(self.path)
        require_frames(lines - self.start)
        require_values(lines * sum(kind != Kind.SKIPPED for kind in kinds))
        self._has_decimal_commas = self._decimal_mark(kinds) == ","
        self._kinds = [*kinds, *[Kind.BLANK] * (len(self.sample[0]) - len(kinds) if self.sample else 0)]
        self._kinds[0] = Kind.ANY if kinds[0] == Kind.SKIPPED else kinds[0]  # Parsed, so that a comment is noticed
        self._first_is_label = kinds[0] == Kind.TEXT
        self._not_numbers = {
            index
            for index, kind in enumerate(self._kinds)
            if kind == Kind.ANY and not all(map(NUMBER.fullmatch, self.sampled(index)))
        }
        while True:  # A second time, if text turns up late in a column of numbers
            self._kinds = [Kind.TEXT if index in self._not_numbers else kind for index, kind in enumerate(self._kinds)]
            self._not_numbers, self.commented_rows = set(), 0
            columns = self._columns()
            if not self._not_numbers:
                return {index: column for index, column in columns.items() if kinds[index] != Kind.SKIPPED}

    def _decimal_mark(self, kinds: list[Kind]) -> str:
        """That of the first number that has one."""
        numbers = (cell for row in self.first_rows() for cell, kind in zip(row, kinds, strict=False) if kind == Kind.NUMBER)
        return next((mark for cell in numbers for mark in ".," if mark in cell), ".")

    def _columns(self) -> dict[int, np.ndarray]:
        wanted = [index for index, kind in enumerate(self._kinds) if kind not in (Kind.SKIPPED, Kind.BLANK)]
        parts: dict[int, list[np.ndarray]] = {index: [] for index in wanted}
        clean_texts, texts = Texts(self._has_decimal_commas), Texts(False)
        with opened(self.path) as file:
            for lines_before, block, is_last in self._blocks(file):
                if (parsed := self._clean(block, wanted, clean_texts)) is None:
                    parsed = self._untidy(block, lines_before, is_last, wanted, texts)
                for index, column in zip(wanted, parsed, strict=True):
                    parts[index].append(column)
        if not sum(map(len, parts[wanted[0]])):
            raise NotARecording("has no rows of poses. Check that the recording was saved")
        return {index: np.concatenate(parts.pop(index)) for index in wanted}

    def _blocks(self, file: IO[str]) -> Iterator[tuple[int, str, bool]]:
        """Whole lines, that do not end inside a quoted cell."""

        def next_block() -> str:
            lines = [file.read(BLOCK_CHARACTERS) + whole_line(file)]
            quotes = lines[0].count('"')
            while quotes % 2 and len(lines) < MAX_LINES_IN_CELL:
                lines.append(whole_line(file))
                quotes += lines[-1].count('"')
            return "".join(lines)

        for _ in range(self.start):
            whole_line(file)
        lines_before, block = self.start, next_block()
        while block:
            following = next_block()
            yield lines_before, block, not following
            lines_before, block = lines_before + block.count("\n"), following

    def _clean(self, block: str, wanted: list[int], texts: Texts) -> list[np.ndarray] | None:
        """None unless every line is a whole row."""
        marks = SWAP_MARKS if self._has_decimal_commas else {}
        lines = (block.translate(marks) if marks else block).removesuffix("\n").split("\n")
        delimiter = None if self.delimiter == " " else self.delimiter.translate(marks)
        layout = np.dtype([("", kind.value) for kind in self._kinds])
        if not lines[0].strip() or (self._kinds[0] == Kind.TEXT and not self._first_is_label and any(map(is_comment, lines))):
            return None
        try:
            rows = np.loadtxt(lines, layout, delimiter=delimiter, quotechar='"', comments=None, ndmin=1)
        except ValueError:
            return None
        columns = [rows[f"f{index}"] for index in range(len(self._kinds))]
        if len(rows) != len(lines) or any((c != "").any() for c, k in zip(columns, self._kinds, strict=True) if k == Kind.BLANK):
            return None
        if self.delimiter != " " and '"' in block and f'{self.delimiter} "' in block:  # NumPy takes no quote after a space
            return None
        return [texts.of(columns[i].tolist()) if self._kinds[i] == Kind.TEXT else columns[i].copy() for i in wanted]

    def _untidy(self, block: str, lines_before: int, is_last: bool, wanted: list[int], texts: Texts) -> list[np.ndarray]:
        width = sum(kind != Kind.BLANK for kind in self._kinds)
        needed = 1 + max(index for index, kind in enumerate(self._kinds) if kind == Kind.NUMBER)
        header: list[str] = next(rows_in([self.header_line or ""], self.delimiter), [])
        last_line = lines_before + block.rstrip(FILLERS + "\n").count("\n") + 1 if is_last else None
        reader = rows_in(io.StringIO(block.replace("\0", "")), self.delimiter)
        rows, line_numbers, end = [], [], lines_before
        for row in reader:
            line, end = end + 1, lines_before + reader.line_num
            if end > line and any(map(delimiter_of, "".join(row).split("\n")[1:])):
                raise UserError(f"line {line} opens a quote that runs on over the next rows. Close it")
            if not row or not row[0][:1].isdigit():
                if not (joined := "".join(row).strip(FILLERS + "-")) or row == header:
                    continue
                if joined.startswith(COMMENT_MARKS) and not self._is_row_after_all(row, needed):
                    self.commented_rows += count_numbers(row) >= MIN_NUMBERS
                    continue
            if line == last_line and len(row) < needed:
                row = []  # Cut off as it was written, so it counts as untracked
            elif len(row) < needed or "".join(row[width:]).strip():
                raise UserError(f"line {line} has {len(row)} values in place of {width}. Mend or remove it")
            row += [""] * (width - len(row))
            rows.append(row)
            line_numbers.append(line)
        columns = {index: [row[index] for row in rows] for index in wanted}
        return [texts.of(c) if self._kinds[i] == Kind.TEXT else self._numbers(i, c, line_numbers) for i, c in columns.items()]

    def _is_row_after_all(self, row: list[str], needed: int) -> bool:
        """An episode may be called #2, and a spreadsheet writes #N/A."""
        could_start_so = self._first_is_label or MISSING.fullmatch(row[0].strip())
        return bool(could_start_so) and len(row) >= needed and count_numbers(row) >= MIN_NUMBERS

    def _numbers(self, index: int, column: list[str], line_numbers: list[int]) -> np.ndarray:
        spelled = [cell.translate(SWAP_MARKS) for cell in column] if self._has_decimal_commas else column
        with contextlib.suppress(ValueError):
            return np.array([float(cell or "nan") for cell in spelled])
        numbers = np.full(len(column), np.nan)
        for row, cell in enumerate(column):
            try:
                numbers[row] = np.nan if MISSING.fullmatch(cell.strip()) else float(spelled[row].replace("\u2212", "-"))
            except ValueError:
                if self._kinds[index] == Kind.ANY:
                    self._not_numbers.add(index)
                    break
                where = f"line {line_numbers[row]} has {cell[:40]!r} in column {index + 1}"
                if re.fullmatch(r"[\d.,+\s-]*\d[.,]\d+", cell.strip()):
                    raise UserError(f"{where}. Use one decimal mark throughout, and no thousands separator") from None
                raise UserError(f"{where}, which is no number. Mend or remove it") from None
        return numbers
