"""Runs in RETURNN's interpreter. Each line of input is a folder and a command line, and the answer its exit status."""

import json
import os
import sys

import tensorflow  # noqa: F401  Imported once for all the forks.
from returnn.__main__ import main

for line in sys.stdin:
    folder, *arguments = json.loads(line)
    if not (child := os.fork()):
        os.chdir(folder)
        with open("returnn.out", "w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        main(["rnn.py", *arguments])
        sys.exit()
    print(os.waitpid(child, 0)[1], flush=True)
