"""Which columns are records: whole numbers that were counted or chosen, not measured.

Marks look exactly like one ability plus noise, so only their names and their number can tell.
"""

import re
from collections.abc import Sequence

import numpy as np

from mcae_jax.core.files.coordinates import named_points

# This many columns of counts or numbered channels are an instrument's, as is any very wide table.
WIDE, VERY_WIDE = 30, 100
CHANNEL = re.compile(r"(?i)(px|pix|pixel|ch|chan|channel|band|bin|wl|mz|col|column|[cpx])?[\W\d_]+")
# With its unit, or a bare number that is no year, date or question.
WAVELENGTH = re.compile(
    r"(?i).*\d[ _]?(nm|cm-1|k?ev|ppm|k?hz)\W*|(?!(19|20)\d\d$)\d{3,4}([.,]\d+)?"
)
# However many there are, these were chosen or awarded.
ANSWER = re.compile(r"(?i)q\d.*|(.*[\W_])?(question|item|answer|exam|mark|vote)s?([\W\d_].*)?")


def whole_columns(rows: np.ndarray) -> np.ndarray:
    """Halves and quarters count too, since marks are given in them."""
    return ~(np.floor(quarters := 4 * rows) < quarters).any(axis=0)


def record_columns(whole: np.ndarray, names: Sequence[str] | None, are_counts: bool) -> np.ndarray:
    """Those of the `whole` columns that are left alone, in rows that are taken one by one."""
    if names is None:
        return np.zeros_like(whole)
    measured = np.array([bool(WAVELENGTH.fullmatch(name)) for name in names])
    channels = np.array([bool(CHANNEL.fullmatch(name)) for name in names])
    if channels.sum() >= WIDE:
        measured |= channels
    if len(points := named_points(list(names))) > 1:
        measured[np.concatenate(points)] = True
    if len(names) >= VERY_WIDE or (whole.sum() >= WIDE and are_counts):
        answers = np.array([bool(ANSWER.fullmatch(name)) for name in names])
        # A few such names among many others are a coincidence, as the gene MARK2 is.
        measured |= ~answers | (answers.mean() < 1 / 2)
    return whole & ~measured
