import pytest
from sklearn.utils.estimator_checks import check_estimator

from inae_jax import InAE
from mcae_jax import MCAE


@pytest.mark.parametrize(
    "estimator",
    [MCAE(alpha=0.1, max_steps=2, verbose=False), InAE((4,), rounds=1, steps_per_round=1)],
    ids=["MCAE", "InAE"],
)
@pytest.mark.slow
def test_scikit_learn_checks(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
