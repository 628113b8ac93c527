"""The rows of a LeRobot data set, across its data files."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as arrow
import pyarrow.parquet as parquet
from numpy.typing import NDArray

from umilegs.errors import UserError
from umilegs.files import require_content
from umilegs.trajectories.formats.archive import require_within
from umilegs.trajectories.recording import MAX_FIELD_VALUES, MOST_BYTES, blaming, require_frames

BYTES_A_VALUE = 8
LISTS = (arrow.ListArray, arrow.LargeListArray, arrow.FixedSizeListArray)


def own_entry(features: dict[str, Any], key: str) -> dict[str, Any]:
    """What our writer said about a feature."""
    return dict((features.get(key, {}).get("info") or {}).get("umilegs", {}))


def as_array(column: arrow.ChunkedArray) -> NDArray[Any] | None:
    """Shape (rows, ...), or None if it is not a regular grid of numbers or text."""
    values, shape = column.combine_chunks(), [len(column)]
    while isinstance(values, (*LISTS, arrow.ExtensionArray)):
        if isinstance(values, arrow.ExtensionArray):
            values = values.storage
            continue
        is_fixed = isinstance(values, arrow.FixedSizeListArray)
        sizes = [values.type.list_size] if is_fixed else np.unique(np.diff(values.offsets)[values.is_valid()]).tolist()
        if len(sizes) != 1 or not sizes[0]:
            return None
        shape.append(sizes[0])
        values = (values.fill_null([None] * sizes[0]) if values.null_count else values).flatten()
    if arrow.types.is_string(values.type) or arrow.types.is_large_string(values.type):
        return np.array(values.fill_null("").to_pylist(), object).reshape(shape)
    if not (arrow.types.is_integer(values.type) or arrow.types.is_floating(values.type) or arrow.types.is_boolean(values.type)):
        return None
    return np.asarray((values.cast(arrow.float64()) if values.null_count else values).to_numpy(False)).reshape(shape)


class FrameTable:
    """Small columns are read at once, into `arrays`. Those in `large` are read a row group at a time, when asked for."""

    def __init__(self, root: Path, files: list[Path], wanted: set[str]) -> None:
        """`wanted` are read at once however wide they are."""
        self.large: set[str] = set()
        self._groups: list[tuple[Path, int]] = []
        self._group_starts = [0]
        self._size = 0
        self._readers: dict[str, Any] = {}
        tables = []
        for path in files:
            with blaming(str(path.relative_to(root))):
                require_content(path)
                try:
                    tables.append(self._small_columns(path, wanted))
                except arrow.ArrowException, OSError:
                    raise UserError("is cut short or damaged. Copy it again") from None
        if not tables:
            raise UserError("has no data files. Check that the whole data set was downloaded")
        table = arrow.concat_tables(tables, promote_options="permissive")
        self.rows = len(table)
        columns = {name: table[name] for name in table.column_names if name not in self.large}
        del table, tables  # So that each column is freed once it is an array
        arrays = {name: as_array(columns.pop(name)) for name in list(columns)}
        arrow.default_memory_pool().release_unused()
        self.arrays = {name: values for name, values in arrays.items() if values is not None}
        self.irregular = [name for name in arrays if name not in self.arrays]

    def _small_columns(self, path: Path, wanted: set[str]) -> arrow.Table:
        if path.suffix == ".arrow":
            return arrow.ipc.open_stream(arrow.memory_map(str(path))).read_all()
        with parquet.ParquetFile(path) as file:
            meta, small = file.metadata, []
            require_frames(self._group_starts[-1] + meta.num_rows)
            groups = [meta.row_group(number) for number in range(meta.num_row_groups)]
            for group_number, group in enumerate(groups):
                self._groups.append((path, group_number))
                self._group_starts.append(self._group_starts[-1] + group.num_rows)
            leaves = [meta.schema.column(number).path for number in range(meta.num_columns)]
            for column in file.schema_arrow:
                own = [
                    number for number, leaf in enumerate(leaves) if leaf == column.name or leaf.startswith(f"{column.name}.list.")
                ]
                values = sum(group.column(number).num_values for group in groups for number in own)
                if arrow.types.is_struct(column.type) or (
                    values > MAX_FIELD_VALUES * meta.num_rows and column.name not in wanted
                ):
                    self.large.add(column.name)
                else:
                    small.append(column.name)
                    self._size += BYTES_A_VALUE * values
            require_within(self._size, MOST_BYTES, "brings the numbers to")
            return file.read(small)

    def _read_group(self, name: str, group: int) -> Any:
        path, number = self._groups[group]
        try:
            with parquet.ParquetFile(path) as file:
                column = file.read_row_group(number, [name])[name]
        except arrow.ArrowException, OSError, KeyError:
            raise UserError(f"{path} has lost or damaged {name}. Copy it again.") from None
        return column if arrow.types.is_struct(column.type) else as_array(column)

    def cell(self, name: str, row: int) -> Any:
        """Of a large column: an array, a picture's {"bytes": ...}, or None if the column is irregular."""
        if name not in self._readers:
            self._readers[name] = functools.lru_cache(1)(functools.partial(self._read_group, name))
        group = int(np.searchsorted(self._group_starts, row, "right")) - 1
        if (column := self._readers[name](group)) is None:
            return None
        value = column[row - self._group_starts[group]]
        return value if isinstance(column, np.ndarray) else value.as_py()
