"""Settings, read by both managers. A variable SIS_<KEY> overrides each, as in SIS_ENGINE=slurm.

This file runs while the manager is being imported, so import from `recipe` only inside functions.
"""

import os
import sys

ENGINE = os.environ.get("SIS_ENGINE") or "local"  # local, slurm or sge
DEVICE = None  # "cpu" or "gpu" for trainings and searches; None for a GPU on a cluster, and the CPU elsewhere
LOCAL_CPUS = None  # how many cores local tasks share; None for all
LOCAL_MEM = None  # likewise for memory, in GB

# None leaves the choice to the cluster. See docs/cluster.md.
SLURM_PARTITION = None
SLURM_GPU_PARTITION = None  # for tasks that ask for a GPU, if it is another one
SLURM_ACCOUNT = None
SLURM_GPU_TYPE = None  # as in --gres=gpu:TYPE:1
SLURM_ARGS = []  # further arguments of sbatch, such as "--qos=long"
SLURM_GPU_ARGS = []  # likewise, but only for tasks that ask for a GPU
SLURM_OMIT = []  # options that Boulder must not give, such as "--mem"
SLURM_MAX_TIME = None  # no task asks for more hours than this
SLURM_MAX_MEM = None  # nor for more GB
SGE_ARGS = []  # further arguments of qsub


if __name__ == "sisyphus.global_settings":
    # The rest makes the real Sisyphus behave as the embedded manager does by itself.

    sys.path.insert(0, os.getcwd())  # else an installed `recipe` or `config` hides the setup's own

    CLEANUP_ENVIRONMENT = False  # workers keep the virtual environment and the CUDA libraries
    DEFAULT_ENVIRONMENT_SET = {}
    JOB_AUTO_CLEANUP = False  # logs stay readable
    USE_VERBOSE_TRACEBACK = False  # it needs IPython
    PLOGGING_QUIET = True  # a log opens with its header; the usage file has the memory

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
        from recipe.workflow import sisyphus_engines

        return sisyphus_engines.engine()

    def check_engine_limits(rqmt, task):
        from recipe.workflow import sisyphus_engines

        return sisyphus_engines.check_engine_limits(rqmt, task)

    def worker_wrapper(job, task_name, call):
        from recipe.workflow import sisyphus_engines

        return sisyphus_engines.worker_wrapper(job, task_name, call)
