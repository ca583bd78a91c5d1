"""The manager's display in a terminal: a line for each finished job, above a live table of the running ones."""

import time

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from recipe.workflow.bookkeeping.progress import completed_fraction, info
from recipe.workflow.embedded.display import Display, step, title
from recipe.workflow.embedded.folders import Run
from recipe.workflow.embedded.job import Job

_MARKS = {"finished": ("✓", "green"), "failed": ("✗", "bold red"), "note": ("!", "yellow"), "queued": ("→", "dim")}
_SECONDS_BETWEEN_STATUS_READS = 1
_BAR_WIDTH = 16


class LiveDisplay(Display):
    """Text that comes from jobs is wrapped in `Text`, which rich never reads as markup."""

    def __init__(self) -> None:
        super().__init__()
        self._live = Live(console=Console(), auto_refresh=False, transient=True)
        self._plain_characters = self._live.console.options.ascii_only
        self._spinner = Spinner("line" if self._plain_characters else "dots", style="cyan")
        self._status: dict[Job, tuple[float | None, str]] = {}
        self._status_read = 0.0

    def close(self) -> None:
        self._live.stop()

    def _line(self, event: str, text: str) -> None:
        mark, style = _MARKS[event]
        line = Text.assemble((event if self._plain_characters else mark, style), " ", text)
        self._live.console.print(line, soft_wrap=True)

    def _show(self, running: list[Run], finished: int, total: int) -> None:
        if time.monotonic() - self._status_read > _SECONDS_BETWEEN_STATUS_READS:
            self._status_read = time.monotonic()
            self._status = {run.job: (completed_fraction(run.job), info(run.job)) for run in running}
        columns = [Column(no_wrap=True) for _ in range(4)]
        table = Table.grid(*columns, Column(ratio=1), padding=(0, 1), expand=True)
        for run in running:
            fraction, status = self._status.get(run.job, (None, ""))
            name = Text.assemble((title(run.job), "bold"), " ", (step(run), "dim"))
            name.truncate(self._live.console.width // 3, overflow="crop" if self._plain_characters else "ellipsis")
            bar = ProgressBar(total=None if fraction is None else 1, completed=fraction or 0, width=_BAR_WIDTH)
            table.add_row(self._spinner, name, bar, Text(self._elapsed(run.job), "cyan"), Text(status))
        self._live.start()
        self._live.update(Group(table, Text(f"  {finished} of {total} jobs finished", "dim")), refresh=True)
