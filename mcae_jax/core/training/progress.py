"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def progress_bar(
    start: int, total: int, shown: bool, delay: float = 0
) -> Iterator[Callable[[int, str], None]]:
    """Yields `update(completed, text)`. The bar goes to standard error, after `delay` seconds."""
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False),
    )
    bar = Progress(*columns, console=Console(stderr=True), disable=not shown, refresh_per_second=2)
    task, timer = bar.add_task("", total=total, completed=start), Timer(delay, bar.start)
    (timer if delay else bar).start()
    try:
        yield lambda completed, text: bar.update(task, completed=completed, description=text)
    finally:
        if delay:
            timer.cancel()
            timer.join()
        if bar.live.is_started:
            bar.stop()
