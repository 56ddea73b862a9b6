"""The form of a `LogLeaf` in files: one array, with huge codes for the infinite entries.

`.pgm` files hold this form, and so do checkpoints of the first version.
"""

import numpy as np

from pgm_jax._src.numerics.leaves import MARK, STAND_IN, LogLeaf

_INFINITY = 2.0**50
_OPEN_ZERO = -(2.0**51)
_THRESHOLD = 1e12
"""Weight decay may have moved a code, so everything beyond this is read as one."""


def encode_leaf(leaf: LogLeaf, *, table: bool) -> np.ndarray:
    """The coded array. A positive mark is an open zero in a `table`, and +inf elsewhere."""
    leaf = leaf.map(np.asarray)
    if not leaf.marks.any():
        return leaf.values
    codes = np.where(leaf.marks > 0, _OPEN_ZERO if table else _INFINITY, -_INFINITY)
    return np.where(leaf.is_infinite, codes, leaf.values).astype(leaf.values.dtype)


def decode_leaf(coded: np.ndarray, *, table: bool) -> LogLeaf:
    """The leaf that a coded array stands for."""
    below = coded < -_THRESHOLD
    above = np.zeros(coded.shape, bool) if table else coded > _THRESHOLD
    if not (below.any() or above.any()):
        return LogLeaf.finite(coded)
    positive = coded == _OPEN_ZERO if table else above
    values = np.where(below, -STAND_IN, np.where(above, STAND_IN, coded))
    marks = np.where(positive, MARK, np.where(below, -MARK, 0))
    return LogLeaf(values.astype(coded.dtype), marks.astype(coded.dtype))
