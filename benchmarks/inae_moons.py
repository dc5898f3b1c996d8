"""The InAE paper's Figure 1, on two moons.

python -m benchmarks.inae_moons --out out/moons.png
"""

import argparse
from pathlib import Path

import numpy as np

from inae_jax import adaptive_graph, knn_graph
from inae_jax.commands.train import RunSettings
from inae_jax.metrics import neighbour_ratios, svm_errors
from inae_jax.stack import Stack, fit_stack
from mcae_jax.commands.configs import load_shipped
from mcae_jax.commands.data.splits import load_splits
from mcae_jax.commands.pictures import new_figure, save_figure

CANDIDATES = (5, 10, 20, 30, 50, 100, 150, 200)
DIMENSIONS = (2, 9, 30, 100)
NOISES = (0.05, 0.15, 0.25, 0.35)


def moons(seed: int, *overrides: str) -> RunSettings:
    return load_shipped(RunSettings, "inae", "moons", [f"seed={seed}", *overrides])


def ratios(seed: int) -> np.ndarray:
    """With axes (graph, k, ratio)."""
    train = load_splits(moons(seed).data, seed).train
    rows, labels = train.noisy, np.asarray(train.labels)
    builders = knn_graph, adaptive_graph
    return np.array([[neighbour_ratios(b(rows, k), labels) for k in CANDIDATES] for b in builders])


def errors_by_round(settings: RunSettings) -> list[float]:
    """The input's test error in per cent, then the features' after each round."""
    splits, errors = load_splits(settings.data, settings.seed), []

    def score(stack: Stack, number: int) -> None:
        for model in [stack] if number else [stack._replace(layers=[]), stack]:
            parts = ((model.transform(part.noisy), np.asarray(part.labels)) for part in splits)
            errors.append(100 * svm_errors(*parts)[1])

    fit_stack(settings.model, splits.train.noisy, settings.seed, after_round=score)
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/moons.png"))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    seeds, figure = range(options.seeds), new_figure(11, 6.5)
    axes = figure.subplot_mosaic("NNNCCC;rrddnn")

    shares = np.mean([ratios(seed) for seed in seeds], axis=0)
    for index, name in enumerate(("N_ratio", "C_ratio")):
        axes[name[0]].plot(CANDIDATES, shares[..., index].T, "o-", label=["kNN", "adaptive"])
        axes[name[0]].set(xlabel="k", ylabel=name)
    axes["N"].legend()

    def mean_errors(*overrides: str) -> np.ndarray:
        return np.mean([errors_by_round(moons(seed, *overrides)) for seed in seeds], axis=0)

    for label, overrides in {"InAE": [], "the same with τ = 0": ["model.tau=0"]}.items():
        errors = mean_errors(*overrides)
        axes["r"].plot(errors[1:], "o-", label=label)
    axes["r"].axhline(errors[0], color="black", linestyle=":", label="input")
    axes["r"].set(xlabel="round", ylabel="linear SVM, test error, %")
    axes["r"].legend()
    for name, values in {"dimension": DIMENSIONS, "noise": NOISES}.items():
        errors, axis = np.array([mean_errors(f"data.{name}={v}") for v in values]), axes[name[0]]
        axis.plot(values, errors[:, 0], "k:", label="input")
        for number in (0, *range(1, errors.shape[1] - 1, 2)):
            axis.plot(values, errors[:, 1 + number], "o-", label=f"round {number}")
        axis.set(xlabel=name, xscale="log" if name == "dimension" else "linear")
    axes["n"].legend()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    save_figure(figure, options.out)


if __name__ == "__main__":
    main()
