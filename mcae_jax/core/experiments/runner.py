"""Runs the cells that an experiment's folder lacks."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import as_completed
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from mcae_jax.core.config.schema import Section
from mcae_jax.core.data.splits import Splits, load_splits
from mcae_jax.core.errors import InputError
from mcae_jax.core.experiments.cells import (
    Cell,
    Outcome,
    cell_path,
    read_cell,
    source_checksum,
    write_cell,
)
from mcae_jax.core.experiments.methods import Method, resolve
from mcae_jax.core.experiments.plan import Plan, Setup, expand
from mcae_jax.core.experiments.results import Measure, Results
from mcae_jax.core.parallel.workers import usual_workers, worker_pool
from mcae_jax.core.storage.atomic import write_text
from mcae_jax.core.storage.fingerprint import fingerprint
from mcae_jax.core.storage.run_folder import running_in
from mcae_jax.core.training.progress import progress_bar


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
            write_cell(self._path(cell), outcome)
        return outcomes

    def _path(self, cell: Cell) -> Path:
        return cell_path(self.folder, cell, self.checksums[cell.setup, cell.seed], self.library)

    def _groups(self, cells: list[Cell]) -> Iterable[list[Cell]]:
        """Methods take turns, so that two workers seldom wait for the same compilation."""
        alike: dict[Any, dict[Any, list[Cell]]] = defaultdict(lambda: defaultdict(list))
        for cell in cells:
            alike[cell.setup][cell.method].append(cell)
        for setup, by_method in alike.items():
            size = self.study.together(setup)
            for start in range(0, max(map(len, by_method.values())), size):
                yield from filter(None, (own[start : start + size] for own in by_method.values()))
