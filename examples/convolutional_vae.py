"""Curvature beside a loss of your own: a convolutional NNX VAE with BatchNorm and dropout.

It trains twice on 30 of scikit-learn's digits, without and with the penalty, and prints the loss
and the exact curvature on other digits.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from sklearn.datasets import load_digits

import mcae_jax

LATENT_DIM, ROWS, BATCH, STEPS = 4, 30, 24, 600


class VAE(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.posterior = nnx.Sequential(
            nnx.Conv(1, 16, (3, 3), strides=2, rngs=rngs),
            nnx.BatchNorm(16, momentum=0.9, rngs=rngs),
            nnx.silu,
            lambda x: x.reshape(len(x), -1),
            nnx.Linear(4 * 4 * 16, 2 * LATENT_DIM, rngs=rngs),
        )
        self.logits = nnx.Sequential(
            nnx.Linear(LATENT_DIM, 4 * 4 * 16, rngs=rngs),
            lambda x: x.reshape(-1, 4, 4, 16),
            nnx.BatchNorm(16, momentum=0.9, rngs=rngs),
            nnx.silu,
            nnx.Dropout(0.1, rngs=rngs),
            nnx.ConvTranspose(16, 1, (4, 4), strides=2, rngs=rngs),
        )


def decoder_of(model: VAE) -> Callable[[jax.Array], jax.Array]:
    """One latent point to pixel means, in inference mode, with the parameters of `model`."""
    logits = nnx.clone(model.logits)  # Gradients pass through the copy.
    logits.eval()
    return lambda z: nnx.sigmoid(logits(z[None])[0])


def terms(model: VAE, x: jax.Array, key: jax.Array) -> tuple[jax.Array, ...]:
    """Each row's Bernoulli loss, KL divergence, code and reconstruction."""
    mean, log_variance = jnp.split(model.posterior(x), 2, axis=1)
    zs = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
    logits = model.logits(zs)
    losses = optax.sigmoid_binary_cross_entropy(logits, x).sum(axis=(1, 2, 3))
    divergences = jnp.sum(mean**2 + jnp.exp(log_variance) - log_variance - 1, axis=1) / 2
    return losses, divergences, zs, nnx.sigmoid(logits)


def loss(model: VAE, x: jax.Array, key: jax.Array, is_penalised: bool) -> jax.Array:
    code_key, curvature_key = jax.random.split(key)
    losses, divergences, zs, outputs = terms(model, x, code_key)
    alpha = mcae_jax.alpha_from_losses(losses, outputs, dataset_size=ROWS, latent_dim=LATENT_DIM)
    curvature = mcae_jax.curvature_loss(decoder_of(model), zs, curvature_key, points=4)
    return jnp.mean(losses + divergences) + is_penalised * alpha * curvature


@nnx.jit
def step(model: VAE, optimizer: nnx.Optimizer, count: int, is_penalised: bool) -> None:
    batch_key, key = jax.random.split(jax.random.key(count))
    x = jax.random.choice(batch_key, train_rows, (BATCH,), replace=False)
    optimizer.update(model, nnx.grad(loss)(model, x, key, is_penalised))


@nnx.jit
def measure(model: VAE) -> tuple[jax.Array, jax.Array, jax.Array]:
    losses, divergences, zs, _ = terms(model, test_rows, jax.random.key(0))
    decode = decoder_of(model)
    curvatures = jax.lax.map(lambda z: mcae_jax.extrinsic_curvature(decode, z), zs[:64])
    return jnp.mean(losses + divergences), jnp.median(curvatures), zs


digits = jnp.asarray(load_digits().images[..., None] / 16, jnp.float32)
train_rows, test_rows = jnp.split(jax.random.permutation(jax.random.key(0), digits), [ROWS])
adam = optax.adam(optax.cosine_decay_schedule(1e-2, STEPS))
test_loss, curvature = {}, {}
for name in "without", "with":
    model = VAE(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)
    for count in range(STEPS):
        step(model, optimizer, count, name == "with")
    model.eval()
    test_loss[name], curvature[name], zs = measure(model)
    print(f"{name} the penalty: test loss {test_loss[name]:.2f}, curvature {curvature[name]:.1f}")

# It would warn of idle latent units, or of a layer that is still in training mode.
problems = mcae_jax.check_decoder(decoder_of(model), zs)
