"""Each fast path of the backend computes what the plain way does."""

import numpy as np
import pytest
import tensorflow as tf

from recipe.returnn.backend.context import Context
from recipe.returnn.backend.kernels.lstm import lstm, lstm_cell
from recipe.returnn.backend.named import Named, select
from recipe.returnn.backend.stepping.deferral import DeferredMatmul
from recipe.returnn.dims import Dim
from tests.support.networks import alone, assert_close, assert_row_equals, layer, linear, make_batch, make_model, probe
from tests.support.searches import attention_model

ATTENTION = {
    "s": layer("rec", ["data:source", "prev:output"], unit="nativelstm2", n_out=3),
    "query": linear("s", 5, use_transposed_weights=True),
    "energy": layer("dot", ["base:encoder", "query"], red1="F", red2="F", var1="T", var2=None),
    "weights": layer("softmax_over_spatial", "energy"),
    "output": layer("generic_attention", weights="weights", base="base:encoder"),
}
NESTED = {
    "shifted": layer("combine", ["base:encoder", "prev:output"], kind="add"),
    "lstm": layer("rec", "shifted", unit="nativelstm2", n_out=3),
    "gru": layer("rec", "lstm", unit="gru", n_out=3),
    "last": layer("get_last_hidden_state", ["lstm", "gru"]),
    "output": linear(["last", "data:source"], 5),
}


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "count"), [(ATTENTION, 5), (NESTED, 3)], ids=["attention", "nested"])
def test_gradients_taken_after_a_loop_equal_those_summed_in_it(unit, count, monkeypatch):
    net = {
        "encoder": linear("data", 5),
        "embedding": linear("data:classes", 2),
        "output": layer("rec", "embedding", unit=unit),
        "probe": probe("output"),
    }
    batch, deferred, finish = make_batch(junk=np.nan), [], DeferredMatmul.finish
    monkeypatch.setattr(DeferredMatmul, "finish", lambda self, lists: (deferred.append(self), finish(self, lists)))
    _, gradients = make_model(net).losses_and_gradients(batch)
    assert len(deferred) >= count

    monkeypatch.setattr(DeferredMatmul, "of", lambda *_: None)
    assert_close(gradients, make_model(net).losses_and_gradients(batch)[1])


@pytest.mark.parametrize(("hidden", "with_cells"), [(3, True), (260, False)], ids=["whole", "in uneven blocks"])
def test_the_lstm_kernel_has_the_gradient_of_its_steps(hidden, with_cells):
    rng = np.random.default_rng(0)
    shapes = (4, 2, 4 * hidden), (hidden, 4 * hidden), (2, hidden), (2, hidden)
    inputs = [tf.constant(rng.normal(size=shape) / hidden**0.5, tf.float32) for shape in shapes]

    def stepwise(x, weights, h, c, order, with_cells):
        states = []
        for gates in tf.unstack(x):
            h, c, _ = lstm_cell(gates + h @ weights, c, order)
            states.append([h, c][: 1 + with_cells])
        return tf.stack(states, 1)

    def gradients(kernel):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            objective = tf.sin(3 * tf.convert_to_tensor(kernel(*inputs, order="ijfo", with_cells=with_cells)))
        return dict(enumerate(tape.gradient(objective, inputs)))

    assert_close(tf.function(lambda: gradients(lstm), autograph=False)(), gradients(stepwise))


@pytest.mark.parametrize("fill", [0, -1e30, -np.inf])
def test_masking_by_a_product_removes_infinities_too(fill):
    rows, columns = Dim(2, name="rows"), Dim(3, name="columns")
    x = Named(tf.constant([[1, -np.inf, 3], [np.nan, np.inf, 6]]), (rows, columns))
    masked = select(Named(tf.constant([True, False]), (rows,)), x, fill)
    np.testing.assert_array_equal(masked.tensor, np.float32([[1, -np.inf, 3], [fill] * 3]))


@pytest.mark.parametrize("state", ["lstm", "transformer"])
def test_a_search_drops_the_sequences_that_have_ended(state, monkeypatch):
    net = attention_model(state, beam_size=3, max_seq_len="max_len_from('base:encoder')")
    net["output"]["unit"]["weights"]["is_output_layer"] = True
    model, batch = make_model(net, search=True), make_batch((2, 6, 0, 4), junk=np.nan)
    model.set_params({"output/rec/probabilities/b": [-100, 0, 0, 0]})
    seen, of_rows = [], Context.of_rows

    def watched(context, rows, dims):
        tf.numpy_function(lambda rows: seen.append(rows.tolist()), [rows], [])
        return of_rows(context, rows, dims)

    monkeypatch.setattr(Context, "of_rows", watched)
    results = model.search(batch, ["output", "output/weights"])

    assert seen == [[0, 1, 2, 3], [0, 1, 3], [1, 3], [1]]
    for row in range(4):
        for name, single in model.search(alone(batch, row), list(results)).items():
            assert_row_equals(results[name], single, row)
