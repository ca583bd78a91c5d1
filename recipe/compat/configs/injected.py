"""The object that a config file knows as `config`."""

import builtins
from collections.abc import Callable, Mapping
from typing import Any

from recipe.base.errors import ConfigError
from recipe.compat.configs.overrides import Typed

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class InjectedConfig:
    """Looks a key up among the file's variables so far, and then among the overrides. `asked` has those keys."""

    def __init__(self, variables: dict[str, Any], overrides: Mapping[str, Any]) -> None:
        self.typed_dict = variables
        self.asked: builtins.set[str] = builtins.set()
        self._overrides = overrides

    def apply_overrides(self) -> None:
        for key, value in self._overrides.items():
            self.typed_dict[key] = value.meaning(key, self.typed_dict) if isinstance(value, Typed) else value

    def has(self, key: str) -> builtins.bool:
        self.asked.add(key)
        return key in self.typed_dict or key in self._overrides

    def is_typed(self, key: str) -> builtins.bool:
        return self.has(key) and not isinstance(self._find(key, None), Typed)

    def is_true(self, key: str, default: builtins.bool = False) -> builtins.bool:
        return builtins.bool(self.typed_value(key, default))

    def typed_value(self, key: str, default: Any = None) -> Any:
        value = self._find(key, default)
        return value.meaning(key, self.typed_dict) if isinstance(value, Typed) else value

    opt_typed_value = bool_or_other = typed_value

    def value(self, key: str, default: Any = None) -> Any:
        value = self._find(key, None)
        if isinstance(value, builtins.list | tuple):
            return ",".join(map(str, value))
        return default if value is None else str(value)

    def int(self, key: str, default: Any = None) -> Any:
        return self._converted(key, default, builtins.int, "a whole number")

    def float(self, key: str, default: Any = None) -> Any:
        return self._converted(key, default, builtins.float, "a number")

    def bool(self, key: str, default: Any = None) -> Any:
        return self._converted(key, default, lambda value: _TRUTH[str(value).lower()], "True or False")

    def list(self, key: str, default: Any = None) -> Any:
        value = self._find(key, None)
        if value is None:
            return default or []
        if isinstance(value, Typed):
            return value.split(",")
        return builtins.list(value) if isinstance(value, builtins.list | tuple) else [value]

    def int_list(self, key: str, default: Any = None) -> Any:
        return [builtins.int(item) for item in self.list(key, default)]

    def float_list(self, key: str, default: Any = None) -> Any:
        return [builtins.float(item) for item in self.list(key, default)]

    def set(self, key: str, value: Any) -> None:
        self.typed_dict[key] = value

    def update(self, values: Mapping[str, Any]) -> None:
        self.typed_dict.update(values)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"config.{name} is not supported")

    def _find(self, key: str, default: Any) -> Any:
        self.asked.add(key)
        return self.typed_dict.get(key, self._overrides.get(key, default))

    def _converted(self, key: str, default: Any, convert: Callable[[Any], Any], kind: str) -> Any:
        if not self.has(key):
            return default
        value = self._find(key, None)
        try:
            return None if value is None else convert(value)
        except (KeyError, TypeError, ValueError):
            raise ConfigError(f"{key} must be {kind}, not {value!r:.80}") from None
