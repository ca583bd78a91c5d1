"""Questions to RETURNN, and the files that hold its answers."""

import hashlib
import json
import lzma
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest

RECORDINGS = Path(__file__).with_name("recordings")
HOW_TO_RECORD = "RETURNN_PYTHON=/path/to/python python -m tests.returnn_reference.record"


def plain(value):
    """Without NumPy's classes, and with floats rounded to the seven digits that float32 is good for."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value


def digest(value):
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:8]


class Question:
    """A call of a function in the subject's module of `returnn_side/`.

    `files` stands for what the function reads besides its arguments, so that a change there is noticed too.
    """

    def __init__(self, function, files=None, **arguments):
        self.function, self.arguments = function, arguments
        self.parts = {"function": function, **arguments} | ({} if files is None else {"files": files})

    @cached_property
    def digests(self):
        return {name: digest(part) for name, part in self.parts.items()}


@dataclass
class Recordings:
    """A subject's file, which has a line of JSON for each case. A name that ends in .xz makes it compressed."""

    path: Path

    @cached_property
    def entries(self):
        if not self.path.exists():
            return {}
        with self._open("rt") as file:
            return {entry["case"]: entry for entry in map(json.loads, file)}

    def why_outdated(self, case, question):
        """What keeps the recording from answering the question, or None."""
        if case not in self.entries:
            return "has no recording"
        then, now = self.entries[case]["digests"], question.digests
        changed = sorted(name for name in then.keys() | now.keys() if then.get(name) != now.get(name))
        return f"has changed since it was recorded, in its {' and '.join(changed)}" if changed else None

    def answer(self, case, question):
        """What RETURNN answered. The test fails if it was never asked this."""
        if reason := self.why_outdated(case, question):
            pytest.fail(f"The case {case!r} {reason}. Record it with\n    {HOW_TO_RECORD}", pytrace=False)
        return self.entries[case]["answer"]

    def add(self, case, question, answer, version):
        self.entries[case] = {"case": case, "returnn": version, "digests": question.digests, "answer": plain(answer)}

    def save(self, cases):
        """Writes the recordings of these cases, and drops all others."""
        kept = [self.entries[case] for case in sorted(cases) if case in self.entries]
        with self._open("wt") as file:
            file.writelines(json.dumps(entry, separators=(",", ":")) + "\n" for entry in kept)

    def _open(self, mode):
        return (lzma.open if self.path.suffix == ".xz" else open)(self.path, mode, encoding="utf-8")
