"""A fitted denoiser on flat rows in the data's own units."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mcae_jax.core.arrays.blocks import in_blocks, in_parts
from mcae_jax.core.arrays.rows import float_type
from mcae_jax.denoiser.account import Account
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.manifold import curvatures, decode_rows, encode_rows
from mcae_jax.denoiser.model import Model
from mcae_jax.denoiser.settings import Settings

ROWS_AT_ONCE = 2048
PATH_POINTS = 256


def _by_parts(method: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda self, rows: in_parts(partial(method, self), rows, ROWS_AT_ONCE)


class Fitted(NamedTuple):
    settings: Settings
    shape: tuple[int, ...]
    columns: Columns
    model: Model
    account: Account

    @_by_parts
    def denoise(self, rows: np.ndarray) -> np.ndarray:
        model = self.model
        cleaned = self._to_data(model.clean(model.complete(self._to_model(rows))))
        # A column that was constant has no model, so whatever it holds now is kept.
        kept = ~np.isnan(rows)
        kept[:, self.columns.varying] = False
        return np.where(kept, rows, cleaned).astype(float_type(rows))

    @_by_parts
    def jumps(self, rows: np.ndarray) -> np.ndarray:
        flags = np.zeros(rows.shape, bool)
        flags[:, self.columns.varying] = self.model.jumps(self._to_model(rows))
        return flags

    @_by_parts
    def encode(self, rows: np.ndarray) -> np.ndarray:
        model, scaled = self.model, self._to_model(rows)
        return encode_rows(model.manifold, model.complete(scaled), model.projected)

    @_by_parts
    def decode(self, zs: np.ndarray) -> np.ndarray:
        return self._to_data(decode_rows(self.model.manifold, zs))

    def curvature(self, rows: np.ndarray) -> np.ndarray:
        if self.model.manifold.is_flat:
            return np.zeros(len(rows))
        # In very large or small units the derivatives would not fit float32.
        scale = self.columns.unit.max()
        measure = partial(curvatures, self.model.manifold, self.columns.unit / scale)
        return in_blocks(measure, self.encode(rows), 8).astype(np.float64) / scale**2

    def interpolate(self, ends: np.ndarray, steps: int) -> np.ndarray:
        first, last = self.encode(ends)
        fine = np.linspace(first, last, PATH_POINTS)
        lengths = np.linalg.norm(np.diff(self.decode(fine), axis=0), axis=1)
        along = np.append(0, np.cumsum(lengths))
        wanted = np.linspace(0, along[-1], steps)
        return self.decode(np.stack([np.interp(wanted, along, z) for z in fine.T], axis=1))

    def _to_model(self, rows: np.ndarray) -> np.ndarray:
        return self.columns.to_model(self.settings.widened(rows))

    def _to_data(self, rows: np.ndarray) -> np.ndarray:
        result, varying = self.columns.to_data(rows), self.columns.varying
        if self.settings.bounds:
            result[:, varying] = result[:, varying].clip(*self.settings.bounds)
        return result
