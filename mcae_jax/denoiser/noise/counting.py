"""Plain counts, whose noise is known once they are seen to be counts, however sparse they are."""

import numpy as np

from mcae_jax.denoiser.axes import bulk_edge, fit_axes, spectrum
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.noise.evidence import Evidence
from mcae_jax.denoiser.noise.floor import flat_floor
from mcae_jax.denoiser.noise.kinds import Counts, Growing
from mcae_jax.denoiser.noise.model import NoiseModel
from mcae_jax.denoiser.noise.spectral import most_noise

# The floor of the spectrum must lie this near to what Poisson's law gives.
LEVELS = 0.8, 1.35
# The strongest axis must stand this far above the noise's.
SIGNAL = 1.25
# A sparse count scatters at least this share of its mean, and seldom reaches its largest value.
DISPERSION, SELDOM = 0.75, 0.05
DOUBT, LEAST_VARIANCE, OWN_VARIATION = 0.08, 0.05, 4


def poisson_noise(
    raw: np.ndarray, complete: np.ndarray, columns: Columns, vouched_for: bool
) -> tuple[Columns, NoiseModel] | None:
    """`complete` has the varying columns of some rows, centred and with their gaps drawn."""
    values = raw[:, columns.varying]
    step, lowest = _lattice(values)
    for origin in sorted({0.0, lowest}, key=abs) if step else ():
        if found := _at_origin(
            (values - origin) / step, complete, columns, step, origin, vouched_for
        ):
            return found
    return None


def _lattice(values: np.ndarray) -> tuple[float, float]:
    """The step between values in most columns, as a gain makes it, and their usual lowest one."""
    steps = [np.diff(np.unique(column[~np.isnan(column)])).min() for column in values.T]
    return float(f"{np.median(steps):.6g}"), float(
        np.quantile(np.nanmin(values, axis=0), 0.1, method="lower")
    )


def _at_origin(
    counts: np.ndarray,
    complete: np.ndarray,
    columns: Columns,
    step: float,
    origin: float,
    vouched_for: bool,
) -> tuple[Columns, NoiseModel] | None:
    whole = ~((np.abs(counts - counts.round()) > 0.02) | (counts < -0.5)).any(axis=0)
    counts, centre = counts.round(), columns.centre[columns.varying]
    largest, tops = np.nanmax(counts, axis=0), max(SELDOM * len(counts), 1.5)
    sparse = (largest > 1) & (np.sum(counts == largest, axis=0) < tops)
    sparse &= np.nanvar(counts, axis=0) > DISPERSION * np.nanmean(counts, axis=0)
    columns = columns.as_measured(whole & (sparse | vouched_for) & (np.nanmin(counts, axis=0) == 0))
    if (follow := whole & ~columns.discrete).mean() < 0.5:
        return None
    kind = Counts(*Growing.fields(complete, centre, follow), gain=step, floor=-origin)
    on_lattice = origin + step * np.maximum((complete + centre - origin) / step, 0).round()
    stable = kind.stabilise(np.where(follow, on_lattice - centre, complete))
    unit, clean = step * np.nanstd(counts, axis=0).clip(0.1), complete.mean(axis=0, keepdims=True)
    for _ in range(3):
        unit[follow] = np.sqrt(kind.variances(clean).mean(axis=0).clip(LEAST_VARIANCE))[follow]
        clean = kind.restore(fit_axes(stable / unit).shrink(stable / unit) * unit)
    whitened = (stable - stable.mean(axis=0))[:, follow] / unit[follow]
    level = flat_floor(whitened, 0, 0, False)[0]
    # Without signal above it, the scatter may be all that a tally of unrelated things has.
    edge = level * bulk_edge(whitened.shape[1] / len(whitened))
    witnessed = spectrum(whitened)[0][0] > SIGNAL * edge
    if not (witnessed and LEVELS[0] < level < LEVELS[1]):
        if not vouched_for:
            return None
        level = most_noise(whitened)
    # A whole number that varies widely and on its own, as an age does, is exact.
    own = 1 / (1 - fit_axes(stable / unit).responses).clip(1e-9)
    follow = follow & ((own < OWN_VARIATION) | (own < np.var(stable / unit, axis=0) / 2))
    found = Evidence.around(min(level, 1) * unit**2 * follow, DOUBT, DOUBT + max(level - 1, 0))
    return columns, NoiseModel(unit, True, found, kind)
