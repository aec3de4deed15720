"""Showing on a terminal that long work goes on."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from clframe._display.text_cells import printable

_QUIET_SECONDS = 1


@contextmanager
def progress(description: str) -> Iterator[None]:
    """Show a spinner with the time so far while the block runs, once it has taken a second."""
    if not sys.stderr.isatty():
        yield
        return
    is_done = Event()
    spinner = Thread(target=_spin, args=(printable(description), is_done), daemon=True)
    spinner.start()
    try:
        yield
    finally:
        is_done.set()
        spinner.join()


def _spin(description: str, is_done: Event) -> None:
    """Draw the spinner on standard error until the work is done, and then erase it."""
    if is_done.wait(_QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        # Ctrl-C ends the process at once, and would leave a hidden cursor hidden.
        console.show_cursor(True)
        display.add_task(description, total=None)
        is_done.wait()
