"""Curvature beside a masked loss: python -m benchmarks.masked_loss

A decoder and a free code for each of 100 noisy rows are fitted to some of the cells. Each figure is
the error of the other cells, in dB below their variance, as a mean over three seeds.
"""

from functools import partial
from itertools import pairwise, product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.fashion_vae import network
from benchmarks.own_loss import arm, pulse
from mcae_jax import alpha_from_losses, curvature_loss

ROWS, WIDTH, STEPS, SEEDS = 100, 32, 1500, 3
DATA: dict[str, Any] = {"pulse": (pulse, 2), "arm": (partial(arm, noise=0.1), 3)}
CALLS = "all cells", "all cells, times the variance", "seen cells", "seen cells, if over 2m"
# A negative one stands for alpha_from_losses.
ALPHAS = 0, 0.01, 0.1, 1, -1


@jax.jit
def score(params: tuple, noisy: Any, clean: Any, masks: Any, call: Any, alpha: Any) -> Any:
    latent_dim, optimizer = params[0].shape[1], optax.adam(optax.cosine_decay_schedule(1e-2, STEPS))
    enough = masks.sum(axis=1, keepdims=True) > 2 * latent_dim
    context = jnp.where(call < 2, 1, masks * (enough | (call == 2)))

    def loss(params: tuple, key: Any) -> Any:
        zs, decode = params[0], partial(network, "elu", params[1])
        outputs = decode(zs)
        losses = jnp.sum(masks * (outputs - noisy) ** 2, axis=1)
        bend = curvature_loss(lambda z, mask: mask * decode(z), zs, key, context=context, points=16)
        bend *= jnp.where(call == 1, outputs.var(axis=0).sum() / clean.var(axis=0).sum(), 1)
        rule = alpha_from_losses(losses, outputs, dataset_size=ROWS, latent_dim=latent_dim)
        return losses.mean() + jnp.where(alpha < 0, rule, alpha) * bend

    def step(state: tuple, key: Any) -> tuple:
        updates, moments = optimizer.update(jax.grad(loss)(state[0], key), state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    keys = jax.random.split(jax.random.key(0), STEPS)
    zs, layers = jax.lax.scan(step, (params, optimizer.init(params)), keys)[0][0]
    errors = network("elu", layers, zs) - clean
    return 10 * jnp.log10(jnp.sum((1 - masks) * clean**2) / jnp.sum((1 - masks) * errors**2))


def start(name: str, seen: float, seed: int) -> tuple:
    (draw, latent_dim), random = DATA[name], np.random.default_rng(seed)
    noisy, clean = draw(random, ROWS)
    masks = random.uniform(size=noisy.shape) < seen
    codes = ROWS**0.5 * np.linalg.svd(masks * noisy, full_matrices=False)[0][:, :latent_dim]
    sizes = pairwise((latent_dim, WIDTH, WIDTH, noisy.shape[1]))
    layers = [(random.normal(0, a**-0.5, (a, b)), np.zeros(b)) for a, b in sizes]
    return jax.tree.map(np.float32, ((codes, layers), noisy, clean, masks))


if __name__ == "__main__":
    for name, seen, call in product(DATA, (0.15, 0.3), range(len(CALLS))):
        starts = [start(name, seen, seed) for seed in range(SEEDS)]
        found = [np.mean([score(*each, call, float(a)) for each in starts]) for a in ALPHAS]
        print(f"{name}, {seen:.0%} | {CALLS[call]} |", *(f"{x:.1f} |" for x in found), flush=True)
