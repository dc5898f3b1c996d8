"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def progress_bar(start: int, total: int, shown: bool) -> Iterator[Callable[[int, str], None]]:
    """Yields `update(completed, text)`. The bar goes to standard error."""
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(
        *columns, console=Console(stderr=True), disable=not shown, refresh_per_second=2
    ) as bar:
        task = bar.add_task("", total=total, completed=start)
        yield lambda completed, text: bar.update(task, completed=completed, description=text)
