"""Records RETURNN's answers to the cases that are new or have changed, and drops those of cases that are gone.

RETURNN_PYTHON names an interpreter that has RETURNN, TensorFlow, tf-keras, dm-tree, librosa and sentencepiece. The
first run takes some minutes, in which RETURNN compiles its native ops.
"""

import argparse
import os
import pickle
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.returnn_reference import configs, datasets, layers

SUBJECTS = {"layers": layers, "datasets": datasets, "configs": configs}
ENVIRONMENT = {
    "DISABLE_CUDA": "1",
    "TF_USE_LEGACY_KERAS": "1",
    # RETURNN's grouped convolutions have a gradient only with oneDNN, which is off by default on some CPUs.
    "TF_ENABLE_ONEDNN_OPTS": "1",
}


def ask(python, subject, questions):
    """RETURNN's version, its answers by case, and its tracebacks by case. It runs in the current folder."""
    calls = {case: (question.function, question.arguments) for case, question in questions.items()}
    Path("calls").write_bytes(pickle.dumps(calls))
    command = [python, Path(__file__).with_name("returnn_side"), subject, "calls", "answers"]
    done = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{python} failed:\n{done.stderr[-3000:]}")
    return pickle.loads(Path("answers").read_bytes())


def record(python, subject, again):
    """Records what is outdated, and the cases for which `again` is true. Gives all the cases, and those that failed."""
    recordings, failures = SUBJECTS[subject].RECORDED, {}
    with TemporaryDirectory() as folder, chdir(folder):
        questions = SUBJECTS[subject].questions()
        due = {case: each for case, each in questions.items() if again(case) or recordings.why_outdated(case, each)}
        if due:
            version, answers, failures = ask(python, subject, due)
            for case, answer in answers.items():
                recordings.add(case, due[case], answer, version)
    if due or recordings.entries.keys() - questions.keys():
        recordings.save(questions)
    for case, traceback in failures.items():
        print(f"{subject}: RETURNN failed on {case!r}\n{traceback}", file=sys.stderr)
    print(f"{subject}: recorded {len(due) - len(failures)} of {len(questions)} cases")
    return questions.keys(), failures.keys()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.returnn_reference.record", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"record this case again, or all of {[*SUBJECTS]}")
    parser.add_argument("--all", action="store_true", help="record every case again")
    arguments = parser.parse_args()
    if not (python := os.environ.get("RETURNN_PYTHON")):
        parser.error("set RETURNN_PYTHON to an interpreter that has RETURNN")
    python = os.path.abspath(python) if os.sep in python else python
    names, known, failed = set(arguments.names), set(SUBJECTS), set()
    for subject in SUBJECTS:
        whole = arguments.all or subject in names
        cases, failures = record(python, subject, lambda case, whole=whole: whole or case in names)
        known |= cases
        failed |= failures
    if names - known:
        parser.error(f"there is no subject or case named {sorted(names - known)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
