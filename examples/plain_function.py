"""Curvature in your own jitted script, with the model as plain functions."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import optax

import mcae_jax

Layers = list[tuple[jax.Array, jax.Array]]


def init(key: jax.Array, sizes: list[int]) -> Layers:
    keys = jax.random.split(key, len(sizes) - 1)
    return [
        (jax.random.normal(key, (inputs, outputs)) / inputs**0.5, jnp.zeros(outputs))
        for key, (inputs, outputs) in zip(keys, pairwise(sizes), strict=True)
    ]


def apply(layers: Layers, x: jax.Array) -> jax.Array:
    for weights, bias in layers[:-1]:
        x = jax.nn.elu(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


def loss(params: tuple[Layers, Layers], x: jax.Array, key: jax.Array) -> jax.Array:
    encoder, decoder = params
    zs = apply(encoder, x)
    total = jnp.sum((apply(decoder, zs) - x) ** 2, axis=1).mean()
    return total + 0.02 * mcae_jax.curvature_loss(lambda z: apply(decoder, z), zs, key)


@jax.jit
def step(params: optax.Params, opt_state: optax.OptState, x: jax.Array, key: jax.Array) -> tuple:
    updates, opt_state = optimizer.update(jax.grad(loss)(params, x, key), opt_state)
    return optax.apply_updates(params, updates), opt_state


encoder_key, decoder_key, noise_key, train_key = jax.random.split(jax.random.key(0), 4)
t = jnp.linspace(-jnp.pi, jnp.pi, 50)
clean = jnp.stack([t, jnp.sin(t)], axis=1)
noisy = clean + 0.2 * jax.random.normal(noise_key, clean.shape)

params = init(encoder_key, [2, 64, 64, 1]), init(decoder_key, [1, 64, 64, 2])
optimizer = optax.adam(3e-3)
opt_state = optimizer.init(params)
for key in jax.random.split(train_key, 1000):
    params, opt_state = step(params, opt_state, noisy, key)

error = jnp.mean((apply(params[1], apply(params[0], clean)) - clean) ** 2)
print(f"error on the clean curve: {error:.4f}")
