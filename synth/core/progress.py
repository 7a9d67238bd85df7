"""Progress bars and notices on standard error. They are disabled unless the command line enables them."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_MIN_LOG_INTERVAL = 10  # seconds
_enabled = False
_display: Progress | None = None


@contextmanager
def enable_progress() -> Iterator[None]:
    global _enabled
    previous, _enabled = _enabled, True
    try:
        yield
    finally:
        _enabled = previous


def is_progress_enabled() -> bool:
    return _enabled


def print_notice(text: str) -> None:
    if _enabled:
        print(text, file=sys.stderr)


@contextmanager
def show_progress(
    description: str, total: int | None, *, always: bool = False
) -> Iterator[Callable[..., None]]:
    """Show a progress bar inside the block, and yield a thread-safe `advance(steps=1)`.

    Without a terminal, progress is logged instead. With `always`, it is logged even while disabled.
    """
    global _display
    if not (_enabled and sys.stderr.isatty()):
        is_logged = _enabled or always
        yield _make_progress_logger(description, total) if total and is_logged else lambda steps=1: None
        return
    from rich import console, markup, progress

    outer = _display
    display = _display = outer or progress.Progress(console=console.Console(stderr=True), transient=True)
    task = display.add_task(markup.escape(description), total=total)
    display.start()
    try:
        yield lambda steps=1: display.advance(task, steps)
    finally:
        display.remove_task(task)
        _display = outer
        if outer is None:
            display.stop()


def _make_progress_logger(description: str, total: int) -> Callable[..., None]:
    """Return an `advance(steps=1)` that periodically prints the count and the estimated remaining time."""
    start_time = log_time = baseline_time = time.monotonic()
    count = baseline_count = 0

    def advance_count(steps: int = 1) -> None:
        nonlocal count, log_time, baseline_count, baseline_time
        count, now = count + steps, time.monotonic()
        if not baseline_count:  # the first step includes imports and compilation, so the rate excludes it
            baseline_count, baseline_time = count, now
        is_due = now - log_time > max(_MIN_LOG_INTERVAL, (now - start_time) / 10)
        if is_due and baseline_count < count < total and now - baseline_time > 2:
            log_time, remaining = now, (now - baseline_time) * (total - count) / (count - baseline_count)
            estimate = f"{remaining:.0f} s" if remaining < 90 else f"{remaining / 60:.0f} min"
            line = f"{description}: {count:,.0f} of {total:,}, about {estimate} left"
            print(line, file=sys.stderr, flush=True)

    return advance_count


def track_progress[T](
    items: Iterable[T], description: str, total: int | None, *, always: bool = False
) -> Iterator[T]:
    with show_progress(description, total, always=always) as advance:
        for item in items:
            yield item
            advance()
