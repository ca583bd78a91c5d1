"""Runs in RETURNN's interpreter: `python returnn_side SUBJECT CALLS ANSWERS`. The two files are pickles."""

import importlib
import pickle
import sys
import traceback
from pathlib import Path

import returnn

subject, calls_file, answers_file = sys.argv[1:]
module, answers, failures = importlib.import_module(subject), {}, {}
for case, (function, arguments) in pickle.loads(Path(calls_file).read_bytes()).items():
    try:
        answers[case] = getattr(module, function)(**arguments)
    except Exception:
        failures[case] = traceback.format_exc(limit=-3)
Path(answers_file).write_bytes(pickle.dumps((returnn.__version__, answers, failures)))
