"""Parquet files. A copy is written anew, with the same types, row groups and metadata."""

import json
import re
from decimal import Context, Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mcae_jax.errors import MOST_TEXT_BYTES, InputError, check_document_size, check_limit
from mcae_jax.files.document import ReadOptions, as_damage
from mcae_jax.files.header import numbered, point_names
from mcae_jax.files.registry import spelt
from mcae_jax.files.table import Changes, Table, typed_contents

ARROW, PANDAS, SPARK = b"ARROW:schema", b"pandas", b"org.apache.spark.sql.parquet.row.metadata"
AVRO = b"parquet.avro.schema", b"avro.schema"
MOST_BATCHES = 10_000
CODECS = "SNAPPY", "GZIP", "BROTLI", "LZ4", "ZSTD"


class Parquet(Table):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        with as_damage(pa.ArrowException, OSError):
            self._facts = pq.read_metadata(path)
        check_document_size(path, self._facts.num_rows * self._facts.num_columns)
        with as_damage(pa.ArrowException, OSError, LookupError, TypeError):
            self._chunks = _chunks(path)
            _check_size(path, self._chunks, self._facts.num_rows)
            self._table = _read(path, self._chunks)
            arrays = [_array(column) for column in self._table.columns]
        if not (self._table.num_rows and self._table.num_columns):
            raise InputError(f"{path} holds no rows")
        names = numbered(list(map(_name, self._table.column_names)))
        contents = typed_contents(names, arrays, "Parquet", options)
        index = (self._table.schema.pandas_metadata or {}).get("index_columns", [])
        labels = {c for c, name in enumerate(self._table.column_names) if name in index}
        layout = contents.layout._replace(computed=frozenset(labels))
        super().__init__(path, contents._replace(layout=layout), options)

    def save(self, path: Path, changes: Changes) -> None:
        table, widened, start = self._table, [], 0
        for column, (values, _) in changes.items():
            if not np.isnan(values).all():
                field, cells = table.field(column), _merged(table[column], values)
                widened += [field.name] * (cells.type != field.type)
                table = table.set_column(column, field.with_type(cells.type), cells)
        metadata = _as_doubles(self._facts.metadata or {}, widened)
        has_schema, codec = metadata.pop(ARROW, None), self._chunks[0].compression
        stored = {(c.physical_type, c.logical_type.type) for c in self._facts.schema}
        with pq.ParquetWriter(
            path,
            table.schema.with_metadata(metadata),
            compression=codec if codec in CODECS else "NONE",
            store_schema=bool(has_schema),
            use_deprecated_int96_timestamps=("INT96", "NONE") in stored,
            store_decimal_as_integer=bool({("INT32", "DECIMAL"), ("INT64", "DECIMAL")} & stored),
            use_compliant_nested_type=not any(".list.item" in c.path for c in self._facts.schema),
        ) as writer:
            if metadata:
                writer.add_key_value_metadata(metadata)
            for group in map(self._facts.row_group, range(self._facts.num_row_groups)):
                writer.write_table(table.slice(start, group.num_rows), max(group.num_rows, 1))
                start += group.num_rows


read = Parquet


def export(path: Path, names: list[str], columns: list[np.ndarray]) -> None:
    def typed(column: np.ndarray) -> pa.Array:
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # No one type holds them all exactly.
            return pa.array([None if cell is None else spelt(cell) for cell in column], pa.string())

    pq.write_table(pa.table(list(map(typed, columns)), names), path)


def _chunks(path: Path) -> list[pq.ColumnChunkMetaData]:
    """Asking for a damaged chunk's metadata aborts the process, so a scan comes first."""
    with pq.ParquetFile(path) as file:
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        size = sum(group.total_byte_size for group in groups)
        check_limit(f"{path} unpacks to {{}} bytes", size, MOST_TEXT_BYTES, "split it")
        file.scan_contents()
    return [group.column(place) for group in groups for place in range(group.num_columns)]


def _check_size(path: Path, chunks: list[pq.ColumnChunkMetaData], rows: int) -> None:
    """A list has many values in a row, and a dictionary holds a repeated text only once."""
    check_document_size(path, sum(chunk.num_values for chunk in chunks))
    # No value is longer than its chunk, which bounds the size of the file and of a batch.
    texts = [chunk for chunk in chunks if chunk.physical_type.endswith("BYTE_ARRAY")]
    if (most := sum(c.num_values * c.total_uncompressed_size for c in texts)) > MOST_TEXT_BYTES:
        at_once = 1 + int(rows * max(MOST_TEXT_BYTES / 10 / most, 1 / MOST_BATCHES))
        columns, size = list({chunk.path_in_schema for chunk in texts}), 0
        unpacks = f"{path} unpacks to {{}} bytes or more"
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(at_once, columns=columns):
                size += batch.nbytes
                check_limit(unpacks, size, MOST_TEXT_BYTES, "split it")


def _read(path: Path, chunks: list[pq.ColumnChunkMetaData]) -> pa.Table:
    """INT96 dates wrap around after 2262 in nanoseconds, and lose digits in microseconds."""
    with pq.ParquetFile(path) as file:
        table = file.read()
    if any(chunk.physical_type == "INT96" for chunk in chunks):
        with pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
            coarse = file.read()
        for place, (field, column) in enumerate(zip(coarse.schema, coarse.columns, strict=True)):
            try:
                column.cast(table.field(place).type)
            except pa.ArrowException:
                table = table.set_column(place, field, column)
    return table


def _merged(old: pa.ChunkedArray, values: np.ndarray) -> pa.Array:
    """In the old type, except that whole numbers become doubles where they would lose the gain."""
    new, kind = ~np.isnan(values), old.type
    if pa.types.is_decimal(kind):
        exact, last = Context(kind.precision), Decimal(1).scaleb(-kind.scale)
        most = exact.scaleb(10**kind.precision - 1, -kind.scale)
        cells = old.to_pylist()
        for row in np.flatnonzero(new).tolist():
            value = min(max(Decimal(values[row]), most.copy_negate()), most)
            cells[row] = exact.quantize(value, last)
        return pa.array(cells, kind)
    if pa.types.is_floating(kind):
        numbers = old.to_numpy().copy()
    else:
        numbers = old.fill_null(0).to_numpy().copy()
        with np.errstate(invalid="ignore"):
            fits = np.array_equal(values[new].astype(numbers.dtype), values[new])
        numbers = numbers if fits else numbers.astype(float)
    numbers[new] = values[new]
    return pa.array(numbers, mask=pc.is_null(old).to_numpy() & ~new)


def _as_doubles(metadata: dict[bytes, bytes], names: list[str]) -> dict[bytes, bytes]:
    """The programs' own copies of the schema, once these columns hold doubles."""
    if not names:
        return dict(metadata)
    # Without Avro's copy, its readers go by Parquet's schema.
    new = {key: value for key, value in metadata.items() if key not in AVRO}
    doubles = {"pandas_type": "float64", "numpy_type": "float64"}
    for key, listed, name, change in (
        (PANDAS, "columns", "field_name", doubles),
        (SPARK, "fields", "name", {"type": "double"}),
    ):
        if key in metadata:
            for entry in (described := json.loads(metadata[key])).get(listed, ()):
                entry |= change if entry.get(name) in names else {}
            new[key] = json.dumps(described).encode()
    return new


def _name(field: str) -> str:
    """pandas spells DeepLabCut's levels as a tuple."""
    levels = re.findall(r"'([^']*)'", field) if field.startswith("('") else []
    return point_names([levels[1:]])[0] if len(levels) > 2 else field


def _array(column: pa.ChunkedArray) -> np.ndarray:
    is_whole = pa.types.is_integer(column.type) and not column.null_count
    if is_whole or pa.types.is_floating(column.type):
        return column.to_numpy()
    cells: list[Any]
    try:  # Python's times have no nanoseconds, and its dates end with the year 9999.
        cells = (column.cast(pa.string()) if pa.types.is_time(column.type) else column).to_pylist()
    except (OverflowError, ValueError):
        cells = column.cast(pa.string()).to_pylist()
    return np.fromiter(cells, object, len(column))
