"""Reconstruction, curvature and diffusion in one model, under your own pmap. Rerun to resume."""

from pathlib import Path

import flax.linen as nn
import jax
import optax
from sklearn.datasets import load_digits

import inae_jax
import mcae_jax

x = load_digits().data / 16
graph = inae_jax.knn_graph(x, k=10)
encoder, decoder = (nn.Sequential([nn.Dense(64), nn.elu, nn.Dense(size)]) for size in (8, 64))
terms = {
    "fit": (1.0, lambda f, z, batch, key: mcae_jax.reconstruction_loss(f(z), batch["x"])),
    "bend": (0.01, lambda f, z, batch, key: mcae_jax.curvature_loss(f, z, key, points=4)),
    "smooth": (0.1, lambda f, z, batch, key: inae_jax.solve_form_loss(z, batch["target"])),
}


def loss(params, batch, key):
    zs = encoder.apply(params[0], batch["x"])
    return mcae_jax.compose(terms)(lambda z: decoder.apply(params[1], z), zs, batch, key)


optimizer, keys = optax.adam(3e-3), jax.random.split(jax.random.key(0), 4)
params = encoder.init(keys[0], x[0]), decoder.init(keys[1], x[0, :8])
state = mcae_jax.init_state(params, optimizer, keys[2])
if Path("all-three").exists():
    state = mcae_jax.restore_state("all-three", like=state)
one_shard = mcae_jax.make_train_step(loss, optimizer, axis_name="devices")
step = jax.pmap(one_shard, "devices", in_axes=(None, 0), out_axes=None)

for _ in range(3):  # Each round diffuses the features once, then trains towards them.
    solved = inae_jax.diffuse(graph, encoder.apply(state.params[0], x), 1 / graph.degrees.mean())
    assert solved.converged
    target = jax.device_get(solved.value)
    for _ in range(100):
        key = jax.random.fold_in(keys[3], int(state.step))
        rows = jax.random.choice(key, len(x), (jax.device_count(), 32))
        state, metrics = step(state, {"x": x[rows], "target": target[rows]})
    mcae_jax.save_state("all-three", state)
    print(f"step {state.step}: reconstruction {metrics['fit']:.3f}")
