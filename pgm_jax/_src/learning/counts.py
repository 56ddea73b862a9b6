"""Counting table entries, exactly and a tile of rows at a time."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pgm_jax._src.cache import cached
from pgm_jax._src.model.packing import Layout
from pgm_jax._src.numerics.arrays import concrete, take
from pgm_jax._src.numerics.device import sum_tiles
from pgm_jax._src.numerics.tally import Tally

_NARROW = 128


def exact(tally: Tally) -> Array | np.ndarray:
    """The sums in float64 on the host, unless they are traced."""
    high, low = concrete(tally.high), concrete(tally.low)
    return tally.value if high is None or low is None else high.astype(float) + low


def table_counts(
    layout: Layout,
    indices: Int[Array, "rows columns"],
    weights: Float[Array, "rows groups"],
    groups: np.ndarray,
) -> tuple[Tally, Bool[Array, ""]]:
    """The weight of the rows that meet each entry, and whether any had a gap and was skipped.

    Table `i` is weighted by column `groups[i]` of `weights`.
    """
    if not layout.scopes:
        return Tally.of(jnp.zeros(0)), jnp.array(False)

    def summarize(indices: Array, weights: Array) -> tuple[Tally, None]:
        entries = _entries(layout, indices)
        amounts = weights if weights.shape[1] == 1 else take(weights.T, groups).T
        counts = (
            jnp.zeros(layout.size + 1, weights.dtype)
            .at[entries]
            .add(amounts, mode="promise_in_bounds", wrap_negative_indices=False)
        )
        return Tally.of(counts), None

    # Within a tile the sum is a plain one, and tied tables all add to the same entries.
    most = min(4096, max(1, 2**22 // max(len(_addresses(layout)[2]), 1)))
    total, _ = sum_tiles(summarize, indices, weights, most)
    return Tally(total.high[:-1], total.low[:-1]), total.high[-1] != 0


def _entries(layout: Layout, indices: Int[Array, "rows columns"]) -> Int[Array, "rows factors"]:
    """The entry that each row meets in each factor. A gap meets a spare one at the end."""
    columns, strides, offsets = _addresses(layout)
    if max(indices.shape[1], len(offsets) // 8) <= _NARROW and layout.size < 2**22:
        # With few columns a product is several times as fast as gathers, and as exact.
        matrix = np.zeros((indices.shape[1], len(offsets)), np.float32)
        np.add.at(matrix, (columns[strides > 0], strides.nonzero()[1]), strides[strides > 0])
        states = jnp.where(indices < 0, -layout.size, indices).astype(jnp.float32)
        entries = jnp.matmul(states, matrix, precision="highest") + offsets
        return jnp.where(entries < 0, layout.size, entries).astype(jnp.int32)
    entries, gap = jnp.asarray(offsets), jnp.array(False)
    for column, stride in zip(columns, strides, strict=True):
        state = take(indices.T, column).T
        entries, gap = entries + state * stride, gap | (state < 0)
    return jnp.where(gap, layout.size, entries)


@cached
def _addresses(layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The column and the stride of each `(axis, factor)`, and the offset of each factor.

    Short scopes repeat a column with stride 0. Only plates give a table more than one factor.
    """
    if layout.schema.plated:
        groups = [(group.shape, group.scopes, group.offsets) for group in layout.groups()]
    else:
        tables = zip(layout.shapes, layout.columns, layout.offsets[:, None], strict=True)
        groups = [(shape, np.array([own]), offset) for shape, own, offset in tables]
    offsets = np.concatenate([np.zeros(0, int), *(own for *_, own in groups)]).astype(np.int32)
    columns, strides = np.zeros((2, max(1, *map(len, layout.scopes)), len(offsets)), np.int32)
    end = 0
    for shape, scopes, _ in groups:
        place = slice(end, end := end + len(scopes))
        if shape:
            columns[:, place] = scopes[:, 0]
            columns[: len(shape), place] = scopes.T
            strides[: len(shape), place] = np.cumprod([1, *shape[:0:-1]])[::-1, None]
    return columns, strides, offsets


def row_totals(layout: Layout, values: Float[Array, " entries"]) -> Float[Array, " entries"]:
    """For each entry, the sum over its row: the entries with the same states of the parents."""
    parts = [values[:0]]
    for length, start, stop in layout.spans:
        totals = values[start:stop].reshape(-1, length).sum(-1)
        parts.append(jnp.repeat(totals, length))
    return jnp.concatenate(parts)


def weighted_sum(weights: Array, values: Array) -> Array:
    """`sum(weights * values)`, where a weight of zero cancels even -inf or NaN."""
    return jnp.sum(weights * jnp.where((weights == 0) & ~jnp.isfinite(values), 0, values))
