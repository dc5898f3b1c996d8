"""Weighs the stages by their risk on held-out rows."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from mcae_jax.denoiser.inference.risk import Risk, best_blend
from mcae_jax.denoiser.models.cross_validation import CrossValidation
from mcae_jax.denoiser.models.stage import Stage

Structure = Literal["noise", "linear", "unsure", "curved", "clean"]

# In dB. A smaller gain is not worth leaving the linear model for.
SMALLEST_GAIN = 0.05
# The t statistics of a sure and a possible gain. The blend was chosen on the same rows.
T_SURE, T_POSSIBLE = 2.5, 0.5
# A lower ratio of signal to noise counts as none.
LEAST_SNR = 0.02


class Blend(NamedTuple):
    weights: dict[type[Stage], float]
    risk: Risk
    structure: Structure

    @property
    def is_linear(self) -> bool:
        return self.structure in ("linear", "noise")


def choose_blend(data: CrossValidation, risks: Mapping[type[Stage], Risk]) -> Blend:
    """The first stage, which is the linear one, unless the held-out rows support more."""
    (first, linear), *_ = risks.items()
    shares, blended = best_blend(list(risks.values()))
    weights = dict(zip(risks, shares.tolist(), strict=True))
    for kind, risk in risks.items():
        as_good = risk.mean < linear.mean and not data.improvement(blended, risk).is_clear
        # Clean rows would be best left as they are, but are asked to go to the manifold.
        if kind.stands_alone and (as_good or not data.settings.noisy):
            weights, blended = {kind: 1.0}, risk
    blend = Blend(weights, blended, _structure(data, blended, linear))
    return blend._replace(weights={first: 1.0}, risk=linear) if blend.is_linear else blend


def _structure(data: CrossValidation, ours: Risk, linear: Risk) -> Structure:
    if not data.settings.noisy:
        return "clean"
    improvement, standard_error = data.improvement(ours, linear)
    # The floor keeps a tiny improvement from looking large where there is almost no signal.
    gains = 10 * np.log10(1 + max(improvement, 0) / max(data.error(ours), 1)) > SMALLEST_GAIN
    if gains and improvement > T_SURE * standard_error:
        return "curved"
    if np.sum(data.axes.gains * data.axes.variances) < LEAST_SNR * data.rows.shape[1]:
        return "noise"
    return "unsure" if gains and improvement > T_POSSIBLE * standard_error else "linear"
