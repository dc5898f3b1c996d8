"""Parquet files. Other columns keep their types, and the file its metadata."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.document import ReadOptions
from mcae_jax.core.files.exports import point_names
from mcae_jax.core.files.header import numbered
from mcae_jax.core.files.table import Changes, Table, typed_contents
from mcae_jax.core.limits import MOST_TEXT_BYTES, check_document_size, check_limit


class Parquet(Table):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        try:
            facts = pq.read_metadata(path)
            check_document_size(path, facts.num_rows * facts.num_columns)
            groups = [facts.row_group(number) for number in range(facts.num_row_groups)]
            size = sum(group.total_byte_size for group in groups)
            check_limit(f"{path} unpacks to {{}} bytes", size, MOST_TEXT_BYTES)
            self._table = pq.read_table(path)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(error) from None
        if not (self._table.num_rows and self._table.num_columns):
            raise InputError(f"{path} holds no rows")
        codec = groups[0].column(0).compression
        self._codec = "none" if codec == "UNCOMPRESSED" else codec
        arrays = [_array(column) for column in self._table.columns]
        contents = typed_contents(
            numbered(list(map(_name, self._table.column_names))), arrays, "Parquet", options
        )
        index = (self._table.schema.pandas_metadata or {}).get("index_columns", [])
        labels = {c for c, name in enumerate(self._table.column_names) if name in index}
        layout = contents.layout._replace(computed=frozenset(labels))
        super().__init__(path, contents._replace(layout=layout), options)

    def save(self, path: Path, changes: Changes) -> None:
        table, pandas = self._table, self._table.schema.pandas_metadata
        for column, (values, _) in changes.items():
            if (new := ~np.isnan(values)).any():
                field = table.field(column)
                if not pa.types.is_floating(field.type):  # Whole numbers would lose the gain.
                    field = field.with_type(pa.float64())
                    for entry in pandas["columns"] if pandas else ():
                        if entry["field_name"] == field.name:
                            entry |= {"pandas_type": "float64", "numpy_type": "float64"}
                old = table[column].cast(field.type, safe=False)
                cells = pc.if_else(new, pa.array(values).cast(field.type, safe=False), old)
                table = table.set_column(column, field, cells)
        if pandas:
            table = table.replace_schema_metadata(
                table.schema.metadata | {b"pandas": json.dumps(pandas)}
            )
        pq.write_table(table, path, compression=self._codec)


read = Parquet


def export(path: Path, names: list[str], columns: list[np.ndarray]) -> None:
    pq.write_table(pa.table([pa.array(c, from_pandas=True) for c in columns], names), path)


def _name(field: str) -> str:
    """pandas spells DeepLabCut's levels as a tuple."""
    levels = re.findall(r"'([^']*)'", field) if field.startswith("('") else []
    return point_names([levels[1:]])[0] if len(levels) > 2 else field


def _array(column: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_floating(column.type) or (
        pa.types.is_integer(column.type) and not column.null_count
    ):
        return column.to_numpy()
    return np.fromiter(column.to_pylist(), object, len(column))
