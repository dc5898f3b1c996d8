"""Awkward tables in each format, and readers of them that use none of the product's code.

`make(path, seed)` writes one. `read(path)` gives its measurements, and everything else in it.
"""

import datetime
import gzip
import io
import re
import zipfile
from decimal import Decimal
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

NAMES = ["mass", "span", "heat"]
CODES = ["250.10", "1E1", "+4915100000001", "007", "9007199254740993", 'a "b", c', " é\r\nx "]
MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATED = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PACKAGE = "http://schemas.openxmlformats.org/package/2006"


def measurements(seed):
    random = np.random.default_rng(seed)
    values = random.normal(50, 9, (random.integers(20, 40), len(NAMES))).round(2)
    values[[5, 9, 14], random.permutation(len(NAMES))] = np.nan
    return random, values


def make_text(path, seed, separator, encoding="utf-8", decimal="."):
    """Quotes that are not needed, padding, mixed line ends, and blocks above and below."""
    random, values = measurements(seed)
    rows = [["Gain", "35"], ["Reads", "8"], [], ["id", '"code"', *NAMES, "note"]]
    for number, row in enumerate(values):
        code = '"' + random.choice(CODES).replace('"', '""') + '"'
        forms = random.choice(["{}", '"{}"', "  {}"], len(row))
        spelt = ("NA" if value != value else str(value).replace(".", decimal) for value in row)
        rows.append([f"s{number}", code, *map(str.format, forms, spelt), '5"x'])
    rows += [[], ["Results"], ['""', "1", "2"], ["A", "3.5", "4.5"], ["B", "0:01", "?????"]]
    text = "".join(separator.join(row) + random.choice(["\n", "\r\n"]) for row in rows).rstrip()
    data = text.encode(encoding)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def read_text(path, separator, encoding="utf-8", decimal="."):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    cell = rf'({separator} *"?)(NA|[\d{decimal}]+)("?)'
    row = re.compile(rf'(s\d+{separator}"(?:[^"]|"")*"){cell * len(NAMES)}')
    found = [match.groups()[2::3] for match in row.finditer(data.decode(encoding))]
    values = [[float(c.replace("NA", "nan").replace(decimal, ".")) for c in r] for r in found]
    return np.array(values), (data[:3], row.sub(r"\1\2\4\5\7\8\10", data.decode(encoding)))


def write_workbook(path, sheet, prefix="", calculation='<calcPr calcId="1"/>', encoding="utf-8"):
    """Around the XML of a sheet's cells. Its other parts are such as openpyxl drops."""
    macros, office = path.suffix == ".xlsm", "application/vnd.openxmlformats-officedocument"
    main = (
        "application/vnd.ms-excel.sheet.macroEnabled" if macros else f"{office}.spreadsheetml.sheet"
    )

    def links(*targets):
        each = (
            f'<Relationship Id="r{i}" Type="{RELATED}/{kind}" Target="{target}"/>'
            for i, (kind, target) in enumerate(targets)
        )
        return f'<Relationships xmlns="{PACKAGE}/relationships">{"".join(each)}</Relationships>'

    def document(root, inside):
        text = f'<{root} xmlns="{MAIN}" xmlns:r="{RELATED}">{inside}</{root}>'
        if prefix:
            text = re.sub("(</?)", rf"\1{prefix}:", text).replace("xmlns=", f"xmlns:{prefix}=")
        return f'<?xml version="1.0" encoding="{encoding}"?>{text}'.encode(encoding)

    sheets = '<sheet name="Sum" sheetId="1" r:id="r0"/><sheet name="Data" sheetId="2" r:id="r1"/>'
    total = '<row r="1"><c r="A1"><f>SUM(Data!B:B)</f><v>12.5</v></c></row>'
    formats = "".join(f'<xf numFmtId="{number}"/>' for number in (0, 2, 164, 14))
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{PACKAGE}/content-types">'
        '<Default Extension="rels" '
        'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{main}.main+xml"/></Types>',
        "_rels/.rels": links(("officeDocument", "xl/workbook.xml")),
        "xl/_rels/workbook.xml.rels": links(("worksheet", "sum.xml"), ("worksheet", "data.xml")),
        "xl/workbook.xml": document("workbook", f"<sheets>{sheets}</sheets>{calculation}"),
        "xl/styles.xml": document(
            "styleSheet",
            '<numFmts><numFmt numFmtId="164" formatCode="00000"/></numFmts>'
            "<fonts><font/></fonts><fills><fill><patternFill/></fill></fills>"
            '<borders><border/></borders><cellStyleXfs><xf numFmtId="0"/></cellStyleXfs>'
            f"<cellXfs>{formats}</cellXfs>"
            '<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>',
        ),
        "xl/sum.xml": document("worksheet", f"<sheetData>{total}</sheetData>"),
        "xl/data.xml": document("worksheet", sheet),
        "xl/drawings/drawing1.xml": "<wsDr><sp>A text box</sp></wsDr>",
        "xl/media/image1.png": bytes(range(256)),
    } | ({"xl/vbaProject.bin": b"macros"} if macros else {})
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def text_cell(text):
    return f'<c t="inlineStr"><is><t>{text}</t></is></c>'


def write_sheet(path, rows, after="", **options):
    """Cells are numbers, text, or their XML."""

    def cell(value):
        if not isinstance(value, str):
            return f"<c><v>{value}</v></c>"
        return value if value.startswith("<") else text_cell(value)

    data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
    write_workbook(path, f"<sheetData>{data}</sheetData>{after}", **options)
    return path


def make_workbook(path, seed, **options):
    """Cells without an address, gaps that are not stored, formulas and a wrong dimension."""
    random, values = measurements(seed)
    rows = ["".join(map(text_cell, ["id", *NAMES, "twice"]))]
    for number, row in enumerate(values, 2):
        cells = [text_cell(f"s{number}")]
        for letter, value in zip("BCD", row, strict=True):
            start = f'<c r="{letter}{number}" s="1"'
            gaps = ["", f"{start}/>", f'{start} t="e"><v>#N/A</v></c>']
            cells.append(random.choice(gaps) if value != value else f"{start}><v>{value}</v></c>")
        rows.append("".join(cells) + f'<c r="E{number}"><f>B{number}*2</f><v>{number}.5</v></c>')
    data = "".join(f'<row ht="20">{row}</row>' for row in rows)
    sparkline = '<extLst><ext uri="sparklines"><f>Data!B2:B9</f></ext></extLst>'
    write_workbook(
        path, f'<dimension ref="A1"/><sheetData>{data}</sheetData>{sparkline}', **options
    )


def read_workbook(path):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet, book = (ElementTree.fromstring(parts.pop(f"xl/{n}.xml")) for n in ("data", "workbook"))
    rows = list(sheet.find("{*}sheetData"))[1:]
    values = np.full((len(rows), len(NAMES)), np.nan)
    for own, row in zip(values, rows, strict=True):
        letters = [cell.get("r", "A")[0] for cell in row]
        assert letters == sorted(set(letters))
        for letter, cell in zip(letters, list(row), strict=True):
            if letter in "BCD" and cell.get("s") == "1":
                if cell.get("t") is None:
                    own["BCD".index(letter)] = cell.findtext(f"{{{MAIN}}}v", "nan")
                row.remove(cell)
    for calculation in book.findall("{*}calcPr"):
        calculation.attrib.pop("fullCalcOnLoad", None)
        if not calculation.attrib:
            book.remove(calculation)
    elements = [(e.tag, e.attrib, e.text, len(e)) for e in (*sheet.iter(), *book.iter())]
    return values, (list(parts.items()), elements)


def make_parquet(path, seed, **options):
    """Nested and INT96 columns, several row groups, indexes, and a codec for each column."""
    random, values = measurements(seed)
    rows = range(len(values))
    ends = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), None]
    decimals = [None if value != value else Decimal(str(value)) for value in values[:, 2]]
    columns = {
        "nested": [{"a": [row, None], "b": "x"} for row in rows],
        "mass": pa.array(values[:, 0], from_pandas=True),
        "until": pa.array([ends[row % 3] for row in rows], pa.timestamp("us")),
        "stamp": pa.array([10**18 + row for row in rows], pa.timestamp("ns")),
        "span": pa.array(values[:, 1].astype("f")),
        "id": pa.array([2**64 - 1 - row for row in rows], pa.uint64()),
        "heat": pa.array(decimals, pa.decimal128(9, 4)),
        "code": pa.array(random.choice(CODES, len(values))).dictionary_encode(),
    }
    fields = [
        pa.field(name, pa.array(cells).type, name != "span", {"PARQUET:field_id": str(place)})
        for place, (name, cells) in enumerate(columns.items())
    ]
    pq.write_table(
        pa.table(columns, pa.schema(fields, {"lab": "north"})),
        path,
        row_group_size=random.integers(8, 20),
        compression={"mass": "zstd", "until": "gzip", "span": "lz4", "code": "brotli"},
        use_deprecated_int96_timestamps=True,
        sorting_columns=[pq.SortingColumn(4)],
        **options,
    )


def read_parquet(path):
    data = path.read_bytes()
    file = pq.ParquetFile(io.BytesIO(data), coerce_int96_timestamp_unit="us")
    table, facts = file.read(), file.metadata
    groups = [facts.row_group(number).num_rows for number in range(facts.num_row_groups)]
    stamps = pq.read_table(path, columns=["stamp"])["stamp"].cast(pa.int64()).to_pylist()
    values = np.array([table[name].to_pylist() for name in NAMES], float).T
    schema = str(file.schema).partition("\n")[2]
    others = table.drop_columns(NAMES).to_pylist()
    return values, (schema, file.schema_arrow, file.schema_arrow.metadata, groups, stamps, others)


def text(**dialect):
    return partial(make_text, **dialect), partial(read_text, **dialect)


TABLES = {
    "quoted.csv": text(separator=","),
    "german.csv.gz": text(separator=";", encoding="cp1252", decimal=","),
    "wide.tsv": text(separator="\t", encoding="utf-16"),
    "aligned.txt": text(separator=" ", encoding="utf-8-sig"),
    "parts.xlsx": (make_workbook, read_workbook),
    "macros.xlsm": (partial(make_workbook, prefix="x", calculation=""), read_workbook),
    "utf16.xlsx": (partial(make_workbook, encoding="utf-16"), read_workbook),
    "int96.parquet": (partial(make_parquet, write_page_index=True), read_parquet),
    "plain.parquet": (
        partial(make_parquet, store_schema=False, store_decimal_as_integer=True),
        read_parquet,
    ),
}
