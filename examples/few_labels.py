"""Your own encoder with five labels per class, trained in InAE's rounds under pmap.

Each round diffuses the features on a graph of all rows, and the encoder follows. Each method
chooses among as many settings on validation rows, and is scored on test rows that it never saw.
"""

import argparse

import flax.linen as nn
import jax
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.semi_supervised import LabelSpreading

import inae_jax
import mcae_jax

CLASSES, PER_CLASS, BATCH, FEATURES = 10, 5, 150, 32
NEIGHBOURS, TAU, ROUNDS, STEPS = 5, 30, 3, 300
LABELLED = CLASSES * PER_CLASS
NOISES = 0.1, 0.2, 0.4
SPREADINGS = (7, 0.8), (7, 0.99), (15, 0.8)  # Neighbours, and α.

encoder = nn.Sequential([nn.Dense(128), nn.relu, nn.Dense(128), nn.relu, nn.Dense(FEATURES)])
head = nn.Dense(CLASSES)
optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, ROUNDS * STEPS))


def loss(params, batch, key):
    """The first rows of each device's batch are the labelled ones."""
    x, labels = batch["x"], jax.nn.one_hot(batch["labels"], CLASSES)
    h = encoder.apply(params[0], x + batch["noise"] * jax.random.normal(key, x.shape))
    fit = optax.softmax_cross_entropy(head.apply(params[1], h[:LABELLED]), labels).mean()
    pull = inae_jax.solve_form_loss(h, batch["targets"])
    return fit + batch["alpha"] * pull, {"labels": fit, "diffusion": pull}


@jax.jit
def diffused(params, graph, x):
    h = encoder.apply(params[0], x)
    return inae_jax.diffusion_embedding(graph, h, TAU / graph.degrees.mean(), tolerance=1e-3)


one_shard = mcae_jax.make_train_step(loss, optimizer, "devices")
step = jax.pmap(one_shard, "devices", in_axes=(None, 0), out_axes=None)


def fit_network(x, labels, alpha, noise, seed):
    keys, random = jax.random.split(jax.random.key(seed), 3), np.random.default_rng(seed)
    params = encoder.init(keys[0], x[0]), head.init(keys[1], x[0, :FEATURES])
    state, graph = (
        mcae_jax.init_state(params, optimizer, keys[2]),
        inae_jax.knn_graph(x, NEIGHBOURS),
    )

    def shard(targets):
        ids = np.append(np.arange(LABELLED), random.choice(len(x), BATCH, replace=False))
        rows = {"x": x[ids], "targets": targets[ids]}
        return rows | {"labels": labels, "noise": noise, "alpha": alpha}

    for _ in range(ROUNDS):
        solved = diffused(state.params, graph, x)
        if not solved.converged:
            raise FloatingPointError(f"the diffusion failed at step {state.step}")
        targets = FEATURES**0.5 * np.asarray(solved.value)  # Each feature has a size near 1.
        for _ in range(STEPS):
            shards = [shard(targets) for _ in jax.local_devices()]
            state, metrics = step(state, jax.tree.map(lambda *parts: np.stack(parts), *shards))
            if not np.isfinite(metrics["grad_norm"]):
                raise FloatingPointError(f"the gradient is not finite at step {state.step}")
    params = jax.device_get(state.params)
    return lambda rows: head.apply(params[1], encoder.apply(params[0], rows)).argmax(axis=1)


def fit_spreading(x, labels, neighbours, alpha):
    model = LabelSpreading("knn", n_neighbors=neighbours, alpha=alpha, max_iter=2000)
    return model.fit(x, np.pad(labels, (0, len(x) - LABELLED), constant_values=-1)).predict


def compare(seeds=1):
    """Each method's test errors in per cent, one for each draw of the split and the labels."""
    x, y = load_digits(return_X_y=True)
    x, errors = np.float32(x / 16), {}
    for seed in range(seeds):
        test, validation, pool = np.split(
            np.random.default_rng(seed).permutation(len(x)), [500, 700]
        )
        known = np.concatenate([pool[y[pool] == digit][:PER_CLASS] for digit in range(CLASSES)])
        given = x[np.append(known, np.setdiff1d(pool, known))], y[known]
        candidates = {
            name: [fit_network(*given, alpha, noise, seed) for noise in NOISES]
            for name, alpha in {"with diffusion": 1.0, "without diffusion": 0.0}.items()
        }
        candidates["label spreading"] = [fit_spreading(*given, *each) for each in SPREADINGS]
        for name, models in candidates.items():
            best = min(models, key=lambda predict: np.mean(predict(x[validation]) != y[validation]))
            errors.setdefault(name, []).append(100 * float(np.mean(best(x[test]) != y[test])))
    return errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    for name, values in compare(**vars(parser.parse_args())).items():
        print(f"{name}: {np.mean(values):.1f}% test error, from {np.round(values, 1)}")
