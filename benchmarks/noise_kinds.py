"""`MCAE()` on each kind of noise, beside the informed filter and what users of such data pick.

python -m benchmarks.noise_kinds --salsa F
"""

import argparse
from collections.abc import Iterator

import numpy as np
from scipy.signal import savgol_filter
from scipy.spatial.distance import cdist

from benchmarks.denoising_cases import add_file_options
from benchmarks.noise_cases import NOISES, clean_case
from mcae_jax import MCAE
from mcae_jax.display import markdown_table

# Of the new rows: those that tune a peer, and those whose intervals are checked.
TUNING, CHECKED, HIDDEN = 200, 400, 0.1


def savitzky_golay(train: np.ndarray, new: np.ndarray) -> Iterator[np.ndarray]:
    for window in 5, 7, 9, 11, 15, 21, 31:
        yield from (savgol_filter(new, window, order, axis=1) for order in (2, 4))


def magic(train: np.ndarray, new: np.ndarray) -> Iterator[np.ndarray]:
    """Diffusion on a graph of the rows' square roots, after van Dijk et al. (2018)."""
    roots = np.sqrt(np.concatenate([train, new]))
    centred = roots - roots.mean(axis=0)
    axes = np.linalg.svd(centred, full_matrices=False)[2].T
    for components in 5, 20, 100:
        distances = cdist(*[centred @ axes[:, :components]] * 2)
        for neighbours in 3, 10:
            reach = np.sort(distances, axis=1)[:, [neighbours, 3 * neighbours]]
            kernel = np.exp(-distances / reach[:, :1]) * (distances <= reach[:, 1:])
            walk, smooth = (kernel + kernel.T) / np.sum(kernel + kernel.T, 1, keepdims=True), roots
            for _ in range(3):
                yield (smooth := walk @ smooth)[len(train) :] ** 2 + 0.25


def non_local_means(train: np.ndarray, new: np.ndarray) -> Iterator[np.ndarray]:
    from skimage.restoration import denoise_nl_means

    images = new.reshape(len(new), int(new.shape[1] ** 0.5), -1)
    for size in 3, 5:
        for strength in 2, 3, 4, 5, 7, 10, 14:
            cleaned = [denoise_nl_means(image, size, 7, strength) for image in images]
            yield np.reshape(cleaned, new.shape)


PEERS = {"spectra": savitzky_golay, "patches": non_local_means}


def coverage(model: MCAE, given: np.ndarray, true: np.ndarray) -> list[str]:
    """Of seen and of hidden cells: of all, of the widest quarter of the intervals, of the rest."""
    hidden = np.random.default_rng(0).random(given.shape) < HIDDEN
    given = np.where(hidden, np.nan, given)
    return covered(model.denoise(given) - true, model.standard_error(given), hidden)


def covered(wrong: np.ndarray, errors: np.ndarray, hidden: np.ndarray) -> list[str]:
    inside, figures = np.abs(wrong) <= 1.96 * errors, []
    for cells in ~hidden, hidden:
        widest = cells & (errors > np.quantile(errors[cells], 0.75))
        shares = (100 * inside[part].mean() for part in (cells, widest, cells & ~widest))
        figures.append("{:.1f} ({:.1f}, {:.1f})".format(*shares))
    return figures


def measure(name: str, kind: str, files: argparse.Namespace) -> list[str]:
    random, noise = np.random.default_rng(files.seed), NOISES[kind]
    clean, true = clean_case(name, files, random)
    train, new = noise.add(clean, random), noise.add(true, random)

    def error(result: np.ndarray, rows: slice = slice(TUNING, None)) -> float:
        return float(np.mean((result - true)[rows] ** 2))

    def gain(result: np.ndarray) -> str:
        return f"{10 * np.log10(error(noise.informed(train, new)) / error(result)):z.2f}"

    peers = []
    for peer in PEERS.get(name), magic if kind == "counts" else None:
        tried = peer(train, new) if peer else ()
        best = min(tried, key=lambda result: error(result, slice(TUNING)), default=None)
        peers.append("" if best is None else gain(best))
    model = MCAE(None, random_state=0, verbose=False).fit(train)
    result, jumps = model.denoise(new, keep_jumps=False), f"{model.jumps(new).mean():.2%}"
    totals = [np.abs(model.denoise(x).sum(axis=0) / x.sum(axis=0) - 1).max() for x in (train, new)]
    intervals = coverage(model, new[-CHECKED:], true[-CHECKED:])
    found = "" if model.noise_kind_ == kind else f", taken for {model.noise_kind_}"
    line = [name, kind + found, gain(result), *peers, jumps, *intervals]
    print(
        *line,
        "totals {:.2%}, {:.2%}".format(*totals),
        f"least {result.min():.2g}",
        sep=" | ",
        flush=True,
    )
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=["spectra", "salsa", "patches"])
    parser.add_argument("--kinds", nargs="+", default=list(NOISES), choices=list(NOISES))
    parser.add_argument("--seed", type=int, default=1)
    add_file_options(parser)
    options = parser.parse_args()
    header = ["Data", "Noise", "MCAE", "Peer", "MAGIC", "Jumps", "Seen, %", "Hidden, %"]
    lines = [measure(name, kind, options) for name in options.cases for kind in options.kinds]
    print(f"\n{markdown_table(header, lines)}\n")


if __name__ == "__main__":
    main()
