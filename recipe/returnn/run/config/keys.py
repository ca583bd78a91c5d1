"""The names in a config that are not Boulder's keys: RETURNN's other keys, typos, and the config's own variables."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from recipe.base.errors import ConfigError

# RETURNN's keys about its own machinery and diagnostics. No value of theirs changes a result.
_WITHOUT_EFFECT = """
    cache_size check_unsupported_device debug_add_check_numerics_on_output debug_add_check_numerics_ops
    debug_grad_summaries debug_print_layer_output_shape debug_print_layer_output_template debug_save_updater_vars
    deterministic_train flat_net_construction horovod_dataset_distribution horovod_param_sync_step
    horovod_param_sync_time_diff horovod_reduce_type log_batch_size log_format log_grad_norm multiprocessing need_data
    optimizer_use_locking patch_atfork search_do_eval share_batches sprint_interface_dataset_opts
    propagate_behavior_version_to_subprocs store_metadata_mod_step store_tf_profile tf_cudnn_autotune
    tf_data_provider_capacity tf_jit tf_log_memory_usage tf_run_options tf_session_opts update_on_device
    use_learning_rate_control_always use_tensorflow use_train_proc_manager watch_memory
"""

# RETURNN's keys that we don't implement, and that would change the result unless they are switched off.
_UNSUPPORTED = """
    adadelta adagrad chunking_variance dataset_pipeline dataset_random_seed_offset
    decouple_constraints distributed_tf dry_run enforce_min_len1 eval_output_file_per_seq eval_use_train_flag
    extra_updates forward_callback forward_step forward_use_search get_model global_norm_tag
    grad_norm_to_clip_to_zero gradient_clip_avg_norm gradient_clip_global_norm_tag gradient_nan_inf_filter
    hyper_param_tuning inc_seq_length init_new_network_callback init_train_epoch_posthook
    lm_dataset_debug_limit_line_count load_ignore_missing_vars max_pad_size
    maximize_grad_norm model_outputs num_inputs num_outputs packed_batch_size param_dropout param_variational_noise
    pretrain reinit_network_each_epoch reset_updater_vars_mod_step rmsprop save_epoch1_initial_model
    search_train_network_layers seq_drop shuffle_batches shuffle_frames_of_nseqs startup_callback tf_amp
    torch_distributed train_in_eval train_step use_dummy_datasets use_horovod use_last_best_model use_theano
"""

# For each unsupported key, its values that ask for nothing, besides None, False and 0.
_HARMLESS_VALUES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_UNSUPPORTED.split(), ()),
    "backend": ("tensorflow", "tensorflow-net-dict"),
    "default_input": ("data",),
    "on_size_limit": ("ignore",),
    "start_batch": ("auto",),
    "start_epoch": ("auto",),
    "truncation": (-1,),
    "window": (1,),
}

_ADVICE = {
    "num_inputs": " (use extern_data)",
    "num_outputs": " (use extern_data)",
    "pretrain": " (use get_network)",
    **dict.fromkeys(("param_dropout", "param_variational_noise"), " (set it on the layers)"),
    "load_ignore_missing_vars": " (use preload_from_files with ignore_missing)",
    **dict.fromkeys(("use_horovod", "torch_distributed", "distributed_tf"), " (use num_replicas: see docs/workers.md)"),
    "gradient_nan_inf_filter": " (batches with such gradients are always left out)",
}


RETURNN_KEYS = frozenset({*_WITHOUT_EFFECT.split(), *_HARMLESS_VALUES})


def check_other_names(values: Mapping[str, Any], options: Collection[str], read_names: Collection[str]) -> list[str]:
    """Refuses unsupported keys and typos among `values`, and returns the remaining names that nothing uses.

    `read_names` are those that the config's code reads itself, which makes them its own variables.
    """
    others = {name: value for name, value in values.items() if name not in options and not name.startswith("_")}
    if others.pop("tf_native_ctc_zero_infinity", None) is False:
        raise ConfigError("tf_native_ctc_zero_infinity cannot be False: a sequence without an alignment never counts")
    refused = [name for name, value in others.items() if name in _HARMLESS_VALUES and not _is_off(name, value)]
    if refused:
        names = ", ".join(name + _ADVICE.get(name, "") for name in sorted(refused))
        raise ConfigError(f"these keys of RETURNN are not supported: {names}")
    unused = sorted(
        name
        for name, value in others.items()
        if name not in read_names and not inspect.ismodule(value) and not inspect.isclass(value)
    )
    for name in unused:
        if meant := typo_of(name, options):
            raise ConfigError(
                f"unknown key {name!r}. Did you mean {meant!r}? If it is a variable of your own, name it '_{name}'."
            )
    return unused


def _is_off(name: str, value: Any) -> bool:
    return value is None or (isinstance(value, str | int | float) and value in (0, *_HARMLESS_VALUES[name]))


def typo_of(name: str, options: Collection[str]) -> str | None:
    """The key within an edit distance of 2 from `name`. That is stricter than `near_match`, as a match is an error."""
    if name in options or name in RETURNN_KEYS or name.startswith("_"):
        return None
    typed = name.lower().replace("_", "")
    for edits in (0, 1, 2):
        for key in (*options, *_HARMLESS_VALUES):
            allowed = 0 if len(key) < 4 else 1 if len(key) < 12 else 2
            if edits <= allowed and _within(typed, key.lower().replace("_", ""), edits):
                return key
    return None


def _within(a: str, b: str, edits: int) -> bool:
    """Whether `edits` insertions, deletions, substitutions or swaps of neighbours can turn `a` into `b`."""
    if edits == 0 or abs(len(a) - len(b)) > edits:
        return a == b
    while a and b and a[0] == b[0]:
        a, b = a[1:], b[1:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[:2][::-1]:
        rests.append((a[2:], b[2:]))
    return any(_within(*rest, edits - 1) for rest in rests)
