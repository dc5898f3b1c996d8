"""Tables that read well both in a terminal and as Markdown."""

from collections.abc import Sequence

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[str(cell).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def as_text(cell: object) -> object:
    """Keeps a spreadsheet from running a name as a formula. Numbers stay numbers."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def listed(names: list[str], most: int | None = 20) -> str:
    """How many columns there are, and up to `most` of their names."""
    shown = names if most is None or len(names) <= most else [*names[: most - 1], "…", names[-1]]
    return f"{len(names):,} column(s)" + (f" ({', '.join(shown)})" if names else "")
