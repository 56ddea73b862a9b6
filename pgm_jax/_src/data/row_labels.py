"""The index of a frame and the names of its sequences, from the input to the answer.

Labels are neither leaves nor static fields of a pytree. So they key no compiled code, and whatever
rebuilds a pytree (`jit`, `vmap`, slicing) leaves them behind rather than on the wrong rows.
"""

import copy
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from pgm_jax._src.data.selection import Plates

if TYPE_CHECKING:
    import pandas as pd


class RowLabels(NamedTuple):
    """What the user calls the rows of some evidence.

    Attributes:
        rows: A label for each row of a batch, step of the sequences, or element of `plates`.
        plates: The plates that `rows` runs along, if it does not run along the batch.
        sequences: A name for each sequence, or a range if they came apart but without names.
    """

    rows: "pd.Index | None" = None
    plates: Plates = ()
    sequences: "np.ndarray | range | None" = None


NO_LABELS = RowLabels()


class Labelled:
    """A module that carries `RowLabels`. A slot hides them from Equinox, which reads `__dict__`."""

    __slots__ = ("_held_labels",)

    @property
    def _labels(self) -> RowLabels:
        return getattr(self, "_held_labels", NO_LABELS)

    def _with_labels(self, labels: RowLabels) -> Self:
        if labels is self._labels:
            return self
        labelled = copy.copy(self)
        object.__setattr__(labelled, "_held_labels", labels)
        return labelled

    def __getstate__(self) -> dict[str, Any]:
        held = {} if self._labels is NO_LABELS else {"_held_labels": self._labels}
        return self.__dict__ | held

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)
