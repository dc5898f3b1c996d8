"""The default graph and whitening, on rows that span fewer directions than they ask for."""

import numpy as np
import pytest

from inae_jax import InAE

ROWS = np.random.default_rng(0).normal(size=(40, 6))


@pytest.mark.parametrize("rows", [ROWS[:3], np.repeat(ROWS[:4], 10, axis=0), np.ones_like(ROWS)])
def test_few_distinct_rows_give_finite_features(rows):
    features = InAE((8,), rounds=1, steps_per_round=5, random_state=0).fit_transform(rows)
    assert np.isfinite(features).all()
    assert len(np.unique(features.round(4), axis=0)) == len(np.unique(rows, axis=0))
