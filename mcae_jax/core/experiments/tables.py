"""An experiment's `results.csv`, `search.csv` and `results.md`."""

import csv
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mcae_jax.core.experiments.methods import Method
from mcae_jax.core.experiments.plan import RESULT_COLUMNS, is_generated
from mcae_jax.core.experiments.results import Measure, Results, Summary, summarise
from mcae_jax.core.report.tables import as_text, markdown_table
from mcae_jax.core.storage.atomic import replacing, write_text


def write_tables(results: Results, title: str, notes: Sequence[str], folder: Path) -> str:
    """Returns the Markdown."""
    header = [RESULT_COLUMNS[0], *dict(results.conditions[0].labels), *RESULT_COLUMNS[1:]]
    for name, rows in (("results", _chosen_rows(results)), ("search", _searched_rows(results))):
        with (
            replacing(folder / f"{name}.csv") as draft,
            draft.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file).writerows(map(as_text, row) for row in (header, *rows))
    runs = results.seeds * len(results.conditions[0].setups)
    parts = [
        f"# {title}",
        (f"Mean ± standard error of {runs} runs" if runs > 1 else "One run")
        + ", on test rows. In brackets is the coefficient that did best on validation rows; "
        "† marks one at an end of its grid.",
        *filter(None, (_markdown(results, measure) for measure in results.measures)),
        *notes,
    ]
    if any(is_generated(condition.setups[0].data) for condition in results.conditions):
        parts.append(
            "Generated tasks follow the published descriptions; they are not the originals."
        )
    text = "\n\n".join(parts) + "\n"
    write_text(folder / "results.md", text)
    return text


def _chosen_rows(results: Results) -> Iterator[list[Any]]:
    for method in results.methods:
        for condition in results.conditions:
            for measure in results.measures:
                if not results.has(condition, method, measure):
                    continue
                chosen, *score = results.summary(condition, method, measure)
                yield [method.name, *dict(condition.labels).values(), chosen, measure.name, *score]


def _searched_rows(results: Results) -> Iterator[list[Any]]:
    for method in results.methods:
        for condition in results.conditions:
            for at in method.coefficients:
                outcomes = results.searched(condition, method, at)
                for name in outcomes[0]:
                    if name.startswith(("validation_", "test_")):
                        _, *score = summarise(at, (o.get(name, math.nan) for o in outcomes))
                        yield [method.name, *dict(condition.labels).values(), at, name, *score]


def _markdown(results: Results, measure: Measure) -> str:
    conditions = [each for each in results.conditions if measure in results.measured(each)]
    if not conditions:
        return ""
    columns = []
    for condition in conditions:
        summaries = {m: results.summary(condition, m, measure) for m in results.methods}
        means = [summary.mean for summary in summaries.values() if not math.isnan(summary.mean)]
        best = (max if measure.higher_is_better else min)(means, default=None)
        columns.append(
            [
                _entry(m, s, measure, s.mean == best) if results.has(condition, m, measure) else "–"
                for m, s in summaries.items()
            ]
        )
    rows = list(zip([method.name for method in results.methods], *columns, strict=True))
    return f"## {measure.title}\n\n{markdown_table(['Method', *map(str, conditions)], rows)}"


def _entry(method: Method, summary: Summary, measure: Measure, best: bool) -> str:
    if math.isnan(summary.mean):
        return "diverged"
    mean = measure.scale * summary.mean
    digits = max(2, 2 - math.floor(math.log10(abs(mean)))) if 0 < abs(mean) < math.inf else 2
    text = f"**{mean:.{digits}f}**" if best else f"{mean:.{digits}f}"
    if summary.stderr is not None:
        text += f" ± {measure.scale * summary.stderr:.{digits}f}"
    if summary.coefficient is None:
        return text
    grid = method.coefficients
    at_end = len(grid) > 1 and summary.coefficient in (grid[0], grid[-1])
    return f"{text} ({summary.coefficient:g}{'†' * at_end})"
