"""How well the angles of a ring or a torus are learnt without labels.

python -m benchmarks.closed_manifolds --data FOLDER
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import Isomap
from sklearn.preprocessing import normalize

import mcae_jax
from benchmarks.few_rows import trained
from mcae_jax.display import markdown_table

NEIGHBOURS = 3, 5, 10, 20
METHODS = "PCA", "Isomap", "Random start", "Objective", "The same, α = 0"


class Draw(NamedTuple):
    """`angles` are those of the test rows, with a column for each circle."""

    train: np.ndarray
    test: np.ndarray
    angles: np.ndarray


def split(rows: np.ndarray, angles: np.ndarray, count: int, seed: int) -> Draw:
    order = np.random.default_rng(seed).permutation(len(rows))
    rows, test = rows.reshape(len(rows), -1).astype(np.float32), order[count : count + 1000]
    return Draw(rows[order[:count]], rows[test], angles.reshape(len(rows), -1)[test])


def head_direction(folder: Path, count: int, draws: int) -> Iterator[Draw]:
    """The square roots of the spike counts, with each row scaled to length 1."""
    data = np.load(folder / "head-direction.npz")
    return (split(normalize(data["x"] ** 0.5), data["angle"], count, seed) for seed in range(draws))


def turning_objects(folder: Path) -> Iterator[Draw]:
    """48 of the 72 views of each object."""
    for seed, views in enumerate(np.load(folder / "coil20.npz")["x"]):
        yield split(views / 255, np.radians(5 * np.arange(72)), 48, seed)


def grid_cells(count: int, seed: int) -> Draw:
    """Spike counts of 60 cells of one hexagonal module, as square roots."""
    random = np.random.default_rng(seed)
    angles, phases = (random.uniform(0, 2 * np.pi, (n, 2)) for n in (count + 1000, 60))
    waves = (angles[:, None] - phases) @ np.array([[1, 0, 1], [0, 1, 1]])
    rates = 8 * np.exp(np.cos(waves).sum(axis=-1) - 3)
    return split(random.poisson(rates) ** 0.5, angles, count, seed)


def gait(count: int, seed: int) -> Draw:
    """Twelve joint angles in degrees, of four harmonics each, with noise of 3°."""
    random = np.random.default_rng(seed)
    angles, harmonics = random.uniform(0, 2 * np.pi, (count + 1000, 1)), np.arange(1, 5)
    shapes = random.normal(size=(2, 4, 12)) * 12 / harmonics[:, None]
    rows = np.cos(angles * harmonics) @ shapes[0] + np.sin(angles * harmonics) @ shapes[1]
    return split(random.normal(90 + rows, 3), angles, count, seed)


def degrees_off(codes: np.ndarray, angles: np.ndarray) -> float:
    """The median error, up to a rotation and a reflection, or to a change of a torus's basis."""
    found, size = np.arctan2(codes[:, 1::2], codes[:, ::2]), angles.shape[1]
    changes = np.reshape(list(product((-1, 0, 1), repeat=size**2)), (-1, size, size))
    errors = []
    for change in changes[np.abs(np.linalg.det(changes)).round() == 1]:
        turns = np.exp(1j * (found - angles @ change))
        errors.append(np.median(np.abs(np.angle(turns / turns.mean(axis=0)))))
    return float(np.degrees(min(errors)))


def errors(data: Draw, seed: int) -> list[float]:
    """In the order of `METHODS`. Isomap gets the number of neighbours that is best on the truth."""
    dimension = data.angles.shape[1]
    topology = "circle" if dimension == 1 else "torus"
    ours = mcae_jax.mcae_objective(data.train, dimension, topology=topology)
    assert ours.adapter
    # Neither the chart nor the linear paths, which come from it.
    paths = {name: 0 * getattr(ours.adapter, name) for name in ("to_codes", "from_codes")}
    unguided = replace(ours, chart=None, adapter=ours.adapter._replace(gain=1.0, **paths))
    objectives = unguided, ours, replace(ours, weight=np.asarray(0 * ours.weight))

    def score(encode: Callable) -> float:
        return degrees_off(np.asarray(encode(data.test)), data.angles)

    isomaps = (Isomap(n_neighbors=k, n_components=2 * dimension) for k in NEIGHBOURS)
    return [
        score(PCA(2 * dimension).fit(data.train).transform),
        min(score(isomap.fit(data.train).transform) for isomap in isomaps),
        *(score(trained(x, True, data.train, 2 * dimension, seed).encode) for x in objectives),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the real sets")
    parser.add_argument("--sets", nargs="+", help="the first words of their names")
    options, lines = parser.parse_args(), []
    warnings.simplefilter("ignore")  # Of Isomap's graphs.
    sets = {
        f"Head direction, {n} rows": head_direction(options.data, n, 5) for n in (300, 100, 2000)
    }
    sets["COIL-20, 48 views"] = turning_objects(options.data)
    sets |= {f"Grid cells, {n} rows": map(partial(grid_cells, n), range(5)) for n in (100, 1000)}
    sets["Gait, 30 rows"] = map(partial(gait, 30), range(5))
    for name, draws in sets.items():
        if name.startswith(tuple(options.sets or [""])):
            found = np.array([errors(data, seed) for seed, data in enumerate(draws)])
            cells = zip(found.mean(axis=0), np.median(found, axis=0), strict=True)
            lines.append([name, *(f"{mean:.1f} ({median:.1f})" for mean, median in cells)])
            print(name, found.T.round(), sep="\n", flush=True)
    print(markdown_table(["Data", *METHODS], lines))


if __name__ == "__main__":
    main()
