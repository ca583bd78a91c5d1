"""Stand-ins for RETURNN's modules. A config gets its own `__import__`, so no other code sees them."""

import builtins
import os
import sys
from collections.abc import Mapping, Sequence
from functools import reduce
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from recipe.base.errors import ConfigError
from recipe.compat import dim_methods  # noqa: F401 (importing it gives dims RETURNN's methods)
from recipe.compat.configs import tf_util
from recipe.compat.configs.injected import InjectedConfig
from recipe.compat.configs.pretrain import WrapEpochValue
from recipe.compat.configs.tf1 import OldTensorFlow
from recipe.compat.configs.variables import reuse_name_scope
from recipe.returnn.dims import Dim, batch_dim, single_step_dim
from recipe.returnn.identity.user_code.libraries import is_library

_FLAT_MODULES = """
    Config Dataset GeneratingDataset HDFDataset LmDataset Log MetaDataset Pretrain SprintDataset TFCompat TFEngine
    TFHorovod TFNativeOp TFNetwork TFNetworkLayer TFNetworkRecLayer TFUpdater TFUtil Util crnn extern returnn
"""
OLD_MODULES = frozenset(_FLAT_MODULES.split())


class Importer:
    """`builtins` are for the config's code. The user's modules that it imports get them too, and stay its own."""

    def __init__(self, config: InjectedConfig) -> None:
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._names = _NAMES | {"get_global_config": lambda *args, **kwargs: config}
        self._modules: dict[str, ModuleType] = {}

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> Any:
        if level:
            name = resolve_name("." * level + name, globals.get("__package__"))
        top, *rest = path = name.split(".")
        wanted = path if fromlist else [top]
        if top in OLD_MODULES:
            return reduce(getattr, wanted[1:], _OldName(top, self._names))
        if top == "tensorflow" and rest[:1] != ["python"]:
            return OldTensorFlow(*wanted[1:])
        if top not in self._modules and not _is_own(top):
            return builtins.__import__(name, globals, locals, fromlist or ())
        module = self._own_module(name)
        for part in fromlist or ():
            if not hasattr(module, part) and hasattr(module, "__path__") and part != "*":
                self._own_module(f"{name}.{part}")
        return self._modules[".".join(wanted)]

    def _own_module(self, name: str) -> ModuleType:
        if name not in self._modules:
            parent, _, child = name.rpartition(".")
            spec = PathFinder.find_spec(name, getattr(self._own_module(parent), "__path__", ()) if parent else None)
            if spec is None:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            if name not in self._modules:  # or else its package has just imported it
                module = self._modules[name] = module_from_spec(spec)
                vars(module)["__builtins__"] = self.builtins
                if spec.loader is not None:
                    spec.loader.exec_module(module)
                if parent:
                    setattr(self._modules[parent], child, module)
        return self._modules[name]


def _is_own(package: str) -> bool:
    return package not in sys.modules and not is_library(package) and PathFinder.find_spec(package) is not None


class _OldName:
    """A module of RETURNN's, or something in it that we lack. Configs import much that they never use."""

    def __init__(self, path: str, names: Mapping[str, Any]) -> None:
        self._path, self._names = path, names
        self.__all__ = list(names)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        # RETURNN has moved these between modules many times, so each is found in any.
        return self._names[name] if name in self._names else _OldName(f"{self._path}.{name}", self._names)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ConfigError(f"{self._path} is a part of RETURNN that is not supported")

    __call__ = __bool__ = __iter__ = __getitem__ = __mro_entries__ = __int__ = __float__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __floordiv__ = _refuse

    def __deepcopy__(self, memo: object) -> "_OldName":
        return self

    def __repr__(self) -> str:
        return f"<RETURNN's {self._path}>"


class _DimensionTag:
    Types = SimpleNamespace(Unspecified=None, Batch="batch", Spatial="spatial", Time="spatial", Feature="feature")

    def __call__(self, *args: Any, **kwargs: Any) -> Dim:
        """The first argument was once the kind, and is now the size."""
        if len(args) == 1 and not isinstance(args[0], str):
            return _dimension_tag(**{"dimension": args[0], **kwargs})
        return _dimension_tag(*args, **kwargs)


def _dimension_tag(
    kind: str | None = None, description: str | None = None, dimension: int | None = None, *, name: str = ""
) -> Dim:
    return batch_dim if kind == "batch" else Dim(dimension, name=name or description or "dim")


def _named_dim(description: str, dimension: int | None = None) -> Dim:
    return Dim(dimension, name=description)


def _data(name: str = "", dims: Any = None, dtype: str | None = None, **description: Any) -> dict[str, Any]:
    return description | {key: value for key, value in (("dims", dims), ("dtype", dtype)) if value is not None}


def _cleanup_env_var_path(env_var: str, path_prefix: str) -> None:
    if env_var in os.environ:
        folders = os.environ[env_var].split(":")
        os.environ[env_var] = ":".join(folder for folder in folders if not f"{folder}/".startswith(f"{path_prefix}/"))


_NAMES: dict[str, Any] = {
    **tf_util.FUNCTIONS,
    **dict.fromkeys(("DimensionTag", "Dim"), _DimensionTag()),
    **dict.fromkeys(("SpatialDim", "FeatureDim"), _named_dim),
    **dict.fromkeys(("Data", "Tensor"), _data),
    # These mark the dims of an `out_shape` that are not among the tensor's axes. The check allows for those anyway.
    **dict.fromkeys(("ImplicitSparseDim", "ImplicitDynSizeDim"), lambda dim: dim),
    "batch_dim": batch_dim,
    "reuse_name_scope": reuse_name_scope,
    "single_step_dim": single_step_dim,
    "WrapEpochValue": WrapEpochValue,
    "NumbersDict": lambda numbers: numbers,
    "PY3": True,
    "cf": lambda filename: filename,  # i6's cache manager gives a local copy of the same file.
    "cleanup_env_var_path": _cleanup_env_var_path,
    "v1": OldTensorFlow("compat", "v1"),
    "v2": OldTensorFlow("compat", "v2"),
}
