"""The progress bar of a model's conversion."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress


@contextmanager
def converting(what: str, steps: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each number of steps done. Only a terminal shows the bar."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        yield partial(progress.advance, progress.add_task(f"Converting {what}", total=steps))
