"""Shows whether a JAX loses rows in a fused sum, as the excluded 0.12.2 does on a CPU."""

from functools import partial

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.flatten_util import ravel_pytree

import inae_jax as i
import mcae_jax as m
from decoders import mlp, random_layers

pytestmark = pytest.mark.usefixtures("long_training")

KEY, BATCH = jax.random.key(0), 16_000
# At these widths, XLA fuses both networks with the sum after them.
ROWS = np.random.default_rng(0).normal(size=(BATCH, 16)).astype(np.float32)
PARAMS = random_layers(16, 64, 4), random_layers(4, 64, 16, seed=1)
CHAIN = i.Graph.from_scipy(scipy.sparse.diags([np.ones(BATCH - 1)] * 2, [1, -1]))
# Without this pass, the products and the sums are computed apart, and by other code.
UNFUSED = {"xla_disable_hlo_passes": "dot-library-rewriter"}

# Each is called with encode, decode, rows and latent points.
TERMS = {
    "reconstruction": lambda g, f, x, z: m.reconstruction_loss(jax.vmap(f)(z), x),
    "curvature": lambda g, f, x, z: m.curvature_loss(f, z, KEY),
    "vae": lambda g, f, x, z: m.vae_loss(lambda x: (g(x), -g(-x)), f, x, KEY, beta=3.0),
    "dae": lambda g, f, x, z: m.dae_loss(g, f, x, KEY, noise=0.3),
    "recorruption": lambda g, f, x, z: m.recorruption_loss(g, f, x, KEY, noise=0.3),
    "recorruption, Stein's risk": lambda g, f, x, z: m.stein_risk(
        lambda x: f(g(x)), x, KEY, noise=0.3
    ),
    "rcae": lambda g, f, x, z: m.rcae_loss(g, f, x, KEY),
    "dcae": lambda g, f, x, z: m.dcae_loss(f, z, KEY),
    "dhae": lambda g, f, x, z: m.dhae_loss(f, z, KEY),
    "irae": lambda g, f, x, z: m.irae_loss(f, z, KEY),
    "nrae": lambda g, f, x, z: m.nrae_loss(g, f, x, x[:, None] / 2, weight=0.3),
    "solve_form": lambda g, f, x, z: i.solve_form_loss(jax.vmap(f)(z), x),
    "penalty_form": lambda g, f, x, z: i.penalty_form_loss(
        x, x, jax.vmap(f)(z), x, x[:, 0] ** 2, 2.0
    ),
    "diffusion": lambda g, f, x, z: i.diffusion_loss(CHAIN, jax.vmap(f)(z), x, 2.0),
}


def loss(name, params, rows):
    encode, decode = map(mlp, params)
    return TERMS[name](encode, decode, rows, jax.vmap(encode)(rows))


def test_the_suite_covers_every_exported_term():
    exported = {name for name in (*m.__all__, *i.__all__) if name.endswith("_loss")}
    assert {f"{name.partition(',')[0]}_loss" for name in TERMS} == exported


@pytest.mark.parametrize("name", TERMS)
@pytest.mark.slow
def test_no_rows_are_lost(name):
    alone, both = partial(loss, name), jax.value_and_grad(partial(loss, name))
    arguments = PARAMS, jax.device_put(ROWS)
    value, gradient = jax.jit(both, compiler_options=UNFUSED)(*arguments)
    value, gradient = float(value), ravel_pytree(gradient)[0]
    # The fault is a race, which strikes about one call in three. The value alone is fused most.
    alone, both = jax.jit(alone), jax.jit(both)
    np.testing.assert_allclose([float(alone(*arguments)) for _ in range(20)], value, rtol=2e-3)
    for found, slopes in (both(*arguments) for _ in range(3)):
        assert float(found) == pytest.approx(value, rel=2e-3)
        assert np.linalg.norm(ravel_pytree(slopes)[0] - gradient) < 5e-3 * np.linalg.norm(gradient)
