"""A progress bar on standard error."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(*, transient: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function that shows a text, the steps that are done and the number of all."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = progress.BarColumn(), progress.TimeElapsedColumn(), "{task.description}"
    is_off = transient and not console.is_terminal  # It would leave an empty line.
    with progress.Progress(*columns, console=console, transient=transient, disable=is_off) as bar:
        row = bar.add_task("", total=None)
        yield lambda text, done, all_: bar.update(row, description=text, completed=done, total=all_)
        bar.update(row, total=bar.tasks[0].completed)
