"""Counts of what denoising does to a set of rows."""

from typing import NamedTuple


class Changes(NamedTuple):
    """Of a file, as it is written.

    Attributes:
        columns, untouched: how many there are, and how many keep every measured value.
        gaps, jumps: how many cells are missing, and how many are flagged.
        filled, replaced: how many of each get an estimate.
    """

    columns: int
    untouched: int
    gaps: int
    jumps: int
    filled: int
    replaced: int
