"""The estimator's methods agree with each other, and take what pandas and NumPy give."""

import numpy as np
import pandas as pd
import pytest

from mcae_jax import MCAE
from mcae_jax.denoiser.models.pipeline import STAGES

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


@pytest.mark.filterwarnings("ignore:these rows are too few")
@pytest.mark.parametrize(("count", "every"), [(1, 1), (3, 2), (300, 50), (300, 1)])
def test_jumps_are_those_that_examine_finds(model, count, every):
    new, thrown = rows(0.1, 1)[:count], np.zeros((count, 8), bool)
    thrown[::every, 0] = True
    new += 3 * thrown
    jumps = model.jumps(new)
    np.testing.assert_array_equal(jumps, model.examine(new, errors=False).jumps)
    assert jumps[thrown].mean() > 0.95
    assert not jumps[~thrown].any()


@pytest.mark.parametrize(
    "names", [pd.Index(NAMES), np.array(NAMES), pd.Series(NAMES, range(8, 0, -1))]
)
def test_names_may_be_any_sequence(model, names):
    assert "(flag)" in model.report(names=names).reasons[-1]


def test_names_may_be_numbers_and_must_be_complete(model):
    assert "(17)" in model.report(names=pd.RangeIndex(10, 18)).reasons[-1]
    with pytest.raises(ValueError, match="needs 8 names, not 3"):
        model.report(names=NAMES[:3])
