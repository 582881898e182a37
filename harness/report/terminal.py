"""Terminal output of sections and progress. Strings are printed literally, never as Rich markup."""

import re
from collections.abc import Iterable
from typing import override

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.report.sections import Section
from harness.runs.progress import Progress


def sanitize_text(text: str, style: str = "") -> Text:
    """Return `text` with control characters replaced, so that user data cannot emit escape sequences."""
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\ufffd", text), style)


def print_sections(sections: Iterable[Section]) -> None:
    """Print `sections` to standard output."""
    console = Console()
    for section in sections:
        console.print(sanitize_text(section.title, "bold"))
        if section.rows:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
            for name, is_numeric in zip(section.columns, section.is_numeric_column, strict=True):
                table.add_column(
                    sanitize_text(name), justify="right" if is_numeric else "left", overflow="fold"
                )
            table.columns[0].no_wrap = max(len(row[0]) for row in section.rows) <= 20
            for row in section.rows:
                table.add_row(*map(sanitize_text, row))
            console.print(table)
        for note in section.notes:
            # Redirected output is not wrapped, so that paths and commands stay on one line.
            console.print(sanitize_text(note), soft_wrap=not console.is_terminal)
        console.print()


class TerminalProgress(Progress):
    """A progress bar per stage on stderr, or a line per stage if stderr is not a terminal."""

    def __init__(self) -> None:
        self.console = Console(stderr=True)
        self._display: progress.Progress | None = None

    @override
    def begin(self, stage: str, total: float, already_done: float) -> None:
        if already_done:
            stage += " (stored)" if already_done >= total else " (resumed)"
        if not self.console.is_terminal:
            self.report_message(stage)
            return
        self._display = progress.Progress(
            progress.TextColumn("{task.description:<36}", markup=False),
            progress.BarColumn(16),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("left"),
            progress.TimeRemainingColumn(),
            console=self.console,
            refresh_per_second=2,
            speed_estimate_period=300,
        )
        self._task_id = self._display.add_task(stage, total=total, completed=int(already_done))
        self._display.start()

    @override
    def advance(self, amount: float) -> None:
        if self._display:
            self._display.advance(self._task_id, amount)

    @override
    def end(self) -> None:
        if self._display:
            self._display.stop()
            self._display = None

    @override
    def report_message(self, message: str) -> None:
        self.console.print(sanitize_text(message), soft_wrap=True)
