"""Joining the documents of each class into one, which leaves a multinomial fit as it is.

Counts of words are nearly all zeros. One pass that finds the others costs less than copying them
all to the device.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pgm_jax._src.data.encoding import encode
from pgm_jax._src.data.schema import Schema
from pgm_jax._src.data.variables import Discrete
from pgm_jax._src.numerics.arrays import concrete

_BLOCK = 2**18
_DENSEST = 0.05


def joined_by_class(
    data: Any, schema: Schema, label: Discrete
) -> tuple[dict[str, np.ndarray], np.ndarray] | None:
    """Rows and their weights, with the same class counts and word counts as `data`.

    A class has one row with all its words, and an empty one that stands for its other documents.
    It is None unless the features are large, sparse NumPy arrays of counts and nothing is missing.
    """
    if not isinstance(data, Mapping) or label.name not in data:
        return None
    columns: dict[str, Any] = {variable.name: data.get(variable.name) for variable in schema.reals}
    if not columns or len(schema.discrete) > 1 or not all(map(_is_large_matrix, columns.values())):
        return None
    encoded = encode(schema, {label.name: data[label.name]})
    if (indices := concrete(encoded.index_array)) is None or (indices < 0).any():
        return None
    classes, count = indices[..., 0], label.cardinality
    joined = {label.name: np.array(label.states * 2)}
    for name, counts in columns.items():
        if classes.shape != counts.shape[:1] or (totals := _totals(counts, classes, count)) is None:
            return None
        joined[name] = np.concatenate([totals, np.zeros_like(totals)])
    sizes = np.bincount(classes, minlength=count)
    return joined, np.concatenate([sizes > 0, np.maximum(sizes - 1, 0)])


def _is_large_matrix(column: Any) -> bool:
    plain = type(column) is np.ndarray and column.dtype.kind in "biuf"
    return plain and column.ndim == 2 and column.size > _BLOCK


def _totals(counts: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray | None:
    """The sum of the rows of each class, if they are sparse and every entry is a count."""
    width = counts.shape[1]
    step, places = max(_BLOCK // width, 1), []
    for first in range(0, len(counts), step):
        block = counts[first : first + step]
        places.append(first * width + np.flatnonzero(block != 0))
        if len(places[-1]) > _DENSEST * block.size:
            return None
    rows, words = np.divmod(np.concatenate(places), width)
    values = counts[rows, words].astype(float)
    if not np.all((values > 0) & (values == np.floor(values))):
        return None
    totals = np.bincount(classes[rows].astype(int) * width + words, values, count * width)
    # Larger ones would be rounded in float32.
    return totals.reshape(count, width) if totals.max() <= 2**24 else None
