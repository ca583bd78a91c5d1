"""Prints what has become of the names in names.txt, if anything.

Each module is the first import from `recipe` in a process of its own, since a former name might otherwise work only
after something else has been imported.
"""

import os
import sys
import traceback

import numpy  # noqa: F401 - loaded once for all the processes
from signatures import breaks, read_names, resolve, signature_of


def check(module, names):
    for name, released in names.items():
        try:
            value = resolve(module, name)
            problems = [] if released is None else list(breaks(released, signature_of(value)))
        except Exception:
            problems = [traceback.format_exc(limit=-1)]
        for problem in problems:
            print(f"{module}.{name}: {problem}", flush=True)


for module, names in read_names(sys.argv[1]).items():
    assert not any(name.partition(".")[0] == "recipe" for name in sys.modules)
    if (child := os.fork()) == 0:
        check(module, names)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, module
