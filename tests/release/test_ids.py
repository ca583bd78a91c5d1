"""Users' work folders are found by these ids."""

import pytest

from tests.release.setups import HERE, LISTINGS, Setup


@pytest.mark.slow
@pytest.mark.parametrize("name", LISTINGS)
def test_ids_aliases_and_outputs_are_those_of_the_release(name, tmp_path):
    released = set((HERE / f"ids/{name}.txt").read_text(encoding="utf-8").splitlines())
    present = set(Setup(tmp_path / "setup").listing(name).splitlines())
    changes = [f"- {line}" for line in released - present] + [f"+ {line}" for line in present - released]
    assert released and released <= present, "\n".join(sorted(changes, key=lambda line: line[2:]))
