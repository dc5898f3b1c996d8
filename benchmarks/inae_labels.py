"""Where diffusion pays: errors against the number of labels and of unlabelled rows.

python -m benchmarks.inae_labels images.npz --rows 1000 4000

Every method sees all the rows and a few of their labels. Half of the other rows choose its setting,
and the other half give its error.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.manifold import spectral_embedding

from inae_jax import Graph, diffuse, knn_graph
from inae_jax.metrics import linear_svm, neighbour_ratios
from inae_jax.settings import StackSettings
from inae_jax.stack import fit_stack
from mcae_jax.core.data.data_settings import DataSettings
from mcae_jax.core.data.splits import load_splits
from mcae_jax.core.report.tables import markdown_table

LABELS_PER_CLASS, DRAWS, NEIGHBOURS = (1, 3, 10, 30), 10, 5
PENALTIES, STEPS, EIGENVECTORS = (0.01, 0.1, 1), (3, 30, 300), (10, 30, 100)
NETWORKS: dict[str, dict] = {
    "DAE": {"method": "dae", "noise": 0.6, "reconstruction": "squared"},
    "InAE, τ = 0": {"tau": 0},
    "InAE": {},
    "InAE, graph rebuilt": {"rebuild_graph": True},
}

# From the labelled rows' numbers and labels, to every row's label.
Classifier = Callable[[np.ndarray, np.ndarray], np.ndarray]


def svm(features: np.ndarray, penalty: float, known: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return linear_svm(features[known], labels, penalty)(features)


def spreading(graph: Graph, step: float, known: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Zhou et al.'s label spreading, with the unnormalised Laplacian."""
    sources = np.zeros((graph.nodes, labels.max() + 1), np.float32)
    sources[known, labels] = 1
    return np.argmax(diffuse(graph, sources, step / graph.degrees.mean()).value, axis=1)


def methods(rows: np.ndarray, seed: int) -> Iterator[tuple[str, list[Classifier]]]:
    graph = knn_graph(rows, NEIGHBOURS)
    yield "Pixels", [partial(svm, rows, penalty) for penalty in PENALTIES]
    maps = spectral_embedding(graph.to_scipy(), n_components=EIGENVECTORS[-1], random_state=0)
    yield "Laplacian eigenmaps", [partial(svm, maps[:, :count], 0.1) for count in EIGENVECTORS]
    yield "Label spreading", [partial(spreading, graph, step) for step in STEPS]
    for name, options in NETWORKS.items():
        features = fit_stack(StackSettings(**options), rows, seed).transform(rows)
        yield name, [partial(svm, features, penalty) for penalty in PENALTIES]
        if name in ("DAE", "InAE"):
            own = knn_graph(features, NEIGHBOURS)
            yield f"{name}, then label spreading", [partial(spreading, own, step) for step in STEPS]


def error(settings: list[Classifier], labels: np.ndarray, count: int, seed: int) -> float:
    random, wrong = np.random.default_rng(seed), []
    for _ in range(DRAWS):
        classes = (np.flatnonzero(labels == label) for label in np.unique(labels))
        known = np.concatenate([random.choice(rows, count, replace=False) for rows in classes])
        wrong.append([np.delete(each(known, labels[known]) != labels, known) for each in settings])
    validation, test = (half.mean(axis=1) for half in np.array_split(np.mean(wrong, 0), 2, axis=1))
    return 100 * float(test[validation.argmin()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 4000])
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    for count in options.rows:
        data = DataSettings(source=options.source, train_rows=count, validation_rows=0, test_rows=1)
        errors: dict[str, list] = {}
        for seed in range(options.seeds):
            train = load_splits(data, seed=seed).train
            rows, labels = train.clean.reshape(count, -1), np.asarray(train.labels, int)
            for name, settings in methods(rows, seed):
                found = [error(settings, labels, each, seed) for each in LABELS_PER_CLASS]
                errors.setdefault(name, []).append(found)
        purity = neighbour_ratios(knn_graph(rows, NEIGHBOURS), labels)[0]
        header = [f"{count:,} rows, N_ratio {purity:.2f}", *map(str, LABELS_PER_CLASS)]
        lines = [[name, *map("{:.1f}".format, np.mean(all_, 0))] for name, all_ in errors.items()]
        print(markdown_table(header, lines), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
