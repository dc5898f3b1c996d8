"""The figure that every experiment has: each method's scores, condition by condition."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from mcae_jax.core.experiments.plan import Condition
from mcae_jax.core.experiments.results import Measure, Results
from mcae_jax.core.report.pictures import new_figure

MARKERS = "osD^v<>PX*phd"  # Not a multiple of the ten colours, so that no pair repeats.


def draw_scores(results: Results, measures: list[Measure]) -> Figure:
    """A row of panels for each measure. The last condition runs along x, the others across."""
    panels: dict[str, list[Condition]] = {}
    for condition in results.conditions:
        panels.setdefault(str(condition._replace(labels=condition.labels[:-1])), []).append(
            condition
        )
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


def _draw_panel(axis: Axes, results: Results, measure: Measure, shown: list[Condition]) -> None:
    shown = [condition for condition in shown if measure in results.measured(condition)]
    if not shown:
        return
    names, labels = zip(*(c.labels[-1] if c.labels else ("", "") for c in shown), strict=True)
    ordered = not isinstance(labels[0], str)
    means = []
    for index, method in enumerate(results.methods):
        summaries = [results.summary(condition, method, measure) for condition in shown]
        means.append([measure.scale * summary.mean for summary in summaries])
        aside = (index - (len(results.methods) - 1) / 2) / len(results.methods)
        axis.errorbar(
            np.arange(len(shown)) + aside * (0.15 if ordered else 0.7),
            means[-1],
            [measure.scale * (summary.stderr or 0) for summary in summaries],
            fmt=MARKERS[index % len(MARKERS)] + "-" * ordered,
            color="black" if method.name == "pca" else f"C{index}",
            markersize=4.5,
            linewidth=1,
            label=method.name,
        )
    axis.set_xticks(range(len(shown)), [str(label).replace(" (", "\n(") for label in labels])
    axis.set_xlabel(names[0])
    positive = [mean for mean in np.ravel(means) if mean > 0]
    if positive and max(positive) > 15 * min(positive):
        axis.set_yscale("log")
        axis.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(0, 0)))
    axis.grid(axis="y", alpha=0.3)
