"""The README's picture: pressure on a transonic airfoil, from 20 snapshots.

python -m benchmarks.few_rows_picture --data FOLDER
"""

import argparse
import warnings
from pathlib import Path

import numpy as np

from benchmarks.few_rows import FIRST_SEED, models
from benchmarks.few_rows_data import draw, sources
from mcae_jax.commands.pictures import new_figure, save_figure

ROWS, SEEDS = 20, 3
LABELS = {
    "PCA": "PCA",
    "Quadratic": "Quadratic manifold",
    "Isomap and GP": "Gaussian process on Isomap",
    "Plain": "Plain network",
    "Tuned": "Tuned noise and weight decay",
    "With adapt": "mcae_objective, not tuned",
}
COLOURS = {"PCA": "C0", "Tuned": "C2", "With adapt": "C3"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the real sets")
    parser.add_argument("--out", type=Path, default=Path("few_rows.png"))
    options, errors = parser.parse_args(), []
    warnings.simplefilter("ignore")  # Of the peers' graphs and bounds.
    for seed in range(FIRST_SEED, FIRST_SEED + SEEDS):
        data = draw(sources(options.data)[0]["transonic"], ROWS, 0, seed)
        fitted = models(data, 1, seed)
        errors.append([10 ** (2 - fitted[x].decibels(data.test, data.clean) / 20) for x in LABELS])
    misses = {x: fitted[x].decode(fitted[x].encode(data.test)) - data.clean for x in COLOURS}
    figure = new_figure(9, 3.2)
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    for name, colour in COLOURS.items():
        left.plot(np.sqrt(np.mean(misses[name] ** 2, axis=0)), colour)
    left.set(xlabel="point of the surface", ylabel="RMS error of new snapshots", yticks=[0])
    colours = [COLOURS.get(name, "0.7") for name in LABELS]
    right.bar_label(
        right.barh([*LABELS.values()], np.mean(errors, axis=0), color=colours), fmt="%.0f"
    )
    right.set(xlabel="error, % of the snapshots' deviation")
    right.invert_yaxis()
    right.margins(x=0.1)
    figure.suptitle(f"Pressure on a transonic airfoil: one coordinate, from {ROWS} snapshots")
    save_figure(figure, options.out)


if __name__ == "__main__":
    main()
