"""Weighs the stages by their risk on held-out rows."""

from collections.abc import Mapping
from typing import NamedTuple

from mcae_jax.denoiser.assessment.cross_validation import CrossValidation
from mcae_jax.denoiser.assessment.risk import Risk, best_blend
from mcae_jax.denoiser.assessment.verdict import Verdict, is_linear, judge
from mcae_jax.denoiser.stages.linear import Linear
from mcae_jax.denoiser.stages.stage import Stage, StageFit

Weights = dict[type[Stage], float]


class Blend(NamedTuple):
    weights: Weights
    risk: Risk
    risk_without_curvature: Risk
    verdict: Verdict


def choose_blend(data: CrossValidation, fits: Mapping[type[Stage], StageFit]) -> Blend:
    """The linear stage alone, unless the held-out rows support more."""
    linear = fits[Linear].risk
    weights, risk = _weigh(data, {kind: fit.risk for kind, fit in fits.items()})
    if is_linear(verdict := judge(data, risk, linear)):
        return Blend({Linear: 1.0}, linear, linear, verdict)
    unbent = {kind: fit.risk_without_curvature or fit.risk for kind, fit in fits.items()}
    return Blend(weights, risk, _weigh(data, unbent)[1], verdict)


def _weigh(data: CrossValidation, risks: Mapping[type[Stage], Risk]) -> tuple[Weights, Risk]:
    weights, blended = best_blend(list(risks.values()))
    for kind, risk in risks.items():
        as_good = (
            risk.mean < risks[Linear].mean and not data.scorer.improvement(blended, risk).is_clear
        )
        # Clean rows would be best left as they are, but are asked to go to the manifold.
        if kind.stands_alone and (as_good or not data.settings.noisy):
            return {kind: 1.0}, risk
    return dict(zip(risks, weights.tolist(), strict=True)), blended
