"""Scores that plain Python adds to the hypotheses of a beam search, such as those of an n-gram model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.types import TensorType, union

NO_LABEL = -1


class Scorer(Protocol):
    """A weighted automaton over labels. A state is a 64-bit number, and 0 is the one before the first label.

    Each method gets the states of many hypotheses in one array, and its result must depend on its arguments alone.
    """

    def scores(self, states: np.ndarray, *scales: float) -> np.ndarray:
        """What appending each label adds to each hypothesis's score, as [states, labels]."""

    def advance(self, states: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The states after these labels. `NO_LABEL`, which stands for a blank, leaves a state as it is."""

    def final_scores(self, states: np.ndarray, *scales: float) -> np.ndarray:
        """What is added to each hypothesis's score when the search is over."""


@dataclass(eq=False)
class AskScorer(Op):
    """Calls a method of a scorer, which is made when the op is lowered. Inputs without dims stay scalars."""

    scorer: Callable[[], Scorer]
    method: Literal["scores", "advance", "final_scores"]
    labels: Dim | None = None

    def infer(self, *inputs: TensorType) -> TensorType:
        dims = (*union([x.dims for x in inputs]), *([] if self.labels is None else [self.labels]))
        return TensorType(dims, "int64" if self.method == "advance" else "float32")
