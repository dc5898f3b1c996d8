"""The geometry of a 2-32-6 network beside geomstats: processor time, and whether the values agree.

python -m benchmarks.geometry_peers
"""

import os
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy.integrate import solve_ivp

import mcae_jax as m
from mcae_jax.display import markdown_table

RANDOM = np.random.default_rng(0)
INNER, BIAS, OUTER = (RANDOM.normal(0, 0.5, shape) for shape in ((2, 32), 32, (32, 6)))
A, B, VECTOR = np.array([[-0.5, 0.3], [0.6, -0.4], [0.3, 0.8]])
CODES, LINE = np.array([A, B, VECTOR]), np.linspace(A, B, 33)
# Of a value's length. geomstats shoots by 100 Euler steps.
AGREEMENT = 0.02


def decode(z: Any, tanh: Callable = jax.numpy.tanh) -> Any:
    return tanh(z @ INNER + BIAS) @ OUTER


def geomstats_metric() -> Any:
    os.environ["GEOMSTATS_BACKEND"] = "autograd"
    vars(np).setdefault("trapz", np.trapezoid)  # geomstats 2.8 imports it.
    import geomstats.backend as gs
    from geomstats.geometry.base import ImmersedSet
    from geomstats.geometry.euclidean import Euclidean

    class Network(ImmersedSet):
        def immersion(self, point: Any) -> Any:
            return decode(point, gs.tanh)

        def _define_embedding_space(self) -> Any:
            return Euclidean(6)

    return Network(2).metric


def tasks(metric: Any) -> dict[str, tuple[Callable, Callable]]:
    def form() -> Any:
        local = m.local_geometry(decode, A)
        inverse = np.linalg.inv(local.directions)
        return np.einsum("ia,jb,abd->dij", inverse, inverse, local.second_fundamental_form)

    def transported() -> Any:
        """Its own ladders take several logarithms for each rung, so SciPy integrates instead."""

        def slope(time: float, vector: np.ndarray) -> np.ndarray:
            return -metric.christoffels(A + time * (B - A)) @ vector @ (B - A)

        return solve_ivp(slope, (0, 1), VECTOR).y[:, -1]

    pairs = np.triu_indices(len(CODES), 1)
    return {
        "Second fundamental form": (form, lambda: metric.second_fundamental_form(A)),
        "Exponential map": (lambda: m.exp_map(decode, A, VECTOR), lambda: metric.exp(VECTOR, A)),
        "Logarithmic map": (lambda: m.log_map(decode, A, B), lambda: metric.log(B, A)),
        "Parallel transport": (lambda: m.parallel_transport(decode, LINE, VECTOR), transported),
        "Distances of 3 codes": (
            lambda: np.asarray(m.geodesic_distances(decode, CODES))[pairs],
            lambda: [metric.dist(CODES[i], CODES[j]) for i, j in zip(*pairs, strict=True)],
        ),
    }


def timed(call: Callable) -> tuple[float, np.ndarray]:
    start = time.process_time()
    value = np.asarray(call())
    return time.process_time() - start, value


def main() -> None:
    lines = []
    for name, (ours, theirs) in tasks(geomstats_metric()).items():
        (first, _), (later, found), (peer, wanted) = map(timed, (ours, ours, theirs))
        difference = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
        assert difference < AGREEMENT, f"{name} differs by {difference:.1%}"
        lines.append([name, *(f"{x:.3g}" for x in (first, later, peer)), f"{difference:.2%}"])
    for count in 200, 2000:
        codes = RANDOM.normal(size=(count, 2))
        times = [timed(lambda zs=codes: m.geodesic_distances(decode, zs))[0] for _ in range(2)]
        lines.append([f"Distances of {count:,} codes", *(f"{x:.3g}" for x in times), "", ""])
    print(markdown_table(["Task", "First call, s", "Later", "geomstats", "Difference"], lines))


if __name__ == "__main__":
    main()
