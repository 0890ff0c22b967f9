"""Progress on standard error: bars on a terminal, and a line for each stage in a log."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn

from dmelm.engine.running import StageProgress, watching


@contextmanager
def showing_progress(console: Console) -> Iterator[None]:
    """Show the progress of every stage that runs within the block."""
    columns = (TextColumn("{task.description:<15}"), BarColumn(), MofNCompleteColumn())
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    running: dict[str, TaskID] = {}
    latest = ""

    def show(progress: StageProgress) -> None:
        nonlocal latest
        if progress.stage not in running:
            running[progress.stage] = bars.add_task(progress.stage, total=progress.total)
        bars.update(running[progress.stage], completed=progress.done)
        if progress.finished:
            bars.remove_task(running.pop(progress.stage))
            # A stage of several quick parts gets one line.
            if progress.stage != latest or progress.seconds >= 1:
                console.print(f"{progress.stage:<15}{progress.seconds:6.1f} s{_reuse(progress)}")
            latest = progress.stage

    with bars, watching(show):
        yield


def _reuse(progress: StageProgress) -> str:
    if progress.reused == progress.total:
        return "  reused"
    return f"  {progress.reused} of {progress.total} reused" if progress.reused else ""
