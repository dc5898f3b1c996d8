"""Whether the held-out rows support more than the linear model."""

from typing import Literal

import numpy as np

from mcae_jax.denoiser.assessment.cross_validation import CrossValidation
from mcae_jax.denoiser.assessment.risk import Risk

Verdict = Literal["noise", "linear", "unsure", "curved", "clean"]

# A smaller gain, in dB, is not worth leaving the linear model for.
SMALLEST_GAIN = 0.05
# In standard errors. The blend was chosen on the same rows, hence more than the usual 2.
SURE, POSSIBLE = 2.5, 0.5
# Less signal than this, as a share of the noise, counts as none.
FAINT = 0.02


def judge(data: CrossValidation, ours: Risk, linear: Risk) -> Verdict:
    if not data.settings.noisy:
        return "clean"
    improvement, standard_error = data.scorer.improvement(ours, linear)
    # The floor keeps a tiny improvement from looking large where there is almost no signal.
    gain = 10 * np.log10(1 + max(improvement, 0) / max(data.scorer.error(ours), 1))
    signal = np.sum(data.axes.gains * data.axes.variances) / data.rows.shape[1]
    if gain > SMALLEST_GAIN and improvement > SURE * standard_error:
        return "curved"
    if signal < FAINT:
        return "noise"
    return (
        "unsure" if gain > SMALLEST_GAIN and improvement > POSSIBLE * standard_error else "linear"
    )


def is_linear(verdict: Verdict) -> bool:
    return verdict in ("linear", "noise")
