"""A fitted model's account in plain words."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcae_jax.core.report.tables import listed
from mcae_jax.denoiser.fitted import Fitted

STRUCTURES = {
    "noise": "The rows look like pure noise around their mean.",
    "linear": "A linear model is all that the data supports.",
    "unsure": "A curved model may fit better than a linear one, but these rows are too few or too "
    "noisy to be sure.",
    "curved": "The data is curved: the model fits it better than a linear one can.",
    "clean": "The rows were taken as free of noise, so denoising moves a row to the nearest point "
    "of the manifold through them.",
}


@dataclass(frozen=True)
class Summary:
    fitted: Fitted
    names: Sequence[str] | None

    def __str__(self) -> str:
        lines = self.headline, *self.reasons, f"Noise: {self.noise}.", *self.details
        return "\n".join(textwrap.fill(line, 88, break_on_hyphens=False) for line in lines)

    @property
    def headline(self) -> str:
        account, noise = self.fitted.account, self.fitted.noise
        if account.share_left:
            # Rounded outwards.
            least, most = (
                math.floor(100 * account.share_left[0]),
                math.ceil(100 * account.share_left[1]),
            )
            return f"Denoising helps: {least}% to {most}% of the noise is left."
        if not noise.noisy:
            return "The rows are moved onto one smooth surface."
        if account.outcome == "left unchanged":
            return "Left unchanged: no value has noise to remove."
        if noise.smoothed.any():
            return "Cannot tell whether denoising helps. Values move no further than noise would."
        left = "only jumps are replaced" if account.jumps else "values are left as they are"
        return f"Cannot tell noise from the data's own variation, so {left}."

    @property
    def reasons(self) -> list[str]:
        """Which columns keep their values, and why."""
        columns, lines = self.fitted.columns, []
        undecided = ~self.fitted.noise.smoothed & ~columns.discrete
        if undecided.any() and self.fitted.account.outcome != "left unchanged":
            lines.append(
                f"Noise could not be shown in {self._named(undecided)}, so only gaps are filled "
                "there. If you know its level, `noise` or --noise settles it."
            )
        if columns.discrete.any():
            lines.append(
                "Flags, codes and columns that are mostly one value are never smoothed: "
                f"{self._named(columns.discrete)}."
            )
        return lines

    @property
    def noise(self) -> str:
        deviations = self.fitted.noise.deviations
        if not deviations.any():
            return "none is removed"
        low, typical, high = np.quantile(deviations[deviations > 0], [0, 0.5, 1])
        spread = f", from {low:.3g} to {high:.3g} by column" if high > 1.05 * low else ""
        usual = "standard" if self.fitted.noise.kind.key == "gaussian" else "usual standard"
        return f"{self.fitted.noise.kind}, with a {usual} deviation of {typical:.3g}{spread}"

    @property
    def details(self) -> list[str]:
        account = self.fitted.account
        lines = [
            f"Manifold: dimension {account.latent_dim}, curvature weight α = {account.alpha:g}, "
            f"{account.steps:,} training steps."
        ]
        if self.fitted.motion:
            count, axes = self.fitted.motion.points.shape
            lines.append(
                "Cleaned in time, from the frames before and after as well as the other columns"
                + (f", as {count} point(s) of {axes} coordinates." if axes > 1 else ".")
            )
        if account.gain:
            shares = (f"{share:.0%} {name}" for name, share in account.shares.items() if share)
            lines += [
                STRUCTURES[account.verdict],
                f"Estimated gain over PCA with {account.pca_rank} components: "
                f"{_in_db(account.gain)} (3 dB halves the squared error).",
                f"Of that, from the curvature penalty: {_in_db(account.curvature_gain)}.",
                f"A denoised row is {', '.join(shares)}.",
            ]
        if account.gaps or account.jumps:
            lines.append(f"Cells: {account.gaps:,} missing, {account.jumps:,} flagged as jumps.")
        if account.clipped and self.fitted.noise.smoothed.any():
            lines.append("The model allows for noise that was clipped at the bounds.")
        return lines

    def _named(self, chosen: np.ndarray) -> str:
        places = self.fitted.columns.varying[chosen]
        return listed([str(place) if self.names is None else self.names[place] for place in places])


def _in_db(gain: tuple[float, float]) -> str:
    return "{:z.2f} ± {:.2f} dB".format(*gain)
