import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

from recipe.returnn import nn

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "nn.md").read_text()


def test_the_examples_run_and_compile_without_tensorflow():
    examples = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) >= 5
    code = "net.network()\n".join([*examples, "import sys; assert 'tensorflow' not in sys.modules"])
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_manual_names_every_public_name_as_code():
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", PAGE, re.DOTALL))
    assert [name for name in nn.__all__ if not re.search(rf"(`|\bnn\.){name}\b", code)] == []


@pytest.mark.parametrize("name", [name for name in nn.__all__ if callable(getattr(nn, name))])
def test_a_docstring_explains_each_argument(name):
    value = getattr(nn, name)
    assert value.__doc__, "it has no docstring of its own"
    if name == "Tensor":  # Users never make one.
        return
    # A subclass that takes its parent's arguments may leave them to its parent's docstring.
    makers = [kind for kind in inspect.getmro(value) if "__init__" in vars(kind)] if inspect.isclass(value) else []
    texts = [inspect.getdoc(each) or "" for each in (value, *makers[:1])]
    explained = {key for text in texts for key in re.findall(r"^    \**(\w+): \S+ ", text.partition("Args:")[2], re.M)}
    assert set(inspect.signature(value).parameters) <= explained
