"""The demo's run of `mcae denoise` on a small real table."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

from mcae_jax.cleaning.command import run
from mcae_jax.cleaning.findings import Request
from mcae_jax.core.files.document import ReadOptions
from mcae_jax.core.files.job import Job
from mcae_jax.core.storage.atomic import write_text

ROWS, NOISE, GAPS = 320, 0.5, 0.02


def demo_table(folder: Path) -> None:
    """The Wisconsin measurements of cell nuclei (Wolberg, Street and Mangasarian), made noisy."""
    print("\nA table of cell measurements, with added noise and gaps", flush=True)
    data, random = load_breast_cancer(), np.random.default_rng(0)
    clean = data.data[:ROWS]
    noisy = clean + NOISE * clean.std(axis=0) * random.normal(size=clean.shape)
    noisy[random.random(clean.shape) < GAPS] = np.nan
    table = pd.DataFrame(noisy, columns=data.feature_names)
    table.insert(0, "diagnosis", data.target_names[data.target[:ROWS]])
    write_text(
        folder / "cells.csv", table.to_csv(index=False, float_format="%.5g", lineterminator="\n")
    )
    job = Job([folder / "cells.csv"], folder / "cells-clean.csv", ReadOptions(), force=True)
    denoised = run(job, Request(color_by="diagnosis"), fitting={}).denoised
    error = np.sqrt(np.mean(((denoised - clean) / clean.std(axis=0)) ** 2))
    print(
        f"Against the real values, the error fell from {NOISE} to {error:.2f} standard deviations."
    )
