"""Showing how far a job is: a bar on a terminal, and now and then a log line elsewhere."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from forwarder.engine.tasks import Progress
from forwarder.log import log

_BAR_SECONDS, _LOG_SECONDS = 0.1, 10.0


@contextmanager
def shown(progress: Progress, name: str, bar: bool) -> Iterator[None]:
    done = threading.Event()
    with ExitStack() as stack:
        show = _bar(stack, name) if bar else _log

        def watch() -> None:
            while not done.wait(_BAR_SECONDS if bar else _LOG_SECONDS):
                show(sum(list(progress.rows.values())), sum(list(progress.amounts.values())), progress.total)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


def _log(rows: int, amount: int, total: int | None) -> None:
    log.info("progress", rows=rows, **({"percent": min(100, 100 * amount // total)} if total else {}))


def _bar(stack: ExitStack, name: str) -> Callable[[int, int, int | None], None]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[rows]:,} rows"),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(file=sys.stderr),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
    )
    task = stack.enter_context(bar).add_task(name, total=None, rows=0)
    return lambda rows, amount, total: bar.update(
        task, completed=amount, total=total, rows=rows, refresh=True
    )
