import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mcae_jax import lazy_penalty
from mcae_jax.commands.train import mcae_loss, objective_for
from mcae_jax.runs import CurvatureSettings, ModelSettings


def test_every_kth_step_is_k_times_as_heavy_and_the_others_do_no_work():
    calls = []

    def loss(x, step):
        def penalty():
            jax.debug.callback(lambda: calls.append(1))
            return x**2

        return lazy_penalty(penalty, step, every=3)

    steps = jax.jit(lambda: jax.lax.map(lambda i: jax.value_and_grad(loss)(2.0, i), jnp.arange(6)))
    values, gradients = steps()
    assert values.tolist() == gradients.tolist() == [12, 0, 0, 12, 0, 0]
    jax.effects_barrier()
    assert len(calls) == 2


def test_metrics_keep_their_mean_over_a_period():
    def term(x, step):
        return lazy_penalty(lambda: (x**2, {"size": x, "count": 5}), step, every=2)

    both = jax.vmap(jax.value_and_grad(term, has_aux=True), (None, 0))
    (values, metrics), gradients = jax.jit(both)(3.0, jnp.arange(2))
    assert (values.tolist(), gradients.tolist()) == ([18, 0], [12, 0])
    assert {name: x.tolist() for name, x in metrics.items()} == {"size": [6, 0], "count": [10, 0]}


def test_the_config_key_makes_the_penalty_lazy():
    network, key = ModelSettings(latent_dim=1, hidden=(4,)).build((3,)), jax.random.key(0)
    params, rows = jax.jit(network.init)(key), np.eye(3, dtype=np.float32)

    def curvatures(every):
        objective = objective_for(CurvatureSettings(alpha=1, every=every), 1, rows)
        loss = jax.jit(mcae_loss(network, objective, 3))
        return [loss(params, rows, key, step=step)[1]["curvature"] for step in range(3)]

    eager = curvatures(1)[0]
    assert eager > 0
    np.testing.assert_allclose(curvatures(2), [2 * eager, 0, 2 * eager], rtol=1e-3)


def test_a_period_below_one_is_refused():
    with pytest.raises(ValueError, match="every must be at least 1"):
        lazy_penalty(lambda: 1.0, 0, every=0)
