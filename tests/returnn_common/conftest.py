import pytest

from recipe.returnn.nn.recording import active


@pytest.fixture(autouse=True)
def without_a_net():
    """The library's net is global, and must not reach other tests."""
    token = active.set(None)
    yield
    active.reset(token)
