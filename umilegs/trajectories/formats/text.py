"""Poses as text: CSV with named columns, TUM trajectories and ARKit pose logs."""

import csv
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import SECONDS, Reading
from umilegs.errors import UserError
from umilegs.files import read_limited
from umilegs.trajectories.episode import Floats, wxyz
from umilegs.trajectories.formats import phone
from umilegs.trajectories.formats.columns import (
    EXAMPLE,
    TEXT_ROLES,
    UNIT_WORDS,
    Column,
    by_role,
    column,
    names_a_position,
    poses,
    scale,
)
from umilegs.trajectories.recording import MOST_BYTES, Recording, as_episode, blaming, require_frames

DELIMITERS = ("\t", ";", "|", ",", None)  # None is any run of spaces
FILLERS = ' \t,;|"'
COMMENT = re.compile(r"""[ \t,;|"]*(?!#(?:N/A|[A-Z/0]+[!?]|#+)"?[,;\t|]\s*"?-?\d)(?:#|//|%)""")  # But not a spreadsheet's #REF!
MOST_PREAMBLE_LINES, LEAST_NUMBERS, ARKIT_COLUMNS = 500, 6, 13
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)
ANSWERS = {"": None} | dict.fromkeys(("1", "1.0", "true", "yes", "y", "success"), True)
ANSWERS |= dict.fromkeys(("0", "0.0", "false", "no", "n", "failure", "fail", "failed"), False)


def cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+(?:\s[(\[][^\s]*[)\]])?', line)]
    return [
        cell.strip() for cell in next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
    ]


def count_numbers(line: str, delimiter: str | None) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells(line, delimiter))


def header_in(line: str) -> list[Column] | None:
    splits = ([column(name) for name in cells(line.lstrip("#/% "), delimiter)] for delimiter in DELIMITERS)
    return next((columns for columns in splits if names_a_position(columns)), None)


@dataclass
class Table:
    header: list[Column] | None
    rows: list[str]
    line_numbers: list[int]
    delimiter: str | None

    @classmethod
    def parse(cls, text: str) -> Table:
        """Titles, comments, empty rows and repeats of the header are dropped. A row of units joins the header."""
        lines = text.splitlines()
        filled = [n for n, line in enumerate(lines) if line.strip(FILLERS)]
        uncommented = [n for n in filled if not COMMENT.match(lines[n])]
        counts = ((n, {d: count_numbers(lines[n], d) for d in DELIMITERS}) for n in uncommented[:MOST_PREAMBLE_LINES])
        first, numbers = next(((n, count) for n, count in counts if max(count.values()) >= LEAST_NUMBERS), (0, None))
        if numbers is None:
            raise UserError("has no rows of poses. `umilegs data info --help` lists the formats")
        delimiter = max(numbers, key=numbers.__getitem__)
        above = [n for n in filled if n < first][-MOST_PREAMBLE_LINES:]
        headers = [(n in uncommented[: len(above)], n, header) for n in above if (header := header_in(lines[n]))]
        _, at, header = max(headers, key=lambda found: found[:2], default=(False, first - 1, None))
        kept = [n for n in uncommented if n > at and (header is None or lines[n] != lines[at])]
        if header is not None and kept[0] < first:
            units = [UNIT_WORDS.get(cell.strip("()[]").lower()) for cell in cells(lines[kept[0]], delimiter)]
            if any(units) and not count_numbers(lines[kept[0]], delimiter):
                header = [
                    Column(c.name, c.role, c.unit or unit)
                    for c, unit in zip(header, [*units, *[None] * len(header)], strict=False)
                ]
                del kept[0]
        require_frames(len(kept))
        return cls(header, [lines[n] for n in kept], [n + 1 for n in kept], delimiter)

    def width(self) -> int:
        return len(cells(self.rows[0].rstrip(self.delimiter), self.delimiter))

    def numbers(self, indices: list[int], width: int) -> Floats:
        """Refuses rows that are longer than `width`, as decimal commas between commas make them."""
        rows, delimiter = self.rows, self.delimiter
        if delimiter != "," and any("," in row for row in rows):
            picked = [[*cells(row, delimiter), *[""] * width] for row in rows[:1000]]
            if {".", ","} <= set("".join(row[index] for row in picked for index in indices)):
                raise UserError("has both points and commas in its numbers. Save them with no thousands separator")
            rows = [row.replace(",", ".") for row in rows]
        lengths = [row.count(delimiter) + 1 if delimiter else len(row.split()) for row in rows]
        try:
            if all(length <= width or not any(cells(row, delimiter)[width:]) for length, row in zip(lengths, rows, strict=True)):
                return np.loadtxt(rows, delimiter=delimiter, usecols=indices, quotechar='"', comments=None, ndmin=2)
        except ValueError:
            pass
        parsed = []
        for number, row in zip(self.line_numbers, self.rows, strict=True):
            found = cells(row, delimiter)
            if len(found) <= max(indices) or any(found[width:]):
                raise UserError(f"line {number} has {len(found)} values in place of {width}. Mend or remove it")
            if bad := [index for index in indices if not NUMBER.fullmatch(found[index])]:
                raise UserError(
                    f"line {number} has {found[bad[0]][:40]!r} in column {bad[0] + 1}, which is no number. Mend or remove it"
                )
            parsed.append([float(found[index].replace(",", ".")) for index in indices])
        return np.array(parsed)

    def texts(self, index: int) -> list[str]:
        if self.delimiter is None or any('"' in row for row in self.rows):
            return ["".join(cells(row, self.delimiter)[index : index + 1]) for row in self.rows]
        return ["".join(row.split(self.delimiter)[index : index + 1]).strip() for row in self.rows]


def from_arkit(table: Table) -> Recording:
    """Nanoseconds, then the camera's 3x4 pose row by row, in a y-up world."""
    rows = table.numbers(list(range(ARKIT_COLUMNS)), ARKIT_COLUMNS)
    turn, pos = np.split(rows[:, 1:].reshape(-1, 3, 4), [3], 2)
    if not (sound := (abs(turn @ turn.mT - np.eye(3)).max((1, 2)) < 0.05) & (np.linalg.det(np.nan_to_num(turn)) > 0)).all():
        problem = f"line {table.line_numbers[sound.argmin()]} holds no rotation matrix"
        raise UserError(f"has 13 unnamed columns like an ARKit log, but {problem}. Mend it, or name them: {EXAMPLE} _ _ _ _ _")
    to_world = phone.upright(phone.Y_UP_TO_WORLD * Rotation.from_matrix(turn) * phone.OPTICAL_IN_CAMERA)
    pos_w = phone.above_surface(phone.Y_UP_TO_WORLD.apply(pos[..., 0]))
    with blaming("episode 0"):
        return Recording("ARKit log", [as_episode((rows[:, 0] - rows[0, 0]) * SECONDS["ns"], pos_w, wxyz(to_world))], phone.NOTES)


def answer(texts: list[str]) -> bool | None:
    """A success label may be on every row, or only where the episode succeeds."""
    if unknown := {text.lower() for text in texts} - set(ANSWERS):
        raise UserError(f"has the success label {min(unknown)!r}. Use true or false")
    return max((ANSWERS[text.lower()] for text in texts if text), default=None, key=bool)


def named_columns(path: Path, table: Table, reading: Reading) -> list[Column]:
    if reading.columns:
        return [column(name) for name in reading.columns]
    if table.header is not None:
        return table.header
    if table.width() != 8:
        raise UserError(f"has {table.width()} columns, and no header that names x, y and z. Add one, or name them: {EXAMPLE}")
    quaternion = (
        ["qx", "qy", "qz", "qw"] if path.suffix.lower() == ".tum" and not reading.quaternion else ["q0", "q1", "q2", "q3"]
    )
    return [column(name) for name in ("time", "x", "y", "z", *quaternion)]


def own_or_above(above: str, name: str) -> str:
    """A spreadsheet names a group once."""
    return name or above


def read(path: Path, reading: Reading) -> Recording:
    try:
        table = Table.parse(read_limited(path, MOST_BYTES // 2).decode("utf-8-sig"))
    except UnicodeDecodeError, csv.Error:
        raise UserError("is not UTF-8 text. Save it as UTF-8; `umilegs data info --help` lists the other formats") from None
    if table.header is None and not reading.columns and table.width() == ARKIT_COLUMNS:
        return from_arkit(table)
    columns = named_columns(path, table, reading)
    found = by_role(columns, reading)
    if "time" not in found and not reading.rate:
        raise UserError("has no column named time. Name one so, or pass --rate")
    numeric = {role: index for role, index in found.items() if role not in TEXT_ROLES and not (role == "time" and reading.rate)}
    values = dict(zip(numeric, table.numbers(list(numeric.values()), len(columns)).T, strict=True))
    pos_w, turn_w, width_m, notes = poses(values, {role: columns[index] for role, index in found.items()}, reading)
    stamps, tick_s = np.arange(len(pos_w), dtype=float), 1.0
    if "time" in values:
        own_s = scale(columns[found["time"]], reading.time_unit, SECONDS)
        stamps, tick_s = values["time"], SECONDS[reading.time_unit] if reading.time_unit else own_s
    texts = {role: table.texts(found[role]) if role in found else [""] * len(pos_w) for role in TEXT_ROLES}
    names = itertools.accumulate(texts["episode"], own_or_above)
    rows_of: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        rows_of.setdefault(name, []).append(row)

    episodes = []
    for number, rows in enumerate(rows_of.values()):
        with blaming(f"episode {number}, from line {table.line_numbers[rows[0]]},"):
            task = next(filter(None, (texts["task"][row] for row in rows)), None)
            success = answer(list({texts["success"][row] for row in rows}))
            times_s = (stamps[rows] - np.nan_to_num(stamps[rows[0]])) * tick_s
            widths_m = None if width_m is None else width_m[rows]
            episodes.append(as_episode(times_s, pos_w[rows], turn_w[rows], widths_m, task=task, success=success))
    return Recording("text", episodes, notes)
