"""Against a real Slurm."""

import json
import os
import re
import shutil
import signal

import pytest

from tests.support.main_experiment import Experiment
from tests.support.setup_folder import SetupFolder, read_until, wait_until

pytestmark = pytest.mark.slow

AWKWARD = """it's "$HOME" `x` %j; y"""


def submissions(slurm):
    """The names of all tasks that Slurm has had."""
    return sorted(name.rpartition(".")[2] for name in slurm.jobs("%j", "--states=all"))


def seen(folder, name, rank=0):
    return json.loads((folder / f"output/{name}/{rank}").read_text())


def test_tasks_get_what_they_and_the_settings_ask_for(folder, slurm, either):
    folder.config("""
        tk.register_output("cpu", Allocation("cpu", cpu=3, mem="2G", time=0.5).out)
        tk.register_output("gpu", Allocation("gpu", gpu=1, time=100, multi_node_slots=2).out)
        tk.register_output("parts", Array().out)
    """)
    settings = {
        "SIS_SLURM_GPU_PARTITION": "brief",
        "SIS_SLURM_ACCOUNT": "1234",
        "SIS_SLURM_GPU_TYPE": "toy",
        "SIS_SLURM_MAX_TIME": "1",
        "SIS_SLURM_ARGS": repr([f"--comment={AWKWARD}"]),
    }
    output = folder.run(**slurm.environment, **either, **settings)
    assert (folder / "output/cpu").exists(), output
    cpu, gpu = seen(folder, "cpu"), seen(folder, "gpu")
    assert [cpu[key] for key in ("Partition", "Account", "TimeLimit", "MinMemory")] == ["main", "1234", "30:00", "2G"]
    assert (cpu["Comment"], cpu["OMP_NUM_THREADS"], cpu["TF_NUM_INTRAOP_THREADS"]) == (AWKWARD, "3", "3")
    assert (cpu["SLURM_CPUS_PER_TASK"], cpu.get("CUDA_VISIBLE_DEVICES", "")) == ("3", "")
    assert (gpu["Partition"], gpu["TimeLimit"], gpu["CUDA_VISIBLE_DEVICES"]) == ("brief", "1:00:00", "0")
    assert gpu["tres-per-node"].endswith("gpu:toy:1")
    assert {seen(folder, "gpu", rank)["SLURMD_NODENAME"] for rank in (0, 1)} == {"n1", "n2"}

    assert folder.calls() == ["['1', '2', '3', '4', '5']"]
    assert submissions(slurm) == ["run"] * 4  # the mini task `merge` stayed here
    assert len(set(slurm.jobs("%F", "--states=all"))) == 3  # the two ids of the array went in together
    logs = [log.read_text() for log in folder.job_folders("Array.*/log.run.?")]
    assert [re.findall("arguments (.*)", log) for log in logs] == [["(1,)", "(2,)", "(3, 'x')"], ["(4,)", "(5,)"]]
    assert all(re.match(r"Started: .*\nHost: .*Slurm job \d+\n", log) for log in logs)


def test_a_node_that_fails_ends_the_others(folder, slurm, either):
    folder.config("tk.register_output('x', Deserter().out)")
    folder.run(status=0 if either else 1, **slurm.environment, **either)
    wait_until(lambda: not slurm.jobs(), pause=0.5)
    assert submissions(slurm) == ["run"]
    assert "the second node gives up" in folder.boulder("logs", "Deserter")


def test_the_main_experiment_runs_through_slurm(slurm, either, tmp_path):
    experiment = Experiment(tmp_path / "my $etup")
    output = experiment.run(**slurm.environment, **either, ASR_DEVICE="cpu")
    assert (experiment / "output/asr/results.json").exists(), output
    assert experiment.results()["test"]["wer"] <= 10
    submitted = " ".join(slurm.jobs("%j", "--states=all"))
    assert "TrainingJob" in submitted and "SearchJob" in submitted
    assert "create_files" not in submitted and "ResultsJob" not in submitted


def test_the_next_manager_finds_queued_and_running_tasks(folder, slurm):
    folder.config("for name in 'abc': tk.register_output(name, Train(name, cpu=8).add_alias(name).out)")
    first = folder.start(**slurm.environment)
    wait_until(lambda: len(folder.calls()) == 2 and len(slurm.jobs()) == 3)
    first.kill()
    first.wait()
    for record in folder.job_folders("*/submit_log.run"):
        record.unlink()  # as if the kill had come before sbatch's answer

    second = folder.start(**slurm.environment, SQUEUE_STATES="COMPLETED")
    read_until(second, "started")
    second.send_signal(signal.SIGINT)
    assert "To end them, run: scancel 1 2 3" in folder.output_of(second, status=130)

    status = folder.boulder("status", **slurm.environment)
    assert sorted(re.findall(r"^(running|queued) ", status, re.MULTILINE)) == ["queued", "running", "running"]
    assert folder.run(status=1, **slurm.environment | {"SIS_ENGINE": "local"}).count("Set SIS_ENGINE=slurm") == 3

    third = folder.start(**slurm.environment)
    read_until(third, "started")
    (folder / "gate").touch()
    folder.output_of(third)
    assert submissions(slurm) == ["run"] * 3
    assert sorted(folder.calls()) == ["a", "a done", "b", "b done", "c", "c done"]


def test_a_copy_of_the_setup_does_not_take_the_originals_tasks_for_its_own(folder, slurm, tmp_path):
    copy = SetupFolder(tmp_path / "copy")
    for setup in (folder, copy):
        setup.config("tk.register_output('x', Train().out)")
    original = folder.start(**slurm.environment)
    wait_until(folder.calls)
    (copy / "gate").touch()
    copy.run(**slurm.environment)
    assert copy.calls() == ["train", "train done"]
    (folder / "gate").touch()
    folder.output_of(original)


def test_a_rejection_is_reported_once_and_the_other_jobs_go_on(folder, slurm):
    folder.config("""
        tk.register_output("x", Train(sbatch_args="--partition=nowhere").out)
        tk.register_output("broken", Break("user").out)
        tk.register_output("other", Write("other").out)
    """)
    output = folder.run(status=1, **slurm.environment)
    assert re.search("task run could not be submitted: .*invalid partition specified: nowhere", output), output
    assert "trying again" not in output
    assert "Error: line 3 is bad" in output
    assert (folder / "output/other").read_text() == "other"


def test_the_real_sisyphus_does_not_repeat_a_rejected_submission_either(folder, slurm, real):
    folder.config("tk.register_output('x', Train().out)")
    folder.run(**slurm.environment, **real, SIS_SLURM_PARTITION="nowhere")
    assert "invalid partition specified: nowhere" in folder.boulder("logs", "Train")
    assert len(folder.job_folders("*/submit_log.run")[0].read_text().splitlines()) == 1


def test_an_unreachable_controller_is_waited_for(folder, slurm):
    folder.config("""
        tk.register_output("running", Train().out)
        # A mini task, which frees a job for submission while the controller is down.
        tk.register_output("later", Write("later", Train("mini", until="down", engine="short").out).out)
    """)
    manager = folder.start(**slurm.environment)
    wait_until(lambda: len(folder.calls()) == 2)
    slurm.stop_controller()
    (folder / "down").touch()
    # Once for sbatch and once for squeue, in either order.
    printed = "".join(read_until(manager, "Unable to contact slurm controller") for _ in range(2))
    assert "waiting for Slurm: sbatch" in printed and "waiting for Slurm: slurm_load_jobs" in printed
    slurm.start_controller()
    wait_until(lambda: "later" in folder.calls())
    (folder / "gate").touch()
    assert "trying again" not in printed + folder.output_of(manager)
    assert sorted(folder.calls()) == ["later", "mini", "mini done", "train", "train done"]
    assert submissions(slurm) == ["run"] * 2


def test_a_task_that_runs_out_of_memory_gets_more_up_to_a_bound(folder, slurm):
    folder.config("""
        for resume in ("run", None):
            tk.register_output(f"enough-{resume}", Hungry(140, resume).out)
            tk.register_output(f"never-{resume}", Hungry(9999, resume).out)
    """)
    output = folder.run(status=1, **slurm.environment, SIS_MAX_SUBMIT_RETRIES="2")
    assert "output/enough-run = 200" in output and "output/enough-None = 200" in output
    assert output.count("task run hit its memory limit of 0.3906 GB\n") == 2
    assert [call for call in folder.calls() if call.startswith("9999 run")] == [
        "9999 run 100 []",
        "9999 run 200 ['half-written']",
        "9999 run 400 ['half-written']",
    ]
    fresh = [f"9999 None {granted} []" for granted in (100, 200, 400)]
    assert [call for call in folder.calls() if call.startswith("9999 None")] == fresh


def test_a_task_is_warned_of_its_time_limit_and_gets_more_also_from_a_later_manager(folder, slurm):
    folder.config("for resume in ('run', None): tk.register_output(str(resume), Slow(resume).out)")
    first = folder.start(**slurm.environment)
    wait_until(lambda: len(folder.calls()) == 2)
    first.kill()
    ids = dict(call.split() for call in folder.calls())
    slurm.run("scontrol", "update", f"JobId={ids['None']}", "EndTime=now+2")  # spares the test a minute
    wait_until(lambda: not slurm.jobs(), seconds=200, pause=0.5)
    states = dict(line.split() for line in slurm.jobs("%A %T", "--states=all"))
    assert states == {ids["run"]: "FAILED", ids["None"]: "TIMEOUT"}  # the first one ended by itself, in time

    output = folder.run(**slurm.environment)
    assert "output/run = ('2:00', ['checkpoint'])" in output
    assert "output/None = ('2:00', [])" in output


# A site whose only nodes are in the cluster "gpu", which admits one queued task id and allows no --mem.
SBATCH = """#!/bin/bash
words=()
for word; do
    case $word in
        --clusters=gpu) cluster=gpu; continue;;
        --mem=*) echo "sbatch: error: use --mem-per-cpu" >&2; exit 1;;
        --parsable) suffix=";gpu";;
        --array=*,*|1-2:1) refuse=1;;
    esac
    words+=("$word")
done
[ "$cluster" ] || exit 1
if [ "$refuse$({real}/squeue -h)" ]; then echo "sbatch: error: QOSGrpSubmitJobsLimit" >&2; exit 1; fi
answer=$({real}/sbatch "${{words[@]}}") && echo "$answer${{suffix:- on cluster gpu}}"
"""
SQUEUE = """#!/bin/bash
case " $* " in
    *" --clusters=gpu "*) echo "CLUSTER: gpu"; exec {real}/squeue "${{@:1:$#-1}}";;
    *" -j "*) exec {real}/squeue "$@";;
esac
"""


def test_a_second_cluster_with_a_quota_and_other_forms_of_the_amounts(folder, slurm, either, tmp_path):
    for name, script in {"sbatch": SBATCH, "squeue": SQUEUE}.items():
        (tmp_path / name).write_text(script.format(real=os.path.dirname(shutil.which("sbatch"))))
        (tmp_path / name).chmod(0o755)
    folder.config("""
        tk.register_output("parts", Array().out)
        tk.register_output("gpu", Allocation("gpu", gpu=1, cpu=2, mem=1).out)
    """)
    site = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "SIS_SLURM_ARGS": "-M gpu --mem-per-cpu={mem_per_cpu}",
        "SIS_SLURM_GPU_ARGS": "--gpus-per-node={gpu} --cpus-per-gpu={cpus_per_gpu}",
    }
    output = folder.run(**slurm.environment, **either, **site)
    assert (folder / "output/gpu").exists() and "trying again" not in output, output
    assert "QOSGrpSubmitJobsLimit" in output
    assert folder.calls() == ["['1', '2', '3', '4', '5']"]
    assert submissions(slurm) == ["run"] * 3
    granted = seen(folder, "gpu")
    assert (granted["SLURM_MEM_PER_CPU"], granted["CUDA_VISIBLE_DEVICES"]) == ("512", "0")
