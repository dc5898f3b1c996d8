"""Plain counts, whose noise is known once they are seen to be counts, however sparse they are."""

import numpy as np

from mcae_jax.denoiser.axes import fit_axes
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.noise.evidence import Evidence
from mcae_jax.denoiser.noise.floor import flat_floor
from mcae_jax.denoiser.noise.kinds import Counts, Growing
from mcae_jax.denoiser.noise.model import NoiseModel
from mcae_jax.denoiser.noise.spectral import most_noise

# The floor of the spectrum must lie this near to what Poisson's law gives.
LEVELS = 0.8, 1.35
# A sparse count scatters at least this share of its mean, and seldom reaches its largest value.
DISPERSION, SELDOM = 0.75, 0.05
DOUBT, LEAST_VARIANCE = 0.08, 0.05


def poisson_noise(
    raw: np.ndarray, complete: np.ndarray, columns: Columns, vouched_for: bool
) -> tuple[Columns, NoiseModel] | None:
    """`complete` has the varying columns of some rows, centred and with their gaps drawn."""
    values, centre = raw[:, columns.varying], columns.centre[columns.varying]
    whole = (np.nanmin(values, axis=0) >= 0) & ~(values % 1 > 0).any(axis=0)
    if not (whole.any() and whole[~columns.discrete].all()):
        return None
    largest = np.nanmax(values, axis=0)
    sparse = whole & (largest > 1) & (np.mean(values == largest, axis=0) < SELDOM)
    sparse &= np.nanvar(values, axis=0) > DISPERSION * np.nanmean(values, axis=0)
    columns = columns.as_measured(sparse & (np.nanmin(values, axis=0) == 0))
    if (follow := ~columns.discrete).mean() < 0.5:
        return None
    kind = Counts(*Growing.fields(complete, centre, follow), gain=1.0, floor=0.0)
    stable = kind.stabilise(np.maximum(complete + centre, 0).round() - centre)
    unit, clean = np.nanstd(values, axis=0), complete.mean(axis=0, keepdims=True)
    for _ in range(3):
        unit[follow] = np.sqrt(kind.variances(clean).mean(axis=0).clip(LEAST_VARIANCE))[follow]
        clean = kind.restore(fit_axes(stable / unit).shrink(stable / unit) * unit)
    whitened = (stable - stable.mean(axis=0))[:, follow] / unit[follow]
    level = flat_floor(whitened, 0, 0, False)[0]
    if not LEVELS[0] < level < LEVELS[1]:
        if not vouched_for:
            return None
        level = most_noise(whitened)
    found = Evidence.around(min(level, 1) * unit**2 * follow, DOUBT, DOUBT + max(level - 1, 0))
    return columns, NoiseModel(unit, True, found, kind)
