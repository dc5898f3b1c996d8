"""The time to read and write a large CSV file, against pandas'.

python -m benchmarks.table_cost
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from mcae_jax.core.documents.document import ReadOptions
from mcae_jax.core.documents.table import Table

ROWS, COLUMNS = 100_000, 100


def main() -> None:
    values = np.random.default_rng(0).normal(size=(ROWS, COLUMNS)).round(4)
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.csv"), Path(folder, "out.csv")
        pd.DataFrame(values).add_prefix("x").to_csv(source, index_label="id")
        start = time.perf_counter()
        pd.read_csv(source).to_csv(out, index=False)
        middle = time.perf_counter()
        table = Table(source, ReadOptions())
        table.write(out, table.values + 1, np.full(COLUMNS, 1e-4))
        ours, theirs = time.perf_counter() - middle, middle - start
    print(f"pandas {theirs:.1f} s, ours {ours:.1f} s: {ours / theirs:.2f} times as long")


if __name__ == "__main__":
    main()
