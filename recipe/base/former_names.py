"""The names under which earlier releases had what has since moved.

Programs import these names, and so do the configs and `job.save` files in work folders. Entries are never removed.
"""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# A former module, and the modules that have its contents now. With a colon, a single name that has changed.
FORMER_NAMES: dict[str, Sequence[str]] = {
    "recipe.corpora.audio": ["recipe.speech.audio.reading"],
    "recipe.corpora.download": ["recipe.speech.corpora.download"],
    "recipe.corpora.errors:CorpusError": ["recipe.base.errors:DataError"],
    "recipe.corpora.espeak": ["recipe.speech.corpora.demo.espeak"],
    "recipe.corpora.feature_options:LogMelOptions": ["recipe.speech.frontends.log_mel:LogMel"],
    "recipe.corpora.manifest": ["recipe.speech.manifest"],
    "recipe.report.experiment": ["recipe.speech.report.experiment"],
    "recipe.report.experiment:JobEntry": ["recipe.speech.report.experiment:JobNode"],
    "recipe.report.experiment:Recognition": ["recipe.speech.report.experiment:ScoredSearch"],
    "recipe.returnn.config.canonical": ["recipe.returnn.identity.canonical"],
    "recipe.returnn.config.snapshot": ["recipe.returnn.identity.snapshot"],
    "recipe.returnn.config.syntax": ["recipe.returnn.identity.syntax"],
    "recipe.returnn.data.files:DataError": ["recipe.base.errors:DataError"],
    "recipe.returnn.data.schema:ConfigError": ["recipe.base.errors:ConfigError"],
    "recipe.returnn.errors": ["recipe.base.errors"],
    "recipe.returnn.layers.axes": ["recipe.returnn.netdict.axes"],
    "recipe.returnn.layers.layer": ["recipe.returnn.netdict.layer"],
    "recipe.returnn.layers.registry": ["recipe.returnn.netdict.registry", "recipe.returnn.layers.classes"],
    "recipe.returnn.legacy": ["recipe.compat.configs"],
    "recipe.returnn.legacy.embedding": ["recipe.compat.configs.embedding"],
    "recipe.returnn.legacy.load": ["recipe.compat.configs.load"],
    "recipe.returnn.run": ["recipe.compat", "recipe.returnn.run.main"],
    "recipe.returnn.training.checkpoint": ["recipe.compat", "recipe.returnn.checkpoints.checkpoint"],
    "recipe.scoring.ctm": ["recipe.speech.scoring.ctm"],
    "recipe.scoring.errors:ScoringError": ["recipe.base.errors:DataError"],
    "recipe.tasks.corpus": ["recipe.asr.released.corpus"],
    "recipe.tasks.late_dims": ["recipe.returnn.identity.late_dims"],
    "recipe.tasks.pipeline": ["recipe.asr.released.pipeline"],
    "recipe.tasks.systems": ["recipe.asr.released.systems"],
    "recipe.transcription": ["recipe.speech.inference"],
}
_MODULES = {name.partition(":")[0] for name in FORMER_NAMES}
_PACKAGES = {module.rpartition(".")[0] for module in _MODULES}


def forwarder(module: str) -> Callable[[str], object]:
    """A `__getattr__` for the module of that name, which finds what has moved out of it."""

    def find(name: str) -> object:
        if renamed := FORMER_NAMES.get(f"{module}:{name}"):
            return pkgutil.resolve_name(renamed[0])
        # Python asks a package for a submodule's name before it imports the submodule.
        is_submodule = "__path__" in vars(sys.modules[module]) and find_spec(f"{module}.{name}")
        if name == "__all__" or not (name.startswith("__") or is_submodule):
            homes = [importlib.import_module(home) for home in FORMER_NAMES.get(module, ())]
            if name == "__all__":
                return [key for each in (sys.modules[module], *homes) for key in vars(each) if key[0] != "_"]
            for home in homes:
                if hasattr(home, name):
                    return getattr(home, name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


def stand_in(module: str) -> None:
    """Makes the module of that name, which is being imported, a stand-in for the former one."""
    vars(sys.modules[module]).update(__getattr__=forwarder(module), __path__=[])


def released_name(module: str) -> str:
    """The name that a module of the engine had when it was released, by which job ids know its functions."""
    homes = (former for former, present in FORMER_NAMES.items() if module in present)
    return next((former for former in homes if former.startswith("recipe.returnn.")), module)


class _Finder:
    """Comes last among Python's finders, so it is asked only for modules that no file has."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MODULES or name in _PACKAGES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        stand_in(module.__name__)


sys.meta_path.append(_Finder())
