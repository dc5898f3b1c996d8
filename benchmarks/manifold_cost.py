"""`project` and `geodesic` against SciPy's solvers, which get compiled exact derivatives.

python -m benchmarks.manifold_cost
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import least_squares, minimize

from benchmarks.manifolds import MANIFOLDS, draw
from benchmarks.own_loop import network, train
from mcae_jax import geodesic, mcae_objective, project
from mcae_jax.display import markdown_table

PATH_STEPS = 33
# A block fits the cache, and waits only for its own slowest problem.
POINTS_AT_ONCE, PATHS_AT_ONCE = 250, 16


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return jax.block_until_ready(function()), time.perf_counter() - start


def compare(
    ours: Callable, peer: Callable, value: Callable, block: int, *inputs: np.ndarray
) -> list[str]:
    """Each solves one problem. `value` is what both minimise."""
    ours = jax.jit(partial(jax.lax.map, lambda row, one=ours: one(*row), batch_size=block))
    first = timed(partial(ours, inputs))[1]
    found, seconds = timed(partial(ours, inputs))
    peer(*(each[0] for each in inputs))
    theirs, slower = timed(lambda: np.array([peer(*row) for row in zip(*inputs, strict=True)]))
    values = (jax.vmap(value)(zs, *inputs).mean() for zs in (found[0], theirs))
    figures = seconds, first, slower, slower / seconds
    return [
        *(f"{figure:.3g}" for figure in figures),
        *(f"{each:.5g}" for each in values),
        f"{found.converged.mean():.1%}",
    ]


def projections(decode: Callable, rows: np.ndarray, starts: np.ndarray) -> list[str]:
    residual, jacobian = jax.jit(lambda z, x: decode(z) - x), jax.jit(jax.jacfwd(decode))

    def peer(x: np.ndarray, z: np.ndarray) -> np.ndarray:
        return least_squares(
            lambda z: np.asarray(residual(z, x), float),
            z.astype(float),
            lambda z: np.asarray(jacobian(z), float),
            method="lm",
        ).x

    def distance(z: Any, x: Any, _: Any) -> Any:
        return jnp.sum(residual(z, x) ** 2)

    return compare(partial(project, decode), peer, distance, POINTS_AT_ONCE, rows, starts)


def geodesics(decode: Callable, starts: np.ndarray, ends: np.ndarray) -> list[str]:
    def chords(zs: Any) -> Any:
        return jnp.diff(decode(zs), axis=0)

    @jax.jit
    @jax.value_and_grad
    def energy(inner: Any, a: Any, b: Any) -> Any:
        return jnp.sum(chords(jnp.vstack([a, inner.reshape(-1, len(a)), b])) ** 2)

    def peer(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        inner = minimize(
            lambda inner: [np.asarray(part, float) for part in energy(inner, a, b)],
            np.linspace(a, b, PATH_STEPS)[1:-1].ravel(),
            jac=True,
            method="L-BFGS-B",
        ).x
        return np.vstack([a, inner.reshape(-1, len(a)), b])

    def length(zs: Any, *_: Any) -> Any:
        return jnp.linalg.norm(chords(zs), axis=1).sum()

    return compare(
        partial(geodesic, decode, steps=PATH_STEPS), peer, length, PATHS_AT_ONCE, starts, ends
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--manifolds", nargs="+", default=["folded sheet", "S-curve"])
    parser.add_argument("--points", type=int, default=10_000)
    parser.add_argument("--paths", type=int, default=256)
    options = parser.parse_args()
    lines = []
    for name in options.manifolds:
        data = draw(MANIFOLDS[name], 0, options.points)
        params, _ = train(mcae_objective(data.train, 2), 0, data, 0, "elu", 2)
        encode, decode = (partial(network, "elu", part) for part in params)
        zs = np.asarray(encode(data.test))
        lines.append([name, "project", *projections(decode, data.test, zs)])
        ends = zs[: 2 * options.paths].reshape(2, options.paths, -1)
        lines.append([name, "geodesic", *geodesics(decode, *ends)])
    times = ["Seconds", "With compiling", "SciPy", "Ratio"]
    print(markdown_table(["Decoder", "Function", *times, "Value", "SciPy's", "Converged"], lines))


if __name__ == "__main__":
    main()
