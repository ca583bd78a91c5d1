"""A user's classes of every kind."""

from __future__ import annotations

import enum
import functools
import re
from abc import ABC, abstractmethod
from contextlib import contextmanager
from dataclasses import KW_ONLY, InitVar, dataclass, field
from pathlib import Path
from typing import ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

from recipe.base.options import Count

T = TypeVar("T")
OFFSET = 3


class Scaler(Protocol):
    def scale(self, x): ...


class Base(ABC):
    """A docstring."""

    factor = 2

    def __init__(self, start):
        self.__start = start  # a private name

    @abstractmethod
    def bonus(self): ...

    def scale(self, x):
        return self.factor * x + self.__start + self.bonus()

    @property
    def start(self):
        return self.__start

    @start.setter
    def start(self, value):
        self.__start = value


class Derived(Base, Scaler):
    class Inner:
        size = 4

    def __init__(self):
        super().__init__(OFFSET)
        self.partner = Partner(self)

    def bonus(self):
        return Derived.Inner.size + self.table["b"]

    @functools.cached_property
    def table(self):
        return {"b": 10}

    @classmethod
    def make(cls):
        return cls()

    @staticmethod
    @functools.cache
    def square(x):
        return x * x

    @contextmanager
    def opened(self):
        yield "open"


class Partner(Generic[T]):
    __slots__ = ("owner",)

    def __init__(self, owner):
        self.owner = owner

    def is_fine(self):
        return isinstance(self.owner, Derived)


Partner.nobody = Partner(None)


class Mode(enum.StrEnum):
    FAST = "fast"
    SLOW = "slow"

    def shout(self):
        return self.value.upper()


class Point(NamedTuple):
    x: int
    y: int = 5

    def total(self):
        return self.x + self.y


@dataclass(frozen=True, slots=True)
class Window:
    size: Count = 25


@dataclass
class Settings:
    known: ClassVar[int] = 7
    name: Literal["a", "b"]
    double: InitVar[bool] = False
    _: KW_ONLY
    window: Window = Window()
    sizes: list[int] | None = field(default_factory=lambda: [1, 2])
    inner: Settings | None = None

    def __post_init__(self, double):
        self.name *= 1 + double


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


SHARED, PATTERN, FOLDER = Derived(), re.compile("a+", re.IGNORECASE), Path("/data")
CORNER, WIDE, CHOSEN = Point(1), Window(40), Mode.SLOW


def function():
    made = Derived.make()
    made.start = 100
    with made.opened() as state:
        return [
            (made.scale(1), SHARED.scale(1), SHARED.partner.owner is SHARED, SHARED.partner.is_fine(), state),
            (Derived.square(3), Partner[int](1).owner, Partner.nobody.owner, is_even(4), is_odd(4)),
            (CHOSEN.shout(), CHOSEN is Mode("slow"), list(map(str, Mode)), CORNER.total(), Point(2, 2).total()),
            (
                repr(Settings("a", True, window=WIDE)),
                Settings.known,
                Window(40) == WIDE,
                hash(WIDE) == hash(Window(40)),
            ),
            (PATTERN.fullmatch("aA") is not None, str(FOLDER / "x")),
        ]
