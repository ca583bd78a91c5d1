"""The released keys of configs, and the options of datasets and of every layer, are still taken."""

import pytest

HDF = {"class": "HDFDataset", "files": ["a.hdf"]}
WORDS = {"class": "Vocabulary", "vocab_file": "a.vocab", "unknown_label": "?", "seq_postfix": [0]}
INPUTS = {"data": {"dim": 4}, "classes": {"dim": 5, "sparse": True}}
NETWORK = {"output": {"class": "softmax", "from": "data", "loss": "ce"}}
TRAINING = {"network": NETWORK, "extern_data": INPUTS, "train": HDF, "model": "m", "num_epochs": 2, "learning_rate": 1}
INFERENCE = {"network": NETWORK, "extern_data": INPUTS, "eval": HDF, "load": "m.001.h5"}
TASKS = {
    "train": TRAINING,
    "eval": INFERENCE,
    "forward": INFERENCE | {"output_file": "a.hdf"},
    "search": INFERENCE | {"search_output_file": "a.txt"},
}

# For each task, a good value of each key.
KEYS = {
    "train": {
        "accum_grad_multiple_step": 2,
        "adam": True,
        "batch_size": {"data": 100},
        "batching": "laplace:.10",
        "behavior_version": 21,
        "calculate_exp_loss": True,
        "chunk_eval": True,
        "chunking": "50:25",
        "cleanup_old_models": {"keep_last_n": 1, "keep_best_n": 1, "keep": [1], "ignore_score_keys": ["dev_error"]},
        "context_window": 3,
        "dev": HDF,
        "device": "cpu",
        "dynamic_learning_rate": lambda learning_rate, **kwargs: learning_rate,
        "eval": HDF,
        "eval_datasets": {"other": HDF},
        "gradient_clip": 1,
        "gradient_clip_global_norm": 1,
        "gradient_clip_norm": 1,
        "gradient_noise": 0.1,
        "import_model_train_epoch1": "a.h5",
        "learning_rate_control": "newbob_multi_epoch",
        "learning_rate_control_error_measure": "train_score",
        "learning_rate_control_min_num_epochs_per_new_lr": 2,
        "learning_rate_control_relative_error_relative_lr": True,
        "learning_rate_decay": 0.7,
        "learning_rate_file": "rates",
        "learning_rate_growth": 1.1,
        "learning_rate_schedule": {"class": "warmup", "steps": 10, "decay": "inverse_sqrt"},
        "learning_rates": [0.1, 0.2],
        "load": "a.h5",
        "load_epoch": 1,
        "log": ["a.log"],
        "log_verbosity": 5,
        "max_seq_length": {"classes": 75},
        "max_seqs": 3,
        "min_chunk_size": 2,
        "min_learning_rate": 0.001,
        "min_seq_length": 2,
        "momentum": 0.9,
        "nadam": True,
        "newbob_error_threshold": -0.1,
        "newbob_learning_rate_decay": 0.7,
        "newbob_learning_rate_growth": 1.1,
        "newbob_multi_num_epochs": 3,
        "newbob_multi_update_interval": 1,
        "newbob_relative_error_div_by_old": True,
        "newbob_relative_error_grow_threshold": -0.1,
        "newbob_relative_error_threshold": -0.1,
        "num_replicas": 2,
        "optimize_move_layers_out": False,
        "optimizer": {"class": "adamw", "beta1": 0.8, "beta2": 0.9, "epsilon": 1e-8, "weight_decay": 0.1},
        "optimizer_epsilon": 1e-8,
        "precision": "bfloat16",
        "preload_from_files": {
            "lm": {
                "filename": "a.h5",
                "prefix": "lm/",
                "init_for_train": True,
                "ignore_missing": True,
                "ignore_params": ["a"],
                "ignore_params_prefixes": ["b"],
                "var_name_mapping": {"c": "d"},
            }
        },
        "random_seed": 3,
        "save_interval": 2,
        "save_interval_minutes": 1,
        "stop_on_nonfinite_train_score": True,
        "target": "classes",
        "tf_log_dir": "events",
    },
    "eval": {"allow_random_model_init": True, "eval_output_file": "scores"},
    "forward": {
        "forward_batch_size": 10,
        "forward_data": HDF,
        "forward_output_layer": "output",
        "forward_override_hdf_output": False,
        "output_file": "b.hdf",
    },
    "search": {
        "beam_size": 4,
        "n_best": 1,
        "search_data": HDF,
        "search_output_file": "b.txt.gz",
        "search_output_file_format": "py",
        "search_output_layer": "output",
    },
}

AUDIO = {
    "features": "mfcc",
    "num_feature_filters": 4,
    "window_len": 0.02,
    "step_len": 0.01,
    "feature_options": {"n_mels": 20, "fmin": 10, "fmax": 4000, "center": False},
    "sample_rate": 16000,
    "preemphasis": 0.97,
    "peak_normalization": False,
    "with_delta": False,
    "norm_mean": "per_seq",
    "norm_std_dev": "per_seq",
    "join_frames": 1,
    "random_permute": {"rnd_scale_lower": 0.8, "rnd_scale_upper": 1.0, "rnd_pitch_switch": 0.1},
}
DATASETS = {
    "HDFDataset": {
        "files": ["a.hdf"],
        "seq_ordering": "sort_bin_shuffle:2",
        "partition_epoch": 2,
        "random_seed_offset": 1,
        "seq_list_filter_file": "tags",
        "unique_seq_tags": True,
        "seq_order_seq_lens_file": "lengths",
        "chunking": "50:25",
        "min_chunk_size": 2,
        "context_window": 3,
        "name": "a",
        "estimated_num_seqs": 3,
        "use_cache_manager": True,
        "cache_byte_size": 0,
    },
    "MetaDataset": {
        "datasets": {"a": HDF},
        "data_map": {"data": ("a", "data"), "classes": ("a", "classes")},
        "seq_order_control_dataset": "a",
        "seq_list_file": "tags",
        "fixed_random_seed": 1,
    },
    "OggZipDataset": {
        "path": "a.zip",
        "audio": AUDIO,
        "targets": {"class": "SentencePieces", "model_file": "a.model", "add_bos": True, "add_eos": True},
        "fixed_random_subset": 5,
        "fixed_random_subset_seed": 1,
        "epoch_wise_filter": {(1, 5): {"max_mean_len": 500}},
        "segment_file": "tags",
        "targets_post_process": "lowercase",
        "content_name": "b",
        "resolve_symlink_for_name": False,
        "zip_audio_files_have_name_as_prefix": False,
    },
    "LibriSpeechCorpus": {
        "path": "corpus",
        "prefix": "train",
        "audio": AUDIO,
        "bpe": {"bpe_file": "a.codes", "vocab_file": "a.vocab"},
        "use_zip": True,
        "use_ogg": True,
        "orth_post_process": "basic_cleaners",
        "seq_tag_format": "%(seq)i",
        "epoch_wise_filter": {(1, 5): {"subdirs": ["train-a"], "use_new_filter": True, "max_mean_len": 50}},
    },
    "SprintCacheDataset": {
        "data": {
            "data": {"filename": "a.cache"},
            "classes": {"filename": "b.cache", "allophone_labeling": {"allophone_file": "a", "state_tying_file": "b"}},
        }
    },
    "ExternSprintDataset": {
        "sprintConfigStr": "--*.corpus.file=a.xml --*.feature-cache-path=a.cache",
        "sprintTrainerExecPath": "nn-trainer",
        "partitionEpoch": 2,
        "input_stddev": 3.0,
        "orth_vocab": WORDS,
        "orth_post_process": "lowercase",
    },
    "TranslationDataset": {
        "path": "corpus",
        "file_postfix": "train",
        "source_postfix": " </S>",
        "target_postfix": " </S>",
        "unknown_label": "?",
        "source_only": False,
    },
    "LmDataset": {
        "corpus_file": "a.txt",
        "skip_empty_lines": False,
        "add_delayed_seq_data": True,
        "delayed_seq_data_start_symbol": "<s>",
        "orth_symbols_map_file": "symbols",
        "word_based": True,
        "seq_end_symbol": "</s>",
        "auto_replace_unknown_symbol": True,
        "unknown_symbol": "?",
        "orth_replace_map_file": "a.json",
        "parse_orth_opts": {"remove_chars": "()"},
    },
}

EVERY_LAYER = {
    "L2": 0.1,
    "batch_norm": True,
    "collocate_with": "data",
    "dropout": 0.1,
    "dropout_axis": "F",
    "dropout_noise_shape": {"*": None},
    "dropout_on_forward": True,
    "is_output_layer": True,
    "loss_opts": {"label_smoothing": 0.1},
    "loss_scale": 0.5,
    "n_out": 5,
    "name_scope": "other",
    "only_on_eval": False,
    "only_on_search": False,
    "out_type": {"dim": 5},
    "param_device": "cpu",
    "param_dropout": 0.1,
    "param_dropout_min_ndim": 2,
    "register_as_extern_data": "scores",
    "size_target": "classes",
    "target": "classes",
    "trainable": True,
}


def check(task, keys):
    """A job checks its config when it is first made. `_case` makes it a new job, also for keys that aren't hashed."""
    from recipe.tasks.config import ReturnnConfig, WriteReturnnConfigJob

    WriteReturnnConfigJob(ReturnnConfig(TASKS[task] | {"task": task, "_case": repr(keys)} | keys))


@pytest.mark.parametrize("task", KEYS)
def test_each_config_key_takes_a_good_value_and_refuses_a_bad_one(task):
    """Any value passes under a name that is no key, so only a refusal shows that the key is known."""
    from recipe.returnn.errors import BoulderError

    nonsense = [[["?"]]]
    check(task, {"a_variable_of_my_own": nonsense})
    for key, value in KEYS[task].items():
        check(task, {key: value})
        with pytest.raises(BoulderError, match=key):
            check(task, {key: nonsense})


@pytest.mark.parametrize("name", DATASETS)
def test_datasets_take_their_options(name):
    from recipe.returnn.errors import BoulderError

    dataset = {"class": name, **DATASETS[name]}
    check("train", {"train": dataset})
    with pytest.raises(BoulderError, match="no_such_option"):
        check("train", {"train": dataset | {"no_such_option": 1}})


def test_a_layer_takes_the_options_of_every_layer():
    from recipe.returnn import Network

    for option, value in EVERY_LAYER.items():
        network = Network({"output": NETWORK["output"] | {option: value}}, INPUTS)
        assert (4, 5) in network.param_shapes.values(), option
