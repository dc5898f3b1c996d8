"""The time to read and write a large CSV file, against pandas'.

python -m benchmarks.table_cost
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from mcae_jax.files.document import ReadOptions
from mcae_jax.files.formats.text import TextTable
from mcae_jax.training.benchmark import median_seconds

ROWS, COLUMNS = 100_000, 100


def main() -> None:
    values = np.random.default_rng(0).normal(size=(ROWS, COLUMNS)).round(4)
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.csv"), Path(folder, "out.csv")
        pd.DataFrame(values).add_prefix("x").to_csv(source, index_label="id")

        def with_pandas() -> None:
            pd.read_csv(source).to_csv(out, index=False)

        def with_ours() -> None:
            table = TextTable(source, ReadOptions())
            table.write(out, table.values + 1, np.full(COLUMNS, 1e-4))

        theirs, ours = median_seconds({0: with_pandas, 1: with_ours}, 3, warm_up=False).values()
    print(f"pandas {theirs:.1f} s, ours {ours:.1f} s: {ours / theirs:.2f} times as long")


if __name__ == "__main__":
    main()
