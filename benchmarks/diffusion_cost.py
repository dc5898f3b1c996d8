"""The graph against scikit-learn, and the solve against SciPy's Jacobi-preconditioned CG.

python -m benchmarks.diffusion_cost train-images-idx3-ubyte.gz
"""

import argparse
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg
from sklearn.neighbors import kneighbors_graph

from inae_jax import diffuse, knn_graph
from mcae_jax.arrays.rows import as_float
from mcae_jax.display import markdown_table
from mcae_jax.files.registry import open_arrays
from mcae_jax.training.benchmark import machine, median_seconds

K, COLUMNS, TAU_TIMES_DEGREE, TOLERANCE = 10, 256, 3, 1e-5


def scipy_solve(system: sparse.csr_array, h: np.ndarray) -> np.ndarray:
    jacobi = sparse.diags_array(1 / system.diagonal())
    # From the column's mean, as ours starts.
    solutions = [
        cg(system, b, np.full_like(b, b.mean()), rtol=TOLERANCE, M=jacobi) for b in h.T.copy()
    ]
    if any(failed for _, failed in solutions):
        raise RuntimeError("SciPy's solve did not converge")
    return np.stack([x for x, _ in solutions], axis=1)


def measure(rows: np.ndarray, rounds: int) -> list[object]:
    graphs = {
        "ours": lambda: knn_graph(rows, K),
        "peer": lambda: kneighbors_graph(rows, K, mode="distance", n_jobs=-1),
    }
    start = time.perf_counter()
    graph = graphs["ours"]()
    first_build = time.perf_counter() - start
    # scikit-learn has nothing to warm up, and large graphs take long enough to time once.
    building = median_seconds(graphs, 1 if len(rows) > 20_000 else min(rounds, 3), warm_up=False)
    tau = TAU_TIMES_DEGREE / float(graph.degrees.mean())
    similarity = graph.to_scipy()
    system = sparse.csr_array(
        sparse.diags_array(1 + tau * similarity.sum(axis=1)) - tau * similarity
    )
    # The features of a random sigmoid layer, which is what the trainer starts from.
    kernel = np.random.default_rng(0).normal(size=(rows.shape[1], COLUMNS)) / rows.shape[1] ** 0.5
    h = (1 / (1 + np.exp(-rows @ kernel))).astype(np.float32)
    on_device = jnp.asarray(h)
    solves = {
        "ours": lambda: diffuse(graph, on_device, tau, tolerance=TOLERANCE).value,
        "peer": lambda: scipy_solve(system, h),
    }
    solving = median_seconds(solves, rounds)
    error = system.astype(np.float64) @ np.asarray(solves["ours"]()) - h
    residual = np.max(np.linalg.norm(error, axis=0) / np.linalg.norm(h, axis=0))
    cells: list[object] = [f"{len(rows):,}"]
    for times in building, solving:
        cells += [
            f"{times['ours']:.3g}",
            f"{times['peer']:.3g}",
            f"{times['peer'] / times['ours']:.1f}",
        ]
    return [*cells, f"{residual:.1e}", f"{first_build:.3g}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="an IDX, .npy or .npz file")
    parser.add_argument("--rows", nargs="+", type=int, default=[2000, 6000, 20_000, 60_000])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    images = open_arrays(options.images)["train"]
    rows = images.reshape(len(images), -1)
    table = [measure(as_float(rows[:count]), options.rounds) for count in options.rows]
    header = ["Rows", "Graph, s", "scikit-learn, s", "Ratio", "Solve, s", "SciPy, s", "Ratio"]
    print(f"{machine()}\n\n{markdown_table([*header, 'Residual', 'First graph, s'], table)}")


if __name__ == "__main__":
    main()
