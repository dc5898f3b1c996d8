"""Whether denoising helps these rows, whatever the noise is within the range that they allow."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from mcae_jax.denoiser.assessment.risk import PROBE_LENGTH, Risk
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.limit import limited, redundancy
from mcae_jax.denoiser.noise.kinds import Gaussian
from mcae_jax.denoiser.noise.model import NoiseModel

Outcome = Literal["helps", "cannot tell", "left unchanged"]

# Of the squared error. More than this left is no help that a user would notice.
MOST_LEFT = 0.97
# Folds learn from fewer rows than the final model, and alone, so it may leave this much less.
FOLDS_FALL_SHORT = 0.8
# Rows that move this much less than their noise would have moved them do not hold that noise.
TOO_QUIET = 0.5
PROBED_ROWS = 256
# No kind of noise is made quite Gaussian.
KIND_DOUBT = 1.08


def judge_outcome(
    risk: Risk, seen: np.ndarray, noise: NoiseModel, columns: Columns, responses: np.ndarray
) -> tuple[Outcome, tuple[float, float] | None]:
    """Also the least and the most error left, as a share of the noise's deviation, if known."""
    low, level, high = noise.whitened
    smoothed = level > 0
    if columns.discrete.all():
        return "left unchanged", None
    cells = seen & smoothed
    if not (cells.any() and low[smoothed].all()):
        return "cannot tell", None
    seen = seen | ~smoothed  # They were not scored, but are no gaps.
    moves, shares = limited(risk.residuals, seen, level, responses)
    removed = shares * (1 - risk.responses)
    passed = 1 - removed[cells].mean()

    def left(variances: np.ndarray, removed: np.ndarray) -> tuple[float, float]:
        """Stein's estimate and its standard error."""
        errors = (1 + moves**2 / np.where(smoothed, variances, 1) - 2 * removed) * cells
        mean = errors.sum() / cells.sum()
        scatter = np.sum((errors.sum(axis=1) - mean * cells.sum(axis=1)) ** 2) ** 0.5 / cells.sum()
        return mean, max(scatter, (1 - passed) ** 0.5 * (2 / cells.sum()) ** 0.5)

    (least, below), (most, above) = (
        left(high, removed),
        left(low, removed * redundancy(seen, responses)[:, None]),
    )
    if np.sum(risk.residuals[cells] ** 2) < TOO_QUIET * np.sum(
        cells * level.clip(max=1) * (1 - risk.responses)
    ):
        return "cannot tell", None
    # The noise that passes is a floor under the error, and far steadier than its estimate.
    least = max(least - 2 * below, passed**2) * (1 - (1 - FOLDS_FALL_SHORT) * (1 - passed))
    most = max(most, passed) + 2 * above
    if most > MOST_LEFT:
        return "cannot tell", None
    # The columns that were left alone may hold noise too.
    most = 1 - (1 - most) * smoothed.sum() / np.sum(~columns.discrete)
    return "helps", (float(least**0.5), float(most**0.5))


def in_data_units(
    outcome: Outcome,
    left: tuple[float, float] | None,
    noise: NoiseModel,
    clean: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
) -> tuple[Outcome, tuple[float, float] | None]:
    """Widens the range to hold there too. The noise that is left may be that which weighs most."""
    if not left or noise.kind.key == Gaussian.key:
        return outcome, left
    rows = rows[:PROBED_ROWS]
    probes = np.random.default_rng(0).normal(0, PROBE_LENGTH, rows.shape) * noise.smoothed
    base = clean(rows)

    def weight(change: np.ndarray) -> float:
        moved = noise.unwhiten(base + change) - noise.unwhiten(base)
        return float(np.linalg.norm(moved) / (np.linalg.norm(change * noise.unit) + 1e-300))

    factor = weight(clean(rows + probes) - base) / weight(probes)
    least, most = (
        left[0] * min(factor, 1) * noise.kind.gains_more,
        left[1] * max(factor, 1) * KIND_DOUBT,
    )
    return ("cannot tell", None) if most**2 > MOST_LEFT else ("helps", (least, most))


def after_rounding(
    left: tuple[float, float], variances: np.ndarray
) -> tuple[Outcome, tuple[float, float] | None]:
    """For whole numbers. Rounding adds a variance of 1/12, or takes a small correction back."""
    most = left[1] ** 2 + np.mean(1 / 12 / variances[variances > 0])
    return ("cannot tell", None) if most > MOST_LEFT else ("helps", (left[0], float(most**0.5)))
