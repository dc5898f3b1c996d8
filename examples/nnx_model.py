"""Curvature with an NNX model whose batch is divided among all devices."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import PartitionSpec

import mcae_jax


def mlp(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Sequential:
    first, second = nnx.Linear(inputs, 64, rngs=rngs), nnx.Linear(64, 64, rngs=rngs)
    return nnx.Sequential(first, nnx.elu, second, nnx.elu, nnx.Linear(64, outputs, rngs=rngs))


class Autoencoder(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.encode, self.decode = mlp(2, 1, rngs), mlp(1, 2, rngs)


def loss(model: Autoencoder, x: jax.Array, key: jax.Array) -> jax.Array:
    zs = model.encode(x)
    total = mcae_jax.reconstruction_loss(model.decode(zs), x)
    return total + 0.02 * mcae_jax.curvature_loss(model.decode, zs, key)


@nnx.jit
def step(model: Autoencoder, optimizer: nnx.Optimizer, x: jax.Array, key: jax.Array) -> None:
    optimizer.update(model, nnx.grad(loss)(model, x, key))


# Without this block and the device_put, the same script runs on one device.
with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("batch",))):
    rngs = nnx.Rngs(0)
    t = jnp.linspace(-jnp.pi, jnp.pi, 64)
    clean = jnp.stack([t, jnp.sin(t)], axis=1)
    noisy = clean + 0.2 * jax.random.normal(rngs(), clean.shape)
    noisy = jax.device_put(noisy, PartitionSpec("batch"))

    model = Autoencoder(rngs)
    optimizer = nnx.Optimizer(
        model, optax.adam(optax.cosine_decay_schedule(3e-3, 1000)), wrt=nnx.Param
    )
    for key in jax.random.split(rngs(), 1000):
        step(model, optimizer, noisy, key)

    error = float(jnp.mean((model.decode(model.encode(clean)) - clean) ** 2))
print(f"error on the clean curve: {error:.4f}")
