"""The report: one HTML page that needs no other file."""

from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from mcae_jax.cleaning.figures import before_and_after, embedding, noise_levels
from mcae_jax.cleaning.changes import ACTIONS, FILLED, GUESSED, KEPT
from mcae_jax.cleaning.findings import Findings
from mcae_jax.cleaning.moments import moments

CELLS_LISTED = 10
ROWS_LISTED = 10
COLUMNS_LISTED = 300
JUMPS_LISTED = 1000


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b": what denoising did</title>" in file.read(4096)


def render(findings: Findings) -> str:
    labels, done = findings.document.labels, findings.actions

    def cells(places: np.ndarray) -> list[tuple]:
        shown = findings.given, findings.denoised, findings.moves
        return [
            (
                labels[row],
                findings.name(column),
                *(part[row, column] for part in shown),
                ACTIONS[action],
            )
            for row, column, action in zip(
                *np.unravel_index(places, done.shape), done.flat[places], strict=True
            )
        ]

    sizes = np.abs(findings.moves).ravel()
    counts = findings.tally.counts
    listed = (np.arange(len(ACTIONS)) < GUESSED) | counts.any(axis=0)
    largest = np.flatnonzero(
        sizes >= max(np.sort(sizes.reshape(done.shape).max(axis=1))[-CELLS_LISTED:][0], 1e-300)
    )
    counts = counts[:, listed]
    environment = Environment(
        loader=PackageLoader("mcae_jax.commands", "denoise"), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("page.html").render(
        findings=findings,
        report=findings.report,
        changes=findings.tally.changes,
        comparison=_comparison(findings.report.gain),
        totals=list(zip(ACTIONS[listed], counts.sum(axis=0), strict=True)),
        largest=cells(largest[np.argsort(-sizes[largest])][:CELLS_LISTED]),
        kept_jumps=cells(np.flatnonzero(findings.jumps & (done == KEPT))[:JUMPS_LISTED]),
        sampled=len(done) < counts[0].sum(),
        filled=cells(np.flatnonzero((done == FILLED) | (done == GUESSED))[:CELLS_LISTED]),
        before_and_after=(moments if findings.timing.clips else before_and_after)(findings),
        **_by_sample(findings, counts),
    )


def _by_sample(findings: Findings, counts: np.ndarray) -> dict[str, Any]:
    if not (embedded := findings.embedded):
        return {}
    labels, distances = findings.document.labels, embedded.distances
    return {
        "embedding": embedding(findings, embedded),
        "noise_levels": noise_levels(findings) if findings.noise.any() else None,
        "columns": list(zip(findings.names, findings.noise, counts, strict=True))[:COLUMNS_LISTED],
        "furthest": [(labels[row], distances[row]) for row in np.argsort(-distances)[:ROWS_LISTED]],
        "typical_distance": np.median(distances),
    }


def _comparison(estimate: tuple[float, float] | None) -> str:
    gain, margin = estimate or (0, 0)
    if gain <= 2 * margin:
        return "no clear gain"
    return f"{1 - 10 ** (-gain / 10):.0%} less squared error, a clear gain"
