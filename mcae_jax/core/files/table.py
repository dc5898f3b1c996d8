"""A CSV or TSV file."""

import copy
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.core.files import roles
from mcae_jax.core.files.dialect import SEPARATORS, is_blank, read_lines, split_rows
from mcae_jax.core.files.document import ReadOptions
from mcae_jax.core.files.footer import data_rows
from mcae_jax.core.files.header import find_header
from mcae_jax.core.files.numbers import find_decimal, format_column, is_number, parse_column
from mcae_jax.core.limits import check_document_size, check_row_size
from mcae_jax.core.report.tables import listed

BINARY_SUFFIXES = (".npy", ".npz", ".xlsx", ".xls", ".ods", ".h5", ".pkl", ".parquet")
SAMPLED_CELLS = 5000


class Table:
    """Only the modelled cells are ever written anew. Every other cell stays the text it was."""

    bounds: tuple[float, float] | None = None
    rounds = False

    def __init__(self, path: Path, options: ReadOptions) -> None:
        lines, dialect = read_lines(path, options.encoding, options.separator)
        header = find_header(lines, dialect.separator, options.missing, options.header_rows)
        check_document_size(path, (len(lines) - header.lines) * len(header.names))
        check_row_size((len(header.names),), path)
        self._head, self._all_names = "".join(lines[: header.lines]), header.names
        self._rows, starts = split_rows(
            lines[header.lines :], dialect.separator, header.lines, True
        )
        self._places = data_rows(self._rows, options.missing)
        self._lines = [starts[place] + 1 for place in self._places]
        cells = self._columns()
        decimal = options.decimal or find_decimal(_sampled(cells, header.names), dialect.separator)
        self.dialect = replace(dialect, decimal=decimal)

        parsed = [parse_column(column, decimal, options.missing) for column in cells]
        self._modelled = self._choose(cells, parsed, options)
        for column in self._modelled:
            for row in parsed[column][1]:
                raise InputError(
                    f"row {self._lines[row]}, column {self._all_names[column]!r}: "
                    f"{cells[column][row].strip()[:40]!r} is not a number; mend it, name it with "
                    "--missing, or pass the column through with --keep"
                )
        values = np.stack([parsed[column][0] for column in self._modelled], axis=1)
        if options.min_likelihood is not None:
            values[self._unlikely(parsed, options.min_likelihood)] = np.nan

        self._cells, self._values, self._header_lines = cells, values, header.lines
        self.names: list[str] | None = [self._all_names[column] for column in self._modelled]
        others = [numbers for c, (numbers, _) in enumerate(parsed) if c not in self._modelled]
        first = np.array([bool(cell.strip()) for cell in cells[self._modelled[0]]])
        self._is_frame = np.any([first, *(~np.isnan(numbers) for numbers in others)], axis=0)
        # A row with no value at all would be invented, not cleaned.
        self._hold(~np.isnan(values).all(axis=1))

    def with_lost_frames(self) -> "Table":
        table = copy.copy(self)
        if (self._is_frame & ~self._filled).any():
            table._hold(self._filled | self._is_frame)
        return table

    def _hold(self, filled: np.ndarray) -> None:
        self._filled, self.values = filled, self._values if filled.all() else self._values[filled]
        self.labels = [f"row {line}" for line in itertools.compress(self._lines, filled)]
        self.kept = [
            (name, list(itertools.compress(self._cells[column], filled)))
            for column, name in enumerate(self._all_names)
            if column not in self._modelled
            and (any(self._cells[column]) or name != f"column {column + 1}")
        ]
        self.notes = self._notes(self._header_lines)

    def check_output(self, path: Path) -> None:
        if path.suffix.lower() in BINARY_SUFFIXES:
            raise InputError(f"a table is written as text, so {path} should end in .csv or .tsv")

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        columns, changed = list(self._cells), values != self.values
        for index, column in enumerate(self._modelled):
            old, own = columns[column], np.full(len(self._filled), np.nan)
            own[self._filled] = np.where(changed[:, index], values[:, index], np.nan)
            like = next(filter(is_number, old), "")
            columns[column] = new = format_column(
                own, resolution[index], self.dialect.decimal, like
            )
            for row in np.flatnonzero(np.isnan(own)).tolist():
                new[row] = old[row]
        self._write_columns(path, columns)

    def write_words(self, path: Path, words: np.ndarray) -> None:
        """The same table with a word in place of each of `values`."""
        columns, spread = (
            list(self._cells),
            np.full((len(self._filled), words.shape[1]), "", object),
        )
        spread[self._filled] = words
        for index, column in enumerate(self._modelled):
            columns[column] = spread[:, index].tolist()
        self._write_columns(path, columns)

    def _write_columns(self, path: Path, columns: list[Sequence[str]]) -> None:
        rows: list[Sequence[str]] = list(self._rows)
        needed = max(self._modelled) + 1
        for place, cells in zip(self._places, zip(*columns, strict=True), strict=True):
            rows[place] = cells[: max(len(rows[place]), needed)] + tuple(rows[place][len(cells) :])
        self.dialect.write(path, self._head, rows)

    def all_rows(self, codes: np.ndarray) -> tuple[list[tuple[str, list[str]]], np.ndarray]:
        spread = np.full((len(self._filled), codes.shape[1]), np.nan)
        spread[self._filled] = codes
        return [(n, list(self._cells[self._all_names.index(n)])) for n, _ in self.kept], spread

    def _columns(self) -> list[Sequence[str]]:
        width, rows = len(self._all_names), []
        for place, line in zip(self._places, self._lines, strict=True):
            row = self._rows[place]
            if len(row) > width and not is_blank(row[width:]):
                raise InputError(
                    f"row {line} has {len(row)} cells where the table has {width}; "
                    "mend it, or set --separator or --header-rows"
                )
            rows.append(row if len(row) == width else (row + [""] * width)[:width])
        if not rows:
            raise InputError("there are no rows below the header")
        return list(zip(*rows, strict=True))

    def _choose(
        self,
        cells: list[Sequence[str]],
        parsed: list[tuple[np.ndarray, list[int]]],
        options: ReadOptions,
    ) -> list[int]:
        names = self._all_names
        if options.model_columns:
            return roles.match(names, options.model_columns)
        if options.columns:
            chosen = roles.pick(names, options.columns, "--columns")
        else:
            numeric = [
                column
                for column, (values, words) in enumerate(parsed)
                if np.sum(~np.isnan(values)) > len(words)
                and not roles.is_label_name(names[column], roles.has_fractions(values))
            ]
            many = len(numeric) > 3
            fractions = sum(roles.has_fractions(parsed[c][0]) for c in numeric) > len(numeric) / 2
            chosen = [
                c
                for c in numeric
                if not roles.is_label_column(names[c], cells[c], parsed[c][0], fractions, many)
            ]
        kept = roles.pick(names, options.keep, "--keep")
        kept += roles.pick(names, [options.groups] if options.groups else [], "--groups")
        kept += roles.pick(names, [options.time] if options.time else [], "--time")
        if not (chosen := [column for column in chosen if column not in kept]):
            raise InputError("no column looks like a measurement; name them with --columns")
        return chosen

    def _unlikely(self, parsed: list[tuple[np.ndarray, list[int]]], least: float) -> np.ndarray:
        """The cells of the points whose own likelihood column is below `least`."""
        parts = [re.sub(r"[\W_]*[^\W_]+$", "", name.casefold()) for name in self._all_names]
        likelihoods = {
            part: values
            for part, name, (values, _) in zip(parts, self._all_names, parsed, strict=True)
            if name.casefold().endswith("likelihood")
        }
        if not likelihoods.keys() & {parts[column] for column in self._modelled}:
            raise InputError("--min-likelihood needs likelihood columns, as DeepLabCut writes them")
        sure = np.full(len(self._lines), np.inf)
        return np.stack([likelihoods.get(parts[c], sure) < least for c in self._modelled], axis=1)

    def _notes(self, header_lines: int) -> list[str]:
        separator = {mark: name for name, mark in SEPARATORS.items()}.get(self.dialect.separator)
        notes = [
            f"Read {len(self.values):,} rows: separator {separator or self.dialect.separator}, "
            f"decimal {'point' if self.dialect.decimal == '.' else 'comma'}, "
            f"{self.dialect.encoding}, {header_lines} line(s) above the data.",
            f"Modelled: {listed(self.names or [])}.",
            f"Kept as they are: {listed([name for name, _ in self.kept], None)}.",
        ]
        others = sum(not is_blank(row) for row in self._rows) - len(self.values)
        return notes + [f"Left alone: {others:,} note(s), total(s) or row(s) without values."] * (
            others > 0
        )


def _sampled(columns: list[Sequence[str]], names: list[str]) -> Iterator[list[str]]:
    """Not from ids and clocks, which another program may have written."""
    pairs = zip(columns, names, strict=True)
    measured = [column for column, name in pairs if not roles.is_label_name(name)]
    rows = sample_ids(len(columns[0]), max(SAMPLED_CELLS // len(columns), 20))
    return ([column[row] for row in rows] for column in measured or columns)
