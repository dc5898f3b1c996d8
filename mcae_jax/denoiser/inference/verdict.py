"""Whether denoising helps, whatever the noise is within the range that the rows allow."""

from typing import Literal, NamedTuple

import numpy as np

from mcae_jax.denoiser.inference.correction import limited, redundancy
from mcae_jax.denoiser.inference.risk import Risk
from mcae_jax.noise.evidence import HARMLESS_SHARE, Evidence

Outcome = Literal["helps", "cannot tell", "left unchanged"]

# Of the squared error. More than this left is no help that a user would notice.
MOST_LEFT = 0.97
# Folds learn from fewer rows than the final model, and alone, so it may leave this much less.
FOLDS_SHORTFALL = 0.2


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
