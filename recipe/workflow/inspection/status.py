"""The table of `boulder status`."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from recipe.workflow import gs
from recipe.workflow.bookkeeping.progress import recorded_progress
from recipe.workflow.inspection.folders import job_folders, links_below, work_folder
from recipe.workflow.inspection.states import ORDER, State, States


def status_lines(part: str = "") -> list[str]:
    """A line for each job that has `part` in an alias or its folder, and a count of the states."""
    work = work_folder()
    aliases: dict[Path, list[str]] = {}
    for link in links_below(Path(gs.ALIAS_DIR)):
        aliases.setdefault(link.resolve(), []).append(os.path.relpath(link, gs.ALIAS_DIR))
    states = States()
    jobs = {folder: states.of(folder) for folder in job_folders()}
    # A job gets its folder when its inputs are ready. Until then only its alias shows it.
    for target in aliases:
        if target.is_relative_to(work.resolve()) and not (target / "info").exists():
            jobs[work / target.relative_to(work.resolve())] = State("waiting")

    rows = []
    for folder, state in jobs.items():
        names = aliases.get(folder.resolve(), [])
        if any(part in text for text in (str(folder), *names)):
            progress = "" if state.name == "finished" else recorded_progress(folder)
            name = min(names, default=folder.name.partition(".")[0])
            rows.append((state.name, name, str(folder), ": ".join(filter(None, [state.detail, progress]))))
    rows.sort(key=lambda row: (ORDER.index(row[0]), row))
    counts = Counter(row[0] for row in rows)
    return [*table(rows), ", ".join(f"{count} {state}" for state, count in counts.items()) or "No jobs."]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
