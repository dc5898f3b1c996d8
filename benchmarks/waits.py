"""The CPU time of `mcae denoise` with an empty cache, over that of importing its libraries.

python -m benchmarks.waits [--scale 10]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from mcae_jax.display import markdown_table

IMPORTS = "import jax, flax.linen, optax, orbax.checkpoint, pandas, sklearn, matplotlib.pyplot"


def tables(scale: int) -> dict[str, pd.DataFrame]:
    random, rows, frames = np.random.default_rng(0), 400 * scale, np.arange(1000 * scale)
    plain = random.normal(size=(rows, 5)) @ random.normal(size=(5, 5))
    linear = random.normal(size=(rows, 3)) @ random.normal(size=(3, 12))
    waves = np.sin(frames[:, None] * np.geomspace(0.01, 0.3, 12) + random.uniform(0, 6, 12))
    poses = random.normal(waves @ random.normal(0, 50, (12, 48)), 5)
    names = [f"joint{joint}_{axis}" for joint in range(16) for axis in "xyz"]
    return {
        "No noise is found": pd.DataFrame(plain).add_prefix("x"),
        "Noisy and linear": pd.DataFrame(random.normal(linear, 0.5)).add_prefix("x"),
        "A recording": pd.DataFrame(poses, columns=names).assign(time=frames / 100),
    }


def cost(*arguments: object) -> tuple[float, float]:
    """The seconds of CPU and the peak of memory in GB, of Python with these arguments."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        command = [sys.executable, *map(str, arguments)]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="a factor on the rows")
    lines = []
    for name, table in tables(parser.parse_args().scale).items():
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(source := Path(folder, "in.csv"), index=False, float_format="%.4f")
            unit, _ = cost("-c", IMPORTS)
            seconds, memory = cost("-m", "mcae_jax", "denoise", source, "-o", f"{folder}/out.csv")
        size = "{:,} x {}".format(*table.drop(columns="time", errors="ignore").shape)
        lines.append([name, size, f"{seconds:.1f}", f"{seconds / unit:.1f}", f"{memory:.2f}"])
    print(markdown_table(["Table", "Size", "CPU, s", "Imports", "Memory, GB"], lines))


if __name__ == "__main__":
    main()
