"""A real Slurm on loopback, which lives in a temporary folder. Tests take it through the fixture `slurm`."""

import os
import random
import shutil
import socket
import stat
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.setup_folder import NO_WAITING, wait_until

PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
NODES = ("n1", "n2")  # both are this machine

# The nodes claim more than the machine has. Without cgroups, Slurm enforces memory limits by polling.
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge
MessageTimeout=5
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
JobAcctGatherParams=OverMemoryKill
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=65536 Gres=gpu:toy:1
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=main Nodes=ALL Default=YES
PartitionName=brief Nodes=ALL MaxTime=60
"""


@pytest.fixture
def slurm():
    if reason := _why_not():
        pytest.skip(f"no Slurm can be started here: {reason}")
    with ExitStack() as stack:
        # Not below tmp_path, which is too long for the name of a socket.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp"))
        cluster = LocalSlurm(Path(folder))
        stack.callback(cluster.close)
        cluster.start()
        yield cluster


class LocalSlurm:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf"), "SIS_ENGINE": "slurm", **NO_WAITING}
        self._daemons = {}

    def start(self):
        host = socket.gethostname().partition(".")[0]
        (self.folder / "slurm.conf").write_text(CONFIG.format(folder=self.folder, host=host, ports=_free_ports(3)))
        (self.folder / "gres.conf").write_text("Name=gpu Type=toy File=/dev/null\n")
        (self.folder / "key").write_bytes(os.urandom(64))
        (self.folder / "key").chmod(stat.S_IRUSR)
        files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        options = [f"--{option}={self.folder / name}" for option, name in files.items()]
        self._spawn("munge", "munged", "--foreground", "--force", *options)  # --force admits a private folder
        wait_until((self.folder / "munge").exists)
        self.start_controller()
        for node in NODES:
            (self.folder / node).mkdir()
            self._spawn(node, "slurmd", "-D", "-N", node)
        wait_until(lambda: self._alive() and self.run("sinfo", "-hN", "-pmain", "-o%t").split() == ["idle", "idle"])

    def start_controller(self):
        (self.folder / "state").mkdir(exist_ok=True)
        self._spawn("controller", "slurmctld", "-D")
        wait_until(lambda: self._alive() and "UP" in self.run("scontrol", "ping", check=False))

    def stop_controller(self):
        self._stop("controller")

    def run(self, *command, check=True):
        return subprocess.run(command, env=self._variables(), check=check, text=True, stdout=subprocess.PIPE).stdout

    def jobs(self, fields="%i", *options):
        """A line for each task in the queue."""
        return self.run("squeue", "--noheader", "--array", f"--format={fields}", *options).splitlines()

    def close(self):
        try:
            if "controller" in self._daemons and self._daemons["controller"].poll() is None:
                self.run("scancel", "--me")
                wait_until(lambda: not self.jobs())
        finally:
            for name in reversed(list(self._daemons)):
                self._stop(name)

    def _variables(self):
        return {"PATH": PATH, **self.environment}

    def _spawn(self, name, *command):
        with (self.folder / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(
                command, env=self._variables(), cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _stop(self, name):
        daemon = self._daemons.pop(name)
        daemon.terminate()
        try:
            daemon.wait(30)
        finally:
            daemon.kill()

    def _alive(self):
        for name, daemon in self._daemons.items():
            assert daemon.poll() is None, (self.folder / f"{name}.log").read_text()
        return True


def _why_not():
    if missing := [name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name, path=PATH)]:
        return f"{missing[0]} is missing; install Debian's slurm-wlm and munge"
    if os.geteuid() != 0:
        return "slurmd needs root"
    # The daemons listen on the address of the host's name.
    with suppress(OSError):
        if all(address.startswith("127.") for address in socket.gethostbyname_ex(socket.gethostname())[2]):
            return None
    return "the host's name must resolve to loopback alone"


def _free_ports(count):
    """Below those that the system hands out, so that the controller's stays free while it is down."""
    ports = set()
    while len(ports) < count:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(20_000, 30_000)))
            ports.add(probe.getsockname()[1])
    return list(ports)
