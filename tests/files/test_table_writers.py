"""What a table's writer, or a conversion, must not lose."""

import csv
import datetime
import gzip
import json
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from round_trip_tables import TABLES, write_sheet

from mcae_jax.errors import InputError
from mcae_jax.files import dialect
from mcae_jax.files.codes import check_codes_fit, write_codes
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.views import open_sources

VALUES = np.random.default_rng(0).normal(50, 9, (12, 3)).round(2)


def opened(path, **options):
    return open_sources([path], ReadOptions(**options))


def shifted(path, out, by=1.0, **options):
    document = opened(path, **options)
    document.check_output(out)
    document.write(out, np.nan_to_num(document.values) + by, np.full(len(document.names), 0.01))
    return out


def cells_of(path):
    """Each column as text, under its name."""
    if path.suffix == ".parquet":
        columns = pq.read_table(path).to_pydict().items()
    elif path.suffix == ".xlsx":
        every = zip(
            *openpyxl.load_workbook(path, data_only=True).worksheets[-1].values, strict=True
        )
        columns = [(name, cells) for name, *cells in every]
    else:
        with path.open(newline="", encoding="utf-8") as file:
            columns = [(name, cells) for name, *cells in zip(*csv.reader(file), strict=True)]
    return {name: ["" if c is None else str(c) for c in cells] for name, cells in columns}


@pytest.mark.parametrize(
    "calculation", ["", "<definedNames/>", '<calcPr fullCalcOnLoad="0" iterate="1"/><extLst/>']
)
def test_a_workbook_keeps_stored_results_and_asks_for_new_ones(calculation, tmp_path):
    rows = [[*row, f"<c><f>A1</f><v>{i}.25</v></c>"] for i, row in enumerate(VALUES)]
    path = write_sheet(tmp_path / "in.xlsx", [[*"abcd"], *rows], calculation=calculation)
    book = openpyxl.load_workbook(out := shifted(path, tmp_path / "out.xlsx"), data_only=True)
    assert (book["Sum"]["A1"].value, book["Data"]["D3"].value) == (12.5, 1.25)
    assert book["Data"]["A2"].value == pytest.approx(VALUES[0, 0] + 1)
    before, after = zipfile.ZipFile(path), zipfile.ZipFile(out)
    changed = [name for name in before.namelist() if before.read(name) != after.read(name)]
    assert changed == ["xl/workbook.xml", "xl/data.xml"]
    expected = calculation.replace('"0"', '"1"') + '<calcPr fullCalcOnLoad="1"/>' * (
        "calcPr" not in calculation
    )
    assert after.read("xl/workbook.xml").endswith(f"</sheets>{expected}</workbook>".encode())
    assert shifted(path, tmp_path / "same.xlsx", 0).read_bytes() == path.read_bytes()


def test_spilled_merged_and_percent_cells_stay_what_they_are(tmp_path):
    rows = [[a, b, f"{c}%", a * 2] for a, b, c in VALUES]
    rows[0][3] = '<c><f t="array" ref="D2:D13">A2:A13*2</f><v>1.5</v></c>'
    rows[3][1], rows[-1] = "<c/>", rows[-1][:1]
    merged = '<mergeCells><mergeCell ref="A5:B5"/></mergeCells>'
    path = write_sheet(tmp_path / "in.xlsx", [[*"abcd"], *rows], merged)
    before, after = cells_of(path), cells_of(out := shifted(path, tmp_path / "out.xlsx"))
    assert after["d"] == before["d"]
    assert (after["c"][0], after["b"][-1]) == (f"{VALUES[0, 2] + 1:.2f}%", "1.0")
    assert b'r="B5"' not in zipfile.ZipFile(out).read("xl/data.xml")


@pytest.mark.parametrize(
    ("name", "out"),
    [
        ("macros.xlsm", "out.xlsx"),
        ("parts.xlsx", "out.xlsm"),
        ("quoted.csv", "out.xlsm"),
        ("quoted.csv", "out.trc"),
        ("quoted.csv", "out.json"),
        ("int96.parquet", "out.trc"),
    ],
)
def test_a_file_that_would_not_be_what_its_name_says_is_refused(name, out, tmp_path):
    TABLES[name][0](path := tmp_path / name, 0)
    with pytest.raises(InputError, match=out):
        opened(path).check_output(tmp_path / out)


def test_what_the_other_format_cannot_hold_is_refused(tmp_path):
    pd.DataFrame(VALUES).assign(note="x" * 40_000).to_csv(path := tmp_path / "in.csv")
    with pytest.raises(InputError, match="40,000 characters"):
        opened(path).check_output(tmp_path / "out.xlsx")
    with pytest.raises(InputError, match="40,000 characters"):
        check_codes_fit(tmp_path / "out.xlsx", opened(path))
    path = write_sheet(
        tmp_path / "in.xlsx", [[*"abcd"], *([*r, "<c><f>A1</f></c>"] for r in VALUES)]
    )
    with pytest.raises(InputError, match="row 2, column 'd' is a formula with no stored result"):
        opened(path).check_output(tmp_path / "out.csv")


KEPT = {
    "chat id": ["-9007199254740993", "-9007199254740995"],
    "long id": ["123456789012345678901", "123456789012345678902"],
    "phone no": ["+4915100000000", "+4915100000001"],
    "well code": ["1E1", "2E2"],
    "icd code": ["250.1", "250.10"],
    "short code": ["250", "250.0"],
    "mixed code": ["250", "250.1"],
    "zip": ["01234", "12345"],
    "price code": ["$5", "(1,200)"],
    "time": ["0.30000000000000004", ""],
    "label": [" a\r\nb ", "NA"],
    "trial": ["7", ""],
}


@pytest.mark.parametrize("suffixes", [(".xlsx", ".parquet", ".csv"), (".parquet", ".xlsx", ".csv")])
def test_kept_columns_keep_every_character_from_format_to_format(suffixes, tmp_path):
    kept = {name: cells * 6 for name, cells in KEPT.items()}
    frame = pd.DataFrame(VALUES, columns=[*"abc"]).assign(**kept)
    frame.to_csv(path := tmp_path / "in.csv", index=False)
    for suffix in suffixes:
        document = opened(path, columns=("a,b,c",))
        write_codes(codes := tmp_path / f"codes{suffix}", document, lambda x: x[:, :1], ["z"])
        path = shifted(path, tmp_path / f"out{suffix}", columns=("a,b,c",))
        # Parquet has one type for a column, and a sheet's numbers have no spelling.
        names = kept.keys() - {"mixed code"} if suffixes[0] == ".xlsx" != suffix else kept
        for cells in cells_of(path), cells_of(codes):
            assert {name: cells[name] for name in names} == {name: kept[name] for name in names}
    np.testing.assert_allclose(opened(path, columns=("a,b,c",)).values, VALUES + 3)
    assert pq.read_schema(tmp_path / "out.parquet").field("trial").type == pa.int64()


def test_a_sheets_dates_postal_codes_and_control_characters_survive(tmp_path):
    others = '<c s="2"><v>123</v></c>', '<c s="3"><v>45292</v></c>', "a_x001B__x005F_x0041_"
    path = write_sheet(tmp_path / "in.xlsx", [[*"abcdef"], *([*row, *others] for row in VALUES)])
    text = shifted(path, tmp_path / "out.csv")
    for path in text, shifted(shifted(text, tmp_path / "out.xlsx"), tmp_path / "back.csv"):
        assert [cells_of(path)[name][0] for name in "def"] == [
            "00123",
            "2024-01-01",
            "a\x1b_x0041_",
        ]


def test_int96_dates_are_converted_exactly(tmp_path):
    TABLES["int96.parquet"][0](path := tmp_path / "in.parquet", 0)
    cells = cells_of(shifted(path, tmp_path / "out.csv"))
    assert cells["until"][0] == str(datetime.datetime(9999, 12, 31))
    assert (cells["stamp"][1], cells["id"][0]) == (str(pd.Timestamp(10**18 + 1)), str(2**64 - 1))


@pytest.mark.parametrize(("by", "kind"), [(1, "int32"), (0.5, "float64"), (2**31, "float64")])
def test_whole_numbers_become_doubles_only_if_they_must(by, kind, tmp_path):
    table = pa.Table.from_pandas(pd.DataFrame(VALUES.astype("i4"), columns=[*"abc"]))
    spark = b"org.apache.spark.sql.parquet.row.metadata"
    described = {spark: json.dumps({"fields": [{"name": "a", "type": "integer"}]})}
    table = table.replace_schema_metadata(table.schema.metadata | described)
    order = [pq.SortingColumn(2), pq.SortingColumn(0), pq.SortingColumn(1)]
    with pq.ParquetWriter(
        path := tmp_path / "in.parquet", table.schema, sorting_columns=order
    ) as w:
        for part in table[:5], table[:0], table[5:]:
            w.write_table(part)
    after = pd.read_parquet(out := shifted(path, tmp_path / "out.parquet", by, columns=("a",)))
    assert after.dtypes.tolist() == [kind, "int32", "int32"]
    np.testing.assert_array_equal(after, VALUES.astype(int) + np.array([by, 0, 0]))
    facts = pq.read_metadata(out)
    assert (b"double" in facts.metadata[spark]) == (kind == "float64")
    assert facts.row_group(0).sorting_columns == ()  # Cleaning may have undone the order.
    assert facts.row_group(0).column(0).statistics.max == after["a"][:5].max()


def lines(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


WELLS = np.random.default_rng(1).normal(1, 0.1, (30, 8)).round(3)
HEADER = lines([["Time", *(f"A{well}" for well in range(8))]])
READS = [[f"0:{minute:02}:15", *row] for minute, row in enumerate(WELLS)]
PLATE = lines([["", *range(1, 7)], *([letter, *VALUES[:6, 0]] for letter in "ABCDE")])
AROUND = {
    "results below": (
        "Plate,1\n\n600\n\n",
        "0:00:00\n" * 9
        + "\nResults\n,1,2,3\nA,3.7,2.4,2.5,Rate\n,0.9,0.9,0.9,Fit\n,4:02,?????,,Lag\n",
    ),
    "plates above and below": (f"Layout\n{PLATE}\n", f"\nMax V\n{PLATE}\n{PLATE}"),
    "no empty row": ("", f"Results\n{PLATE}"),
    "wider": ("", "\n" + lines([["B", *VALUES[:, 0]], ["C", *VALUES[:, 1]]])),
    "as wide, below": ("", "\nResults\n" + lines([["Rate", *WELLS[0]], ["Lag", *WELLS[1]]])),
    "as wide, above": (lines([["Blank", *"stuvwxyz"], ["b1", *WELLS[0]], []]), ""),
    "settings": ("Gain,35,40,45,50,55,60\n\n", "\nSetting,Value\nGain,35\nHeight,7.5\n"),
}


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("kind", AROUND)
def test_blocks_around_a_table_stay_as_they_are(kind, padded, tmp_path):
    def whole(reads):
        text = AROUND[kind][0] + HEADER + lines(reads) + AROUND[kind][1]
        return "".join(f"{r}{',' * (12 - r.count(',')) * padded}\n" for r in text.splitlines())

    (path := tmp_path / "in.csv").write_text(whole(READS))
    document = opened(path)
    assert document.names == [f"A{well}" for well in range(8)]
    np.testing.assert_array_equal(document.values, WELLS)
    document.write(out := tmp_path / "out.csv", np.full_like(WELLS, 7), np.ones(8))
    assert out.read_text() == whole([read[0], *[7] * 8] for read in READS)


@pytest.mark.parametrize("between", ["\n", "\nSecond day\n", "\n" + HEADER, "0:59:59,,,,,,,,\n"])
@pytest.mark.parametrize("cut", [2, 27])
def test_a_table_goes_on_after_an_empty_row_or_a_title(between, cut, tmp_path):
    text = HEADER + lines(READS[:cut]) + between + lines(READS[cut:])
    (path := tmp_path / "in.csv").write_text(text)
    np.testing.assert_array_equal(opened(path).values, WELLS)
    path.write_text(text.replace(f"0:28:15,{WELLS[28, 0]}", "0:28:15,oops"))
    with pytest.raises(InputError, match="'oops' is not a number"):
        opened(path)


def test_rows_with_gaps_are_no_other_block(tmp_path):
    values = WELLS.copy()
    values[24], values[25:, -2:] = np.nan, np.nan
    reads = lines([read[0], *row] for read, row in zip(READS, values, strict=True))
    (path := tmp_path / "in.csv").write_text(HEADER + reads.replace("nan", ""))
    np.testing.assert_array_equal(opened(path).values, np.delete(values, 24, axis=0))
    path.write_text(f"{HEADER}{lines(READS[:20])}\nPaused,12\n\nAgain\n{lines(READS[20:])}")
    np.testing.assert_array_equal(opened(path).values, WELLS)


def test_a_summary_beside_the_table_is_not_cleaned(tmp_path):
    rows = [[*row, "", "mean" * (i < 4), 1.5 * i if i < 4 else ""] for i, row in enumerate(VALUES)]
    assert opened(write_sheet(tmp_path / "in.xlsx", [[*"abc", "", "", "d"], *rows])).names == [
        *"abc"
    ]


def test_a_gzipped_output_does_not_name_its_draft(tmp_path):
    TABLES["quoted.csv"][0](path := tmp_path / "in.csv", 0)
    assert b"draft" not in shifted(path, tmp_path / "draft.csv.gz").read_bytes()


def assert_refused_in_little_memory(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            opened(path)
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " ", "   ", "\r"])
def test_too_many_cells_are_refused_before_the_text_is_held(separator, tmp_path, monkeypatch):
    monkeypatch.setattr(dialect, "MOST_DOCUMENT_VALUES", 2_000_000)
    monkeypatch.setattr(dialect, "SAMPLED_LINES", 5)
    text = (separator.join(["1.25"] * 200) + "\n") * 10_001
    (path := tmp_path / "in.txt.gz").write_bytes(gzip.compress(text.encode(), 1))
    assert_refused_in_little_memory(path, "values or more; the limit is 2,000,000")


def test_padding_and_quoted_separators_are_not_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(dialect, "MOST_DOCUMENT_VALUES", 48)
    (path := tmp_path / "in.txt").write_text(
        "".join(f' "x y"  {a} {b}  {c} \n' for a, b, c in VALUES)
    )
    np.testing.assert_array_equal(opened(path).values, VALUES)


def test_a_small_workbook_or_parquet_file_cannot_claim_much_memory(tmp_path, monkeypatch):
    path = write_sheet(
        tmp_path / "in.xlsx", [[1.5, 2.5], ['<c r="XFD2"><v>1</v></c>'], *[[1]] * 700]
    )
    assert_refused_in_little_memory(path, "spans 11,501,568 cells")
    text = pa.DictionaryArray.from_arrays(np.zeros(2000, "i"), ["x" * 10_000])
    pq.write_table(pa.table({"a": text}), path := tmp_path / "in.parquet", store_schema=False)
    monkeypatch.setattr("mcae_jax.files.formats.parquet.MOST_TEXT_BYTES", 10**6)
    assert_refused_in_little_memory(path, "bytes or more")
    pq.write_table(pa.table({"a": [[0.5] * 2000]}), path)
    monkeypatch.setattr("mcae_jax.errors.MOST_DOCUMENT_VALUES", 1000)
    assert_refused_in_little_memory(path, "holds 2,000 values")


def test_formatted_empty_cells_do_not_count_and_a_password_is_no_damage(tmp_path):
    rows = [[*"abc"], *VALUES, *[['<c r="XFD1" s="1"/>']] * 700]
    np.testing.assert_array_equal(
        opened(path := write_sheet(tmp_path / "in.xlsx", rows)).values, VALUES
    )
    path.write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(512))
    with pytest.raises(InputError, match="has a password"):
        opened(path)
