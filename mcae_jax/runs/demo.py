"""`mcae demo`: the same networks with and without curvature, on data that needs no download."""

from pathlib import Path

from mcae_jax.core.config.loading import load_shipped
from mcae_jax.core.config.schema import Section
from mcae_jax.core.report.pictures import new_figure, save_figure
from mcae_jax.core.storage.run_folder import claim_folder
from mcae_jax.runs.run import run
from mcae_jax.runs.run_settings import RunSettings

TITLES = {"sine": "A sine curve from 50 noisy points", "digits": "Noisy handwritten digits"}


def demo(folder: Path) -> None:
    claim_folder(folder, "MCAE demo", Section())
    figure = new_figure(10, 7)
    panels = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 3))[:, 0]
    for panel, (name, title) in zip(panels, TITLES.items(), strict=True):
        print(f"\n{title}", flush=True)
        run(load_shipped(RunSettings, "mcae", name), folder / name).draw(panel)
        panel.suptitle(title, fontweight="bold")
    save_figure(figure, folder / "demo.png")
    print(f"\nBoth in one picture: {folder / 'demo.png'}")
