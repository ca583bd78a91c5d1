"""How `import returnn_common` is served, and how job ids count it."""

import os
import re
import subprocess
import sys

import pytest
from returnn_common import nn
from returnn_common.nn.conformer import ConformerEncoder

from recipe.returnn import Network
from recipe.returnn.identity.nodes import Import
from recipe.returnn.identity.snapshot import snapshot
from recipe.tasks.config import ReturnnConfig
from tests.support.setup_folder import ROOT

BESIDE_THE_REAL_ONE = """
import recipe.returnn
from returnn_common import datasets, nn
import recipe.returnn_common.nn
print(datasets.nn is nn, hasattr(nn, "Linear"), recipe.returnn_common.nn.Linear is nn.Linear)
"""


def test_job_ids_count_the_library_by_name():
    assert snapshot(nn, "nn") == Import("returnn_common.nn")
    for value in (nn.Module, nn.dropout, nn.NotSpecified, ConformerEncoder):
        assert snapshot(value, "value") == Import("recipe.compat.returnn_common", value.__name__)
    assert ReturnnConfig({}, python_prolog="from returnn_common.asr import specaugment")._sis_hash()


def test_a_missing_module_is_refused_by_name():
    with pytest.raises(ImportError, match=r"returnn_common.nn.decoder is not a part"):
        from returnn_common.nn.decoder import base  # noqa: F401
    with pytest.raises(ImportError, match=r"returnn_common.training is not a part.*real library"):
        import returnn_common.training  # noqa: F401


@pytest.mark.slow
def test_only_nn_is_replaced_where_the_real_library_is_on_the_path(tmp_path):
    (library := tmp_path / "returnn_common").mkdir()
    for name, text in {"__init__": "", "nn": "print('real nn')", "datasets": "from . import nn"}.items():
        (library / f"{name}.py").write_text(text)

    def printed(code, **variables):
        environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}", **variables}
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()

    assert printed(BESIDE_THE_REAL_ONE) == "True True True"
    assert printed("import recipe.base, returnn_common.nn", BOULDER_RETURNN_COMMON="real") == "real nn"


def test_the_manuals_example_gives_the_parameter_that_it_names():
    page, variables = (ROOT / "docs" / "returnn-common.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], variables)
    name = re.search(r"A parameter is called `(.*?)`", page)[1]
    assert Network(variables["network"], variables["extern_data"]).param_shapes[name] == (40, 256)
