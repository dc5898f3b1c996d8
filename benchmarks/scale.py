"""Time and memory of the commands at one and ten times the size.

python -m benchmarks.scale stream denoise features

It needs Linux and 12 GB of disk, and `stream` the right to lock as much memory (`ulimit -l`).
"""

import argparse
import ctypes
import itertools
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.large_graph import curved_rows
from mcae_jax.files.arrays import save_blocks
from mcae_jax.training.record import read_history

BLOCK_ROWS = 20_000
ROUNDS = 3
NETWORKS = {
    "784-512-512-32 with curvature": "train.max_steps=1500",
    "784-64-32 without": "train.max_steps=15000 model.hidden=[64] curvature.alpha=0",
}


class Cost(NamedTuple):
    """`own_bytes` leaves out the pages of mapped files, which the system can take back."""

    seconds: float
    own_bytes: int
    steps_per_second: float

    def __str__(self) -> str:
        rate = f", {self.steps_per_second:.0f} steps/s" if self.steps_per_second else ""
        return f"{self.seconds:.0f} s, {self.own_bytes / 1e9:.2f} GB{rate}"


def measure(arguments: str, folder: Path) -> Cost:
    """The rate is taken between the first and the last report in `folder`/run."""
    start, peak, metrics = time.perf_counter(), 0, folder / "run/metrics.jsonl"
    seen: list[float] = []
    command = [sys.executable, "-m", *arguments.split()]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            own = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, 1024 * int(own[1]) if own else 0)
            if not seen and (history := read_history(metrics.parent)):
                seen = [history[-1]["step"], metrics.stat().st_mtime]
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{arguments} failed")
    steps = read_history(metrics.parent)[-1]["step"] - seen[0] if seen else 0
    rate = steps and steps / (metrics.stat().st_mtime - seen[1])
    return Cost(time.perf_counter() - start, peak, rate)


def save_rows(path: Path, count: int, columns: int) -> None:
    starts = range(0, count, BLOCK_ROWS)
    blocks = (curved_rows(min(BLOCK_ROWS, count - start), 8, columns, start) for start in starts)
    save_blocks(path, blocks, count)


def cached(path: Path) -> np.ndarray:
    """The file stays in the system's cache while the result lives. Idle pages can be dropped."""
    rows = np.load(path, mmap_mode="r")
    if ctypes.CDLL(None).mlock(ctypes.c_void_p(rows.ctypes.data), ctypes.c_size_t(rows.nbytes)):
        raise SystemExit(f"cannot lock {rows.nbytes / 1e9:.1f} GB in memory; raise ulimit -l")
    return rows


def stream(folder: Path) -> Iterator[str]:
    """The smallest file is held in memory, and the others are streamed. They take turns."""
    files = {}
    for count in 32_000, 320_000, 3_200_000:
        save_rows(path := folder / f"{count}.npy", count, 784)
        files[path] = cached(path)
    for name, settings in NETWORKS.items():
        costs: dict[Path, list[Cost]] = {path: [] for path in files}
        for _, path in itertools.product(range(ROUNDS), files):
            command = (
                f"mcae_jax train fashion_mnist data.source={path} data.noise=0 "
                f"data.train_rows=null model.output=linear compare=false {settings} --out run"
            )
            with tempfile.TemporaryDirectory() as run:
                costs[path].append(measure(command, Path(run)))
        for path, rows in files.items():
            median = Cost(*np.median(costs[path], axis=0))
            yield f"mcae train, {rows.nbytes / 1e9:.1f} GB, {name}: {median}"


def denoise(folder: Path) -> Iterator[str]:
    """The noise is given. It cannot be shown in these rows, and the command would stop early."""
    yield from _fit_and_apply("mcae_jax denoise --noise 0.1", folder, 4000, 66, 100_000)


def features(folder: Path) -> Iterator[str]:
    yield from _fit_and_apply("inae_jax features", folder, 6000, 784, 100_000)


def _fit_and_apply(
    command: str, folder: Path, fitted: int, columns: int, applied: int
) -> Iterator[str]:
    for count, option in [
        (fitted, "--save-model model"),
        (10 * fitted, ""),
        (applied, "--model model"),
        (10 * applied, "--model model"),
    ]:
        save_rows(folder / "x.npy", count, columns)
        cost = measure(f"{command} x.npy -o out.npy --force {option}", folder)
        yield f"{command} {option}, {count:,} x {columns}: {cost}"


def main() -> None:
    parts = {part.__name__: part for part in (stream, denoise, features)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            for line in parts[name](Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
