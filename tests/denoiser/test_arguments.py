"""The estimator's methods agree with each other, and take what pandas and NumPy give."""

import numpy as np
import pandas as pd
import pytest

from mcae_jax import MCAE
from mcae_jax.denoiser.models.order import STAGES

NAMES = [*"abcdefg", "flag"]


def rows(noise, seed):
    random = np.random.default_rng(seed)
    plane = random.normal(size=(300, 1)) * np.arange(1, 8) + random.normal(0, noise, (300, 7))
    return np.c_[plane, random.integers(0, 2, 300)]


@pytest.fixture(scope="module")
def model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mcae_jax.denoiser.fit.STAGES", STAGES[:1])
        bounds = np.array([-99, 99])
        return MCAE(None, bounds=bounds, random_state=0, verbose=False).fit(rows(0.1, 0))


def test_jumps_are_those_that_examine_finds(model):
    """A column with another origin is not judged, though the fitted model contradicts it."""
    new = rows(0.1, 1)
    new[:, 0] += 3
    new[::50, 3] += 3
    jumps = model.jumps(new)
    np.testing.assert_array_equal(jumps, model.examine(new, errors=False).jumps)
    assert not jumps[:, 0].any()
    assert model.examine(new, noise="fitted", errors=False).jumps[:, 0].mean() > 0.5


@pytest.mark.parametrize(
    "names", [pd.Index(NAMES), np.array(NAMES), pd.Series(NAMES, range(8, 0, -1))]
)
def test_names_may_be_any_sequence(model, names):
    assert "(flag)" in model.report(names=names).reasons[-1]


def test_names_may_be_numbers_and_must_be_complete(model):
    assert "(17)" in model.report(names=pd.RangeIndex(10, 18)).reasons[-1]
    with pytest.raises(ValueError, match="needs 8 names, not 3"):
        model.report(names=NAMES[:3])
