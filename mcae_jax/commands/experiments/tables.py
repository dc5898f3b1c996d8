"""The tables and the figure that every experiment has."""

import csv
import math
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from mcae_jax.commands.experiments.plan import RESULT_COLUMNS, Condition, Method, is_generated
from mcae_jax.commands.experiments.runner import Measure, Results, Summary, summarise
from mcae_jax.commands.pictures import new_figure
from mcae_jax.display import as_text, markdown_table
from mcae_jax.storage.atomic import replacing, write_text

MARKERS = "osD^v<>PX*phd"  # Not a multiple of the ten colours, so that no pair repeats.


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
    for method, condition in product(results.methods, results.conditions):
        for measure in results.measures:
            if results.has(condition, method, measure):
                chosen, *score = results.summary(condition, method, measure)
                yield [method.name, *dict(condition.labels).values(), chosen, measure.name, *score]


def _searched_rows(results: Results) -> Iterator[list[Any]]:
    for method, condition in product(results.methods, results.conditions):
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


def draw_scores(results: Results, measures: list[Measure]) -> Figure:
    """A row of panels for each measure. The last condition runs along x, the others across."""
    panels: dict[str, list[Condition]] = {}
    for condition in results.conditions:
        title = str(condition._replace(labels=condition.labels[:-1]))
        panels.setdefault(title, []).append(condition)
    measures = [m for m in measures if any(m in results.measured(c) for c in results.conditions)]
    width = max(4.5, 1.75 * max(map(len, panels.values())))
    figure = new_figure(width * len(panels) + 1.3, 3.4 * len(measures))
    axes = figure.subplots(len(measures), len(panels), squeeze=False)
    for row, measure in zip(axes, measures, strict=True):
        for axis, (title, conditions) in zip(row, panels.items(), strict=True):
            _draw_panel(axis, results, measure, conditions)
            axis.set_title(title if len(conditions[0].labels) > 1 else "")
        row[0].set_ylabel(measure.title)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure


def _draw_panel(axis: Axes, results: Results, measure: Measure, along: list[Condition]) -> None:
    along = [condition for condition in along if measure in results.measured(condition)]
    if not along:
        return
    names, labels = zip(*(c.labels[-1] if c.labels else ("", "") for c in along), strict=True)
    ordered = not isinstance(labels[0], str)
    means = []
    for index, method in enumerate(results.methods):
        summaries = [results.summary(condition, method, measure) for condition in along]
        means.append([measure.scale * summary.mean for summary in summaries])
        aside = (index - (len(results.methods) - 1) / 2) / len(results.methods)
        axis.errorbar(
            np.arange(len(along)) + aside * (0.15 if ordered else 0.7),
            means[-1],
            [measure.scale * (summary.stderr or 0) for summary in summaries],
            fmt=MARKERS[index % len(MARKERS)] + "-" * ordered,
            color="black" if method.name == "pca" else f"C{index}",
            markersize=4.5,
            linewidth=1,
            label=method.name,
        )
    axis.set_xticks(range(len(along)), [str(label).replace(" (", "\n(") for label in labels])
    axis.set_xlabel(names[0])
    positive = [mean for mean in np.ravel(means) if mean > 0]
    if positive and max(positive) > 15 * min(positive):
        axis.set_yscale("log")
        axis.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(0, 0)))
    axis.grid(axis="y", alpha=0.3)
