"""Recall, time and memory of a large graph and of a solve on it.

python -m benchmarks.large_graph --rows 1000000 --spanned 8
"""

import argparse
import resource
import time

import numpy as np
from sklearn.neighbors import NearestNeighbors

from inae_jax import diffuse, knn_graph

COLUMNS, K, ROWS_CHECKED = 32, 10, 2000


def curved_rows(count: int, spanned: int, columns: int, seed: int = 0) -> np.ndarray:
    """A manifold of `spanned` dimensions, with noise 0.1."""
    mixing = np.random.default_rng(0).standard_normal((spanned, columns), np.float32)
    random = np.random.default_rng([1, seed])
    rows = np.tanh(random.standard_normal((count, spanned), np.float32) @ mixing / spanned**0.5)
    return rows + 0.1 * random.standard_normal(rows.shape, np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--spanned", type=int, default=8, help="0 gives Gaussian noise alone")
    options, random = parser.parse_args(), np.random.default_rng(1)
    if options.spanned:
        x = curved_rows(options.rows, options.spanned, COLUMNS)
    else:
        x = random.standard_normal((options.rows, COLUMNS), np.float32)
    start = time.perf_counter()
    graph = knn_graph(x, K)
    built = time.perf_counter()
    solved = diffuse(graph, x, 3 / graph.degrees.mean())
    converged, end = bool(solved.converged), time.perf_counter()
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9

    asked = random.choice(len(x), ROWS_CHECKED, replace=False)
    true = NearestNeighbors(algorithm="brute").fit(x).kneighbors(x[asked], K + 1)[1][:, 1:]
    recall = np.mean(graph.to_scipy()[asked.repeat(K), true.ravel()] > 0)
    print(
        f"{len(x):,} rows: graph {built - start:.0f} s, recall {recall:.1%}; solve "
        f"{end - built:.1f} s, residual {solved.residual:.1e}, {converged=}; {gigabytes:.2f} GB"
    )


if __name__ == "__main__":
    main()
