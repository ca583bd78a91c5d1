import re
import subprocess
import sys
from pathlib import Path

from recipe.returnn import nn

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "nn.md").read_text()


def test_the_examples_run_and_compile_without_tensorflow():
    examples = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) >= 5
    code = "net.network()\n".join([*examples, "import sys; assert 'tensorflow' not in sys.modules"])
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_every_public_name_is_documented():
    assert [name for name in nn.__all__ if not re.search(rf"\b{name}\b", PAGE)] == []
