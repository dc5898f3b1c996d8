"""A fitted denoiser's manifold, in the data's own units."""

import warnings
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mcae_jax.arrays.rows import in_blocks, in_parts
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.models import autoencoder
from mcae_jax.denoiser.models.autoencoder import support_around
from mcae_jax.noise.axes import SAMPLE, SMALL_SAMPLE
from mcae_jax.noise.family import Family
from mcae_jax.parallel import in_threads


class Embedding:
    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.stage = fitted, fitted.pipeline.embedding
        self.manifold, self.iterations = self.stage.manifold, self.stage.iterations

    def encode(self, rows: np.ndarray) -> np.ndarray:
        def encode_part(part: np.ndarray) -> np.ndarray:
            view = self.fitted.view(part)
            complete = view.model.complete(view.known).values
            return autoencoder.encode_rows(self.manifold, complete, self.iterations)

        return in_parts(encode_part, rows, SAMPLE, in_threads)

    def decode(self, zs: np.ndarray) -> np.ndarray:
        def decode_part(part: np.ndarray) -> np.ndarray:
            return self.fitted.to_data(autoencoder.decode_rows(self.manifold, part))

        return in_parts(decode_part, zs, SAMPLE, in_threads)

    def encode_point(self, x: Array) -> Array:
        row = self.fitted.noise.whiten(self.fitted.columns.centred(x.ravel()))
        z = autoencoder.encode_point(self.manifold, row, self.iterations)
        return z[: self.manifold.dimension]

    def decode_point(self, z: Array) -> Array:
        (centre, varying, *_), bounds = self.fitted.columns, self.fitted.settings.bounds
        whitened = autoencoder.decode_point(self.manifold, z)
        values = centre[varying] + self.fitted.noise.unwhiten(whitened)
        values = jnp.clip(values, *bounds) if bounds else values
        return jnp.asarray(centre, values.dtype).at[varying].set(values).reshape(self.fitted.shape)

    def curvature(self, rows: np.ndarray) -> np.ndarray:
        if self.manifold.is_flat and not self.fitted.noise.kind.grows:
            return np.zeros(len(rows))
        stretch, scale = self._stretch()
        measure = partial(autoencoder.curvatures, self.manifold, stretch)
        return in_blocks(measure, self.encode(rows), 8).astype(np.float64) / scale**2

    def interpolate(self, ends: np.ndarray, steps: int, shortest: bool) -> np.ndarray:
        first, last = self.encode(ends)
        fine = np.linspace(first, last, SMALL_SAMPLE)
        if shortest:
            codes = support_around(means) if len(means := self.stage.group_means) else None
            path = autoencoder.shortest_path(self.manifold, self._stretch()[0], first, last, codes)
            if not path.converged:
                warnings.warn("a shorter path than this one may exist", RuntimeWarning, 3)
            fine = _resampled(np.asarray(path.zs), np.arange(len(path.zs)), len(fine))
        lengths = np.linalg.norm(np.diff(self.decode(fine), axis=0), axis=1)
        return self.decode(_resampled(fine, np.cumsum([0, *lengths]), steps))

    def _stretch(self) -> tuple[Partial, float]:
        """To the data's units over a scale, without which derivatives might not fit float32."""
        kind, unit = self.fitted.noise.kind, self.fitted.noise.unit
        scale = float(np.max(unit * kind.deviations))
        if kind.grows:
            return Partial(_restored, kind, unit, scale), scale
        return Partial(_restored, kind, unit / scale, 1.0), scale


def _restored(kind: Family, unit: Array, scale: Array, row: Array) -> Array:
    return kind.restore(row * unit) / scale


def _resampled(zs: np.ndarray, along: np.ndarray, count: int) -> np.ndarray:
    wanted = np.linspace(0, along[-1], count)
    return np.stack([np.interp(wanted, along, z) for z in zs.T], axis=1)
