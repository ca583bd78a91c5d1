import sys
from itertools import count
from types import ModuleType

import pytest


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Runs source as a module of its own, and gives a config that holds its `function`."""
    numbers = count()

    def define(source):
        path = tmp_path / f"file{next(numbers)}.py"
        path.write_text(source)
        monkeypatch.setitem(sys.modules, "users_module", module := ModuleType("users_module"))
        del module.__spec__
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        return {"function": module.function}

    return define
