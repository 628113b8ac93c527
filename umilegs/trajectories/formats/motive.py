"""Motive's CSV export: a line of settings, then rows that say whose each column is."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.formats.columns import UNIT_WORDS, Column, by_role, chosen_body
from umilegs.trajectories.formats.rows import read_rows
from umilegs.trajectories.formats.table import Table, cells, head_of
from umilegs.trajectories.formats.units import assumptions
from umilegs.trajectories.recording import Recording

AXES_ROW = re.compile(r'"?Frame"?([,;\t])[ "]*Time')
SETTINGS = ("Length Units", "Rotation Type")
EULER_ORDERS = ("XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX")
ROLE_PREFIXES = {"Position": "", "Rotation": "r"}


def read(path: Path, reading: Reading) -> Recording:
    head = head_of(path)
    at, match = next(((n, match) for n, line in enumerate(head) if (match := AXES_ROW.match(line))), (0, None))
    delimiter = match[1] if match else ","
    rows = [cells(line, delimiter) for line in head[: at + 1]]
    settings = {key: value for row in rows for key, value in itertools.pairwise(row) if key in SETTINGS}
    filled = [row for row in rows[:at] if any(row) and not row[0]]  # Each starts with the frame's empty cell
    if len(filled) < 3:
        raise UserError("is Motive's CSV, but lacks the rows that name its columns. Export it again with its header")
    width = len(rows[at])
    kinds, owners, quantities = ([*row, *[""] * width][:width] for row in (filled[0], filled[1], filled[-1]))
    bodies = list(dict.fromkeys(owner for kind, owner in zip(kinds, owners, strict=True) if kind == "Rigid Body"))
    if not bodies:
        raise UserError("is Motive's CSV, but holds no rigid body. Export it again with Rigid Bodies switched on")
    body = chosen_body(bodies, reading)
    if not reading.up:
        raise UserError("is Motive's CSV, which does not say which axis is up. Pass --up y, or --up z if it was exported so")

    unit = UNIT_WORDS.get(settings.get("Length Units", "").lower())
    order = settings.get("Rotation Type")
    notes = assumptions(reading, states_unit=bool(unit))
    if order in EULER_ORDERS and not reading.angles:
        reading = replace(reading, angles=order)  # type: ignore[arg-type]
        notes.append(f"Motive's {order} angles are read as turns about the moving axes. Pass --angles if not.")
    columns, ignored = [Column("Frame", None, None), Column("Time", "time", "s")], []
    for kind, owner, quantity, axis in list(zip(kinds, owners, quantities, rows[at], strict=True))[2:]:
        if kind != "Rigid Body":
            columns.append(Column("_", None, None))
            ignored += [f"{kind.lower()}s"] * bool(kind)
        elif owner == body and quantity in ROLE_PREFIXES:
            own_unit = unit if quantity == "Position" else "deg"
            columns.append(Column(f"{owner} {quantity} {axis}", ROLE_PREFIXES[quantity] + axis.lower(), own_unit))
        else:
            columns.append(Column(f"{owner}.{quantity} {axis}".strip(), None, None))
    table = Table(path, head, delimiter, at + 1)
    recording = read_rows("Motive CSV", table, columns, {reading.arm and body: by_role(columns, reading)}, reading)
    return replace(recording, notes=recording.notes + notes, ignored=list(dict.fromkeys(ignored)))
