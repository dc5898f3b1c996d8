"""The error that users can mend, and the sizes past which input is refused."""

import math
import operator
from pathlib import Path

MOST_VALUES_PER_ROW = 512 * 512
# Of a table or an array that an estimator is fitted to.
FEWEST_SAMPLES, MOST_COLUMNS = 4, 16_384
MOST_VALUES_IN_MEMORY = 500_000_000
MOST_PARAMETERS = 500_000_000
MOST_LATENT_DIMENSIONS = 1024
MOST_LAYERS = 100
MOST_UNITS = 65_536
MOST_COPIES = 100
MOST_EDGES = 200_000_000
MOST_STEPS = 2_000_000_000  # The step is an int32.
# A file that is cleaned is held several times over, and a table as text.
MOST_DOCUMENT_VALUES = 50_000_000
MOST_TEXT_BYTES = 1_000_000_000
MOST_LINE_BYTES = 16_000_000
# A workbook's cell takes some hundred bytes of memory.
MOST_WORKBOOK_BYTES, MOST_SHEET_CELLS = 200_000_000, 10_000_000


class InputError(ValueError):
    """A file, folder or setting that the user can mend."""


def check_limit(what: str, count: int, most: int, advice: str = "") -> None:
    """`what` has a {} for the count."""
    if count > most:
        said = what.replace("{}", f"{count:,}")
        raise InputError(f"{said}; the limit is {most:,}" + (f", so {advice}" if advice else ""))


def check_row_size(shape: tuple[int, ...], source: object) -> None:
    check_limit(f"a sample of {source} has {{}} values", math.prod(shape), MOST_VALUES_PER_ROW)


def check_file_size(path: Path, values: int) -> None:
    advice = "check that it is whole, or save it as .npy, which is streamed"
    check_limit(f"{path} says that it holds {{}} values", values, MOST_VALUES_IN_MEMORY, advice)


def check_document_size(path: Path, values: int) -> None:
    advice = "split it, or save the numbers as one .npy file, which is read in blocks"
    check_limit(f"{path} holds {{}} values", values, MOST_DOCUMENT_VALUES, advice)


def check_text_size(path: Path) -> None:
    advice = "split it, or save it as .npy"
    check_limit(f"{path} has {{}} bytes of text", path.stat().st_size, MOST_TEXT_BYTES, advice)


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and operator.index(count) < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")
