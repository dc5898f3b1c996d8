"""Evidence of noise in a few spectra: the channels between their peaks hold nothing else."""

import numpy as np
from scipy.stats import chi2

from mcae_jax.noise.axes import bulk_edge, spectrum
from mcae_jax.noise.evidence import MODEL_ERROR, OVER_LOW, STANDARD_ERRORS, Evidence
from mcae_jax.noise.local import FEW_COLUMNS

# More rows show a floor in their spectrum, if they have one, and can tell the families apart.
FEW_ROWS = 40


def background_evidence(rows: np.ndarray, means: np.ndarray) -> Evidence:
    """Most columns must be unrelated and alike in mean and scatter, beside some peaks."""
    variances, freedom = rows.var(axis=0, ddof=1), len(rows) - 1
    rough = np.quantile(variances, 0.3) / chi2.ppf(0.45, freedom) * freedom
    quiet = variances < rough * chi2.ppf(0.995, freedom) / freedom
    nothing = Evidence.exactly(np.zeros_like(variances))
    if len(rows) > FEW_ROWS or quiet.sum() < max(FEW_COLUMNS, len(quiet) / 2):
        return nothing
    level, background = variances[quiet].mean(), rows[:, quiet] - rows[:, quiet].mean(axis=0)
    shown = (
        np.sum(variances > STANDARD_ERRORS**2 * level) >= 2
        and variances[quiet].var() < OVER_LOW * level**2 * 2 / freedom
        and spectrum(background)[0][0] < level * bulk_edge(quiet.sum() / freedom)
        and np.median(np.diff(means[quiet]) ** 2) < 2 * level / len(rows)
    )
    error = MODEL_ERROR + 2 * np.sqrt(2 / freedom / quiet.sum())
    return Evidence.around(np.full(len(quiet), level), error, error) if shown else nothing
