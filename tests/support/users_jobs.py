"""Small jobs that the tests copy into a setup as a user's own recipe."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from sisyphus import Job, Task, gs

from recipe.base.errors import BoulderError


def note(text):
    with Path(gs.BASE_DIR, "calls").open("a") as calls:
        calls.write(f"{text}\n")


def wait_for(name):
    deadline = time.monotonic() + 100
    while not Path(gs.BASE_DIR, name).exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def exists(path):
    return os.path.exists(path.get_path())


class Write(Job):
    """Writes its text after that of its sources."""

    def __init__(self, text, *sources, mini=False):
        self.text, self.sources, self.mini = text, sources, mini
        self.out = self.output_path("text")
        self.length = self.output_var("length")

    def tasks(self):
        yield Task("run", mini_task=self.mini)

    def run(self):
        note(self.text)
        text = "".join(Path(source).read_text() for source in self.sources) + str(self.text)
        Path(self.out).write_text(text)
        self.length.set(len(text))


class Train(Job):
    """Writes a checkpoint, then goes on until the setup has a file named `until`."""

    def __init__(self, name="train", *, until="gate", resume="run", source=None, **rqmt):
        self.name, self.until, self.resume, self.rqmt = name, until, resume, rqmt
        self.checkpoint = self.output_path("checkpoint")
        self.out = self.output_path("attempts")

    def tasks(self):
        yield Task("run", resume=self.resume, rqmt=self.rqmt)

    def path_available(self, path):
        return exists(path) if path == self.checkpoint else super().path_available(path)

    def info(self):
        return "epoch [bold]1[/bold] of 2"

    def completed_fraction(self):
        return 0.5

    def run(self):
        with open(self.out, "a") as attempts:
            attempts.write("x")
        Path(self.checkpoint).touch()
        Path("pid").write_text(str(os.getpid()))
        note(self.name)
        wait_for(self.until)
        print(f"the {self.until} is open")
        note(f"{self.name} done")


class Break(Job):
    """Goes wrong in the given way until the setup has a file named `mended`."""

    def __init__(self, how, **task_options):
        self.how, self.task_options = how, task_options
        self.out = self.output_path("parts", directory=True)

    def tasks(self):
        yield Task("prepare")
        yield Task("run", **self.task_options)

    def prepare(self):
        note("prepare")

    def run(self):
        note(self.how)
        if Path(gs.BASE_DIR, "mended").exists():
            return
        print("last words")
        if self.how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise BoulderError("line 3 is bad") if self.how == "user" else ZeroDivisionError("a bug")


class Array(Job):
    def __init__(self):
        self.out = self.output_path("parts", directory=True)

    def tasks(self):
        yield Task("run", args=[1, 2, (3, "x"), [4], 5], parallel=2)
        yield Task("merge", mini_task=True)

    def run(self, *arguments):
        print("arguments", arguments)
        Path(self.out, str(arguments[0])).touch()

    def merge(self):
        note(sorted(os.listdir(self.out)))


class Grow(Job):
    """Asks for one more job, which depends on a value."""

    def __init__(self, count):
        self.count = count
        self.out = self.output_path("text")

    def update(self):
        self.more = self.add_input(Write("y" * self.count.get()).out)

    def run(self):
        self.sh("cp {source} ../output/text", source=shlex.quote(str(self.more)))


class Environment(Job):
    """Reports what a child interpreter sees."""

    def __init__(self, **rqmt):
        self.rqmt = rqmt
        self.set_env("MINE", "a $b")
        self.out = self.output_var("seen")

    def tasks(self):
        yield Task("run", rqmt=self.rqmt)

    def run(self):
        subprocess.check_call([sys.executable, "-c", "import recipe.mine, recipe.workflow, numpy"])
        names = ["OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "CUDA_VISIBLE_DEVICES", "MINE", "SIS_MANAGER"]
        self.out.set([os.environ[name] for name in names])


class Allocation(Job):
    """Each of its workers reports its variables and what Slurm has granted."""

    def __init__(self, name, **rqmt):
        self.rqmt = rqmt
        self.out = self.output_path("ranks", directory=True)

    def tasks(self):
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self):
        fields = ["Partition", "Account", "Comment", "TimeLimit", "MinMemory", "tres-per-node"]
        ask = ["squeue", "-h", "-j", "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ), "-O"]
        granted = subprocess.check_output([*ask, ",".join(f"{field}:|" for field in fields)], text=True).split("|")
        seen = {**os.environ, **dict(zip(fields, granted, strict=False))}
        Path(self.out, os.environ["SLURM_PROCID"]).write_text(json.dumps(seen))
        while len(os.listdir(self.out)) < int(os.environ["SLURM_NTASKS"]):
            time.sleep(0.02)


class Deserter(Job):
    """Its second node fails, while the first would wait for ever."""

    def __init__(self):
        self.out = self.output_path("nothing")

    def tasks(self):
        yield Task("run", resume="run", rqmt={"multi_node_slots": 2})

    def run(self):
        if os.environ["SLURM_PROCID"] == "1":
            raise BoulderError("the second node gives up")
        signal.pause()


class Hungry(Job):
    """Fills memory, and gives Slurm the time to notice if that is more than it has granted."""

    def __init__(self, megabytes, resume):
        self.megabytes, self.resume = megabytes, resume
        self.out = self.output_var("granted")

    def tasks(self):
        yield Task("run", resume=self.resume, rqmt={"mem": "100M"})

    def run(self):
        granted = int(os.environ["SLURM_MEM_PER_NODE"])
        note(f"{self.megabytes} {self.resume} {granted} {os.listdir()}")
        Path("half-written").touch()
        ballast = b"x" * min(self.megabytes, granted + 50) * 2**20
        if len(ballast) > granted * 2**20:
            wait_for("the end")
        self.out.set(granted)


class Slow(Job):
    """Never ends within its first limit of a minute, and notes a SIGTERM."""

    def __init__(self, resume):
        self.resume = resume
        self.out = self.output_var("limit")

    def tasks(self):
        yield Task("run", resume=self.resume, rqmt={"time": "0:01:00"})

    def run(self):
        limit = subprocess.check_output(["squeue", "-h", "-j", os.environ["SLURM_JOB_ID"], "-o%l"], text=True).strip()
        if limit == "1:00":
            signal.signal(signal.SIGTERM, self.save)
            note(f"{self.resume} {os.environ['SLURM_JOB_ID']}")
            wait_for("the end")
        self.out.set((limit, os.listdir()))

    def save(self, number, frame):
        Path("checkpoint").touch()
        sys.exit(128 + number)


class Fill(Job):
    def __init__(self):
        self.out = self.output_path("large")

    def run(self):
        print("x" * 8000)
        Path(self.out).write_bytes(bytes(2**24))


class Shards(Job):
    """An array and a mini task, none of which can resume."""

    def __init__(self, name):
        self.name = name
        self.out = self.output_path("joined")

    def tasks(self):
        yield Task("run", args=["a", "b"])
        yield Task("join", mini_task=True)

    def run(self, shard):
        note(f"{self.name} {shard}")
        Path(shard).touch(exist_ok=False)

    def join(self):
        note(f"{self.name} z")
        Path(self.out).write_text("".join(sorted(os.listdir())))


class Forking(Job):
    """Waits for two children, one in a session of its own, until the setup has a file named `mended`."""

    def __init__(self):
        self.out = self.output_path("nothing", directory=True)

    def tasks(self):
        yield Task("run", resume="run")

    def run(self):
        if Path(gs.BASE_DIR, "mended").exists():
            return
        for detach in (False, True):
            if not os.fork():
                if detach:
                    os.setsid()
                note(os.getpid())
                wait_for("gate")
                os._exit(0)
        os.wait()
