"""A fitted denoiser on flat rows in the data's own units."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mcae_jax.core.arrays.blocks import BLOCK_ROWS, in_blocks, in_parts
from mcae_jax.core.arrays.rows import float_type
from mcae_jax.core.errors import InputError
from mcae_jax.core.parallel.workers import in_threads
from mcae_jax.denoiser.account import Account
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.estimator_settings import Settings
from mcae_jax.denoiser.limit import limited
from mcae_jax.denoiser.noise.kinds import HUBER, Gaussian, Growing, HeavyTailed, at_levels
from mcae_jax.denoiser.noise.model import NoiseModel
from mcae_jax.denoiser.pipeline import Pipeline
from mcae_jax.denoiser.prepare.gaps import fill, whitened_past_gaps
from mcae_jax.denoiser.prepare.jumps import JUMP_DEVIATIONS
from mcae_jax.denoiser.stages.manifold.autoencoder import (
    Manifold,
    curvatures,
    decode_point,
    decode_rows,
    encode_point,
    encode_rows,
    shortest_path,
)
from mcae_jax.denoiser.temporal.clips import Clip
from mcae_jax.denoiser.temporal.motion import Motion
from mcae_jax.denoiser.temporal.recording import Cleaned, Recording, lone_rows

# Enough that the few rows with gaps fill a block, when they are denoised again.
CELLS_AT_ONCE, FEWEST_BLOCKS = 2**19, 4
PATH_POINTS = 256


def _by_parts(method: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    def by_parts(self: "Fitted", rows: np.ndarray, **options: bool | None) -> np.ndarray:
        blocks = max(CELLS_AT_ONCE // len(self.columns.centre) // BLOCK_ROWS, FEWEST_BLOCKS)
        return in_parts(partial(method, self, **options), rows, blocks * BLOCK_ROWS, in_threads)

    return by_parts


class Corrected(NamedTuple):
    """The complete `rows` got `shares` of the `whole` corrections for their `levels`."""

    rows: np.ndarray
    whole: np.ndarray
    clean: np.ndarray
    shares: np.ndarray
    levels: np.ndarray


class Fitted(NamedTuple):
    """`tracked` marks the columns of positions. It follows from the rest and the columns' names.

    `codes` are those of a sample of the fitted rows, which models of earlier releases lack.
    """

    settings: Settings
    shape: tuple[int, ...]
    columns: Columns
    noise: NoiseModel
    pipeline: Pipeline
    account: Account
    tracked: np.ndarray
    motion: Motion | None = None
    codes: np.ndarray | None = None

    @property
    def recording(self) -> Recording:
        if self.motion is None:
            raise InputError("this model was not fitted in time; fit one with temporal=True")
        exact = self.account.outcome == "left unchanged"
        return Recording(
            self.motion, self.columns, self.noise, self.settings.bounds, exact, self.tracked
        )

    def replacing(self, keep_jumps: bool | None) -> np.ndarray:
        """The columns whose jumps are replaced."""
        return self.tracked if keep_jumps is None else np.full(len(self.tracked), not keep_jumps)

    @property
    def records(self) -> np.ndarray:
        """A mask over the varying columns."""
        return np.isin(self.columns.varying, self.account.records)

    def with_records(self, records: np.ndarray) -> "Fitted":
        """With these of the varying columns left alone."""
        account = replace(self.account, records=tuple(self.columns.varying[records].tolist()))
        if records.any() and (records | self.columns.discrete).all():
            account = replace(account, outcome="left unchanged", share_left=None, gain=None)
        return self._replace(noise=self.noise.only_in(~records), account=account)

    def counting(self, rows: np.ndarray, jumps: np.ndarray) -> "Fitted":
        """With the gaps and jumps of these rows in its account."""
        gaps, found, replaced = (
            int(m.sum()) for m in (np.isnan(rows), jumps, jumps & self.tracked)
        )
        return self._replace(
            account=replace(self.account, gaps=gaps, jumps=found, replaced=replaced)
        )

    def clean_clips(
        self,
        rows: np.ndarray,
        clips: list[Clip],
        keep_jumps: bool | None = None,
        with_errors: bool = False,
    ) -> Cleaned:
        cleaned = self.recording.clean(rows, clips, self.replacing(keep_jumps), with_errors)
        if (alone := lone_rows(len(rows), clips)).any():
            cleaned.values[alone] = self.denoise(rows[alone], keep_jumps=keep_jumps)
            cleaned.jumps[alone] = self.jumps(rows[alone])
        return cleaned

    @property
    def manifold(self) -> Manifold:
        return self.pipeline.embedding.manifold

    @property
    def deviations(self) -> np.ndarray:
        """Of the noise, in the shape of a sample."""
        return self.by_column(self.noise.deviations).reshape(self.shape)

    def by_column(self, of_varying: np.ndarray) -> np.ndarray:
        """With zero for the constant columns."""
        values = np.zeros(len(self.columns.centre))
        values[self.columns.varying] = of_varying
        return values

    def keeping_totals(
        self, rows: np.ndarray, clean: Callable[[], tuple[np.ndarray, ...]]
    ) -> "Fitted":
        """`clean` gives the rows as this model denoises them, and their jumps."""
        if not isinstance(kind := self.noise.kind, Growing):
            return self
        cleaned, jumps, *_ = clean()
        parts = (np.where(jumps | np.isnan(rows), np.nan, part) for part in (rows, cleaned))
        kind = kind.keeping_totals(*map(self.columns.centred, parts))
        return self._replace(noise=self.noise._replace(kind=kind))

    def corrected(self, known: np.ndarray) -> Corrected:
        """Of rows in the model's units, without their jumps."""
        kind, axes, seen = self.noise.kind, self.pipeline.axes, ~np.isnan(known)
        rows = kind.evened(axes, self.pipeline.complete(known))
        levels, clean = kind.row_levels(axes, rows, seen), self.pipeline.clean(rows)
        if not self.noise.noisy:
            return Corrected(rows, clean - rows, clean, np.ones(rows.shape), levels)
        whole, sizes = at_levels(axes, clean - rows, levels), np.sqrt(levels)
        moves, shares = limited(
            whole / sizes, seen, self.noise.whitened.level, self.pipeline.responses
        )
        return Corrected(rows, whole, rows + np.where(seen, moves * sizes, whole), shares, levels)

    @_by_parts
    def denoise(self, rows: np.ndarray, keep_jumps: bool | None = None) -> np.ndarray:
        given = self.to_model(rows)
        jumps = self.pipeline.jumps(given)
        clean = self.corrected(known := np.where(jumps, np.nan, given)).clean
        events = (jumps | self._in_tails(known)) & ~self.replacing(keep_jumps)[self.columns.varying]
        # A column that was constant has no model, so whatever it holds now is kept too.
        kept = ~np.isnan(rows)
        left_alone = self.columns.discrete | ~self.noise.smoothed
        kept[:, self.columns.varying] &= left_alone | events
        cleaned = self.columns.possible(self._to_data(clean), rows)
        records = list(self.account.records)
        cleaned[:, records] = cleaned[:, records].round()
        return np.where(kept, rows, cleaned).astype(float_type(rows))

    @_by_parts
    def jumps(self, rows: np.ndarray) -> np.ndarray:
        flags, found = np.zeros(rows.shape, bool), self.pipeline.jumps(given := self.to_model(rows))
        found |= self._in_tails(np.where(found, np.nan, given))
        flags[:, self.columns.varying] = found & self.noise.smoothed
        return flags

    def _in_tails(self, known: np.ndarray) -> np.ndarray:
        """Frequent events pass for heavy tails. Only the user can say that far cells are noise."""
        kind, axes = self.noise.kind, self.pipeline.axes
        if not isinstance(kind, HeavyTailed) or self.settings.noise_kind == kind.key:
            return np.zeros(known.shape, bool)
        rows = fill(axes, known)
        return (np.abs(rows - kind.evened(axes, rows)) > JUMP_DEVIATIONS - HUBER) & ~np.isnan(known)

    @_by_parts
    def encode(self, rows: np.ndarray) -> np.ndarray:
        complete = self.pipeline.complete(self.pipeline.without_jumps(self.to_model(rows)))
        complete = self.noise.kind.evened(self.pipeline.axes, complete)
        return encode_rows(self.manifold, complete, self.pipeline.embedding.projector)

    @_by_parts
    def decode(self, zs: np.ndarray) -> np.ndarray:
        return self._to_data(decode_rows(self.manifold, zs))

    def encode_point(self, x: Array) -> Array:
        row = self.noise.whiten(self.columns.centred(x.ravel()))
        z = encode_point(self.manifold, row, self.pipeline.embedding.projector)
        return z[: self.account.latent_dim]

    def decode_point(self, z: Array) -> Array:
        centre, varying = self.columns.centre, self.columns.varying
        values = centre[varying] + self.noise.unwhiten(decode_point(self.manifold, z))
        values = jnp.clip(values, *self.settings.bounds) if self.settings.bounds else values
        return jnp.asarray(centre, values.dtype).at[varying].set(values).reshape(self.shape)

    def curvature(self, rows: np.ndarray) -> np.ndarray:
        if self.manifold.is_flat and not isinstance(self.noise.kind, Growing):
            return np.zeros(len(rows))
        stretch, scale = self._stretch()
        measure = partial(curvatures, self.manifold, stretch)
        return in_blocks(measure, self.encode(rows), 8).astype(np.float64) / scale**2

    def interpolate(self, ends: np.ndarray, steps: int, shortest: bool) -> np.ndarray:
        first, last = self.encode(ends)
        fine = np.linspace(first, last, PATH_POINTS)
        if shortest:
            path = shortest_path(self.manifold, self._stretch()[0], first, last, self.codes)
            if not path.converged:
                warnings.warn("a shorter path than this one may exist", RuntimeWarning, 3)
            fine = _resampled(np.asarray(path.zs), np.arange(len(path.zs)), PATH_POINTS)
        lengths = np.linalg.norm(np.diff(self.decode(fine), axis=0), axis=1)
        return self.decode(_resampled(fine, np.append(0, np.cumsum(lengths)), steps))

    def to_model(self, rows: np.ndarray) -> np.ndarray:
        centred = self.columns.centred(self.settings.widened(rows))
        return whitened_past_gaps(self.noise, self.pipeline.axes, centred)

    def _stretch(self) -> tuple[Partial, float]:
        """To the data's units over a scale, without which derivatives might not fit float32."""
        kind, unit = self.noise.kind, self.noise.unit
        scale = float(np.max(unit * kind.deviations))
        if isinstance(kind, Growing):
            return Partial(_restored, kind, unit, scale), scale
        return Partial(_restored, kind, unit / scale, 1.0), scale

    def _to_data(self, rows: np.ndarray) -> np.ndarray:
        result, varying = self.columns.restored(self.noise.unwhiten(rows)), self.columns.varying
        if self.settings.bounds:
            result[:, varying] = result[:, varying].clip(*self.settings.bounds)
        return result


def _restored(kind: Gaussian, unit: Array, scale: Array, row: Array) -> Array:
    return kind.restore(row * unit) / scale


def _resampled(zs: np.ndarray, along: np.ndarray, count: int) -> np.ndarray:
    wanted = np.linspace(0, along[-1], count)
    return np.stack([np.interp(wanted, along, z) for z in zs.T], axis=1)
