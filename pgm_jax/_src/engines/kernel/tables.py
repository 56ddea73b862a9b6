"""The entries of a network of conditional tables, in one step of the kernel. tables.h says why."""

import dataclasses
from typing import Any, final

import numpy as np
from jaxtyping import Array

from pgm_jax._src.engines.kernel import library
from pgm_jax._src.lowering.lowered import Lowered
from pgm_jax._src.numerics.operations import Arrays, Operation
from pgm_jax._src.structure.factor_graph import FactorGraph

_FEW_ENTRIES = 2**14
"""With more, XLA's steps take longer than their dispatch, and are no slower than the kernel's."""


def entries_of(lowered: Lowered) -> Array:
    """`lowered.entries`."""
    unnormalized, entries = lowered.unnormalized, lowered.entries
    if unnormalized is None or isinstance(entries, np.ndarray) or len(entries) > _FEW_ENTRIES:
        return entries
    return _Normalized(lowered.graph, lowered.spans)(unnormalized, entries)[0]


@final
@dataclasses.dataclass(frozen=True)
class _Normalized(Operation):
    """Given the tables and the entries that JAX makes of them, the kernel reads only the first."""

    graph: FactorGraph
    spans: tuple[tuple[int, int, int], ...]

    @property
    def uses_kernel(self) -> bool:
        return True

    @property
    def shared(self) -> None:
        return None

    def shapes(self, *arrays: Any) -> library.Shapes:
        return [(arrays[1].shape, arrays[1].dtype)]

    def in_jax(self, *arrays: Array) -> Arrays:
        return [arrays[1]]

    def on_cpu(self, *arrays: Array) -> Arrays:
        plan = np.array(self.spans, np.int32), self.graph.support
        return library.call(library.NORMALIZE, self.shapes(*arrays), *plan, arrays[0])
