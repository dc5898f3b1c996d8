"""`mcae_objective` on 20 to 100 rows, against what a user would otherwise fit.

python -m benchmarks.few_rows --data FOLDER --seeds 3
"""

import argparse
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import Array
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.manifold import Isomap
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import mcae_jax
from benchmarks.few_rows_data import CASES, TOTAL_VARIANCE, Draw, draw, sources
from benchmarks.own_loop import network, new_layers
from mcae_jax.display import markdown_table
from mcae_jax.objective.loss import Objective

WIDTH, STEPS, BATCH, MOST_ROWS, FIRST_SEED = 64, 2000, 64, 100, 10
# Each tuned peer gets ten settings.
NOISES_AND_DECAYS = tuple(product((0, 0.05, 0.15, 0.3, 0.6), (0, 0.3)))
RIDGES, NEIGHBOURS = np.logspace(-5, 4, 10), (2, 3, 4, 5, 6, 8, 10, 12, 15, 19)
SCORES = "Reconstruction, dB", "Distance to the manifold, dB", "Angle of the tangents, degrees"


class Model(NamedTuple):
    """Both take batches."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]

    def decibels(self, rows: np.ndarray, clean: np.ndarray) -> float:
        return _decibels(np.asarray(self.decode(self.encode(rows))), clean)

    def jacobians(self, codes: np.ndarray) -> np.ndarray:
        steps = 2e-3 * np.diag(codes.std(axis=0))
        slopes = [(self.decode(codes + s) - self.decode(codes - s)) / (2 * s.sum()) for s in steps]
        return np.stack(slopes, axis=-1, dtype=float)

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        """By Gauss-Newton steps from the encoder's codes, each halved until it helps."""
        codes, shares = np.asarray(self.encode(rows)), np.ones((len(rows), 1))
        for _ in range(12):
            errors = rows - np.asarray(self.decode(codes))
            moved = codes + shares * np.matvec(np.linalg.pinv(self.jacobians(codes)), errors)
            helps = np.sum((rows - self.decode(moved)) ** 2 - errors**2, axis=1, keepdims=True) < 0
            codes, shares = np.where(helps, moved, codes), np.where(helps, shares, shares / 2)
        return np.asarray(self.decode(codes))

    def scores(self, data: Draw) -> list[float]:
        """The angle is the median of the largest principal angle."""
        angle = np.nan
        if data.tangents is not None:
            found = np.linalg.qr(self.jacobians(np.asarray(self.encode(data.clean))))[0]
            cosines = np.linalg.svdvals(found.mT @ data.tangents)[:, -1]
            angle = np.degrees(np.median(np.arccos(cosines.clip(max=1))))
        distance = _decibels(self.nearest(data.clean), data.clean)
        return [self.decibels(data.test, data.clean), distance, angle]


def _decibels(found: np.ndarray, clean: np.ndarray) -> float:
    return float(10 * np.log10(TOTAL_VARIANCE * len(clean) / np.sum((found - clean) ** 2)))


def _halves(objective: Objective, adapts: bool, params: Any) -> tuple:
    halves = tuple(partial(network, "elu", part) for part in params)
    return objective.adapt(*halves) if adapts else halves


@partial(jax.jit, static_argnames=("adapts", "dimension"))
def _train(
    objective: Objective,
    adapts: bool,
    decay: float,
    rows: Array,
    count: int,
    dimension: int,
    seed: int,
) -> Any:
    def loss(params: Any, step: Array) -> Array:
        batch_key, key = jax.random.split(jax.random.fold_in(keys[2], step))
        batch = rows[jax.random.randint(batch_key, (BATCH,), 0, count)]
        encode, decode = _halves(objective, adapts, params)
        return objective(encode, decode, batch, key, step=step)[0]

    def update(state: Any, step: Array) -> tuple[Any, None]:
        params, moments = state
        changes, moments = optimizer.update(jax.grad(loss)(params, step), moments, params)
        return (optax.apply_updates(params, changes), moments), None

    keys, ends = jax.random.split(jax.random.key(seed), 3), (rows.shape[1], dimension)
    params = new_layers(keys[0], *ends, WIDTH), new_layers(keys[1], *ends[::-1], WIDTH)
    optimizer = optax.adamw(optax.cosine_decay_schedule(2e-3, STEPS), weight_decay=decay)
    return jax.lax.scan(update, (params, optimizer.init(params)), jnp.arange(STEPS))[0][0]


@partial(jax.jit, static_argnums=(0, 1))
def _apply(half: int, adapts: bool, objective: Objective, params: Any, values: Array) -> Array:
    return _halves(objective, adapts, params)[half](values)


def trained(
    objective: Objective,
    adapts: bool,
    rows: np.ndarray,
    dimension: int,
    seed: int,
    decay: float = 0,
) -> Model:
    # Neither the number of rows nor the chart's name then compiles the step anew.
    padded, objective = (
        np.resize(rows, (max(MOST_ROWS, len(rows)), rows.shape[1])),
        replace(objective, chart_name=None),
    )
    params = _train(objective, adapts, float(decay), padded, len(rows), dimension, seed)
    kept = Objective(
        adapter=objective.adapter if adapts else None, topology=objective.topology, variance=1
    )
    return Model(*(partial(_apply, half, adapts, kept, params) for half in (0, 1)))


def _quadratic(pca: PCA, rows: np.ndarray, ridge: float) -> Model:
    """PCA's plane, plus a regression of what it leaves on products of its coordinates."""
    codes = pca.transform(rows)
    bend = make_pipeline(PolynomialFeatures(2), Ridge(ridge, solver="svd"))
    bend.fit(codes, rows - pca.inverse_transform(codes))
    return Model(pca.transform, lambda codes: pca.inverse_transform(codes) + bend.predict(codes))


def _process(rows: np.ndarray, dimension: int, neighbours: int) -> Model:
    chart = Isomap(n_neighbors=neighbours, n_components=dimension, eigen_solver="dense")
    codes, axes = chart.fit_transform(rows), PCA(min(len(rows) - 1, rows.shape[1], 32)).fit(rows)
    process = GaussianProcessRegressor(1.0 * RBF(codes.std()) + WhiteKernel(0.01))
    process.fit(codes, axes.transform(rows))
    return Model(chart.transform, lambda codes: axes.inverse_transform(process.predict(codes)))


def models(data: Draw, dimension: int, seed: int) -> dict[str, Model]:
    def best(candidates: Iterable[Model]) -> Model:
        return max(candidates, key=lambda x: x.decibels(data.validation, data.clean_validation))

    def run(objective: Objective, adapts: bool = False, decay: float = 0) -> Model:
        return trained(objective, adapts, data.train, dimension, seed, decay)

    rows, ours = data.train.astype(float), mcae_jax.mcae_objective(data.train, dimension)
    pca = PCA(dimension).fit(rows)
    networks = [
        run(Objective(corruption=np.float32(noise), variance=1.0), decay=decay)
        for noise, decay in NOISES_AND_DECAYS
    ]
    return {
        "PCA": Model(pca.transform, pca.inverse_transform),
        "Quadratic": best(_quadratic(pca, rows, ridge) for ridge in RIDGES),
        "Isomap and GP": best(_process(rows, dimension, count) for count in NEIGHBOURS),
        "Plain": networks[0],
        "Tuned": best(networks),
        "Objective": run(ours),
        "With adapt": run(ours, True),
        "The same, α = 0": run(replace(ours, weight=np.asarray(0 * ours.weight)), True),
    }


def report(results: pd.DataFrame) -> None:
    for score in SCORES:
        cases = results.pivot_table(score, ["Data", "Rows"], "Method", sort=False)
        sets = cases.groupby("Data", sort=False).mean()
        sets.loc["Mean"] = sets.mean()
        lines = [[name, *(f"{x:.2f}" for x in row)] for name, row in sets.iterrows()]
        print(f"\n{score}\n\n{markdown_table(['Data', *sets.columns], lines)}")
    cases = results.pivot_table(SCORES[0], ["Data", "Rows"], "Method", sort=False)
    for ours, peer in ("Objective", "Plain"), *product(["With adapt"], ["Plain", "PCA", "Tuned"]):
        leads = cases[ours] - cases[peer]
        print(f"\n{ours} less {peer}: mean {leads.mean():.2f}, median {leads.median():.2f} dB")
        print("Over 0.3 dB behind:", leads[leads < -0.3].round(2).to_dict())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the real sets")
    parser.add_argument("--sets", nargs="+", help="by default all")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("few_rows.csv"), help="every score")
    options, lines = parser.parse_args(), []
    warnings.simplefilter("ignore")  # Of the peers' graphs and bounds.
    seen, aside = sources(options.data)
    for name in options.sets or seen | aside:
        source, seeds = (seen | aside)[name], range(FIRST_SEED, FIRST_SEED + options.seeds)
        for (count, noise), seed in product(CASES, seeds):
            data = draw(source, count, noise, seed)
            for method, model in models(data, source.dimension, seed).items():
                lines.append(
                    [name + " †" * (name in aside), count, seed, method, *model.scores(data)]
                )
        results = pd.DataFrame(lines, columns=["Data", "Rows", "Seed", "Method", *SCORES])
        results.to_csv(options.out, index=False)
        jax.clear_caches()
    report(results)


if __name__ == "__main__":
    main()
