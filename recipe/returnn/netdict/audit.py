"""Checks of what stands within a layer's options, such as its loss. They need no types, so all run before any layer."""

from collections.abc import Iterator

from recipe.base.errors import NetworkError
from recipe.returnn.layers.classes.normalization import batch_norm
from recipe.returnn.layers.losses import loss_faults
from recipe.returnn.netdict.extern_data import Description
from recipe.returnn.netdict.initializers import parse_initializer
from recipe.returnn.netdict.options import options_of
from recipe.returnn.netdict.spec import Spec


def audit(spec: Spec, search: bool) -> Iterator[str]:
    common = spec.common
    yield from spec.layer_class.faults(spec.options, spec.searches(search))
    if common.loss is not None and spec.counts_loss(search):
        yield from loss_faults(common.loss, common.loss_opts or {})
    if not isinstance(common.batch_norm, bool):
        yield from options_of(batch_norm).sift(common.batch_norm, "batch_norm")[1]
    if common.out_type is not None:
        yield from options_of(Description).sift(common.out_type, "out_type")[1]
    for name, given in spec.options.items():
        if name.rpartition("_")[2] == "init" and name != "load_on_init" and isinstance(given, str):
            try:
                parse_initializer(given, ())
            except NetworkError as error:
                yield error.cause
