"""InAE beside what users would pick when labels are few, by the error on new rows.

python -m benchmarks.inae_quality mnist.npz

The file holds `train` and `train_labels`. Three fifths of its rows, at most 3,000, are fitted
without labels, and up to 2,000 others are new. Features go to a linear SVM. The labels of a sixth
of the fitted rows only choose among each peer's three settings. InAE keeps its defaults.
"""

import argparse
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import graphlearning
import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import spectral_embedding
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.semi_supervised import LabelSpreading
from umap import UMAP

from inae_jax import InAE, interpolate, knn_graph
from inae_jax.metrics import SVM_PENALTIES, linear_svm
from mcae_jax.display import markdown_table

FITTED, NEW, PER_CLASS, DRAWS, FEW_LABEL_PENALTY = 3000, 2000, (1, 3, 10), 10, 0.1
NEIGHBOURS, DIRECTIONS = 7, 50
PAPERS = {"inner": None, "components": None, "graph": "knn", "schedule": "constant"}

# From the numbers and labels of some fitted rows, to guesses of all labels, the new rows' last.
Classifier = Callable[[np.ndarray, np.ndarray], list[np.ndarray]]


class Problem:
    """Each method notes the seconds of its fit and of its transform."""

    def __init__(self, rows: np.ndarray, new: np.ndarray, seed: int) -> None:
        self.rows, self.new, self.seed = rows, new, seed
        self.seconds: list[float] = []

    def timed(self, work: Callable[..., Any], *args: Any) -> Any:
        start = time.perf_counter()
        result = work(*args)
        self.seconds.append(time.perf_counter() - start)
        return result

    def features(self, kind: Any, **options: Any) -> Classifier:
        model = self.timed(kind(random_state=self.seed, **options).fit, self.rows)
        new = self.timed(model.transform, self.new)
        return partial(svm, np.vstack([model.transform(self.rows), new]))

    def directions(self) -> list[np.ndarray]:
        """The graph methods all do best on cosines of principal components."""
        count = min(DIRECTIONS, *self.rows.shape)
        model = make_pipeline(PCA(count, random_state=0), Normalizer()).fit(self.rows)
        return [model.transform(part) for part in (self.rows, self.new)]

    def spectral(self, count: int) -> Classifier:
        rows, new = self.directions()
        embed = partial(spectral_embedding, n_components=count, random_state=self.seed)
        maps = self.timed(lambda: embed(knn_graph(rows, NEIGHBOURS).to_scipy()))
        more = self.timed(lambda: np.asarray(interpolate(rows, maps, new, NEIGHBOURS)))
        return partial(svm, Normalizer().transform(np.vstack([maps, more])))

    def spreading(self, alpha: float) -> Classifier:
        rows, new = self.directions()
        model = LabelSpreading("knn", n_neighbors=NEIGHBOURS + 1, alpha=alpha, max_iter=300)

        def classify(known: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
            given = np.full(len(rows), -1)
            given[known] = labels
            self.timed(model.fit, rows, given)
            return [np.append(model.transduction_, self.timed(model.predict, new))]

        return classify

    def poisson(self, k: int) -> Classifier:
        rows, new = self.directions()
        model = graphlearning.ssl.poisson(knn_graph(rows, k).to_scipy().astype(float))

        def classify(known: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
            scores = self.timed(model.fit, known, labels)
            more = self.timed(lambda: np.asarray(interpolate(rows, scores, new, k)))
            return [np.vstack([scores, more]).argmax(axis=1)]

        return classify

    def methods(self) -> dict[str, list[Callable[[], Classifier]]]:
        umap = partial(self.features, UMAP, n_components=10)
        ranks = (min(rank, *self.rows.shape) for rank in (30, 60, 120))
        return {
            "`InAE()`": [partial(self.features, InAE)],
            "InAE, one layer and no whitening": [
                partial(self.features, InAE, **PAPERS, learning_rate=0.002)
            ],
            "PCA": [partial(self.features, PCA, n_components=rank) for rank in ranks],
            "UMAP": [umap, *(partial(umap, metric="cosine", n_neighbors=k) for k in (7, 15))],
            "Spectral embedding": [partial(self.spectral, count) for count in (40, 20, 80)],
            "Label spreading": [partial(self.spreading, alpha) for alpha in (0.9, 0.2, 0.99)],
            "Poisson learning": [partial(self.poisson, k) for k in (7, 4, 15)],
        }


def svm(features: np.ndarray, known: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    are_few = np.bincount(labels).max() <= max(PER_CLASS)
    penalties = (FEW_LABEL_PENALTY,) if are_few else SVM_PENALTIES
    return [linear_svm(features[known], labels, penalty)(features) for penalty in penalties]


def errors(settings: list[Classifier], labels: np.ndarray, fitted: int, seed: int) -> list[float]:
    """In per cent, at each number of labels and with all. Every method gets the same draws."""
    random, pool = np.random.default_rng(seed), np.arange(fitted // 6, fitted)
    classes = [pool[labels[pool] == label] for label in np.unique(labels)]

    def error(draws: list[np.ndarray]) -> float:
        guesses = [[g for each in settings for g in each(ids, labels[ids])] for ids in draws]
        wrong = np.mean(np.array(guesses) != labels, axis=0)
        return 100 * wrong[wrong[:, : pool[0]].mean(axis=1).argmin(), fitted:].mean()

    def draw(count: int) -> np.ndarray:
        return np.concatenate([random.choice(rows, count, replace=False) for rows in classes])

    return [*(error([draw(count) for _ in range(DRAWS)]) for count in PER_CLASS), error([pool])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with np.load(options.source) as file:
        rows, labels = file["train"], file["train_labels"]
    rows = rows.reshape(len(rows), -1).astype(np.float32)
    fitted, found = min(FITTED, 3 * len(rows) // 5), defaultdict(list)
    seconds: dict[str, list[float]] = {}
    for seed in range(options.seeds):
        order = np.random.default_rng(seed).permutation(len(rows))[: fitted + NEW]
        problem = Problem(rows[order[:fitted]], rows[order[fitted:]], seed)
        for name, settings in problem.methods().items():
            problem.seconds = []
            found[name].append(errors([make() for make in settings], labels[order], fitted, seed))
            seconds.setdefault(name, problem.seconds[:2])  # The first call, with its compiling.
    lines = [
        [name, *map("{:.1f}".format, [*np.mean(values, axis=0), *seconds[name]])]
        for name, values in found.items()
    ]
    print(markdown_table(["Method", *map(str, PER_CLASS), "All", "Fit, s", "New rows, s"], lines))


if __name__ == "__main__":
    main()
