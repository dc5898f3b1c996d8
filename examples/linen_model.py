"""Curvature with a Flax Linen model, under your own `jit`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import mcae_jax

encoder = nn.Sequential([nn.Dense(64), nn.elu, nn.Dense(64), nn.elu, nn.Dense(1)])
decoder = nn.Sequential([nn.Dense(64), nn.elu, nn.Dense(64), nn.elu, nn.Dense(2)])


def encode(params: dict, x: jax.Array) -> jax.Array:
    return jnp.asarray(encoder.apply(params["encoder"], x))


def decode(params: dict, z: jax.Array) -> jax.Array:
    return jnp.asarray(decoder.apply(params["decoder"], z))


def fit(params: dict, x: jax.Array, key: jax.Array) -> jax.Array:
    return mcae_jax.reconstruction_loss(decode(params, encode(params, x)), x)


def bend(params: dict, x: jax.Array, key: jax.Array) -> jax.Array:
    return mcae_jax.curvature_loss(lambda z: decode(params, z), encode(params, x), key)


encoder_key, decoder_key, noise_key, train_key = jax.random.split(jax.random.key(0), 4)
t = jnp.linspace(-jnp.pi, jnp.pi, 50)
clean = jnp.stack([t, jnp.sin(t)], axis=1)
noisy = clean + 0.2 * jax.random.normal(noise_key, clean.shape)

params = {
    "encoder": encoder.init(encoder_key, jnp.zeros(2)),
    "decoder": decoder.init(decoder_key, jnp.zeros(1)),
}
optimizer = optax.adam(3e-3)
loss = mcae_jax.compose({"fit": (1.0, fit), "bend": (0.02, bend)})
step = jax.jit(mcae_jax.make_train_step(loss, optimizer))
state = mcae_jax.init_state(params, optimizer, train_key)
for _ in range(1000):
    state, metrics = step(state, noisy)

error = jnp.mean((decode(state.params, encode(state.params, clean)) - clean) ** 2)
print(f"error on the clean curve: {error:.4f}")
