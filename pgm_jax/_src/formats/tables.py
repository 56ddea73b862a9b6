"""Many tables at once. For small ones, the constructors' checks cost far more than the reading."""

import collections
from collections.abc import Sequence

import numpy as np

from pgm_jax._src.data.variables import Discrete
from pgm_jax._src.model import zeros
from pgm_jax._src.model.cpds.table import Table
from pgm_jax._src.numerics.leaves import LogLeaf, built
from pgm_jax._src.static import Mask

_ROW_TOLERANCE = 1e-3


def sound_tables(
    scopes: Sequence[Sequence[Discrete]], probs: Sequence[np.ndarray]
) -> list[Table | None]:
    """What `Table` would make of each, or None wherever it would warn or refuse."""
    numbers = collections.defaultdict(list)
    for number, table in enumerate(probs):
        numbers[table.shape].append(number)
    found: list[Table | None] = [None] * len(probs)
    for group in numbers.values():
        stack = np.array([probs[number] for number in group])
        with np.errstate(all="ignore"):
            totals = stack.sum(-1, keepdims=True)
            sound = (stack >= 0) & (abs(totals - 1) <= _ROW_TOLERANCE)
            leaves, support = zeros.host_leaf(np.log(stack / totals), structural=True)
        support = np.ones(stack.shape, bool) if support is None else support
        are_sound, are_full = np.asarray(np.reshape([sound, support], (2, len(group), -1)).all(-1))
        for place in np.flatnonzero(are_sound).tolist():
            *parents, child = scope = scopes[group[place]]
            if len({variable.name for variable in scope}) == len(scope):
                found[group[place]] = built(
                    Table,
                    child=child,
                    parents=tuple(parents),
                    _leaf=LogLeaf(leaves.values[place], leaves.marks[place]),
                    _support=None if are_full[place] else Mask(support[place]),
                    _tie=None,
                )
    return found
