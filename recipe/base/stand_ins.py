"""Makes `import returnn_common` give Boulder's stand-in, also where the real library is on the path.

The real `nn` writes for RETURNN's engine, so it is always replaced. The library's other packages, such as `datasets`,
come from the user's own copy, if there is one.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from recipe.base.errors import near_match

_HOME = "recipe.compat.returnn_common"
_PARTS_OF_NN = """
    array_ attention base cond conformer const container conv linear loop loss masked_computation math_ module naming
    normalization rand rec search transformer utils utils.augmentation
"""
_ENCODERS = "hybrid_hmm encoder encoder.base encoder.blstm encoder.blstm_cnn encoder.blstm_cnn_specaug"
# The library's modules, and the modules of ours that have their names. With None it only holds other modules.
_HOMES: dict[str, str | None] = {
    "returnn_common": None,
    "returnn_common.asr": None,
    "returnn_common.asr.specaugment": f"{_HOME}.specaugment",
    "returnn_common.nn": _HOME,
    "returnn_common.nn.init": f"{_HOME}.init",
    **{f"returnn_common.nn.{part}": _HOME for part in _PARTS_OF_NN.split()},
    **{f"returnn_common.nn.{part}": f"{_HOME}.encoders" for part in _ENCODERS.split()},
}


def stands_in_for(module: str) -> bool:
    """Whether importing the module of that name gives a stand-in. Sisyphus setups may put `recipe.` before it."""
    return module.removeprefix("recipe.") in _HOMES and os.environ.get("BOULDER_RETURNN_COMMON") != "real"


class _Finder:
    """Comes first among Python's finders."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if stands_in_for(name):
            spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
            if _home_of(name) is None and (real := next(self._other_specs(name, path), None)):
                spec.submodule_search_locations = list(real.submodule_search_locations or ())
            return spec
        if stands_in_for(parent := name.rpartition(".")[0]) and not any(self._other_specs(name, path)):
            remedy = "" if _home_of(parent) else " Put the real library on the path, and this part is taken from there."
            raise ModuleNotFoundError(f"{name} is not a part of Boulder's returnn_common.{remedy}")
        return None

    def _other_specs(self, name: str, path: Sequence[str] | None) -> Iterator[ModuleSpec]:
        return filter(None, (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self))

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = _home_of(module.__name__)
        names = {name: getattr(import_module(home), name) for name in import_module(home).__all__} if home else {}

        def submodule(name: str) -> ModuleType:
            if stands_in_for(full_name := f"{module.__name__}.{name}"):
                return import_module(full_name)
            raise AttributeError(f"{full_name} is not a part of Boulder's returnn_common.{near_match(name, names)}")

        vars(module).update(names, __all__=list(names), __getattr__=submodule)


def _home_of(module: str) -> str | None:
    return _HOMES[module.removeprefix("recipe.")]


sys.meta_path.insert(0, _Finder())
