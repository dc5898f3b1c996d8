"""Fits a model to a few or large pictures, with their patches as its rows."""

from dataclasses import replace

import numpy as np

from mcae_jax.core.arrays.patches import Patches
from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.denoiser.cleaning import clean, without_networks
from mcae_jax.denoiser.fit import fit_rows
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.inference.verdict import Verdict
from mcae_jax.denoiser.prepare.kind import prepare
from mcae_jax.denoiser.prepare.rows import Prepared
from mcae_jax.denoiser.settings import Settings
from mcae_jax.noise.evidence import HARMLESS_SHARE
from mcae_jax.noise.samples import LARGE_SAMPLE

# Noise that neighbouring pixels share is independent between pixels that lie further apart. Beyond
# this distance, fine texture would be independent too.
MOST_DILATION = 3
# The variogram has reached its sill where it grows by less than this factor in one pixel.
SILL_GROWTH = 1.1
# In pixels. A block's variance of noise is known to about a tenth.
BLOCK_SIDE = 16
# A smaller picture may show nothing but foliage, which looks just like noise that pixels share.
FEWEST_BLOCKS = 40


def fit_pictures(pictures: np.ndarray, settings: Settings, progress: bool) -> Fitted:
    dilation, prepared = _least_dilation(pictures, settings)
    patches = Patches(pictures.shape, dilation)
    rows = patches.of(pictures)
    sample = _sample(rows, settings)
    fitted = fit_rows(sample, patches.patch_shape, None, None, settings, progress, prepared)
    jumps = patches.merged(clean(without_networks(fitted), rows).jumps)
    fitted = fitted.noting(gaps=int(np.isnan(pictures).sum()), jumps=int(jumps.sum()))
    return for_whole_pictures(replace(fitted, dilation=dilation, tracked=fitted.tracked & False))


def for_whole_pictures(fitted: Fitted) -> Fitted:
    """A pixel's mean over its patches has no more error than they have, and often far less."""
    if not (fitted.dilation and (share := fitted.statistics.share_left)):
        return fitted
    return fitted.with_verdict(Verdict.between(share[0] / 2, share[1]))


def _sample(rows: np.ndarray, settings: Settings) -> np.ndarray:
    """Without the patches that lie mostly in a mask, unless all do."""
    gaps = np.isnan(rows).mean(axis=1)
    ids = np.flatnonzero(gaps < gaps.min() + 1 / 2)
    return settings.widened(rows[ids[sample_ids(len(ids), LARGE_SAMPLE)]])


def _least_dilation(pictures: np.ndarray, settings: Settings) -> tuple[int, Prepared | None]:
    """At which the patches show independent noise, and what they show unless the level is given."""
    white = settings.model_copy(update={"noise_kind": "gaussian"})
    variogram = [np.median(_block_variances(pictures, d)) for d in range(1, MOST_DILATION + 2)]
    sills = 1 + np.flatnonzero(np.diff(np.log(variogram)) < np.log(SILL_GROWTH))
    if settings.noise != "auto":
        return int(sills[0]) if len(sills) else 1, None
    is_large = len(_block_variances(pictures, 1)) >= FEWEST_BLOCKS
    for dilation in sorted({1, *sills[:1].tolist()}) if is_large else [1]:
        rows = (patches := Patches(pictures.shape, dilation)).of(pictures)
        sample = _sample(rows, settings)
        for told in [settings] if settings.noise_kind != "auto" else [white, settings]:
            prepared = prepare(sample, told, np.random.default_rng(settings.seed))
            # Heavy tails, or a level that differs between patches, are what detail looks like.
            is_plausible = prepared.noise.kind.by_cell or settings.noise_kind != "auto"
            if is_plausible and _is_everywhere(prepared, patches, rows, dilation):
                return dilation, prepared
    prepared = prepare(sample, white, np.random.default_rng(settings.seed))
    return dilation, prepared._replace(noise=prepared.noise.only_in(np.zeros(1)))


def _is_everywhere(prepared: Prepared, patches: Patches, rows: np.ndarray, dilation: int) -> bool:
    """Whether even the quietest parts of the pictures hold the noise, as they hold no texture."""
    noise, columns = prepared.noise, prepared.columns
    # An alpha channel is constant or a mask.
    if not (noise.smoothed.any() and (noise.smoothed | columns.discrete).all()):
        return False
    whitened = np.full(rows.shape, np.nan)
    whitened[:, columns.varying] = np.where(
        noise.smoothed, noise.whiten(columns.centred(rows)), np.nan
    )
    quietest = np.quantile(_block_variances(patches.merged(whitened), dilation), 0.05)
    return bool(quietest > HARMLESS_SHARE * noise.whitened.level[noise.smoothed].mean())


def _block_variances(pictures: np.ndarray, lag: int) -> list[float]:
    """Of mixed differences at this lag, which cancel smooth signal. Noise is in every block.

    A block that is exactly flat is masked or saturated, and says nothing.
    """
    across = pictures[:, :, lag:] - pictures[:, :, :-lag]
    squares = np.ma.masked_invalid((across[:, lag:] - across[:, :-lag]) ** 2 / 4)
    high, wide = (length // BLOCK_SIDE for length in squares.shape[1:3])
    cut = squares[:, : high * BLOCK_SIDE, : wide * BLOCK_SIDE]
    blocks = cut.reshape(len(cut), high, BLOCK_SIDE, wide, BLOCK_SIDE, -1).mean(axis=(2, 4, 5))
    variances = blocks.compressed()
    return variances[variances > np.finfo(np.float32).eps * variances.max(initial=0)].tolist() or [
        1
    ]
