"""Fits the stages in turn, and keeps what the held-out rows support."""

from collections.abc import Callable

import numpy as np

from mcae_jax.core.parallel.workers import usual_workers, worker_pool
from mcae_jax.core.training.progress import progress_bar
from mcae_jax.denoiser.account import Account
from mcae_jax.denoiser.cellwise import Cellwise, fit_cellwise, has_enough_cells
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.folds import FOLDS
from mcae_jax.denoiser.manifold import flat_manifold
from mcae_jax.denoiser.model import Blend, Model
from mcae_jax.denoiser.prepare import Prepared, prepare
from mcae_jax.denoiser.risk import Trial, best_blend
from mcae_jax.denoiser.search import Candidate, Search
from mcae_jax.denoiser.settings import Settings
from mcae_jax.denoiser.study import Study
from mcae_jax.denoiser.training import Trainer
from mcae_jax.denoiser.verdict import give_account, judge
from mcae_jax.denoiser.whole_row import WholeRow, fit_whole_row

STAGES = "measuring the noise", "whole rows", "single cells", "choosing the manifold", "refitting"


def fit_model(
    raw: np.ndarray, groups: np.ndarray | None, settings: Settings, progress: bool
) -> tuple[Columns, Model, Account]:
    with (
        progress_bar(0, len(STAGES), progress) as show,
        worker_pool(min(usual_workers(), FOLDS)) as submit,
    ):

        def begin(stage: str) -> Trainer:
            def tick(step: int) -> None:
                show(STAGES.index(stage), f"{stage}, step {step:,}")

            show(STAGES.index(stage), stage)
            return Trainer(submit, tick, settings.seed, settings.max_steps)

        begin("measuring the noise")
        prepared = prepare(raw, settings, np.random.default_rng(settings.seed))
        model, account = _fit_stages(prepared, Study(prepared, groups, settings), begin)
        show(len(STAGES), "fitted")
    return prepared.columns, model, account


def _fit_stages(
    prepared: Prepared, study: Study, begin: Callable[[str], Trainer]
) -> tuple[Model, Account]:
    settings, jury = study.settings, study.jury
    linear = jury.trial(lambda fold, rows: study.fold_axes[fold].shrink(rows))
    trials: dict[str, Trial] = {}
    whole_row: WholeRow | None = None
    cellwise: Cellwise | None = None
    if settings.noisy:
        whole_row = fit_whole_row(begin("whole rows"), study)
        trials = {"linear": linear, "whole_row": jury.trial(whole_row.clean_held_out)}
        if has_enough_cells(study.rows):
            cellwise, trials["cellwise"] = fit_cellwise(begin("single cells"), study, whole_row)

    automatic, chosen = settings.latent_dim == "auto", None
    blend, ours, unbent = Blend(linear=1), linear, linear
    # Few rows can show a manifold that the other stages miss; many cannot.
    if not (automatic and study.plenty and trials) or _is_nonlinear(study, _mix(trials)[1], linear):
        search = Search(begin("choosing the manifold"), study, whole_row)
        chosen = search.choose()
        blend, ours = _with_manifold(study, trials, chosen)
        unbent = _with_manifold(study, trials, search.candidate(chosen.dimension, 0.0))[1]

    verdict = judge(study, ours, linear)
    if verdict in ("linear", "noise"):
        blend, ours, unbent = Blend(linear=1), linear, linear
        chosen = None if automatic else chosen
    if chosen:
        manifold = search.refit(begin("refitting"), chosen)
    else:
        alpha = 0.0 if settings.alpha == "auto" else settings.alpha
        chosen = Candidate(max(study.axes.rank, 1), alpha, 0, linear)
        manifold = flat_manifold(study.axes, chosen.dimension, chosen.dimension, settings.seed)

    model = Model(
        manifold,
        whole_row if blend.whole_row or blend.cellwise else None,
        cellwise if blend.cellwise else None,
        blend,
        study.limits,
        settings.noisy,
        prepared.clipped,
    )
    return model, give_account(study, prepared, model, verdict, chosen, ours, unbent)


def _is_nonlinear(study: Study, ours: Trial, linear: Trial) -> bool:
    return judge(study, ours, linear) in ("curved", "unsure")


def _with_manifold(
    study: Study, trials: dict[str, Trial], chosen: Candidate
) -> tuple[Blend, Trial]:
    """The manifold stands alone if it beats the linear model and no blend is clearly better."""
    blend, ours = _mix(trials | {"manifold": chosen.trial})
    fall, doubt = study.jury.advantage(ours, chosen.trial)
    if trials and fall < doubt and chosen.risk < trials["linear"].risks.mean():
        return Blend(manifold=1), chosen.trial
    return blend, ours


def _mix(trials: dict[str, Trial]) -> tuple[Blend, Trial]:
    weights, trial = best_blend(list(trials.values()))
    return Blend(**dict(zip(trials, weights.tolist(), strict=True))), trial
