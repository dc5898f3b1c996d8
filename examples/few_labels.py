"""Your own encoder with five labels per class, and a graph on each batch's features, under pmap.

The labels diffuse along the graph, and the network learns to agree with the result. Each method
chooses among as many settings on validation rows, and is scored on test rows that it never saw.
"""

import argparse
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.semi_supervised import LabelSpreading

import inae_jax
import mcae_jax

CLASSES, PER_CLASS, BATCH, NEIGHBOURS, TAU = 10, 5, 150, 5, 10
LABELLED = CLASSES * PER_CLASS
NOISES = 0.1, 0.2, 0.4
SPREADINGS = (7, 0.8), (7, 0.99), (15, 0.8)  # Neighbours, and α.

encoder, head = nn.Sequential([nn.Dense(128), nn.relu, nn.Dense(32)]), nn.Dense(CLASSES)
optimizer = optax.adam(5e-3)


def loss(diffusion, params, batch, key):
    """The first rows of each device's batch are the labelled ones."""
    x, labels = batch["x"], jax.nn.one_hot(batch["labels"], CLASSES)
    noisy = x + batch["noise"] * jax.random.normal(key, x.shape)
    logits = head.apply(params[1], encoder.apply(params[0], noisy))
    terms = {"labels": optax.softmax_cross_entropy(logits[:LABELLED], labels).mean()}
    if diffusion:
        graph = inae_jax.knn_graph(encoder.apply(params[0], x), NEIGHBOURS)
        sources = jnp.pad(labels, ((0, len(x) - LABELLED), (0, 0)))
        spread = inae_jax.diffuse(graph, sources, TAU / graph.degrees.mean(), tolerance=1e-3).value
        # Squaring sharpens the vote. A row that no label reaches has next to no target.
        targets = spread**2 / (jnp.sum(spread**2, axis=1, keepdims=True) + 1e-4)
        terms["diffusion"] = optax.softmax_cross_entropy(logits, targets)[LABELLED:].mean()
    return sum(terms.values()), terms


def pmapped_step(diffusion):
    one_shard = mcae_jax.make_train_step(partial(loss, diffusion), optimizer, "devices")
    return jax.pmap(one_shard, "devices", in_axes=(None, 0), out_axes=None)


def fit_network(step, x, labels, noise, steps, seed):
    keys, random = jax.random.split(jax.random.key(seed), 3), np.random.default_rng(seed)
    params = encoder.init(keys[0], x[0]), head.init(keys[1], x[0, :32])
    state = mcae_jax.init_state(params, optimizer, keys[2])

    def shard():
        others = LABELLED + random.choice(len(x) - LABELLED, BATCH, replace=False)
        return {"x": np.vstack([x[:LABELLED], x[others]]), "labels": labels, "noise": noise}

    for _ in range(steps):
        shards = [shard() for _ in jax.local_devices()]
        state, metrics = step(state, jax.tree.map(lambda *parts: np.stack(parts), *shards))
        if not np.isfinite(metrics["grad_norm"]):
            raise FloatingPointError(f"the gradient is not finite at step {state.step}")
    params = jax.device_get(state.params)
    return lambda rows: head.apply(params[1], encoder.apply(params[0], rows)).argmax(axis=1)


def fit_spreading(x, labels, neighbours, alpha):
    model = LabelSpreading("knn", n_neighbors=neighbours, alpha=alpha, max_iter=2000)
    return model.fit(x, np.pad(labels, (0, len(x) - LABELLED), constant_values=-1)).predict


def compare(steps=60, seeds=1):
    """Each method's test errors in per cent, one for each draw of the split and the labels."""
    x, y = load_digits(return_X_y=True)
    x, errors = np.float32(x / 16), {}
    networks = {"with diffusion": pmapped_step(True), "without diffusion": pmapped_step(False)}
    for seed in range(seeds):
        test, validation, pool = np.split(
            np.random.default_rng(seed).permutation(len(x)), [500, 700]
        )
        known = np.concatenate([pool[y[pool] == digit][:PER_CLASS] for digit in range(CLASSES)])
        given = x[np.append(known, np.setdiff1d(pool, known))], y[known]
        candidates = {
            name: [fit_network(step, *given, noise, steps, seed) for noise in NOISES]
            for name, step in networks.items()
        }
        candidates["label spreading"] = [fit_spreading(*given, *each) for each in SPREADINGS]
        for name, models in candidates.items():
            best = min(models, key=lambda predict: np.mean(predict(x[validation]) != y[validation]))
            errors.setdefault(name, []).append(100 * float(np.mean(best(x[test]) != y[test])))
    return errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--seeds", type=int, default=1)
    for name, values in compare(**vars(parser.parse_args())).items():
        print(f"{name}: {np.mean(values):.1f}% test error, from {np.round(values, 1)}")
