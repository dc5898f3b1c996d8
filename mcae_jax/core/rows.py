"""Checks that an array holds samples as rows, and brings them to float32."""

import numpy as np

from mcae_jax.core.errors import InputError

CHECKED_AT_ONCE = 4096


def check_rows(array: np.ndarray, source: str) -> None:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{source} holds {array.dtype} values, not real numbers")
    if array.ndim < 2 or array.size == 0:
        raise InputError(
            f"{source} has shape {array.shape}; it needs one sample per row, as in (rows, columns)"
        )
    if array.dtype.kind != "f":
        return
    for start in range(0, len(array), CHECKED_AT_ONCE):
        with np.errstate(over="ignore"):
            finite = np.isfinite(array[start : start + CHECKED_AT_ONCE].astype(np.float32))
        if not finite.all():
            row, *cell = np.argwhere(~finite)[0].tolist()
            index = (start + row, *cell)
            what = "NaN" if np.isnan(array[index]) else f"{array[index]}, not finite in float32,"
            raise InputError(f"{source} holds {what} at index {list(index)}")


def unit_of(array: np.ndarray) -> float:
    """Bytes are taken for pixels and scaled to [0, 1]; other numbers keep their units."""
    return 255.0 if array.dtype == np.uint8 else 1.0


def as_float(array: np.ndarray) -> np.ndarray:
    rows = np.array(array, np.float32)
    rows /= unit_of(array)
    return rows


def sample_ids(count: int, most: int) -> np.ndarray:
    """Up to `most` row numbers, in order. A stride could fall in step with a pattern."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
