import re

import pytest

from recipe.returnn.layers.reference import reference
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_layer_reference_is_what_the_code_declares():
    assert (ROOT / "docs/layer-reference.md").read_text() == reference() + "\n"


@pytest.mark.parametrize("page", ["layers.md", "loops.md"])
def test_the_examples_run(page):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    exec(example, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text()
        headings = {
            re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-") for line in re.findall("^#.*", text, re.M)
        }
        assert not anchor or anchor in headings, f"{target}#{anchor}"
