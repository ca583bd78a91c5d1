"""The loop that a search takes on a GPU finds what the CPU's loop finds."""

import numpy as np
import pytest

from tests.support.networks import assert_close, make_batch, make_model
from tests.support.searches import attention_model, search_as_on_gpu


@pytest.mark.parametrize("state", ["transformer", "nested loop"])
def test_the_same_hypotheses_with_sequences_that_end_at_different_steps(state, monkeypatch):
    net = attention_model(state, max_seq_len="max_len_from('base:encoder')", beam_size=3)
    batch = {"data": make_batch(junk=np.nan)["data"]}
    on_cpu = make_model(net, search=True).search(batch, ["output"])["output"]
    search_as_on_gpu(monkeypatch)
    on_gpu = make_model(net, search=True).search(batch, ["output"])["output"]
    np.testing.assert_array_equal(on_gpu.values, on_cpu.values, strict=True)
    np.testing.assert_array_equal(on_gpu.lengths, on_cpu.lengths, strict=True)
    assert_close(np.maximum(on_gpu.scores, -100), np.maximum(on_cpu.scores, -100))
    assert len(set(on_cpu.lengths.max(axis=1))) > 2
