"""A lab's own modules, from the checkout of rwth-i6/i6_experiments that I6_EXPERIMENTS_CHECKOUT names."""

import os
from pathlib import Path

import numpy as np
import pytest
from returnn_common import nn

from recipe.returnn import Network
from recipe.returnn.backend import Model
from tests.returnn_common import survey
from tests.returnn_common.helpers import FEATURES, HIDDEN, LABELS, STEPS, TIME, inputs
from tests.support.networks import make_batch

CHECKOUT = os.environ.get("I6_EXPERIMENTS_CHECKOUT")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not CHECKOUT, reason="returnn_common is absent: set I6_EXPERIMENTS_CHECKOUT for its users' code"
    ),
]
TTS, ANALYSIS = (
    "rossenbach/experiments/unnormalized_tts/rc_networks",
    "rossenbach/experiments/alignment_analysis_tts/rc_networks",
)
HILMES = "hilmes/experiments/librispeech/nar_tts_2022"
SHARED = "rossenbach/experiments/librispeech/tts_architecture_improvement_23/rc_networks/shared"
ATTENTION = "rossenbach/experiments/librispeech/librispeech_100_attention/rc_conformer_2023/rc_networks"
TRANSDUCERS = "zeyer/experiments/exp2022_07_21_transducer/exp_fs_base"


def test_most_module_classes_find_every_name_and_argument():
    classes = survey.module_classes(CHECKOUT)
    attributes = survey.known_attributes(classes)
    unfit = {(each.file.name, each.node.name, str(each.file)): survey.missing(each, attributes) for each in classes}
    unfit = {key: lacking for key, lacking in unfit.items() if lacking}
    print(f"{len(classes) - len(unfit)} of {len(classes)} fit", *(f"{k[:2]}: {v}" for k, v in unfit.items()), sep="\n")
    assert len(classes) - len(unfit) >= 100
    assert unfit  # The survey can tell: some use RASR's losses, or functions that the library has dropped.


def along_time(**options):
    return lambda kind, x, _: ((module := kind(FEATURES, **options)), module(x, TIME))


def with_a_speaker(**options):
    def run(kind, x, _):
        module, speaker = kind(2 * FEATURES, **options), nn.reduce(x, mode="mean", axis=TIME)
        return module, module(x, speaker, TIME)

    return run


def variances(kind, x, _):
    return (module := kind(FEATURES, 4)), module(x, nn.ones([nn.batch_dim, TIME], dtype="int32"), TIME)


def upsampling(kind, x, _):
    module, durations = kind(), nn.constant(2, shape=[nn.batch_dim, TIME])
    module.before = nn.Linear(FEATURES, HIDDEN)
    return module, module(module.before(x), durations, nn.ones([nn.batch_dim, TIME]), TIME)


def subsampling(kind, x, _):
    (module := kind(HIDDEN)).before = nn.Linear(FEATURES, HIDDEN)
    return module, module(module.before(x), TIME)


def attention_decoder(kind, x, labels):
    module, loop = kind(nn.batch_dim, FEATURES, LABELS), nn.Loop(axis=STEPS)
    module.initialize(x, TIME)
    loop.state.decoder = module.default_initial_state(batch_dims=[nn.batch_dim])
    with loop:
        logits, loop.state.decoder = module(loop.unstack(labels), state=loop.state.decoder)
        return module, loop.stack(logits)


SMALL = [
    (f"{TTS}/conv_modules", "Conv1DBlock", along_time(dim=4)),
    (
        f"{TTS}/conv_modules",
        "ConvStack",
        along_time(num_layers=2, dim_sizes=4, filter_sizes=(3, 3), dropout=(0.1, 0.1)),
    ),
    (f"{TTS}/ctc_aligner_v2", "TTSDecoder", with_a_speaker(lstm_dim=2)),
    (f"{TTS}/gaussian_upsampling", "GaussianUpsampling", upsampling),
    (f"{TTS}/gaussian_upsampling", "LstmVarianceNetwork", variances),
    (f"{ANALYSIS}/conv_modules", "Conv1DBlock", along_time(dim=4)),
    (f"{ANALYSIS}/gaussian_upsampling", "GaussianUpsampling", upsampling),
    (f"{ANALYSIS}/nar_nonatt_taco", "LConvBlock", along_time(linear_size=FEATURES, filter_size=3)),
    (
        f"{ANALYSIS}/nar_nonatt_taco",
        "Decoder",
        with_a_speaker(dec_lstm_size_1=2, dec_lstm_size_2=2, linear_size=2, dropout=0.01),
    ),
    (f"{ANALYSIS}/nar_nonatt_taco", "DurationPredictor", along_time(conv_sizes=(8, 8), dropout=(0.1, 0.1))),
    (f"{ANALYSIS}/nar_nonatt_taco", "VariancePredictor", along_time(conv_dim=nn.FeatureDim("channels", 8))),
    (f"{SHARED}/convolution", "Conv1DBlock", along_time(dim=4)),
    (f"{HILMES}/hybrid_model/rc_networks/default_hybrid_v2", "BLSTMLayer", along_time(size=2, dropout=0.1)),
    (f"{ATTENTION}/conformer_aed_trial", "Conv6Subsampling", subsampling),
    (f"{ATTENTION}/conformer_aed_trial", "AttentionLSTMDecoder", attention_decoder),  # and ConvFeedbackMLPAttention
]


def assert_runs(root):
    config = nn.get_returnn_config().get_config_raw_dict(root)
    model = Model(Network(config["network"], config["extern_data"], behavior_version=config["behavior_version"]))
    losses, gradients = model.losses_and_gradients(make_batch(lengths=(60, 41), label_lengths=(3, 2)))
    assert losses and all(np.isfinite(value).all() for value in (*losses.values(), *gradients.values()))
    assert np.mean([np.any(gradient != 0) for gradient in gradients.values()]) > 0.8


@pytest.mark.parametrize(("file", "name", "run"), SMALL, ids=[f"{name}-{file[-20:]}" for file, name, _ in SMALL])
def test_a_module_runs_and_has_gradients(file, name, run):
    module, result = run(survey.definitions(Path(CHECKOUT, "users", f"{file}.py"))[name], *inputs())
    nn.sin(result[0] if isinstance(result, tuple) else result).mark_as_loss("probe")
    assert_runs(module)


@pytest.mark.parametrize(
    "file",
    [
        "conformer_pre10_d384_h6_blstmf2_wdro_declstmwdrop03_specaug_attdrop01_posdrop01_aux4812ff",
        "conformer_pre10_d384_h6_blstmf2_specaug_attdrop01_posdrop01_vn0015_aux48ff",
        "conformer_pre10_d384_h6_blstmf2_wdro_declstmz_decswitchout02_specaug_attdrop01_posdrop01_aux4812ff",
    ],
)
def test_a_conformer_transducer_trains_by_its_own_recipe(file):
    """Each file has two classes, `Model` and `DecoderLabelSync`."""
    code, (x, labels) = survey.definitions(Path(CHECKOUT, "users", TRANSDUCERS, f"{file}.py")), inputs()
    bands = nn.FeatureDim("bands", 10)
    targets = {"nb_target_dim": LABELS, "wb_target_dim": LABELS + 1, "blank_idx": 4, "bos_idx": 0}
    sizes = {"enc_model_dim": nn.FeatureDim("model", 8), "enc_ff_dim": HIDDEN, "enc_input_allow_pool_last": True}
    with pytest.MonkeyPatch.context() as patch:  # The model changes this default for all that come after it.
        patch.setattr(nn.ConformerEncoderLayer, "use_dropout_after_self_att", True)
        model = code["Model"](bands, num_enc_layers=1, **targets, **sizes)
        model.before = nn.Linear(FEATURES, bands)
        data = {"data": model.before(x), "data_spatial_dim": TIME, "targets": labels, "targets_spatial_dim": STEPS}
        code["from_scratch_training"](model=model, **data)
    assert_runs(model)
