"""Tables as they are really saved."""

import numpy as np
import pandas as pd
import pytest

from mcae_jax.errors import InputError
from mcae_jax.files.codes import write_codes
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.formats.text import TextTable

CLEAN = """\
id,name,höhe,x,y
007,Zoë,1.25,-0.5,1234.5
008,"Li, W",2.5,,1400.25
012,=1+1,0.75,0.125,999.5
013,Sam,1.5,2.25,1100.75
"""
VALUES = [[1.25, -0.5, 1234.5], [2.5, np.nan, 1400.25], [0.75, 0.125, 999.5], [1.5, 2.25, 1100.75]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",").replace('"Li; W"', "Li, W")
SAVED = {
    "clean": CLEAN.encode(),
    "tabs": CLEAN.replace(",", "\t").replace('"Li\t W"', "Li, W").encode(),
    "windows": ("Lauf 3; Mai 2024\n\n" + GERMAN).replace("\n", "\r\n").encode("cp1252"),
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "padded title": ("Run 3,,,,\nExported,2024,,,\n,,,,\n" + CLEAN).encode(),
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n").encode(),
    "units": CLEAN.replace("y\n", "y\n,,m,mm,mm\n").encode(),
    "sep line": ("sep=;\n" + GERMAN).encode(),
    "thousands": GERMAN.replace("1234,5", "1.234,5").replace("1400,25", "1 400,25").encode(),
    "other spellings": CLEAN.replace("-0.5", "−.5").replace(",,", ", N/A ,").encode(),
    "total": (CLEAN + "Total,,6,1.875,4735\nSaved by a spreadsheet\n").encode(),
    "trailing separator": CLEAN.replace("\n", ",\n").encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "in.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return TextTable(path, ReadOptions(**options))

    return read


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_reads_alike_and_comes_back_as_it_was(read, tmp_path, way):
    table = read(SAVED[way])
    np.testing.assert_array_equal(table.values, VALUES)
    assert table.names == ["höhe", "x", "y"]
    assert table.kept == [
        ("id", ["007", "008", "012", "013"]),
        ("name", ["Zoë", "Li, W", "=1+1", "Sam"]),
    ]
    table.write(tmp_path / "out.csv", table.values, np.ones(3))
    assert (tmp_path / "out.csv").read_bytes() == SAVED[way]


def test_a_row_of_dashes_for_units_gets_no_code(read):
    table = read(CLEAN.replace("y\n", "y\n,,-,-,-\n"))
    assert table.names == ["höhe", "x", "y"]
    np.testing.assert_array_equal(table.all_rows(np.eye(4))[1], np.eye(4))


def test_new_values_get_the_files_own_spelling(read, tmp_path):
    table = read("a;b\r\n1,5%;2,25\r\n2,5%;\r\n;\r\n7%;-3,5\r\n")
    table.write(tmp_path / "out.csv", np.full((3, 2), [1.23456, -0.0004]), np.array([0.05, 0.001]))
    row = b"1,23%;0,000\r\n"
    assert (tmp_path / "out.csv").read_bytes() == b"a;b\r\n" + 2 * row + b";\r\n" + row


@pytest.mark.parametrize(
    ("header", "names"),
    [("", ["column 1", "column 2", "column 3"]), ("0,1,2\n", ["0", "1", "2"])],
)
def test_a_table_without_words_above_it(read, header, names):
    table = read(header + "0.5,1.5,0.25\n1.5,0.75,2.5\n2.25,0.5,1.5\n")
    assert (table.names, table.values.shape) == (names, (3, 3))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("land,2019,2020,2021,2022\nA,5,9,2,7\nB,1,8,3,3\n", ["2019", "2020", "2021", "2022"]),
        ("0,1,2\n5,9,2\n1,8,3\n", ["0", "1", "2"]),
        ("x,abs,abs,abs\nid,400,410,425\nA,0.1,0.2,0.3\nB,0.2,0.3,0.5\n", ["400", "410", "425"]),
        ("# a b c\n0.5 1.5 0.25\n1.5 0.5 2.5\n", ["a", "b", "c"]),
        ("# a,b\n0.5,1.5\n1.5,0.5\n", ["a", "b"]),
        ("Exported by,Lab X\na,b\n0.5,1.5\n1.5,0.5\n", ["a", "b"]),
        ("x,x\nmm,kg\n0.5,1.5\n1.5,0.5\n", ["x", "x (2)"]),
        ("a,b\n0.5,1.5\nSubtotal,9\n1.5,0.5\nMean,1\nSD,0.5\n", ["a", "b"]),
        ("NA,NA,1.5\n0.5,2.5,1.25\n", ["column 1", "column 2", "column 3"]),
    ],
)
def test_only_the_two_rows_of_data_are_data(read, text, names):
    table = read(text)
    assert (table.names, len(table.values)) == (names, 2)


def test_a_clock_has_no_say_in_the_decimal_mark(read):
    assert read("time;a;b\n0.1;1,536;2,642\n0.2;1,111;2,222\n").values[0, 0] == 1.536


def test_a_line_break_in_a_cell_stays_inside_quotes(read, tmp_path):
    text = 'id,a,b\n"x\r=1+1",0.5,1.5\ny,1.5,0.5\nz,,\n'
    table = read(text)
    table.write(tmp_path / "out.csv", table.values, np.ones(2))
    assert (tmp_path / "out.csv").read_bytes() == text.encode()
    assert table.all_rows(table.values)[0] == [("id", ["x\r=1+1", "y", "z"])]


def test_wavelengths_are_a_header(read):
    rows = np.vstack([400.5 + 1.7 * np.arange(12), np.random.default_rng(0).normal(size=(6, 12))])
    table = read("\n".join(",".join(f"{value:.2f}" for value in row) for row in rows))
    assert (table.names[0], len(table.values)) == ("400.50", 6)


def test_counters_clocks_and_categories_are_kept_whatever_their_names(read):
    random = np.random.default_rng(0)
    columns = {
        "a": np.arange(40) % 20,
        "b": np.arange(40) / 120 + random.normal(0, 2e-4, 40),
        "c": random.integers(3, size=40),
        "d": [f"0{day % 9 + 1}.02.2024" for day in range(40)],
        "e": random.exponential(size=40).cumsum(),
        "f": np.repeat(random.permutation(99)[:14], 3)[:40],
        "g": 20240101 + random.integers(28, size=40),
        "trialNo": random.integers(30, size=40),
        **{
            name: random.normal(size=40) for name in ("reaction time", "x", "y", "z", "u", "v", "w")
        },
    }
    text = "\n".join(
        ",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)]
    )
    assert read(text).names == ["reaction time", "x", "y", "z", "u", "v", "w"]
    assert read(text, keep=("X,r*", "u,w"), groups="v").names == ["y", "z"]
    assert read(text, columns=("b", "z")).names == ["b", "z"]


@pytest.mark.parametrize("individuals", ["", "individuals,m,m,m,m,m,m\n"])
def test_deeplabcut(read, individuals):
    text = (
        f"scorer{',DLC' * 6}\n{individuals}bodyparts,nose,nose,nose,tail,tail,tail\n"
        "coords,x,y,likelihood,x,y,likelihood\n"
        "0,1.5,2.5,0.9,3.5,4.5,0.1\n1,,2.25,1.0,-999,4.25,0.8\n2,1.25,2.75,0.7,3.25,4.75,\n"
    )
    table = read(text, min_likelihood=0.5, missing=("-999",))
    parts = ["nose x", "nose y", "tail x", "tail y"]
    assert table.names == ["m " * bool(individuals) + part for part in parts]
    gaps = [[0, 0, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]]
    np.testing.assert_array_equal(np.isnan(table.values), gaps)
    assert len(table.kept) == 3


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (CLEAN.replace("0.125", "oops"), {}, "row 4, column 'x': 'oops'"),
        (CLEAN.replace("0.75", "inf"), {}, "row 4, column 'höhe': 'inf'"),
        (CLEAN.replace("0.125", "0,125"), {}, "row 4 has 6 cells"),
        (CLEAN.replace("Sam", '"Sam'), {}, "line 5 has a misplaced quote"),
        ("a;b\n1,234;5\n987;7\n", {}, "in 1,234, the ',' could mark .* --decimal"),
        ("a\tb\n14,815\t12,345\n13,000\t11,111\n", {}, "--decimal"),
        ("a;b\n" + "0,5;1,5\n1,5;0,25\n" * 6 + "1.234;1,5\n", {}, "row 14, column 'a'"),
        ("", {}, "empty"),
        ("a,b\nx,y\n", {}, "no column holds numbers"),
        (CLEAN, {"columns": ("hohe",)}, "is it 'höhe'"),
        (CLEAN, {"model_columns": ("X", "u", "v")}, "needs: u, v"),
        (CLEAN, {"min_likelihood": 0.5}, "needs likelihood columns"),
        (CLEAN, {"encoding": "ascii"}, "--encoding"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, options, cause):
    with pytest.raises(InputError, match=cause):
        read(text, **options)


def test_options_settle_what_is_ambiguous(read):
    text = "a;b\n1,234;5\n987;7\n"
    assert [read(text, decimal=mark).values[0, 0] for mark in ".,"] == [1234, 1.234]
    assert read("5,3\n1.5,2.5\n2.5,0.5\n", header_rows=1).names == ["5", "3"]


def test_codes_follow_the_kept_columns_and_add_no_formula(read, tmp_path):
    table = read("=cmd;mcae0;x\n01;a;1,5\n02;b;\n03;c;2,5\n")
    write_codes(tmp_path / "out.csv", table, lambda _: np.array([[-1.0], [0.5]]), ["mcae0"])
    expected = "'=cmd;mcae0;new_mcae0\n01;a;-1,00000\n02;b;\n03;c;0,50000\n"
    assert (tmp_path / "out.csv").read_text() == expected


@pytest.mark.parametrize("rows", [60, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_measurements_are_not_taken_for_labels(read, seed, rows):
    random = np.random.default_rng(seed)
    measured = {
        "refractive index": random.normal(1.5, 0.01, rows),
        "BodyMassIndex": random.normal(25, 3, rows),
        "mg/day": random.normal(5, 1, rows),
        "reaction time": random.integers(200, 2500, rows),
        "steps per day": random.integers(2000, 15000, rows),
        "visits_per_year": random.poisson(20, rows),
        "events": random.poisson(3, rows),
        **{f"x{index}": random.normal(size=rows) for index in range(18)},
    }
    labels = {
        "frame index": random.integers(500, size=rows),
        "birth year": random.integers(1950, 2000, rows),
        "cluster_index": random.integers(20, size=rows),
        "Patient/ID": random.integers(1000, 1100, rows),
        "Year/Month/Day": random.integers(1, 29, rows),
        "icd9_code": random.choice([250.01, 401.9], rows),
        "a": random.choice(6, rows, p=[0.35, 0.25, 0.17, 0.11, 0.07, 0.05]),
        "b": random.choice(20_000, rows, replace=False),
        "c": random.integers(10, size=rows),
        "d": random.choice([1, 2, 3, 4, 5, 6], rows, p=[0.3, 0.05, 0.3, 0.05, 0.05, 0.25]),
    }
    assert read(pd.DataFrame(measured | labels).to_csv(index=False)).names == list(measured)


@pytest.mark.parametrize(
    ("last", "rows"),
    [
        ("Max,1.75,3.5", 4),
        ("SD,1.75,3.5", 4),
        ("Min,1.75,3.5\nMean,1.5,4.1", 4),
        ("Max,2.5,6.25", 3),
        ("Max,2.51e0,6.2", 3),
        ("SD,1.0,2.0\nSum,4,12\nCount,3,3", 3),
    ],
)
def test_a_statistic_is_a_footer_only_if_its_numbers_agree(read, last, rows):
    assert len(read(f"who,a,b\nAda,0.5,2.25\nBo,2.5,4.5\nCy,1.25,6.25\n{last}\n").values) == rows


@pytest.mark.parametrize("way", ["clean", "windows", "sep line", "units"])
def test_the_outputs_suffix_decides_its_separator(read, tmp_path, way):
    table = read(SAVED[way])
    for name, separators in ("out.tsv", "\t"), ("back.CSV", ",;"):
        table.write(tmp_path / name, table.values, np.ones(3))
        table = TextTable(tmp_path / name, ReadOptions())
        assert (table.dialect.separator in separators, table.names) == (True, ["höhe", "x", "y"])
        np.testing.assert_array_equal(table.values, VALUES)
