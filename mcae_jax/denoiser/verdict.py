"""Turns the held-out trials into a verdict and an account."""

import numpy as np

from mcae_jax.denoiser.account import Account, Verdict
from mcae_jax.denoiser.model import Model
from mcae_jax.denoiser.noise import SMALLEST_SHARE
from mcae_jax.denoiser.prepare import Prepared
from mcae_jax.denoiser.risk import Trial
from mcae_jax.denoiser.search import Candidate
from mcae_jax.denoiser.study import Study

# A smaller gain, in dB, is not worth leaving the linear model for.
SMALLEST_GAIN = 0.05
# In standard errors. The blend was chosen on the same rows, hence more than the usual 2.
SURE, POSSIBLE = 2.5, 0.5
# Less signal than this, as a share of the noise, counts as none.
FAINT = 0.02
# How far off an estimate of the noise's variance is, even where no signal hides in it.
NOISE_DOUBT = 0.02
STAGE_NAMES = "linear shrinkage", "whole-row network", "cellwise network", "manifold"


def judge(study: Study, ours: Trial, linear: Trial) -> Verdict:
    if not study.settings.noisy:
        return "clean"
    fall, doubt = study.jury.advantage(ours, linear)
    # The floor keeps a tiny fall from looking large where there is almost no signal.
    gain = 10 * np.log10(1 + max(fall, 0) / max(study.jury.error(ours), 1))
    signal = np.sum(study.axes.gains * study.axes.variances) / study.rows.shape[1]
    if gain > SMALLEST_GAIN and fall > SURE * doubt:
        return "curved"
    if signal < FAINT:
        return "noise"
    return "unsure" if gain > SMALLEST_GAIN and fall > POSSIBLE * doubt else "linear"


def give_account(
    study: Study,
    prepared: Prepared,
    model: Model,
    verdict: Verdict,
    chosen: Candidate,
    ours: Trial,
    unbent: Trial,
) -> Account:
    rank, pca = _pca(study, chosen.dimension)
    low, typical, high = np.quantile(prepared.columns.unit * model.noisy, [0, 0.5, 1]).tolist()
    rows = study.jury.rows
    flattened = model.clean(rows).var(axis=0) < FAINT * rows.var(axis=0)
    return Account(
        verdict,
        (low, typical, high),
        chosen.dimension,
        chosen.alpha,
        chosen.steps,
        study.jury.error(ours, _hidden_signal(study)) / study.jury.measured.sum(axis=1).mean(),
        rank,
        _gain(study, ours, pca),
        _gain(study, ours, unbent),
        dict(zip(STAGE_NAMES, model.blend, strict=True)),
        gaps=int(np.sum(~prepared.measured)) - prepared.jumps,
        jumps=prepared.jumps,
        clipped=prepared.clipped,
        # At the shared level of noise, a flat column is just that.
        unrelated_columns=int(
            np.sum(flattened & (~np.isclose(prepared.columns.unit / (typical or 1), 1)))
        ),
        exact_columns=count_exact(prepared) if study.settings.noise == "auto" else 0,
    )


def count_exact(prepared: Prepared) -> int:
    """The columns whose estimated noise fell to near its floor, or far below the others'."""
    clarity = prepared.rows.std(axis=0)
    return int(np.sum(clarity > np.clip(30 * np.median(clarity), 100, 0.2 / SMALLEST_SHARE)))


def _pca(study: Study, dimension: int) -> tuple[int, Trial]:
    """At its best rank, or without noise at the manifold's."""
    rank = dimension
    if study.settings.noisy:
        pairs = zip(study.fold_axes, study.held_out, strict=True)
        energy = np.concatenate([axes.coefficients(study.rows[held]) ** 2 for axes, held in pairs])
        # An axis is worth keeping if it holds more signal than noise.
        rank = int(np.argmax(np.cumsum(np.append(0, energy.mean(axis=0) - 2))))
    kept = np.arange(len(study.axes.gains)) < rank
    projections = [axes._replace(gains=kept) for axes in study.fold_axes]
    return rank, study.jury.trial(lambda fold, rows: projections[fold].shrink(rows))


def _hidden_signal(study: Study) -> float:
    """The signal per row that is too weak to show, and so was counted as noise.

    It is part of every method's error. If the axes' signal falls with the square of their number,
    it is twice the detection limit for each axis that is less than four times that strong.
    """
    if study.settings.noise != "auto":
        return 0
    limit = (study.rows.shape[1] / len(study.rows)) ** 0.5
    weak = study.axes.variances < (1 + 4 * limit) * (1 + limit / 4)
    return 2 * limit * int(np.sum(weak & (study.axes.gains > 0)))


def _gain(study: Study, ours: Trial, other: Trial) -> tuple[float, float]:
    fall, doubt = study.jury.advantage(ours, other)

    def decibels(fall: float, hidden: float) -> float:
        return float(10 * np.log10(max(1 + fall / study.jury.error(ours, hidden), 1e-3)))

    hidden = _hidden_signal(study)
    gain = decibels(fall, hidden)
    unsure = max(hidden / 2, NOISE_DOUBT * study.rows.shape[1]) * (study.settings.noise == "auto")
    by_rows, by_noise = (
        decibels(fall + doubt, hidden) - gain,
        decibels(fall, hidden + unsure) - gain,
    )
    return gain, float(np.hypot(by_rows, by_noise))
