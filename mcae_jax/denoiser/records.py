"""Which columns are records: numbers that were counted, chosen or agreed, not measured.

Marks look exactly like one ability plus noise, so only their names and their number can tell.
"""

import re
from collections.abc import Sequence

import numpy as np

from mcae_jax.files.coordinates import named_points
from mcae_jax.files.numbers import FINEST_PLACE, last_place
from mcae_jax.files.roles import words
from mcae_jax.noise.columns import has_fractions

# This many columns of counts or numbered channels are an instrument's, as is any very wide table.
WIDE, VERY_WIDE = 30, 100
CHANNEL = re.compile(r"(?i)(px|pix|pixel|ch|chan|channel|band|bin|wl|mz|col|column|[cpx])?[\W\d_]+")
# With its unit, or a bare number that is no year, date or question.
WAVELENGTH = re.compile(
    r"(?i).*\d[ _]?(nm|cm-1|k?ev|ppm|k?hz)\W*|(?!(19|20)\d\d$)\d{3,4}([.,]\d+)?"
)
# However many there are, these were chosen or awarded.
ANSWER = re.compile(r"(?i)q\d.*|(.*[\W_])?(question|item|answer|exam|mark|vote)s?([\W\d_].*)?")

MONEY = re.compile(
    "(price|cost|fee|fare|wage|revenue|profit|income|expense|payment|rent|dollar|euro|cent)s?"
    "|salary|salaries|sales|spend|paid|tax|balance|budget|usd|eur|gbp|chf|jpy|cny"
)
CURRENCY = re.compile(r"(^|[\s(\[_])[$€£¥₹]($|[\s)\]/])")
QUOTES = frozenset({"open", "high", "low", "close"})
# Means of so many whole numbers. Tenths are left out, since any measurement may be rounded to them.
DENOMINATORS = 3, 5, 6, 7, 8, 9, 12
EXAMINED_VALUES, BY_CHANCE = 1000, 1e-6


def whole_columns(rows: np.ndarray) -> np.ndarray:
    """Halves and quarters count too, as marks are given in them, and so do means of a few."""
    return np.array([not has_fractions(4 * column) or _are_means(column) for column in rows.T])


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


def money_columns(rows: np.ndarray, names: Sequence[str] | None) -> np.ndarray:
    """Cents look like any measurement with two decimals, so it takes a name to tell them."""
    money = np.zeros(rows.shape[1], bool)
    spelt = [] if names is None else [words(name) for name in names]
    are_quotes = {word for parts in spelt for word in parts} >= QUOTES
    for column, name in enumerate(() if names is None else names):
        named = any(MONEY.fullmatch(w) or (are_quotes and w in QUOTES) for w in spelt[column])
        if named or CURRENCY.search(name):
            money[column] = last_place(rows[:, column]) > FINEST_PLACE
    return money


def _are_means(column: np.ndarray) -> bool:
    """Whether all values are fractions with one small denominator, as far as they are spelt."""
    values = np.unique(column[~np.isnan(column)][:EXAMINED_VALUES])
    reach = 0.501 * (place := last_place(values)) + 1e-7 * np.abs(values).max()
    for denominator in DENOMINATORS:
        if _distances(values, denominator).max() <= reach:
            any_decimals = np.arange(0, 1, max(place, 1e-3))
            chance = np.mean(_distances(any_decimals, denominator) <= reach)
            return bool(chance ** len(np.unique(values.round(1))) < BY_CHANCE)
    return False


def _distances(values: np.ndarray, denominator: int) -> np.ndarray:
    return np.abs(values - (values * denominator).round() / denominator)
