"""Runs the cells that a folder lacks, each named by a hash of its settings, and sums them up."""

import hashlib
import json
import sys
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from itertools import chain, product
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from mcae_jax.commands.data.splits import Splits, load_splits
from mcae_jax.commands.experiments.plan import Condition, Method, Plan, Setup, expand, resolve
from mcae_jax.display import progress_bar
from mcae_jax.errors import InputError
from mcae_jax.parallel import usual_workers, worker_pool
from mcae_jax.settings import Section
from mcae_jax.storage.atomic import replacing, write_text
from mcae_jax.storage.leaves import fingerprint
from mcae_jax.storage.run_folder import running_in

# Scores are called "validation_NAME" and "test_NAME". Other arrays are kept for the figures.
Outcome = dict[str, Any]


class Cell(NamedTuple):
    setup: Any
    method: Method
    coefficient: float | None
    seed: int


def source_checksum(*packages: str) -> str:
    files = (sorted(Path(import_module(name).__path__[0]).rglob("*.py")) for name in packages)
    return hashlib.sha256(b"".join(map(Path.read_bytes, chain(*files)))).hexdigest()[:8]


def read_cell(path: Path) -> Outcome | None:
    """None for a cell that has to be run, or run again."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)
    except (FileNotFoundError, zipfile.BadZipFile):
        return None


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
        for condition, method in product(self.conditions, self.methods):
            for coefficient in method.coefficients:
                yield from _cells(condition, method, coefficient, self.search_seeds)

    def final_cells(self) -> Iterator[Cell]:
        """Every seed, at the coefficients that the search has chosen."""
        for condition, method in product(self.conditions, self.methods):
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
        outcomes = self.final(condition, method, measure)
        values = (outcome.get(f"test_{measure.name}", np.nan) for outcome in outcomes)
        return summarise(self.chosen(condition, method, measure), values)


def summarise(coefficient: float | None, scores: Iterable[float]) -> Summary:
    values = np.array(list(scores), float)
    with np.errstate(invalid="ignore"):  # A diverged run is reported as it is.
        stderr = float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else None
    return Summary(coefficient, float(values.mean()), stderr)


def _cells(condition: Condition, method: Method, at: float | None, seeds: int) -> list[Cell]:
    return [Cell(setup, method, at, seed) for setup in condition.setups for seed in range(seeds)]


class Study(NamedTuple):
    """What a package hands the runner."""

    kind: str
    setup: type[Setup]
    methods: ModuleType
    measures: Sequence[Measure]
    check: Callable[[Any, Splits, Sequence[Method]], None]
    # It gets cells of one setup and method, at most `together(setup)` of them.
    run: Callable[[Sequence[Cell], Sequence[Splits]], list[Outcome]]
    together: Callable[[Any], int] = lambda setup: 1
    packages: Sequence[str] = ("mcae_jax",)  # A change to their source reruns every cell.


def run_experiment(plan: Plan, study: Study, folder: Path) -> Results:
    """Searches the coefficients on the first seeds, then runs the rest at the chosen ones."""
    results = Results(
        expand(plan, study.setup),
        [resolve(name, candidate, study.methods) for name, candidate in plan.compared().items()],
        study.measures,
        plan.seeds,
        min(plan.search_seeds or plan.seeds, plan.seeds),
    )
    runner = _Runner(plan, study, folder, results)
    with running_in(folder, study.kind, Section(), title=plan.title):
        runner.finish(results.search_cells(), "Searching coefficients")
        runner.finish(results.final_cells(), "Running the other seeds")
        write_text(folder / "config.json", plan.model_dump_json(indent=2) + "\n")
    return results


class _Runner:
    def __init__(self, plan: Plan, study: Study, folder: Path, results: Results) -> None:
        """Reads all the data once, so that a mistake shows before anything is trained."""
        self.study, self.folder, self.outcomes = study, folder, results.outcomes
        self.load = lru_cache(2 * plan.seeds)(load_splits)
        self.workers = plan.workers or usual_workers()
        self.library, self.checksums = source_checksum(*study.packages), {}
        for setup in (setup for condition in results.conditions for setup in condition.setups):
            for seed in range(plan.seeds):
                splits = self.load(setup.data, seed)
                if not len(splits.validation.clean):
                    raise InputError("an experiment needs data.validation_rows above 0")
                if seed == 0:
                    study.check(setup, splits, results.methods)
                arrays = (x for rows in splits for x in (rows.clean, rows.noisy, rows.labels))
                self.checksums[setup, seed] = fingerprint(*(x for x in arrays if x is not None))

    def finish(self, cells: Iterable[Cell], stage: str) -> None:
        wanted = [cell for cell in dict.fromkeys(cells) if cell not in self.outcomes]
        self.outcomes |= {cell: kept for cell in wanted if (kept := read_cell(self._path(cell)))}
        missing = [cell for cell in wanted if cell not in self.outcomes]
        if not missing:
            return
        done = len(wanted) - len(missing)
        print(f"{stage}: {len(missing):,} models to train, {done:,} kept", file=sys.stderr)
        with worker_pool(self.workers) as pool, progress_bar(done, len(wanted), True) as show:
            for job in as_completed([pool.submit(self._run, g) for g in self._groups(missing)]):
                self.outcomes |= (outcomes := job.result())
                done += len(outcomes)
                show(done, next(iter(outcomes)).method.name)

    def _run(self, group: list[Cell]) -> dict[Cell, Outcome]:
        data = [self.load(cell.setup.data, cell.seed) for cell in group]
        outcomes = dict(zip(group, self.study.run(group, data), strict=True))
        for cell, outcome in outcomes.items():
            (path := self._path(cell)).parent.mkdir(exist_ok=True)
            with replacing(path) as draft:
                np.savez(draft, **outcome)
        return outcomes

    def _path(self, cell: Cell) -> Path:
        # The checksum stands for the data settings, so moving a file loses nothing.
        settings = cell.setup.model_dump(mode="json", exclude={"data"}, exclude_defaults=True)
        checksum = self.checksums[cell.setup, cell.seed]
        identity = settings, cell.method.version, cell.coefficient, cell.seed, checksum
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return self.folder / "cells" / f"{digest[:20]}-{self.library}.npz"

    def _groups(self, cells: list[Cell]) -> Iterable[list[Cell]]:
        """Methods take turns, so that two workers seldom wait for the same compilation."""
        alike: dict[Any, dict[Any, list[Cell]]] = defaultdict(lambda: defaultdict(list))
        for cell in cells:
            alike[cell.setup][cell.method].append(cell)
        for setup, by_method in alike.items():
            size = self.study.together(setup)
            for start in range(0, max(map(len, by_method.values())), size):
                yield from filter(None, (own[start : start + size] for own in by_method.values()))
