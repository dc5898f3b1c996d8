"""Between the data's units and the model's, where a family's transform is not a mere scale."""

from dataclasses import dataclass

import numpy as np

from mcae_jax.denoiser.inference.contract import Model, Operator
from mcae_jax.denoiser.inference.gaps import conditional_mean
from mcae_jax.denoiser.inference.risk import PROBE_LENGTH, jacobian_products, signs
from mcae_jax.denoiser.inference.row_precision import RowPrecision
from mcae_jax.noise.axes import Axes
from mcae_jax.noise.model import NoiseModel
from mcae_jax.noise.samples import SMALL_SAMPLE


@dataclass(frozen=True)
class UnwhitenedPrecision(RowPrecision):
    """Wᵀ P W, for a linear whitening W."""

    noise: NoiseModel

    def __call__(self, offsets: np.ndarray) -> np.ndarray:
        product = super().__call__(self.noise.whiten(offsets))
        return self.noise.kind.transposed(product / self.noise.unit)

    def preconditioner(self, hidden: np.ndarray) -> tuple[Operator, float]:
        return (lambda residual: residual * self.noise.unit**2), super().preconditioner(hidden)[1]


def whitened_past_gaps(noise: NoiseModel, axes: Axes, centred: np.ndarray) -> np.ndarray:
    """Where whitening mixes the columns, a gap's filling whitens the cells beside it."""
    if not noise.kind.mixes_columns:
        return noise.whiten(centred)
    gaps, mean = np.isnan(centred), noise.unwhiten(axes.mean)
    start = np.where(gaps, 0, centred - mean)
    filled = mean + conditional_mean(UnwhitenedPrecision(axes, noise), start, gaps)
    return np.where(gaps, np.nan, noise.whiten(filled))


def error_scales(noise: NoiseModel, model: Model, whitened: np.ndarray) -> np.ndarray:
    """What an error of 1 in each of these denoised cells is in the data's units."""
    if not noise.kind.mixes_columns:
        return noise.unit * noise.kind.slopes(noise.unwhiten(whitened))
    passed = _passed(model, whitened, signs(8, whitened[:1].shape))[1]
    before, after = (np.sum(x**2, axis=(0, 2))[:, None] for x in (passed, noise.unwhiten(passed)))
    return np.sqrt(after / before.clip(1e-300))


def range_factors(noise: NoiseModel, model: Model, known: np.ndarray) -> tuple[float, float]:
    """They widen the range of the error left, so that it holds in the data's units too.

    The noise that passes the denoiser may be that which weighs most there.
    """
    if noise.kind.error_range == (1, 1):
        return 1, 1
    rows = model.sample(known[:SMALL_SAMPLE]).values
    clean, passed = _passed(model, rows, probes := signs(1, rows.shape) * noise.smoothed)

    def weight(change: np.ndarray) -> float:
        moved = noise.unwhiten(clean + PROBE_LENGTH * change) - noise.unwhiten(clean)
        return float(np.linalg.norm(moved) / (np.linalg.norm(change * noise.unit) + 1e-300))

    factor, (least, most) = weight(passed[0]) / weight(probes[0]), noise.kind.error_range
    return least * min(factor, 1), most * max(factor, 1)


def _passed(model: Model, rows: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seen = np.ones(rows.shape, bool)
    return jacobian_products(lambda stack: model.denoise(stack, seen), rows, probes)
