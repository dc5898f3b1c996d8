"""Evidence of noise in a few spectra: the channels between their peaks hold nothing else."""

import numpy as np
from scipy.stats import chi2

from mcae_jax.denoiser.axes import bulk_edge, spectrum
from mcae_jax.denoiser.noise.evidence import Evidence

# More rows show a floor in their spectrum, if they have one.
FEW_ROWS = 40
FEWEST_CHANNELS, LEAST_SHARE = 12, 0.5
# Peaks vary this many times more than the background.
PEAKS = 9
DOUBT = 0.1


def background_evidence(rows: np.ndarray, means: np.ndarray) -> Evidence:
    """Most columns must be unrelated and alike in mean and scatter, beside some peaks."""
    variances, freedom = rows.var(axis=0, ddof=1), len(rows) - 1
    rough = np.quantile(variances, 0.3) / chi2.ppf(0.45, freedom) * freedom
    quiet = variances < rough * chi2.ppf(0.995, freedom) / freedom
    nothing = Evidence.exactly(np.zeros_like(variances))
    if len(rows) > FEW_ROWS or quiet.sum() < max(FEWEST_CHANNELS, LEAST_SHARE * len(quiet)):
        return nothing
    level, background = variances[quiet].mean(), rows[:, quiet] - rows[:, quiet].mean(axis=0)
    shown = (
        np.sum(variances > PEAKS * level) >= 2
        and variances[quiet].var() < 1.5 * level**2 * 2 / freedom
        and spectrum(background)[0][0] < level * bulk_edge(quiet.sum() / freedom)
        and np.median(np.diff(means[quiet]) ** 2) < 2 * level / len(rows)
    )
    error = DOUBT + 2 * np.sqrt(2 / freedom / quiet.sum())
    return Evidence.around(np.full(len(quiet), level), error, error) if shown else nothing
