"""How far a job is. Its workers write that down, so that `boulder status` needs neither the config nor the job."""

import json
import threading
import time
from contextlib import suppress
from pathlib import Path

from recipe.base.errors import DataError
from recipe.base.files import write_text
from recipe.workflow import Job

_FILE_NAME = "progress"
_SECONDS_BETWEEN_RECORDS = 5


# A job's info() and completed_fraction() read files that are still being written. An error there must not stop it.


def info(job: Job) -> str:
    try:
        return " ".join(str(job.info() or "").split())
    except Exception as error:
        return f"(no status: {error!r})"


def completed_fraction(job: Job) -> float | None:
    try:
        fraction = job.completed_fraction()
        return None if fraction is None else min(1.0, max(0.0, float(fraction)))
    except Exception:
        return None


def progress(job: Job) -> str:
    fraction = completed_fraction(job)
    return f"{'' if fraction is None else f'{fraction:.0%}'} {info(job)}".strip()


def keep_recording(job: Job, folder: Path) -> None:
    def record() -> None:
        recorded = ""
        while True:
            with suppress(DataError):
                if (text := progress(job)) != recorded and folder.is_dir():
                    write_text(folder / _FILE_NAME, json.dumps(text), shared=True)  # An array's workers share it.
                    recorded = text
            time.sleep(_SECONDS_BETWEEN_RECORDS)

    threading.Thread(target=record, daemon=True).start()


def recorded_progress(folder: Path) -> str:
    with suppress(OSError, ValueError):
        return str(json.loads((folder / _FILE_NAME).read_text()))
    return ""
