"""`gs`: these defaults, then the setup's settings.py, run in this namespace, then `SIS_<KEY>` variables."""

import ast
import os
import sys
from typing import Any

BASE_DIR = os.getcwd()
WORK_DIR = "work"
ALIAS_DIR = "alias"
OUTPUT_DIR = "output"
ALIAS_AND_OUTPUT_SUBDIR = ""
JOB_OUTPUT = "output"
JOB_WORK_DIR = "work"
JOB_DEFAULT_KEEP_VALUE = 50
RECIPE_PREFIX = "recipe"
IMPORT_PATHS = ["config", "recipe", "recipe/"]
TMP_PREFIX = os.path.join(os.environ.get("TMPDIR", "/tmp"), "sis_")
SIS_COMMAND = [sys.executable, "-m", "recipe.workflow.embedded"]

ENGINE = "local"
DEVICE: str | None = None
LOCAL_CPUS: int | None = None
LOCAL_MEM: float | None = None
MAX_SUBMIT_RETRIES = 3
PRINT_ERROR_LINES = 25
PLOGGING_UPDATE_FILE_PERIOD = 60
WAIT_PERIOD_BETWEEN_CHECKS = 5  # these three apply on a cluster
WAIT_PERIOD_JOB_FS_SYNC = 70  # NFS may hide a new file for 60 s
WAIT_PERIOD_FOR_INPUTS_AVAILABLE = 60


def worker_wrapper(job: Any, task_name: str, call: list[str]) -> list[str]:
    return call


def check_engine_limits(rqmt: dict[str, Any], task: Any) -> dict[str, Any]:
    return rqmt


def file_caching(path: str) -> str:
    return path


def on_job_failure(job: Any) -> None:
    """Called in the manager when a job has failed."""


def on_job_finished(job: Any) -> None:
    """Called in the manager when a job has finished."""


def __getattr__(name: str) -> Any:
    raise AttributeError(f"there is no setting {name}: define it in settings.py, or set SIS_{name}")


def _load(settings: dict[str, Any]) -> None:
    for file in os.environ.get("SIS_GLOBAL_SETTINGS_FILE", "settings.py").split(":"):
        if os.path.isfile(file):
            with open(file, "rb") as stream:
                exec(compile(stream.read(), os.path.abspath(file), "exec"), settings)
    for variable, text in os.environ.items():
        if variable.startswith("SIS_"):
            try:
                value = ast.literal_eval(text)
            except (ValueError, SyntaxError):
                value = text.split(":") if variable == "SIS_IMPORT_PATHS" else text
            settings[variable.removeprefix("SIS_")] = value


_load(globals())
