"""Takes pictures apart into overlapping patches, and puts results for those together again."""

import math

import numpy as np

from mcae_jax.errors import FEWEST_SAMPLES, MOST_COLUMNS

PATCH_SIDE = 6
# A smaller image has too few patches to learn from, and is a sample like any other.
SMALLEST_SIDE = 32
PICTURE_SIZE = f"of at least {SMALLEST_SIDE} x {SMALLEST_SIDE} pixels"
# Patches overlap less where they would otherwise hold more values than this.
MOST_VALUES = 8_000_000


def has_picture_shape(shape: tuple[int, ...]) -> bool:
    """Of one sample: a height, a width and up to four channels."""
    return len(shape) in (2, 3) and min(shape[:2]) >= SMALLEST_SIDE and math.prod(shape[2:]) <= 4


def are_pictures(shape: tuple[int, ...]) -> bool:
    """Whether these are images that are too few or too large to be samples themselves."""
    is_unusual = shape[:1] < (FEWEST_SAMPLES,) or math.prod(shape[1:]) > MOST_COLUMNS
    return has_picture_shape(shape[1:]) and is_unusual


class Patches:
    """Of a stack of pictures of this shape. The pixels of a patch lie `dilation` apart."""

    def __init__(self, shape: tuple[int, ...], dilation: int) -> None:
        self.shape, self.size = shape, math.prod(shape)
        step = min(math.ceil(PATCH_SIDE * (self.size / MOST_VALUES) ** 0.5), PATCH_SIDE)
        ys, xs = (_windows(length, dilation, step) for length in shape[1:3])
        places = np.arange(self.size).reshape(shape)[:, ys[:, None, :, None], xs[None, :, None, :]]
        self.patch_shape = places.shape[3:]
        self._places = places.reshape(-1, math.prod(self.patch_shape))

    def of(self, pictures: np.ndarray) -> np.ndarray:
        """As flat rows."""
        return pictures.ravel()[self._places]

    def merged(self, rows: np.ndarray) -> np.ndarray:
        """Each pixel's mean over its patches, exactly so where they agree, or else their vote."""
        one = np.zeros(self.size)
        one[self._places] = rows
        places, offsets = self._places.ravel(), (rows - one[self._places]).ravel()
        mean = (one + np.bincount(places, offsets) / np.bincount(places)).reshape(self.shape)
        return mean > 1 / 2 if rows.dtype == bool else mean.astype(rows.dtype)


def _windows(length: int, dilation: int, step: int) -> np.ndarray:
    """Shape (patches, side): the pixels of each patch along one axis. Together they cover it."""
    starts = []
    for phase in range(dilation):
        possible = np.arange(phase, length - dilation * (PATCH_SIDE - 1), dilation)
        starts += [*possible[::step], possible[-1]]
    return np.unique(starts)[:, None] + dilation * np.arange(PATCH_SIDE)
