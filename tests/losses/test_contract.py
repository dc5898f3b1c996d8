"""What every term promises: it composes, and it works under jit, vmap, grad and pmap."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import mcae_jax as m
from decoders import mlp, random_layers

pytestmark = pytest.mark.usefixtures("no_rank_promotion")

# Each is called with encode, decode, rows, latent points, a traced coefficient and a key.
TERMS = {
    "reconstruction": lambda g, f, x, z, c, k: m.reconstruction_loss(jax.vmap(f)(z), x),
    "curvature": lambda g, f, x, z, c, k: m.curvature_loss(f, z, k, weights=c + x[:, 0, 0] ** 2),
    "vae": lambda g, f, x, z, c, k: m.vae_loss(lambda x: (g(x), -g(x)), f, x, k, beta=c),
    "dae": lambda g, f, x, z, c, k: m.dae_loss(g, f, x, k, noise=c),
    "recorruption": lambda g, f, x, z, c, k: m.recorruption_loss(g, f, x, k, noise=c),
    "rcae": lambda g, f, x, z, c, k: m.rcae_loss(g, f, x, k),
    "dcae": lambda g, f, x, z, c, k: m.dcae_loss(f, z, k),
    "dhae": lambda g, f, x, z, c, k: m.dhae_loss(f, z, k),
    "irae": lambda g, f, x, z, c, k: m.irae_loss(f, z, k),
    "nrae": lambda g, f, x, z, c, k: m.nrae_loss(g, f, x, x[::-1, None], weight=c, order=2),
}


def test_the_suite_covers_every_exported_term():
    assert {f"{name}_loss" for name in TERMS} == {n for n in m.__all__ if n.endswith("_loss")}


@pytest.mark.parametrize("name", TERMS)
def test_contract(name):
    # With one latent dimension, the gradient of a curvature draw is that of its value.
    flat, unravel = ravel_pytree((random_layers(4, 3, 1), random_layers(1, 3, 4, seed=1)))
    batches = np.random.default_rng(0).normal(size=(2, 5, 2, 2)).astype(np.float32)
    coefficients, keys = jnp.array([0.3, 0.6]), jax.random.split(jax.random.key(0))

    def term(flat, rows, coefficient, key):
        encoder, decoder = map(mlp, unravel(flat))
        encode, decode = (lambda x: encoder(x.ravel())), (lambda z: decoder(z).reshape(2, 2))
        return TERMS[name](encode, decode, rows, jax.vmap(encode)(rows), coefficient, key)

    loss = jax.value_and_grad(m.compose({name: (2.0, term)}), has_aux=True)
    chex.clear_trace_counter()
    jitted = jax.jit(chex.assert_max_traces(lambda *args: loss(*args), n=1))
    each = [jitted(flat, *shard) for shard in zip(batches, coefficients, keys, strict=True)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    axes, shards = (None, 0, 0, 0), (flat, batches, coefficients, keys)
    across_devices = [jax.pmap(loss, in_axes=axes)] if jax.local_device_count() > 1 else []
    for mapped in jax.jit(jax.vmap(loss, axes)), *across_devices:
        chex.assert_trees_all_close(jax.device_get(mapped(*shards)), stacked, rtol=1e-3, atol=1e-4)

    (total, values), gradient = each[0]
    assert (total.shape, total.dtype, total) == ((), np.float32, 2 * values[name])
    size = float(jnp.linalg.norm(gradient))
    up, down = (
        jitted(flat + step * gradient / size, batches[0], coefficients[0], keys[0])[0][0]
        for step in (1e-3, -1e-3)
    )
    assert (up - down) / 2e-3 == pytest.approx(size, rel=0.02)
