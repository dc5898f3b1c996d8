"""What a fit chose and gained, as numbers and in plain words."""

import textwrap
from dataclasses import dataclass

from mcae_jax.denoiser.assessment.verdict import Verdict


@dataclass(frozen=True)
class Account:
    """Gains are estimated in dB on held-out rows, each with its uncertainty.

    `noise_left` is the error after denoising as a share of the noise's variance, and is rough.
    """

    verdict: Verdict
    noise: tuple[float, float, float]
    latent_dim: int
    alpha: float
    steps: int
    noise_left: float
    pca_rank: int
    gain: tuple[float, float]
    curvature_gain: tuple[float, float]
    shares: dict[str, float]
    gaps: int
    jumps: int
    clipped: bool
    unrelated_columns: int
    exact_columns: int

    def __str__(self) -> str:
        return "\n".join(textwrap.fill(line, 88) for line in (self.headline, *self.details))

    @property
    def headline(self) -> str:
        return {
            "noise": "The rows look like pure noise around their mean, so denoising returns "
            "about the mean.",
            "linear": "A linear model is all that the data supports, so denoising is linear "
            "shrinkage.",
            "unsure": "A curved model may fit better than a linear one, but these rows are too "
            "few or too noisy to be sure.",
            "curved": "The data is curved: the model denoises it better than a linear one can.",
            "clean": "The rows were taken as free of noise, so denoising moves a row to the "
            "nearest point of the manifold through them.",
        }[self.verdict]

    @property
    def details(self) -> list[str]:
        low, typical, high = self.noise
        spread = f", from {low:.3g} to {high:.3g} by column" if high > 1.05 * low else ""
        shares = (f"{share:.0%} {name}" for name, share in self.shares.items() if share)
        lines = [
            f"Noise: a standard deviation of {typical:.3g}{spread}.",
            f"Manifold: dimension {self.latent_dim}, curvature weight α = {self.alpha:g}, "
            f"{self.steps:,} training steps.",
            f"Estimated gain over PCA with {self.pca_rank} components: {_in_db(self.gain)} "
            "(3 dB halves the squared error).",
            f"Of that, from the curvature penalty: {_in_db(self.curvature_gain)}.",
            f"A denoised row is {', '.join(shares)}.",
        ]
        if self.gaps or self.jumps:
            lines.append(f"Cells left out: {self.gaps:,} missing, {self.jumps:,} flagged as jumps.")
        if self.clipped:
            lines.append("The noise was clipped at the bounds, and the model allows for that.")
        if self.unrelated_columns and self.verdict != "noise":
            lines.append(
                f"Columns that no other predicts: {self.unrelated_columns}. They cannot be told "
                "from noise and come back almost constant; leave them out if they hold signal."
            )
        if self.exact_columns:
            lines.append(
                f"Columns that follow exactly from others: {self.exact_columns}. They seem free "
                "of noise and come back unchanged; leave out copies and totals, or give the noise."
            )
        return lines


def _in_db(gain: tuple[float, float]) -> str:
    return "{:z.2f} ± {:.2f} dB".format(*gain)
