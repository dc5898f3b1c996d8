"""Progress bars, and tables that read well both in a terminal and as Markdown."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Timer

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def progress_bar(
    start: int, total: int, visible: bool, delay: float = 0
) -> Iterator[Callable[[int, str], None]]:
    """Yields `update(completed, text)`. The bar goes to standard error, after `delay` seconds."""
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False),
    )
    console = Console(stderr=True)
    bar = Progress(*columns, console=console, disable=not visible, refresh_per_second=2)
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


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[str(cell).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def as_text(cell: object) -> object:
    """Keeps a spreadsheet from running a name as a formula. Numbers stay numbers."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def listed(names: list[str], most: int | None = 20) -> str:
    """How many columns there are, and up to `most` of their names."""
    some = names if most is None or len(names) <= most else [*names[: most - 1], "…", names[-1]]
    return f"{len(names):,} column(s)" + (f" ({', '.join(some)})" if names else "")
