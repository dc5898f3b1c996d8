"""`mcae denoise`, with no flag, on real noise, beside the tools that each field would pick.

python -m benchmarks.real_noise --paws F --saxs F --micrograph F --counts F --ensembles PATTERN ...

Each set has a second, independent measurement to score against. A peer gets the setting that scores
best on it, which no user could choose.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.signal import butter, savgol_filter, sosfiltfilt
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from benchmarks.noise_kinds import magic
from mcae_jax.display import markdown_table

Peer = Callable[[np.ndarray], Iterator[np.ndarray]]


class Case(NamedTuple):
    """`write` saves the input as its users would, and `read` takes the values from such a file."""

    seen: np.ndarray
    score: Callable[[np.ndarray], float]
    suffix: str
    write: Callable[[Path], object]
    read: Callable[[Path], np.ndarray]
    peers: dict[str, Peer]


def savitzky_golay(x: np.ndarray) -> Iterator[np.ndarray]:
    return (savgol_filter(x, w, order, axis=0) for w in (5, 7, 9, 13, 21, 31) for order in (2, 3))


def butterworth(x: np.ndarray) -> Iterator[np.ndarray]:
    cutoffs = np.geomspace(0.03, 0.8, 12)
    return (sosfiltfilt(butter(2, cutoff, output="sos"), x, axis=0) for cutoff in cutoffs)


def truncated_svd(x: np.ndarray) -> Iterator[np.ndarray]:
    for rank in (rank for rank in (1, 2, 3, 4, 6, 8, 12, 20) if rank < x.shape[1]):
        yield (pca := PCA(rank, random_state=0)).inverse_transform(pca.fit_transform(x))


def neighbours(x: np.ndarray) -> Iterator[np.ndarray]:
    """The mean of each cell's nearest ones, at its own total."""
    totals = x.sum(axis=1, keepdims=True).clip(1)
    for rank in 5, 10, 20:
        places = PCA(rank, random_state=0).fit_transform(np.sqrt(x / totals))
        for count in 3, 5, 10, 20, 40:
            sums = x[NearestNeighbors().fit(places).kneighbors(places, count)[1]].sum(axis=1)
            yield sums / sums.sum(axis=1, keepdims=True).clip(1) * totals


def non_local_means(x: np.ndarray) -> Iterator[np.ndarray]:
    from skimage.restoration import denoise_nl_means

    for size in 5, 9:
        yield from (denoise_nl_means(x, size, 11, h * x.std()) for h in (0.15, 0.25, 0.4, 0.6, 1))


IN_TIME: dict[str, Peer] = {"Savitzky-Golay": savitzky_golay, "Butterworth": butterworth}


def tracks(seen: np.ndarray, reference: np.ndarray, names: list[str]) -> Case:
    """x, y and a likelihood for each point, in DeepLabCut's layout. The score is in pixels."""
    levels = [["tracker"], names, ["x", "y", "likelihood"]]
    columns = pd.MultiIndex.from_product(levels, names=["scorer", "bodyparts", "coords"])

    def read(path: Path) -> np.ndarray:
        table = pd.read_csv(path, header=[0, 1, 2], index_col=0)
        return table.to_numpy().reshape(seen.shape)[..., :2]

    def score(result: np.ndarray) -> float:
        return float(np.sqrt(np.mean(np.sum((result - reference) ** 2, axis=2))))

    write = pd.DataFrame(seen.reshape(len(seen), -1), columns=columns).to_csv
    return Case(seen[..., :2], score, ".csv", write, read, IN_TIME)


def paws(path: str) -> Case:
    data = np.load(path)
    return tracks(data["seen"], data["reference"], data["names"].tolist())


def ensemble(pattern: str) -> Case:
    """One network's file, against the median of the others'."""
    paths = sorted(Path(pattern).parent.glob(Path(pattern).name))
    tables = [pd.read_csv(path, header=[0, 1, 2], index_col=0) for path in paths]
    first, *others = (table.to_numpy().reshape(len(table), -1, 3) for table in tables)
    names = tables[0].columns.get_level_values(1)[::3].tolist()
    return tracks(first, np.median(others, axis=0)[..., :2], names)


def table_case(table: pd.DataFrame, score: Callable, peers: dict[str, Peer]) -> Case:
    def read(path: Path) -> np.ndarray:
        return pd.read_csv(path, index_col=0).to_numpy()

    return Case(table.to_numpy(float), score, ".csv", table.to_csv, read, peers)


def saxs(path: str) -> Case:
    """The mean square, in units of each column's mean `sigma`."""
    data = np.load(path)
    table = pd.DataFrame(data["seen"], columns=[f"{q:.5f}" for q in data["q"]]).rename_axis("frame")
    reference, sigma = data["reference"], data["sigma"].mean(axis=0)
    peers = IN_TIME | {"Truncated SVD": lambda x: (y * sigma for y in truncated_svd(x / sigma))}
    return table_case(table, lambda result: np.mean(((result - reference) / sigma) ** 2), peers)


def counts(path: str) -> Case:
    """√(Σ ((y − ref)² − ref) / the gene's mean), over the input's."""
    data = np.load(path)
    seen, reference = data["seen"].astype(float), data["reference"].astype(float)
    cells = pd.Index([f"cell{number}" for number in range(len(seen))], name="barcode")

    def error(result: np.ndarray) -> float:
        return np.sqrt(np.sum(((result - reference) ** 2 - reference) / (seen + reference).mean(0)))

    scale = np.sqrt(seen.mean(axis=0))
    peers: dict[str, Peer] = {
        "Truncated SVD": lambda x: (y * scale for y in truncated_svd(x / scale)),
        "kNN smoothing": neighbours,
        "MAGIC": lambda x: (y * x.sum(0) / y.sum(0) for y in magic(x[:0], x)),
    }
    table = pd.DataFrame(data["seen"], cells, data["names"])
    return table_case(table, lambda result: error(result) / error(seen), peers)


def micrograph(path: str) -> Case:
    """The root mean square, over the input's."""
    data = np.load(path)
    seen, reference = data["seen"].astype(float), data["reference"].astype(float)
    peers: dict[str, Peer] = {
        "Gaussian blur": lambda x: (gaussian_filter(x, width) for width in (0.7, 1, 1.5, 2, 3, 4)),
        "Non-local means": non_local_means,
    }

    def score(result: np.ndarray) -> float:
        return float(np.linalg.norm(result - reference) / np.linalg.norm(seen - reference))

    write = Image.fromarray(data["seen"]).save
    return Case(seen, score, ".png", write, lambda path: np.asarray(Image.open(path)), peers)


def measure(name: str, case: Case) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        source, out = (Path(folder, stem + case.suffix) for stem in ("in", "out"))
        case.write(source)
        command = [sys.executable, "-m", "mcae_jax", "denoise", str(source), "-o", str(out)]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        ours = case.score(case.read(out))
    print(f"{name}:\n{said}", flush=True)
    scores = {peer: min(map(case.score, run(case.seen))) for peer, run in case.peers.items()}
    peers = "; ".join(f"{peer} {score:.3g}" for peer, score in scores.items())
    return [name, f"{case.score(case.seen):.3g}", f"{ours:.3g}", peers]


def main() -> None:
    parser, makers = argparse.ArgumentParser(description=__doc__), (paws, saxs, micrograph, counts)
    for make in makers:
        parser.add_argument(f"--{make.__name__}", help="an .npz file with `seen` and `reference`")
    parser.add_argument("--ensembles", nargs="+", default=[], help="patterns of trackers' files")
    options = vars(parser.parse_args())
    cases = {f.__name__: f(options[f.__name__]) for f in makers if options[f.__name__]}
    cases |= {Path(pattern).parent.name: ensemble(pattern) for pattern in options["ensembles"]}
    lines = [measure(name, case) for name, case in cases.items()]
    print(markdown_table(["Data", "Input", "MCAE", "Peers, at their best"], lines))


if __name__ == "__main__":
    main()
