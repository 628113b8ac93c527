"""Episodes from a table of text whose columns have roles. Columns without one are kept as fields."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from umilegs.configs.reading import SECONDS, Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import Field, Floats
from umilegs.trajectories.formats.columns import TEXT_ROLES, Column, chosen_body, episode_of_arms, roles_by_arm, scale, tracks
from umilegs.trajectories.formats.table import MISSING, Kind, Table, count_numbers
from umilegs.trajectories.formats.units import gripper_advice
from umilegs.trajectories.recording import Recording, blaming, require_episodes, task_labels
from umilegs.trajectories.streams import meant

ANSWERS = dict.fromkeys(("1", "true", "yes", "y", "t", "success"), True)
ANSWERS |= dict.fromkeys(("0", "false", "no", "n", "f", "failure", "fail", "failed"), False)
UNIX_TIMES_S, STEPS_S = (1e9, 4e9), (2e-4, 1.0)  # From 2001 to 2096, at rates that recordings have
RADIANS_NOTE = "Rotation vectors are read as radians, unless they are too long for that. Pass --angle-unit deg if not."
GUARDED_TEXT = re.compile("^'(?=[=+@'\t\r-])")  # The apostrophe that keeps a spreadsheet from running it


def answer(text: str, role: str) -> bool | None:
    if (word := re.sub(r"([.,]0*)$", "", text.lower())) not in ANSWERS and not MISSING.fullmatch(text):
        raise UserError(f"has the {role} label {text[:40]!r}. Use true or false")
    return ANSWERS.get(word)


def mapped(texts: np.ndarray, change: Any, dtype: Any = object) -> np.ndarray:
    changed = {text: change(text) for text in set(texts.tolist())}
    return np.array([changed[text] for text in texts.tolist()], dtype)


def succeeded(labels: np.ndarray, tasks: np.ndarray | None) -> bool | None:
    """A label may be on every row, or only where its task succeeds. Each labelled task must have succeeded."""
    by_task = defaultdict(list)
    for label, task in set(zip(labels.tolist(), [""] * len(labels) if tasks is None else tasks.tolist(), strict=True)):
        if (is_success := answer(label, "success")) is not None:
            by_task[task].append(is_success)
    return all(map(any, by_task.values())) if by_task else None


def filled_down(texts: np.ndarray) -> np.ndarray:
    """A spreadsheet names a group once."""
    return texts[np.maximum.accumulate(np.where(texts != "", np.arange(len(texts)), 0))]


def episode_rows(names: np.ndarray) -> list[Any]:
    """A slice or an array of indices for each name, in the order that they first appear."""
    names = filled_down(names)
    starts = np.flatnonzero(np.r_[True, names[1:] != names[:-1]])
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names[starts].tolist()))}
    require_episodes(len(numbers))
    if len(numbers) == len(starts):
        return list(map(slice, starts, [*starts[1:], len(names)], strict=True))
    owners = mapped(names, numbers.__getitem__, int)
    return list(np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1]))


def unix_time_s(text: str) -> float:
    try:
        return np.nan if MISSING.fullmatch(text) else datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise UserError(f"has the time {text[:40]!r}. Save times as seconds or as ISO 8601 dates, or pass --rate") from None


def seconds_per_tick(stamps: Floats, this: Column, reading: Reading) -> float:
    """Unix times tell their own unit."""
    own_s = scale(this, reading.time_unit, SECONDS)
    if reading.time_unit or this.unit:
        return SECONDS[reading.time_unit] if reading.time_unit else own_s
    some = stamps[np.isfinite(stamps)][:1000]
    if len(some) < 2 or some[0] < UNIX_TIMES_S[0]:
        return 1.0
    start, step = some[0], np.median(np.diff(some))
    fitting = (
        s for s in SECONDS.values() if UNIX_TIMES_S[0] < start * s < UNIX_TIMES_S[1] and STEPS_S[0] < step * s < STEPS_S[1]
    )
    return next(fitting, 1.0)


def times_of(values: dict[int, np.ndarray], columns: list[Column], roles: dict[str, int], reading: Reading) -> Floats:
    stamps = values[roles["time"]]
    if stamps.dtype == object:
        return mapped(stamps, unix_time_s, float)
    tick_s = seconds_per_tick(stamps, columns[roles["time"]], reading)
    times_s = (stamps - np.nan_to_num(stamps[np.isfinite(stamps).argmax()])) * tick_s
    return np.asarray(times_s + (values[roles["nanoseconds"]] * SECONDS["ns"] if "nanoseconds" in roles else 0))


def fields_of(values: dict[int, np.ndarray], columns: list[Column]) -> dict[str, Field]:
    """Numbers under force.x and force.y make one field, force."""
    groups: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    sizes = Counter(columns[index].name.rpartition(".")[0] for index, own in values.items() if own.dtype != object)
    for index, own in values.items():
        name = columns[index].name
        is_part = "." in name.strip(".") and own.dtype != object and sizes[name.rpartition(".")[0]] > 1
        group, _, part = name.rpartition(".") if is_part else (name, "", "")
        is_taken = group in groups and (not part or part in groups[group] or "" in groups[group])
        groups[f"{name} (column {index + 1})" if is_taken else group]["" if is_taken else part] = own
    fields = {}
    for name, parts in groups.items():
        if "" in parts:
            fields[name] = Field(texts_or_flags(parts[""]) if parts[""].dtype == object else parts[""])
        else:
            is_numbered = list(parts) == [str(number) for number in range(len(parts))]
            fields[name] = Field(np.column_stack(list(parts.values())), None if is_numbered else tuple(parts))
    return fields


def texts_or_flags(texts: np.ndarray) -> np.ndarray:
    if {text.lower() for text in set(texts.tolist())} <= {"true", "false"}:
        return mapped(texts, lambda text: text.lower() == "true", bool)
    return mapped(texts, unguarded)


def unguarded(text: str) -> str:
    return GUARDED_TEXT.sub("", text)


def with_gripper(columns: list[Column], name: str) -> list[Column]:
    chosen = meant(name, [this.name for this in columns], "--gripper")
    return [
        replace(this, role="width" if this.name == chosen else None if this.role == "width" else this.role) for this in columns
    ]


def kinds_of(table: Table, columns: list[Column], roles: dict[int, str], reading: Reading) -> list[Kind]:
    def kind(index: int) -> Kind:
        role = roles.get(index)
        if role is None or (role in ("time", "nanoseconds") and reading.rate):
            return Kind.SKIPPED if role or columns[index].name == "_" else Kind.ANY
        is_dates = role == "time" and bool(table.sampled(index)) and not count_numbers(table.sampled(index))
        return Kind.TEXT if role in TEXT_ROLES or is_dates else Kind.NUMBER

    return [kind(index) for index in range(len(columns))]


def labels_of(texts: dict[str, np.ndarray], fields: dict[str, Field], rows: Any) -> dict[str, Any]:
    """What `as_episode` takes beside the poses, for these rows."""
    own = {role: each[rows] for role, each in texts.items()}
    tasks = filled_down(mapped(own["task"], unguarded)) if "task" in own else None
    labels = {} if tasks is None else task_labels(tasks)
    labels["fields"] = {name: Field(values[rows], names) for name, (values, names) in fields.items()}
    if "success" in own:
        labels["success"] = succeeded(own["success"], tasks)
        if labels.get("frame_tasks") is not None and len(set(own["success"])) > 1:
            labels["fields"]["task_success"] = Field(mapped(own["success"], partial(answer, role="success"), bool))
    for role, means_lost in (("lost", True), ("tracked", False)):
        if role in own:
            labels["lost"] = labels.get("lost", False) | (mapped(own[role], partial(answer, role=role)) == means_lost)
    return labels


def of_one_body(values: dict[int, np.ndarray], index: int, reading: Reading) -> tuple[dict[int, np.ndarray], list[str]]:
    """Where bodies take turns from row to row: the chosen one's rows, and the others' names."""
    bodies = list(dict.fromkeys(filled_down(values[index]).tolist()))
    body = chosen_body(bodies, reading)
    is_own = filled_down(values[index]) == body
    return {key: own[is_own] for key, own in values.items()}, [f"the body {other}" for other in bodies if other != body]


def has_unitless_rotation_vectors(columns: list[Column], roles: dict[str, int], reading: Reading) -> bool:
    first = roles.get("vx", roles.get("rx", roles.get("rotx")))
    is_rotation_vector = reading.angles in (None, "rotvec")
    return first is not None and is_rotation_vector and not (columns[first].unit or reading.angle_unit)


def read_rows(
    name: str,
    table: Table,
    columns: list[Column],
    arms: dict[str | None, dict[str, int]] | None,
    reading: Reading,
    times_s: Floats | None = None,
) -> Recording:
    """`arms` holds each one's roles, if the columns' names do not say. `times_s` are for a table that has none."""
    columns = with_gripper(columns, reading.gripper) if reading.gripper else columns
    arms = arms or roles_by_arm(columns, reading)
    roles, role_of = next(iter(arms.values())), {index: role for own in arms.values() for role, index in own.items()}
    if "time" not in roles and times_s is None and not reading.rate:
        raise UserError("has no column named time, so its rate is unknown. Pass --rate HZ")
    values = table.read(kinds_of(table, columns, role_of, reading))
    ignored = [this.label for this in columns if this.name == "_" and this.label]
    if "body" in roles:
        values, other_bodies = of_one_body(values, roles["body"], reading)
        ignored += other_bodies
    count = len(values[roles["x"]])
    if reading.rate:
        times_s = np.arange(count) / reading.rate
    elif times_s is None:
        times_s = times_of(values, columns, roles, reading)
    elif len(times_s) != count:
        raise UserError(f"has {count:,} poses, but {len(times_s):,} times in the file beside it. Pass --rate HZ")

    by_arm, notes = tracks(values, columns, arms, reading)
    notes += [RADIANS_NOTE] * has_unitless_rotation_vectors(columns, roles, reading)
    texts = {role: values[roles[role]] for role in TEXT_ROLES if role in roles}
    values = {index: own for index, own in values.items() if index not in role_of}
    unnamed = {index: own for index, own in values.items() if not columns[index].name}
    ignored += [f"column {index + 1}" for index, own in unnamed.items() if own.dtype == object or np.isfinite(own).any()]
    fields = fields_of({index: own for index, own in values.items() if index not in unnamed}, columns)
    if "width" not in roles:
        notes += gripper_advice(columns[index].name for index, own in values.items() if own.dtype != object)
    episodes, problems = [], []
    for rows in episode_rows(texts["episode"]) if "episode" in texts else [slice(None)]:
        called = f"episode {texts['episode'][rows][0][:40]!r}" if "episode" in texts else "episode 0"
        with blaming(called):
            labels = labels_of(texts, fields, rows)
        try:
            episodes.append(episode_of_arms(times_s[rows], {arm: track.rows(rows) for arm, track in by_arm.items()}, **labels))
        except UserError as problem:
            problems.append(f"{called} {problem}")
    if not episodes:
        raise UserError(problems[0])
    if problems:
        notes.append(
            f"{len(problems):,} episode(s) have under two poses and are left out: {problems[0].removesuffix('. Remove it')}."
        )
    if table.commented_rows:
        notes.append(f"{table.commented_rows:,} row(s) of numbers are comments, and are left out.")
    return Recording(name, episodes, notes, ignored=ignored)
