"""How far a model may move a row, its standard errors, and whether denoising helps.

The best denoiser's squared error is the noise's variance times its response to the cell (Tweedie).
Added to it are the model's excess error, the correction that was held back, and what gaps hide.
"""

from typing import Literal, NamedTuple

import numpy as np

from mcae_jax.denoiser.inference.contract import Completed, Model, gap_variances
from mcae_jax.denoiser.inference.risk import Risk
from mcae_jax.noise.evidence import HARMLESS_SHARE, Evidence

# In deviations. Noise moves one cell in 2,000 further.
LARGEST_MOVE = 3.5
# The normal score beyond which a row is too far off for noise; one row in 500 of noise alone is.
NORMAL_SCORE = 2.9
# The share of the excess error that lies evenly on all cells, and not where the response is.
UNIFORM_SHARE = 0.3
Outcome = Literal["helps", "cannot tell", "left unchanged"]

# Of the squared error. More than this left is no help that a user would notice.
MOST_LEFT = 0.97
# Folds learn from fewer rows than the final model, and alone, so it may leave this much less.
FOLDS_SHORTFALL = 0.2


class Correction(NamedTuple):
    """`clean` has `shares` of the `whole` correction in each seen cell, and all of it elsewhere."""

    completed: Completed
    whole: np.ndarray
    clean: np.ndarray
    shares: np.ndarray


def correct(model: Model, known: np.ndarray, variances: np.ndarray | None) -> Correction:
    """For noise of these variances. With None, the correction has no limit."""
    values, seen, _ = completed = model.complete(known)
    whole = model.denoise(values, seen) - values
    if variances is None:
        return Correction(completed, whole, values + whole, np.ones(values.shape))
    sizes = np.sqrt(model.row_levels(values, seen))
    moves, shares = limited(whole / sizes, seen, variances, model.responses)
    return Correction(completed, whole, values + np.where(seen, moves * sizes, whole), shares)


def limited(
    corrections: np.ndarray, seen: np.ndarray, variances: np.ndarray, responses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The moves to make, and the share of its correction that each is before the cell's own limit.

    All is in the model's units, where the stages take the noise for 1 and it is `variances`. A
    correction is proportional to the variance (Tweedie). Of a large one, the share with the lowest
    risk is taken (James and Stein), and no cell moves far (Efron and Morris).
    """
    variances = variances.clip(max=1e50)  # Its square must not overflow.
    shares, removed = variances.clip(max=1), (1 - responses).clip(1e-3, 1)
    size = (corrections**2 * seen) @ shares**2
    useful = seen @ (variances * shares * removed)
    freedom = useful**2 / (seen @ ((variances * shares) ** 2 * removed)).clip(1e-300)
    useful, freedom = (part * redundancy(seen, responses) for part in (useful, freedom))
    # A quantile of χ², after Wilson and Hilferty.
    ninth = 2 / 9 / freedom.clip(1)
    usual = useful * (1 - ninth + NORMAL_SCORE * ninth**0.5) ** 3
    size = size.clip(1e-300)
    far = np.maximum(size, usual)
    scale = (useful + (usual - useful) * (usual / far) ** 2) / far
    # A row that the model explains better than expected can have more of its correction.
    scale = np.maximum(scale, useful * (1 - 2 / freedom.clip(2)) / np.maximum(size, useful / 1e12))
    shares, reach = np.minimum(scale[:, None] * shares, 1), LARGEST_MOVE * np.sqrt(variances)
    return (shares * corrections).clip(-reach, reach), shares


def redundancy(seen: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """With gaps, fewer cells check each other: about this share of the usual noise is removed."""
    removed = np.clip(1 - responses.mean(), 0.1, 1)
    return seen.mean(axis=1) ** (1 / removed - 1)


def error_variances(model: Model, correction: Correction, variances: np.ndarray) -> np.ndarray:
    """`variances` are the noise's. Where one is 0, a seen cell gets its upper bound of 1."""
    (values, seen, _), whole, _, shares = correction
    responses, levels = model.cell_responses(values, seen), model.row_levels(values, seen)
    relative = responses / max(model.responses.mean(), 1e-3)
    excess = model.excess_mse * (UNIFORM_SHARE + (1 - UNIFORM_SHARE) * relative)
    passed = responses * levels + excess
    lost = gap_variances(model.precision, ~seen) * _gap_factors(model, responses + excess)
    noise = variances.clip(max=1e50) * levels
    left = np.minimum(passed * noise.clip(1), noise + excess)
    of_seen = np.where(variances > 0, noise - shares * (noise - left) + lost, 1)
    misfit = _misfit(whole**2 - levels * (1 - responses), seen, levels)
    return np.where(seen, of_seen, passed + lost + np.where(variances > 0, misfit, 1))


def _gap_factors(model: Model, passed: np.ndarray) -> np.ndarray:
    """A gap hides more than the Gaussian part says where more detail passes than it expects."""
    linear = 1.01 - model.precision.diagonal
    of_row = passed.mean(axis=1, keepdims=True).clip(0, 0.9)
    odds = of_row / (1 - of_row) * (1 - linear.mean()) / linear.mean()
    return np.maximum((passed / linear).clip(0.1, 2), odds.clip(max=6))


def _misfit(beyond_noise: np.ndarray, seen: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What the model misses in a row's seen cells, less one standard error, it misses elsewhere."""
    count = seen.sum(axis=1, keepdims=True).clip(1)
    mean = np.sum(beyond_noise * seen, axis=1, keepdims=True) / count
    return (mean - levels * np.sqrt(2 / count)).clip(0)


class Verdict(NamedTuple):
    """`share_left` has the least and the most error after denoising, over the noise's deviation."""

    outcome: Outcome = "cannot tell"
    share_left: tuple[float, float] | None = None

    @classmethod
    def between(cls, least: float, most: float) -> "Verdict":
        return cls() if most**2 > MOST_LEFT else cls("helps", (float(least), float(most)))

    def scaled(self, least: float, most: float) -> "Verdict":
        if not self.share_left:
            return self
        return Verdict.between(least * self.share_left[0], most * self.share_left[1])

    def after_rounding(self, variances: np.ndarray) -> "Verdict":
        """To whole numbers, which adds a variance of 1/12 or takes a small correction back."""
        if not self.share_left:
            return self
        least, most = self.share_left
        return Verdict.between(least, (most**2 + np.mean(1 / 12 / variances[variances > 0])) ** 0.5)


def judge(risk: Risk, evidence: Evidence, responses: np.ndarray, continuous: int) -> Verdict:
    """`continuous` counts the columns that could hold noise, whether it was shown or not."""
    low, level, high = evidence
    smoothed = level > 0
    cells, seen = risk.seen & smoothed, risk.seen | ~smoothed
    if not continuous:
        return Verdict("left unchanged")
    expected = np.sum(cells * level.clip(max=1) * (1 - risk.responses))
    is_too_quiet = np.sum(risk.residuals[cells] ** 2) < HARMLESS_SHARE * expected
    if is_too_quiet or not (cells.any() and low[smoothed].all()):
        return Verdict()
    moves, shares = limited(risk.residuals, seen, level, responses)
    removed = shares * (1 - risk.responses)
    passed = 1 - removed[cells].mean()

    def left(variances: np.ndarray, removed: np.ndarray) -> tuple[float, float]:
        """Stein's estimate and its standard error."""
        errors = (1 + moves**2 / np.where(smoothed, variances, 1) - 2 * removed) * cells
        mean = errors.sum() / cells.sum()
        scatter = np.sum((errors.sum(axis=1) - mean * cells.sum(axis=1)) ** 2) ** 0.5 / cells.sum()
        return mean, max(scatter, (2 * (1 - passed) / cells.sum()) ** 0.5)

    least, below = left(high, removed)
    most, above = left(low, removed * redundancy(seen, responses)[:, None])
    # The noise that passes is a floor under the error, and far steadier than its estimate.
    least = max(least - 2 * below, passed**2) * (1 - FOLDS_SHORTFALL * (1 - passed))
    if (most := max(most, passed, 0) + 2 * above) > MOST_LEFT:
        return Verdict()
    # Noise far beyond the level stays, as does any in the columns that were left alone.
    reached = np.minimum(level[smoothed] / high[smoothed] / HARMLESS_SHARE, 1)
    most = 1 - (1 - most) * reached.min() * smoothed.sum() / continuous
    return Verdict("helps", (float(least**0.5), float(most**0.5)))
