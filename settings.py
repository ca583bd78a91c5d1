"""Settings, read by both managers. A variable SIS_<KEY> overrides each, as in SIS_ENGINE=slurm.

This file runs while the manager is being imported, so import from `recipe` only inside functions.
"""

import os
import sys

ENGINE = os.environ.get("SIS_ENGINE") or "local"  # local, slurm or sge
LOCAL_CPUS = None  # how many cores local tasks share; None for all
LOCAL_MEM = None  # likewise for memory, in GB


if __name__ == "sisyphus.global_settings":
    # The rest makes the real Sisyphus behave as the embedded manager does by itself.

    sys.path.insert(0, os.getcwd())  # else an installed `recipe` or `config` hides the setup's own

    CLEANUP_ENVIRONMENT = False  # workers keep the virtual environment and the CUDA libraries
    DEFAULT_ENVIRONMENT_SET = {}
    JOB_AUTO_CLEANUP = False  # logs stay readable
    USE_VERBOSE_TRACEBACK = False  # it needs IPython

    WAIT_PERIOD_BETWEEN_CHECKS = 5
    if ENGINE == "local":  # the defaults leave time for a network file system
        WAIT_PERIOD_BETWEEN_CHECKS = 0.2
        WAIT_PERIOD_CACHE = 0.5
        WAIT_PERIOD_FOR_INPUTS_AVAILABLE = 1
        WAIT_PERIOD_JOB_CLEANUP = 0
        WAIT_PERIOD_JOB_FS_SYNC = 0
        WAIT_PERIOD_MTIME_OF_INPUTS = 0
        PLOGGING_INTERVAL = 1
        PLOGGING_UPDATE_FILE_PERIOD = 5

    def engine():
        from sisyphus.engine import EngineSelector
        from sisyphus.localengine import LocalEngine

        from recipe.workflow.machine import Machine

        machine = Machine.detect()
        default_rqmt = {"cpu": 1, "gpu": 0, "mem": 2, "time": 1}
        if ENGINE == "local":
            gpus = machine.gpus
            long = LocalEngine(cpus=machine.cpus, gpus=len(gpus), available_gpus=",".join(gpus))
        elif ENGINE == "slurm":
            from sisyphus import simple_linux_utility_for_resource_management_engine as slurm

            long = slurm.SimpleLinuxUtilityForResourceManagementEngine(default_rqmt=default_rqmt)
        elif ENGINE == "sge":
            from sisyphus.son_of_grid_engine import SonOfGridEngine

            long = SonOfGridEngine(default_rqmt=default_rqmt)
        else:
            sys.exit(f"error: SIS_ENGINE is {ENGINE!r}, but must be 'local', 'slurm' or 'sge'")
        return EngineSelector({"short": LocalEngine(cpus=machine.cpus), "long": long}, default_engine="long")

    def check_engine_limits(rqmt, task):
        from recipe.workflow.machine import Machine

        return Machine.detect().fit(rqmt) if ENGINE == "local" or task.mini_task else rqmt

    def worker_wrapper(job, task_name, call):
        from recipe.workflow.machine import task_environment

        task = next(task for task in job._sis_tasks() if task.name() == task_name)
        cpu = check_engine_limits(task.rqmt(), task).get("cpu", 1)
        return ["env", *(f"{name}={value}" for name, value in task_environment(cpu).items()), *call]
