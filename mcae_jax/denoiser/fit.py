"""Fits the stages in turn, to rows or to patches of pictures, and keeps what the folds support."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.denoiser.cleaning import clean, with_counts, without_networks
from mcae_jax.denoiser.fitted import Fitted, Statistics
from mcae_jax.denoiser.inference.outliers import tail_thresholds
from mcae_jax.denoiser.inference.risk import FOLDS
from mcae_jax.denoiser.inference.verdict import Verdict
from mcae_jax.denoiser.models.cross_validation import (
    CrossValidation,
    best_pca_rank,
    excess_mse,
    gain_over_pca,
)
from mcae_jax.denoiser.models.manifold import OnManifold
from mcae_jax.denoiser.models.pipeline import STAGES, Pipeline, needed_keys
from mcae_jax.denoiser.models.stage import Blend, Stage, StageFit, choose_blend
from mcae_jax.denoiser.models.training import Trainer
from mcae_jax.denoiser.points import tracked_columns
from mcae_jax.denoiser.prepare import Prepared, prepare
from mcae_jax.denoiser.records import money_columns, record_columns, whole_columns
from mcae_jax.denoiser.settings import Settings
from mcae_jax.display import progress_bar
from mcae_jax.files.patches import Patches
from mcae_jax.noise.axes import LARGE_SAMPLE, SMALL_SAMPLE
from mcae_jax.noise.evidence import HARMLESS_SHARE
from mcae_jax.parallel import usual_workers, worker_pool

# With this share of a correction, a row has 96% of its gain.
NEARLY_WHOLE = 0.8
# Noise that neighbouring pixels share is independent between pixels that lie further apart. Beyond
# this distance, fine texture would be independent too.
MOST_DILATION = 3
# The variogram has reached its sill where it grows by less than this factor in one pixel.
SILL_GROWTH = 1.1
# In pixels. A block's variance of noise is known to about a tenth.
BLOCK_SIDE = 16
# A smaller picture may show nothing but foliage, which looks just like noise that pixels share.
FEWEST_BLOCKS = 40


def fit_rows(
    raw: np.ndarray,
    shape: tuple[int, ...],
    names: Sequence[str] | None,
    groups: np.ndarray | None,
    settings: Settings,
    progress: bool,
    prepared: Prepared | None = None,
    networks: bool = True,
) -> Fitted:
    with progress_bar(0, 1, progress) as show:
        show(0, "measuring the noise")
        prepared = prepared or prepare(raw, settings, np.random.default_rng(settings.seed))
        show(1, "measured the noise")
    columns, noise = prepared.columns, prepared.noise
    records = record_columns(whole_columns(raw), names, noise.kind.grows)
    records = (records | money_columns(raw, names))[columns.varying]
    records &= ~columns.discrete & (not settings.has_given_noise)
    noise = noise.only_in(~records)
    prepared = prepared._replace(noise=noise)
    data = CrossValidation(prepared, groups, settings)
    changes_values = networks and bool(noise.smoothed.any() or np.isnan(raw).any())
    pipeline, blend = fit_stages(data, prepared, changes_values, progress)
    rank = best_pca_rank(data) if noise.noisy else pipeline.embedding.manifold.dimension
    statistics = Statistics(structure=blend.structure, pca_rank=rank)
    tracked = tracked_columns(shape, names, None)
    fitted = Fitted(settings, shape, columns, noise, pipeline, statistics, tracked)
    fitted = fitted.judged(blend.risk, fitted.view(raw[:SMALL_SAMPLE]))
    # The gain is that of the whole correction, which the rows must then have been given.
    if not noise.noisy or (
        fitted.statistics.share_left
        and np.mean(noise.whitened.level, where=~columns.discrete) > NEARLY_WHOLE
    ):
        fitted = fitted.with_statistics(gain=gain_over_pca(data, blend.risk, rank))
    return with_counts(fitted.with_records(records), raw)


def fit_stages(
    data: CrossValidation, prepared: Prepared, changes_values: bool, progress: bool
) -> tuple[Pipeline, Blend]:
    """Networks are trained only if they can change a value, or an embedding is wanted."""
    settings, fits = data.settings, dict[type[Stage], StageFit]()
    kinds = STAGES if changes_values or settings.latent_dim is not None else STAGES[:1]
    if prepared.noise.is_coarse:  # Stein's risk would reward a network for learning the steps.
        kinds = [kind for kind in kinds if kind is STAGES[0] or kind is OnManifold]
    with (
        progress_bar(0, len(kinds), progress) as show,
        worker_pool(min(usual_workers(), FOLDS)) as pool,
    ):

        def show_step(done: int, title: str, step: int) -> None:
            show(done, f"{title}, step {step:,}")

        for done, kind in enumerate(kinds):
            show(done, kind.title)
            on_report = partial(show_step, done, kind.title)
            trainer = Trainer(kind.title, pool, on_report, settings.seed, settings.max_steps)
            if fit := kind.fit(data, fits, trainer):
                fits[kind] = fit
        judged = list(fits)[: 1 if prepared.noise.is_coarse else None]
        blend = choose_blend(data, {kind: fits[kind].risk for kind in judged})
        pipeline = _finish(data, prepared, fits, blend)
        show(len(kinds), "fitted")
    return pipeline, blend


def _finish(
    data: CrossValidation, prepared: Prepared, fits: Mapping[type[Stage], StageFit], blend: Blend
) -> Pipeline:
    weights = {kind.key: weight for kind, weight in blend.weights.items() if weight}
    keys, asked = needed_keys(list(fits), weights) | {STAGES[0].key}, data.settings.latent_dim
    if isinstance(asked, int) or (asked == "auto" and not blend.is_linear):
        keys.add(OnManifold.key)
    stages = [fit.finish() for kind, fit in fits.items() if kind.key in keys]
    if not any(isinstance(stage, OnManifold) for stage in stages):
        stages.append(OnManifold.flat(data))
    thresholds = np.maximum(tail_thresholds(data.axes, data.rows), prepared.noise.least_jumps)
    thresholds[prepared.columns.discrete | (not data.settings.noisy)] = np.inf
    return Pipeline(
        stages,
        weights,
        prepared.limits,
        prepared.clipped,
        thresholds,
        blend.risk.responses,
        excess_mse(data, blend.risk),
    )


def fit_pictures(pictures: np.ndarray, settings: Settings, progress: bool) -> Fitted:
    dilation, prepared = _least_dilation(pictures, settings)
    patches = Patches(pictures.shape, dilation)
    rows = patches.of(pictures)
    sample = _sample(rows, settings)
    fitted = fit_rows(sample, patches.patch_shape, None, None, settings, progress, prepared)
    jumps = patches.merged(clean(without_networks(fitted), rows).jumps)
    fitted = fitted.with_statistics(gaps=int(np.isnan(pictures).sum()), jumps=int(jumps.sum()))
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
        for assumed in [settings] if settings.noise_kind != "auto" else [white, settings]:
            prepared = prepare(sample, assumed, np.random.default_rng(settings.seed))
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
    least = np.finfo(np.float32).eps * variances.max(initial=0)
    return variances[variances > least].tolist() or [1]
