"""The keys of a config that describe its model. They are nearly all of its size, and the same for many jobs."""

import ast
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from recipe.returnn.dims import Dim
from recipe.returnn.identity.canonical import canonical_form, names_an_axis
from recipe.returnn.identity.delayed import identify
from recipe.returnn.identity.memo import Fingerprint, Memo, fingerprint
from recipe.returnn.identity.nodes import Call, CodeWrapper, External, Import, walk
from recipe.returnn.identity.snapshot import snapshot
from recipe.returnn.identity.surroundings import WORDS_OF_READS
from recipe.returnn.identity.writing.source import keys_in_order
from recipe.workflow import DelayedBase

# Code with one of these words may read the environment, a file or other keys, so the whole config is looked at.
_WORDS_OF_CODE = tuple(word.encode() for word in (*WORDS_OF_READS, "get_config", "__import__"))
_PLAIN = frozenset({str, int, float, bool, Dim})
_FORMS = Memo[dict[str, Any]]()
_VALUES = Memo[dict[str, Any]]()


@dataclass(frozen=True)
class PlainModel:
    """`network`, `extern_data` and the late dims of a config, where they are plain data that no other key affects."""

    values: dict[str, Any]
    fingerprint: Fingerprint

    @classmethod
    def split_off(cls, values: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """The model, and a snapshot of the other keys. If the two can't be kept apart, the model is empty."""
        model = {key: values[key] for key in sorted(values) if key in ("network", "extern_data") or key.startswith("_")}
        if (found := fingerprint(model)) and _is_self_contained(model, found):
            rest = _snapshot({key: value for key, value in values.items() if key not in model})
            # Dims are numbered through the whole config.
            if not any(isinstance(part, Dim) or names_an_axis(part) for part in walk(rest)):
                return cls(model, found), rest
        return cls({}, Fingerprint(b"", (), (), frozenset())), _snapshot(values)

    def copied(self) -> dict[str, Any]:
        return _snapshot(self.values)

    def form(self) -> dict[str, Any]:
        """The canonical form of these keys. It is shared, so it must not be changed."""
        identities = tuple(map(identify, self.fingerprint.delayed))
        key = self._key(identities) if all(isinstance(each, External) for each in identities) else None
        return _FORMS.get(key, lambda: canonical_form(_snapshot(self.values, identify)))

    def evaluated(self, stand_in: Callable[[DelayedBase], Any]) -> dict[str, Any]:
        """The values that running the written config would give. They are shared, so they must not be changed."""
        key = self._key(tuple(repr(stand_in(delayed)) for delayed in self.fingerprint.delayed))
        return _VALUES.get(key, lambda: _evaluated(_snapshot(self.values, stand_in)))

    def _key(self, delayed: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.fingerprint.content, self.fingerprint.dims, delayed


def _snapshot(values: Mapping[str, Any], convert: Callable[[Any], Any] = lambda delayed: delayed) -> dict[str, Any]:
    return snapshot(values, "config", foreign=(DelayedBase, convert))


def _is_self_contained(model: dict[str, Any], found: Fingerprint) -> bool:
    names = {node.id for code in found.code for node in ast.walk(code.parse()) if isinstance(node, ast.Name)}
    has_code = any(word in found.content for word in _WORDS_OF_CODE)
    return names <= model.keys() and not has_code and all(map(_is_without_functions, found.delayed))


def _is_without_functions(delayed: DelayedBase) -> bool:
    return isinstance(identify(delayed), External)


def _evaluated(values: dict[str, Any]) -> dict[str, Any]:
    variables: dict[str, Any] = {}

    def evaluate(value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, dict):
            return {evaluate(key): item if type(item) is str else evaluate(item) for key, item in value.items()}
        if isinstance(value, (list, tuple, set, frozenset)):
            return type(value)(map(evaluate, value))
        if isinstance(value, CodeWrapper):
            return eval(value.code.strip(), dict(variables))
        if isinstance(value, Call):
            return evaluate(value.maker)(*evaluate(value.args), **evaluate(value.keywords))
        if isinstance(value, Import):
            return pkgutil.resolve_name(f"{value.module}:{value.name or ''}")
        return value

    for key in keys_in_order(values):
        variables[key] = evaluate(values[key])
    return variables
