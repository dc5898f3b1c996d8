"""Chooses coefficients on validation rows and sums the cells up."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mcae_jax.core.experiments.cells import Cell, Outcome
from mcae_jax.core.experiments.methods import Method
from mcae_jax.core.experiments.plan import Condition


class Measure(NamedTuple):
    name: str
    title: str
    chosen_by: str  # The validation score whose lowest mean picks the coefficient.
    scale: float = 1.0  # For tables and figures; results.csv is unscaled.
    higher_is_better: bool = False


class Summary(NamedTuple):
    coefficient: float | None
    mean: float
    stderr: float | None


@dataclass
class Results:
    conditions: Sequence[Condition]
    methods: Sequence[Method]
    measures: Sequence[Measure]
    seeds: int
    search_seeds: int
    outcomes: dict[Cell, Outcome] = field(default_factory=dict)

    def search_cells(self) -> Iterator[Cell]:
        for condition in self.conditions:
            for method in self.methods:
                for coefficient in method.coefficients:
                    yield from _cells(condition, method, coefficient, self.search_seeds)

    def final_cells(self) -> Iterator[Cell]:
        """Every seed, at the coefficients that the search has chosen."""
        for condition in self.conditions:
            for method in self.methods:
                for measure in self.measured(condition):
                    chosen = self.chosen(condition, method, measure)
                    yield from _cells(condition, method, chosen, self.seeds)

    def measured(self, condition: Condition) -> list[Measure]:
        return [m for m in self.measures if any(self.has(condition, k, m) for k in self.methods)]

    def has(self, condition: Condition, method: Method, measure: Measure) -> bool:
        outcomes = self.searched(condition, method, self.chosen(condition, method, measure))
        return all(f"test_{measure.name}" in outcome for outcome in outcomes)

    def searched(self, condition: Condition, method: Method, at: float | None) -> list[Outcome]:
        return [self.outcomes[cell] for cell in _cells(condition, method, at, self.search_seeds)]

    def chosen(self, condition: Condition, method: Method, measure: Measure) -> float | None:
        def score(coefficient: float | None) -> float:
            outcomes = self.searched(condition, method, coefficient)
            mean = np.mean([o.get(f"validation_{measure.chosen_by}", np.nan) for o in outcomes])
            return float(mean) if np.isfinite(mean) else np.inf

        return min(method.coefficients, key=score)

    def final(self, condition: Condition, method: Method, measure: Measure) -> list[Outcome]:
        chosen = self.chosen(condition, method, measure)
        return [self.outcomes[cell] for cell in _cells(condition, method, chosen, self.seeds)]

    def summary(self, condition: Condition, method: Method, measure: Measure) -> Summary:
        values = (
            o.get(f"test_{measure.name}", np.nan) for o in self.final(condition, method, measure)
        )
        return summarise(self.chosen(condition, method, measure), values)


def summarise(coefficient: float | None, scores: Iterable[float]) -> Summary:
    values = np.array(list(scores), float)
    with np.errstate(invalid="ignore"):  # A diverged run is reported as it is.
        stderr = float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else None
    return Summary(coefficient, float(values.mean()), stderr)


def _cells(condition: Condition, method: Method, at: float | None, seeds: int) -> list[Cell]:
    return [Cell(setup, method, at, seed) for setup in condition.setups for seed in range(seeds)]
