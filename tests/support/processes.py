"""`boulder run` in processes that can be killed. They are forks of one that has imported TensorFlow, to save time."""

import ctypes
import multiprocessing
import os
import pkgutil
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from recipe.base.errors import BoulderError

PATIENCE = 300

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["recipe.returnn.run.main", "recipe.returnn.run.train.loop"])

_RAISE_LOOPBACK = """
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print("up", flush=True)
sys.stdin.read()
"""


class Run:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def wait(self):
        self.process.join(PATIENCE)
        return self.process.exitcode

    def wait_for(self, text):
        deadline = time.monotonic() + PATIENCE
        while True:
            alive = self.process.is_alive()
            if text in self.log:
                return
            assert alive and time.monotonic() < deadline, self.log
            time.sleep(0.005)


class Processes(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._count, self._network = folder, 0, None

    def start(self, config, *hooks, environment=None, network=None):
        """A hook is a function and its arguments, to call in the new process first."""
        self._count += 1
        log = self._folder / f"process.{self._count}.log"
        process = _CONTEXT.Process(target=_main, args=(config, log, hooks, environment or {}, network))
        process.start()
        self.callback(process.join)
        self.callback(process.kill)
        return Run(process, log)

    def start_workers(self, config, *hooks):
        """As `srun` would, one for each list of hooks."""
        self._network = self._network or self._private_network()
        step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": str(self._count), "SLURM_STEP_NUM_TASKS": str(len(hooks))}
        return [
            self.start(
                config,
                *own,
                environment=step | {"SLURM_PROCID": str(rank), "BOULDER_HOST": "127.0.0.1"},
                network=self._network,
            )
            for rank, own in enumerate(hooks)
        ]

    def _private_network(self):
        """TensorFlow's server listens on all interfaces, so it gets a namespace in which loopback is the only one."""
        if not shutil.which("unshare"):
            pytest.skip("keeping TensorFlow's server on loopback needs Linux's unshare")
        command = ["unshare", "--net", "--map-root-user", sys.executable, "-c", _RAISE_LOOPBACK]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = self.enter_context(subprocess.Popen(command, text=True, **pipes))
        if holder.stdout.readline() != "up\n":
            pytest.skip(f"keeping TensorFlow's server on loopback needs a network namespace: {holder.stderr.read()}")
        return holder.pid


def _main(config, log, hooks, environment, network):
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for standard in (1, 2):
        os.dup2(descriptor, standard)
    for kind in ("user", "net") if network else ():
        with open(f"/proc/{network}/ns/{kind}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    for name in [name for name in os.environ if name.startswith(("SLURM_", "TF_NUM_"))]:
        del os.environ[name]
    os.environ.update({"OMP_NUM_THREADS": "1", **environment})
    for function, *arguments in hooks:
        function(*arguments)
    from recipe.commands import main

    sys.exit(main(["run", str(config)]))


def _before(target, action):
    """Calls `action` with the arguments of each call of `target`, which is "module:attribute"."""
    owner, _, name = target.replace(":", ".").rpartition(".")
    owner = pkgutil.resolve_name(f"recipe.returnn.{owner}")
    original = getattr(owner, name)

    def wrapper(*arguments, **keywords):
        action(*arguments)
        return original(*arguments, **keywords)

    setattr(owner, name, wrapper)


def signal_at(target, call, number):
    """A hook: the process sends itself a signal as it enters `target` for the `call`-th time."""
    calls = iter(range(1, sys.maxsize))
    _before(target, lambda *_: next(calls) == call and os.kill(os.getpid(), number))


def touch_at(target, call, path):
    """A hook: makes a file as the process enters `target` for the `call`-th time."""
    calls = iter(range(1, sys.maxsize))
    _before(target, lambda *_: next(calls) == call and path.touch())


def exit_at(target, call, path):
    """A hook: in place of its `call`-th call of `target`, the process waits for a file and ends with status 0."""
    calls = iter(range(1, sys.maxsize))

    def leave(*_):
        if next(calls) == call:
            while not path.exists():
                time.sleep(0.005)
            os._exit(0)

    _before(target, leave)


def set_variable(name, value):
    """A hook: sets an environment variable."""
    os.environ[name] = value


def error_at(target, call):
    """A hook: the `call`-th call of `target` finds a mistake."""
    calls = iter(range(1, sys.maxsize))

    def fail(*_):
        if next(calls) == call:
            raise BoulderError("a mistake")

    _before(target, fail)


def record_reads(path):
    """A hook: appends the tags of each training batch that the process reads to a file, in no fixed order."""

    def record(loader, indices):
        if loader.name == "train":
            with Path(path).open("a") as file:
                print(*(loader.dataset.tags[index] for index in indices), file=file)

    _before("run.loader:Loader.collate", record)
