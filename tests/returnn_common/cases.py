"""Nets in returnn_common's spelling, which the real library and the stand-in both build. It imports neither.

Each case takes the library's `nn` and the inputs, and gives the root module and a tensor of the dims batch, at most one
time, and at most one static dim.
"""

from importlib import import_module
from types import SimpleNamespace

import numpy as np

LENGTHS, LABEL_LENGTHS, NUM_FEATURES, NUM_LABELS = (7, 4), (3, 2), 6, 5
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def build(nn, name):
    """The case's config, with its result as the layer `output`."""
    nn.reset_default_root_name_ctx()
    time, steps = nn.SpatialDim("time"), nn.SpatialDim("steps")
    features, classes = nn.FeatureDim("features", NUM_FEATURES), nn.FeatureDim("classes", NUM_LABELS)
    audio = nn.get_extern_data(nn.Data("data", dim_tags=[nn.batch_dim, time, features]))
    labels = nn.get_extern_data(nn.Data("labels", dim_tags=[nn.batch_dim, steps], sparse_dim=classes))
    inputs = SimpleNamespace(x=audio, time=time, features=features, labels=labels, steps=steps, classes=classes)
    inputs.hidden = nn.FeatureDim("hidden", 4)
    model, result = CASES[name](nn, inputs)
    result.mark_as_default_output()
    return nn.get_returnn_config().get_config_raw_dict(model or nn.Module())


def sequences():
    rng = np.random.RandomState(1)
    return [
        {
            "data": rng.normal(size=(frames, NUM_FEATURES)).astype("float32"),
            "labels": rng.randint(NUM_LABELS, size=size),
        }
        for frames, size in zip(LENGTHS, LABEL_LENGTHS, strict=True)
    ]


def parameter_value(name, shape):
    values = np.random.RandomState(list(name.encode())).uniform(-0.8, 0.8, shape).astype("float32")
    return np.abs(values) + 0.2 if "variance" in name else values


def holder(nn, **members):
    module = nn.Module()
    for name, member in members.items():
        setattr(module, name, member)
    return module


@case
def linear(nn, i):
    model = nn.Sequential(nn.Linear(i.features, i.hidden), nn.gelu, nn.Linear(i.hidden, i.hidden, with_bias=False))
    return model, model(i.x)


@case
def embedding(nn, i):
    model = nn.Embedding(i.classes, i.hidden)
    before, _ = nn.prev_target_seq(i.labels, spatial_dim=i.steps, bos_idx=3, out_one_longer=True)
    return model, model(before)


@case
def lstm(nn, i):
    model = holder(nn, forward=nn.LSTM(i.features, i.hidden), backward=nn.LSTM(i.hidden, i.hidden))
    return model, model.backward(model.forward(i.x, spatial_dim=i.time)[0], spatial_dim=i.time, direction=-1)[0]


@case
def zoneout_lstm(nn, i):
    model = nn.ZoneoutLSTM(i.features, i.hidden, zoneout_factor_cell=0.15, zoneout_factor_output=0.3)
    return model, model(i.x, spatial_dim=i.time)[0]


@case
def conv1d(nn, i):
    first = nn.Conv1d(i.features, i.hidden, 4, padding="same", strides=2, groups=2)
    model = holder(nn, first=first, second=nn.Conv1d(i.hidden, i.hidden, 2, padding="valid", with_bias=False))
    x, frames = first(i.x, in_spatial_dim=i.time)
    return model, model.second(x, in_spatial_dim=frames)[0]


@case
def conv_subsampling(nn, i):
    channels = [nn.FeatureDim("first", 2), nn.FeatureDim("second", 3)]
    sizes = {"filter_sizes": [(3, 3), (3, 2)], "strides": [(1, 1), (2, 1)], "pool_sizes": [(1, 2)]}
    model = nn.ConformerConvSubsample(i.features, out_dims=channels, **sizes)
    return model, model(i.x, in_spatial_dim=i.time)[0]


@case
def norms(nn, i):
    model = holder(nn, layer=nn.LayerNorm(i.features), batch=nn.BatchNorm(i.features, use_mask=True))
    model.over_time = nn.Normalize(param_shape=i.features)
    return model, model.over_time(model.layer(model.batch(i.x)), axis=i.time)


def attention(nn, kind, i, **options):
    return kind(i.features, i.hidden, key_dim_total=i.hidden, value_dim_total=i.features, num_heads=2, **options)


@case
def self_attention(nn, i):
    model = attention(nn, nn.SelfAttention, i)
    return model, model(i.x, axis=i.time)


@case
def relative_attention(nn, i):
    model = attention(nn, nn.RelPosSelfAttention, i)
    return model, model(i.x, axis=i.time)


@case
def learned_relative_attention(nn, i):
    """Both sequences are longer than the table. For shorter ones, the recorded version keeps only one of its rows."""
    options = {"with_linear_pos": False, "with_pos_bias": False, "separate_pos_emb_per_head": False}
    model = attention(nn, nn.RelPosSelfAttention, i, learnable_pos_emb=True, learnable_pos_emb_clipping=2, **options)
    return model, model(i.x, axis=i.time)


@case
def conformer(nn, i):
    model = nn.ConformerEncoder(i.features, i.hidden, num_layers=2, input_layer=None, num_heads=2)
    return model, model(i.x, in_spatial_dim=i.time)[0]


@case
def transformer(nn, i):
    sizes = {"num_heads": 2, "num_encoder_layers": 1, "num_decoder_layers": 2, "target_bos_symbol": 1}
    model = nn.Transformer(model_dim=i.features, target_dim=i.classes, **sizes)
    return model, model(i.x, source_spatial_axis=i.time, target=i.labels, target_spatial_axis=i.steps)[1]


@case
def blstm_encoder(nn, i):
    encoders = import_module("returnn_common.nn.encoder.blstm_cnn")
    model = encoders.BlstmCnnEncoder(i.features, i.hidden, num_layers=3, time_reduction=6)
    return model, model(i.x, in_spatial_dim=i.time)[0]


@case
def perturbed_weights(nn, i):
    model = holder(nn, first=nn.Linear(i.features, i.hidden), second=nn.Linear(i.hidden, i.classes))
    nn.weight_dropout(model.first, "weight", 0.5)
    nn.variational_weight_noise(model.second, "bias", 0.5)
    return model, model.second(model.first(i.x))


@case
def windows(nn, i):
    window = nn.SpatialDim("window", 4)
    model = holder(nn, weights=nn.Parameter([window]))
    chunks, starts = nn.window(i.x, spatial_dim=i.time, window_dim=window, stride=3)
    dims = {"in_spatial_dim": starts, "out_spatial_dim": i.time, "window_dim": window}
    return model, nn.inverse_window(chunks * model.weights, stride=3, **dims)


@case
def ctc(nn, i):
    model = nn.Linear(i.features, i.classes + 1)
    return model, nn.ctc_loss(logits=model(i.x), targets=i.labels)


@case
def elementwise(nn, i):
    gated, peaks = nn.gating(i.x), nn.reduce_out(i.x, mode="max", num_pieces=2)
    x = nn.concat_features(nn.clip_by_value(gated, -0.2, 0.3), nn.rint(2.0 * peaks), nn.safe_log(nn.relu(i.x)))
    return None, nn.cumsum(x, axis=i.time) / (1.0 + nn.math_norm(x, p=2, axis=i.time))


@case
def label_losses(nn, i):
    model = holder(nn, scores=nn.Embedding(i.classes, i.classes))
    logits, smooth = model.scores(i.labels), nn.label_smoothing(i.labels, 0.1)
    sparse = nn.cross_entropy(target=i.labels, estimated=logits, estimated_type="logits")
    twice = nn.label_smoothing(smooth, 0.2, axis=i.classes)
    divergence = nn.kl_div(target=twice, target_type="probs", estimated=logits, estimated_type="logits", axis=i.classes)
    binary = nn.binary_cross_entropy(target=smooth, pos_estimated=logits, pos_estimated_type="logits", pos_weight=3.0)
    return model, binary + (sparse + divergence)
