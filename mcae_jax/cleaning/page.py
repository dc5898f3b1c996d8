"""The report: one HTML page that needs no other file."""

from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from mcae_jax.cleaning import figures
from mcae_jax.cleaning.findings import Findings
from mcae_jax.denoiser.account import Account

CELLS_LISTED = 20
ROWS_LISTED = 10
COLUMNS_LISTED = 300
# With more than this share of the noise left, a user would hardly see a change.
LITTLE_CHANGE = 0.85


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b": what denoising did</title>" in file.read(4096)


def render(findings: Findings) -> str:
    document, account = findings.document, findings.account
    flat = len(document.values), -1
    before, after = document.values.reshape(flat), findings.denoised.reshape(flat)
    gaps, jumps = np.isnan(before), findings.jumps.reshape(flat)
    names = document.names or [str(list(index)) for index in np.ndindex(findings.noise.shape)]

    def listed(cells: np.ndarray) -> list[tuple[str, str, float, float]]:
        places = np.argwhere(cells)[:CELLS_LISTED]
        return [(document.labels[r], names[c], before[r, c], after[r, c]) for r, c in places]

    columns = zip(names, findings.noise.ravel(), gaps.sum(axis=0), jumps.sum(axis=0), strict=True)
    furthest = np.argsort(-findings.distances)[:ROWS_LISTED]
    environment = Environment(
        loader=PackageLoader("mcae_jax.cleaning", "."), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("page.html").render(
        findings=findings,
        account=account,
        verdict=_verdict(account, findings.noise.size),
        comparison=_comparison(account),
        before_and_after=figures.before_and_after(findings),
        embedding=figures.embedding(findings),
        noise_levels=figures.noise_levels(findings),
        columns=list(columns) if len(names) <= COLUMNS_LISTED else [],
        mended=[("filled", gaps.sum(), listed(gaps)), ("flagged", jumps.sum(), listed(jumps))],
        furthest=[(document.labels[row], findings.distances[row]) for row in furthest],
        typical_distance=np.median(findings.distances),
    )


def _verdict(account: Account, columns: int) -> tuple[str, str]:
    """A tone for the style sheet, and the answer to "did it help?"."""
    if account.verdict == "noise":
        return "bad", "No structure was found. Do not rely on the result."
    if account.verdict == "clean":
        return "fair", "The rows were taken as clean, and moved onto one smooth surface."
    if account.noise_left > LITTLE_CHANGE or account.exact_columns > columns / 4:
        return "fair", "Little of the noise could be told from the signal."
    left = max(round(10 * account.noise_left**0.5), 1) * 10
    return "good", f"Denoising helps: the typical error falls to roughly {left}% of what it was."


def _comparison(account: Account) -> str:
    gain, margin = account.gain
    if gain <= 2 * margin:
        return "no clear gain"
    return f"{1 - 10 ** (-gain / 10):.0%} less squared error, a clear gain"
