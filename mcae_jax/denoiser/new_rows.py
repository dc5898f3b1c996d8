"""A fitted model on other rows: their noise, and whether it helps them."""

from dataclasses import replace

import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.assessment.folds import FOLDS, Folds
from mcae_jax.denoiser.assessment.outcome import in_data_units, judge_outcome
from mcae_jax.denoiser.assessment.risk import SteinScorer
from mcae_jax.denoiser.columns import kinds_of_columns
from mcae_jax.denoiser.estimator_settings import Level, Settings
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.noise.evidence import Evidence
from mcae_jax.denoiser.noise.kinds import Counts, Growing, Shared
from mcae_jax.denoiser.noise.model import NOISE_ROWS
from mcae_jax.denoiser.noise.spectral import most_noise
from mcae_jax.denoiser.prepare.jumps import raised_thresholds
from mcae_jax.denoiser.prepare.kind import prepare

# They fix a ratio of variances, or the error left, to a few per cent.
COMPARED_ROWS, JUDGED_ROWS = 256, 1024
# Fewer rows have no spectrum to speak of, and one alone may be clean by chance.
FEWEST_ROWS = 10
# Below this many rows, noise seldom shows itself.
FEW_ROWS = 50
# Variances within this factor count as the fitted one.
SAME_NOISE = 1.4
# At this share of the fitted variance, correcting for all of it does harm.
FAR_CLEANER = 0.4
# Jumps are rare. A column with more of them than this has another origin, unit or meaning.
MOST_JUMPS, FEWEST_JUMPS = 0.1, 5


def at_noise(fitted: Fitted, rows: np.ndarray, noise: Level) -> Fitted:
    """The model with the noise of these rows, as given or measured."""
    if not fitted.noise.noisy:
        if noise != "auto" and np.any(noise):
            raise InputError(
                "this model was fitted with noise 0, so it cannot remove any; fit again"
            )
        return fitted
    varying, sample = fitted.columns.varying, rows[sample_ids(len(rows), JUDGED_ROWS)]
    discrete = fitted.columns.discrete
    if not isinstance(fitted.noise.kind, Counts):  # Sparse counts look like flags.
        discrete = discrete | kinds_of_columns(sample[:, varying]).any(axis=0)
    if noise == "auto":
        evidence = _measured(fitted, rows)
    else:
        evidence = fitted.noise.exactly(np.broadcast_to(noise, rows.shape[1])[varying])
    deviations = np.sqrt(evidence.level) / fitted.noise.unit
    thresholds = raised_thresholds(fitted.pipeline.jump_deviations, deviations)
    fitted = fitted._replace(
        columns=fitted.columns._replace(discrete=discrete),
        pipeline=replace(fitted.pipeline, jump_deviations=thresholds),
    )
    evidence = evidence.times(~discrete & ~contradicted(fitted, rows))
    account = replace(fitted.account, outcome="left unchanged" if noise == 0 else "cannot tell")
    return fitted._replace(noise=fitted.noise._replace(evidence=evidence), account=account)


def with_own_account(fitted: Fitted, rows: np.ndarray, noise: Level) -> Fitted:
    """As `at_noise`, with the outcome for these rows in place of the fitted ones'."""
    fitted = at_noise(fitted, rows, noise)
    if not fitted.noise.noisy:
        return fitted._replace(account=replace(fitted.account, gain=None))
    drawn, seen = _sample(fitted, rows, JUDGED_ROWS)
    one_fold = Folds(*np.zeros((2, len(drawn)), int))
    scorer = SteinScorer(drawn, seen, one_fold, fitted.pipeline.limits, noisy=True)
    risk = scorer.risk(lambda fold, rows: fitted.pipeline.clean(rows))
    outcome, left = judge_outcome(
        risk, seen, fitted.noise, fitted.columns, fitted.pipeline.responses
    )
    outcome, left = in_data_units(outcome, left, fitted.noise, fitted.pipeline.clean, drawn)
    outcome = "left unchanged" if noise == 0 else outcome
    return fitted._replace(
        account=replace(fitted.account, outcome=outcome, share_left=left, gain=None)
    )


def contradicted(fitted: Fitted, rows: np.ndarray) -> np.ndarray:
    """The varying columns that the model takes for jumps far too often."""
    sample = fitted.to_model(rows[sample_ids(len(rows), COMPARED_ROWS)])
    most = np.maximum(MOST_JUMPS * np.sum(~np.isnan(sample), axis=0), FEWEST_JUMPS)
    return fitted.pipeline.jumps(sample).sum(axis=0) > most


def far_cleaner(fitted: Fitted, rows: np.ndarray) -> bool:
    if len(rows) < FEWEST_ROWS or not fitted.noise.evidence.level.any():
        return False
    moved, floor, error = _compared(fitted, rows)
    return min(moved * np.exp(2 * error), floor) < FAR_CLEANER


def _measured(fitted: Fitted, rows: np.ndarray) -> Evidence:
    """Rows that behave like the fitted ones share their evidence. Others need their own."""
    low, level, high = fitted.noise.evidence
    if level.any() and (low.any() or len(rows) < FEW_ROWS):
        moved, floor, error = _compared(fitted, rows)
        if abs(np.log(moved)) < np.log(SAME_NOISE) + 2 * error and floor > 1 / SAME_NOISE**2:
            return Evidence(low * min(moved, 1), level, high * max(moved, 1))
    rows = fitted.settings.widened(rows[sample_ids(len(rows), NOISE_ROWS)])[
        :, fitted.columns.varying
    ]
    kind, settings = (
        fitted.noise.kind,
        Settings(noise_kind="gaussian", bounds=fitted.settings.bounds),
    )
    if isinstance(kind, Growing | Shared):
        rows = kind.stabilise(rows - fitted.columns.centre[fitted.columns.varying])
        settings = Settings(noise_kind="gaussian")
    else:
        settings = settings.model_copy(update={"noise_kind": kind.key})
    rows = rows[~np.isnan(rows).all(axis=1)]
    present = np.flatnonzero(~np.isnan(rows).all(axis=0))
    nothing = Evidence.exactly(np.zeros_like(level))
    if len(rows) < FOLDS:
        return nothing
    try:
        own = prepare(rows[:, present], settings, np.random.default_rng(0))
    except InputError:  # Too little varies, or the rows lie beyond the bounds.
        return nothing
    return own.noise.evidence.spread_over(present[own.columns.varying], len(level))


def _compared(fitted: Fitted, rows: np.ndarray) -> tuple[float, float, float]:
    """Two measures of the rows' variance of noise over the fitted one, and the first's error.

    One is how far the stages move a row, which unfamiliar signal adds to. The other is the floor of
    the spectrum, which few columns may lack.
    """
    drawn, seen = _sample(fitted, rows, COMPARED_ROWS)
    level, smoothed = fitted.noise.whitened.level, fitted.noise.smoothed
    seen, responses = seen[:, smoothed], fitted.pipeline.responses[smoothed]
    if not (some := seen.any(axis=1)).any():
        return 1, np.inf, np.inf
    freedom = (seen @ (1 - responses)).clip(1e-3)
    sizes = np.sum((fitted.pipeline.clean(drawn) - drawn)[:, smoothed] ** 2 * seen, axis=1)
    # The median of χ², or for less than one degree of freedom, of a weak correction along one.
    moved = np.median((sizes / (freedom * (1 - 2 / 9 / freedom.clip(1)) ** 3))[some])
    # The gaps were drawn with the fitted noise, which must not count as the rows' own.
    missing, floor = 1 - seen.mean(), np.inf
    if len(drawn) >= FEWEST_ROWS:
        floor = most_noise(drawn[:, smoothed] / np.sqrt(level[smoothed]))
    leaked = missing * responses.mean().clip(0, 1)
    return (
        max((moved - leaked) / (1 - leaked), 1e-12),
        (floor - missing) / (1 - missing),
        2 / np.sqrt(freedom.clip(1)[some].sum()),
    )


def _sample(fitted: Fitted, rows: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Complete rows in the model's units, and which of their cells were seen."""
    known = fitted.pipeline.without_jumps(fitted.to_model(rows[sample_ids(len(rows), most)]))
    drawn, random = fitted.pipeline.drawn(known), np.random.default_rng(0)
    return fitted.noise.kind.as_usual(fitted.pipeline.axes, drawn, random), ~np.isnan(known)
