"""`geodesic` beside StochMan, on variational autoencoders of Fashion-MNIST.

pip install --no-deps stochman
python -m benchmarks.geodesic_peers FOLDER_OF_FASHION_MNIST
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from sklearn.metrics import pairwise_distances_argmin_min
from stochman.manifold import EmbeddedManifold

from benchmarks.fashion_vae import LATENT_DIM, network, read_images, train
from benchmarks.manifold_cost import PATH_STEPS, timed
from mcae_jax import geodesic
from mcae_jax.display import markdown_table

ROWS, PATHS = 10_000, 16

Solver = Callable[[np.ndarray, np.ndarray], Any]


def stochman(activation: str, layers: list) -> Solver:
    """With its defaults: a cubic spline, and 150 steps of Adam on the energy at 20 points."""
    tensors = [[torch.tensor(np.asarray(part)) for part in layer] for layer in layers]

    class Decoded(EmbeddedManifold):
        def embed(self, z: Any, jacobian: bool = False) -> Any:
            for weight, bias in tensors[:-1]:
                z = getattr(torch.nn.functional, activation)(z @ weight + bias)
            return torch.sigmoid(z @ tensors[-1][0] + tensors[-1][1])

    def solve(a: np.ndarray, b: np.ndarray) -> Any:
        curve, success = Decoded().connecting_geodesic(torch.tensor(a), torch.tensor(b))
        zs = curve(torch.linspace(0, 1, PATH_STEPS)).detach().numpy()
        return zs.reshape(len(a), PATH_STEPS, -1), None, np.asarray(success)

    return solve


def compare(activation: str, params: tuple, rows: np.ndarray, test: np.ndarray) -> list[list[str]]:
    def decode(z: Any) -> Any:
        return jax.nn.sigmoid(network(activation, params[1], z))

    codes, ends = (
        np.asarray(network(activation, params[0], x))[:, :LATENT_DIM]
        for x in (rows, test[: 2 * PATHS])
    )
    a, b = np.split(ends, 2)

    def ours(support: np.ndarray | None) -> Solver:
        one = partial(geodesic, decode, steps=PATH_STEPS, support=support)
        return jax.jit(lambda *ends: jax.lax.map(lambda pair: one(*pair), ends))

    def measures(zs: np.ndarray) -> list[str]:
        """Every path is measured alike, at points that are evenly spaced on the manifold."""
        chords = np.linalg.norm(np.diff(decode(zs), axis=1), axis=2)
        passed = np.pad(chords.cumsum(axis=1), [(0, 0), (1, 0)])
        even = np.vstack(
            [
                np.transpose([np.interp(np.linspace(0, s[-1], PATH_STEPS), s, z) for z in path.T])
                for s, path in zip(passed, zs, strict=True)
            ]
        )
        pairs = (even, codes), (np.asarray(decode(even)), rows)
        distances = (pairwise_distances_argmin_min(*pair)[1].mean() for pair in pairs)
        return [f"{figure:.2f}" for figure in (passed[:, -1].mean(), *distances)]

    straight = np.linspace(a, b, PATH_STEPS, axis=1)
    lines = [[activation, "Straight line", "", "", *measures(straight), ""]]
    solvers = {"StochMan": stochman(activation, params[1]), "Ours": ours(None)}
    for name, solve in (solvers | {"Ours, with support": ours(codes)}).items():
        alone = [partial(solve, a[i : i + 1], b[i : i + 1]) for i in range(PATHS)]
        timed(alone[0])
        each = np.mean([timed(call)[1] for call in alone])
        if name != "StochMan":  # Compiled for this shape.
            timed(partial(solve, a, b))
        (zs, _, converged), seconds = timed(partial(solve, a, b))
        times = (f"{1000 * figure:.0f}" for figure in (each, seconds / PATHS))
        lines.append([activation, name, *times, *measures(np.array(zs)), f"{converged.mean():.0%}"])
    return lines


def show(lines: list[list[str]]) -> None:
    header = ["Decoder", "Method", "ms alone", f"ms each of {PATHS}", "Length"]
    print(markdown_table([*header, "To a code", "To an image", "Converged"], lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.set_num_threads(1)
    rows, test = read_images(folder, "train")[:ROWS], read_images(folder, "t10k")
    show([x for name in ("elu", "relu") for x in compare(name, train(name, rows), rows, test)])


if __name__ == "__main__":
    main()
