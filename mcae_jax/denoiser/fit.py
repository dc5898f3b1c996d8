"""Prepares the rows, fits the stages in turn, and keeps what the held-out rows support."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from mcae_jax.core.files.positions import tracked_columns
from mcae_jax.core.files.records import money_columns, record_columns, whole_columns
from mcae_jax.core.parallel.workers import usual_workers, worker_pool
from mcae_jax.core.training.progress import progress_bar
from mcae_jax.denoiser.cleaning import with_counts
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.inference.folds import FOLDS
from mcae_jax.denoiser.inference.outliers import tail_thresholds
from mcae_jax.denoiser.models.blend import Blend, choose_blend
from mcae_jax.denoiser.models.comparison import best_pca_rank, excess_mse, gain_over_pca
from mcae_jax.denoiser.models.cross_validation import CrossValidation
from mcae_jax.denoiser.models.manifold.stage import OnManifold
from mcae_jax.denoiser.models.order import STAGES
from mcae_jax.denoiser.models.pipeline import Pipeline, needed_keys
from mcae_jax.denoiser.models.stage import Stage, StageFit
from mcae_jax.denoiser.models.training import Trainer
from mcae_jax.denoiser.prepare.kind import prepare
from mcae_jax.denoiser.prepare.rows import Prepared
from mcae_jax.denoiser.settings import Settings
from mcae_jax.denoiser.statistics import Statistics
from mcae_jax.noise.samples import SMALL_SAMPLE

# With this share of a correction, a row has 96% of its gain.
NEARLY_WHOLE = 0.8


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
    records &= ~columns.discrete & (not settings.is_told)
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
        fitted = fitted.noting(gain=gain_over_pca(data, blend.risk, rank))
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
