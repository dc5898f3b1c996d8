"""Prepares the rows, fits the stages in turn, and keeps what the held-out rows support."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.parallel.workers import usual_workers, worker_pool
from mcae_jax.core.training.progress import progress_bar
from mcae_jax.denoiser.accounting import give_account, unlearnt_error
from mcae_jax.denoiser.assessment.cross_validation import CrossValidation
from mcae_jax.denoiser.assessment.folds import FOLDS
from mcae_jax.denoiser.assessment.verdict import is_linear
from mcae_jax.denoiser.blend import Blend, choose_blend
from mcae_jax.denoiser.estimator_settings import Settings
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.pipeline import Pipeline, needed_keys
from mcae_jax.denoiser.positions import tracked_columns
from mcae_jax.denoiser.prepare.jumps import tail_thresholds
from mcae_jax.denoiser.prepare.kind import prepare
from mcae_jax.denoiser.prepare.rows import Prepared
from mcae_jax.denoiser.records import record_columns, whole_columns
from mcae_jax.denoiser.stages.linear import Linear
from mcae_jax.denoiser.stages.manifold.autoencoder import encode_rows
from mcae_jax.denoiser.stages.manifold.projector import Projector
from mcae_jax.denoiser.stages.manifold.stage import OnManifold
from mcae_jax.denoiser.stages.order import STAGES
from mcae_jax.denoiser.stages.stage import Stage, StageFit
from mcae_jax.denoiser.stages.training import Trainer
from mcae_jax.geometry.support import MOST_CODES

# They fix a total to well under 1%.
TOTALLED_ROWS = 10_000


def fit_denoiser(
    raw: np.ndarray,
    shape: tuple[int, ...],
    groups: np.ndarray | None,
    settings: Settings,
    progress: bool,
    prepared: Prepared | None = None,
    names: Sequence[str] | None = None,
) -> Fitted:
    with (
        progress_bar(0, len(STAGES) + 1, progress) as show,
        worker_pool(min(usual_workers(), FOLDS)) as pool,
    ):

        def show_step(done: int, title: str, step: int) -> None:
            show(done, f"{title}, step {step:,}")

        show(0, "measuring the noise")
        prepared = prepared or prepare(raw, settings, np.random.default_rng(settings.seed))
        records = record_columns(whole_columns(raw), names, prepared.noise.kind, settings)
        records = records[prepared.columns.varying] & ~prepared.columns.discrete
        prepared = prepared._replace(noise=prepared.noise.only_in(~records))
        data = CrossValidation(prepared, groups, settings)
        fits: dict[type[Stage], StageFit] = {}
        for done, kind in enumerate(STAGES, 1):
            show(done, kind.title)
            on_report = partial(show_step, done, kind.title)
            trainer = Trainer(kind.title, pool, on_report, settings.seed, settings.max_steps)
            if fit := kind.fit(data, list(fits.values()), trainer):
                fits[kind] = fit
        blend = choose_blend(data, fits)
        pipeline = _finish(data, prepared, fits, blend)
        account = give_account(data, prepared, blend, pipeline)
        show(len(STAGES) + 1, "fitted")
    tracked = tracked_columns(shape, names, None)
    fitted = Fitted(settings, shape, prepared.columns, prepared.noise, pipeline, account, tracked)
    # The encoder's own codes show where the rows are, and need no search to be compiled.
    kept = prepared.rows[sample_ids(len(prepared.rows), MOST_CODES)]
    fitted = fitted._replace(codes=encode_rows(fitted.manifold, kept, Projector(0)))
    fitted = fitted.with_records(records).counting(raw, fitted.jumps(raw))
    sample = raw[sample_ids(len(raw), TOTALLED_ROWS)]
    return fitted.keeping_totals(sample, lambda: (fitted.denoise(sample), fitted.jumps(sample)))


def _finish(
    data: CrossValidation, prepared: Prepared, fits: Mapping[type[Stage], StageFit], blend: Blend
) -> Pipeline:
    weights = {kind.key: weight for kind, weight in blend.weights.items() if weight}
    keys = needed_keys(list(fits), weights) | {Linear.key}
    if not (is_linear(blend.verdict) and data.settings.latent_dim == "auto"):
        keys.add(OnManifold.key)
    stages = [fit.finish() for kind, fit in fits.items() if kind.key in keys]
    if not any(isinstance(stage, OnManifold) for stage in stages):
        stages.append(OnManifold.flat(data))
    judged = ~prepared.columns.discrete & data.settings.noisy
    thresholds = np.maximum(tail_thresholds(data.axes, data.rows), prepared.noise.least_jumps)
    thresholds[~judged] = np.inf
    return Pipeline(
        stages,
        weights,
        prepared.limits,
        prepared.clipped,
        thresholds,
        blend.risk.responses,
        unlearnt=unlearnt_error(data, blend.risk),
    )
