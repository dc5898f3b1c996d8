"""`mcae demo`: the same networks with and without curvature, and `mcae denoise` on a real table."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

from mcae_jax.commands.configs import load_shipped
from mcae_jax.commands.denoise.command import run
from mcae_jax.commands.denoise.findings import Request
from mcae_jax.commands.pictures import new_figure, save_figure
from mcae_jax.commands.train import train_config
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.job import Job
from mcae_jax.runs import RunSettings
from mcae_jax.settings import Section
from mcae_jax.storage.atomic import write_text
from mcae_jax.storage.run_folder import claim_folder

TITLES = {"sine": "A sine curve from 50 noisy points", "digits": "Noisy handwritten digits"}
ROWS, NOISE, GAPS = 320, 0.5, 0.02


def demo(folder: Path) -> None:
    claim_folder(folder, "MCAE demo", Section())
    figure = new_figure(10, 7)
    panels = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 3))[:, 0]
    for panel, (name, title) in zip(panels, TITLES.items(), strict=True):
        print(f"\n{title}", flush=True)
        train_config(load_shipped(RunSettings, "mcae", name), folder / name).draw(panel)
        panel.suptitle(title, fontweight="bold")
    save_figure(figure, folder / "demo.png")
    print(f"\nBoth in one picture: {folder / 'demo.png'}")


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
