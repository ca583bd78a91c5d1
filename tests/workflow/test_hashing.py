import json
import sys
import types

import pytest

from recipe.workflow.embedded.delayed import Delayed
from recipe.workflow.embedded.hashing import UnhashableError, short_hash, sis_hash_helper
from recipe.workflow.embedded.job import Job
from recipe.workflow.embedded.paths import Path, Variable


@pytest.fixture(scope="module")
def vectors(shared):
    vectors = json.loads((shared / "sisyphus" / "hash-vectors.json").read_text())
    module = sys.modules[vectors["module"]] = types.ModuleType(vectors["module"])
    vars(module).update(Job=Job, Path=Path, Variable=Variable, Delayed=Delayed)
    exec(vectors["definitions"], vars(module))
    yield vectors, vars(module)
    del sys.modules[vectors["module"]]


def test_recorded_hashes_and_job_ids(vectors):
    recorded, names = vectors
    assert recorded["vectors"]
    for vector in recorded["vectors"]:
        value = eval(vector["expr"], names)
        if "encoding" in vector:
            assert sis_hash_helper(value).decode() == vector["encoding"]
        if "job_id" in vector:
            assert value.job_id() == vector["job_id"]
        else:
            assert short_hash(value) == vector["short_hash"], vector["expr"]


def test_recorded_refusals(vectors):
    recorded, names = vectors
    assert recorded["rejected"]
    for vector in recorded["rejected"]:
        value = eval(vector["expr"], names)
        with pytest.raises(UnhashableError):
            short_hash(value)
