"""A decoder that takes a label and returns a dict, with BatchNorm and a lazy penalty in `train`."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import mcae_jax


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x: dict, training: bool) -> jax.Array:
        hidden = nn.Dense(32)(jnp.stack([x["across"], x["up"]], axis=-1))
        return nn.Dense(1)(nn.elu(nn.BatchNorm(not training, momentum=0.9)(hidden)))


class Decoder(nn.Module):
    @nn.compact
    def __call__(self, z: jax.Array, label: jax.Array) -> dict:
        hidden = nn.elu(nn.Dense(64)(z) + nn.Dense(64)(jax.nn.one_hot(label, 2)))
        out = nn.Dense(2)(nn.elu(nn.Dense(64)(hidden)))
        return {"across": out[..., 0], "up": out[..., 1]}


def loss(params: dict, stats: dict, batch: dict, key: jax.Array, *, step: jax.Array) -> tuple:
    zs, stats = Encoder().apply(params["encoder"] | stats, batch["x"], True, mutable="batch_stats")
    decode = partial(Decoder().apply, params["decoder"])
    fit = mcae_jax.reconstruction_loss(decode(zs, batch["label"]), batch["x"])
    penalty = partial(mcae_jax.curvature_loss, decode, zs, key, context=batch["label"])
    bend = mcae_jax.lazy_penalty(penalty, step, every=2)
    return fit + 0.02 * bend, {"fit": fit, "bend": bend}, stats


def error_of(state: Any) -> jax.Array:
    zs = Encoder().apply(state.params["encoder"] | state.model_state, clean, False)
    output = Decoder().apply(state.params["decoder"], zs, labels)
    return mcae_jax.reconstruction_loss(output, clean) / 2


def report(state: Any, metrics: dict) -> bool:
    print(f"step {metrics['step']}: fit {metrics['fit']:.3f}, curvature {metrics['bend']:.3f}")
    return metrics["fit"] < 0.04  # Any closer would be fitting the noise.


# Two curves that cross, which only the label tells apart.
keys = jax.random.split(jax.random.key(0), 4)
t, labels = jnp.linspace(-2, 2, 128), jnp.arange(128) % 2
clean = {"across": t, "up": (2 * labels - 1) * jnp.sin(t)}
noise = dict(zip(clean, 0.2 * jax.random.normal(keys[0], (2, 128)), strict=True))
data = {"x": jax.tree.map(jnp.add, clean, noise), "label": labels}

encoder = dict(Encoder().init(keys[1], clean, False))
stats = {"batch_stats": encoder.pop("batch_stats")}
params = {"encoder": encoder, "decoder": Decoder().init(keys[2], t[:, None], labels)}
optimizer = optax.adam(optax.cosine_decay_schedule(5e-3, 1000))
state = mcae_jax.init_state(params, optimizer, keys[3], model_state=stats)
state = mcae_jax.train(loss, state, optimizer, data, steps=1000, batch_size=128, callback=report)

error = error_of(state)
print(f"error on the clean curves: {error:.4f}")
