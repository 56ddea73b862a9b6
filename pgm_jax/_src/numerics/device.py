"""Which device will run the work, and going through a batch one tile of rows at a time.

A tile bounds the working memory, under `grad` too, and keeps a CPU within its cache. The rows are
the first axis of every array. The last tile overlaps the one before it, so nothing is padded.
`sharding` spreads rows over several devices, and each then tiles its own.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array

from pgm_jax._src.numerics.arrays import take
from pgm_jax._src.structure.hardware import ACCELERATOR, CPU, Hardware

_recomputed = functools.partial(
    jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names("remembered")
)


def hardware() -> Hardware:
    """The tuning constants of the default device."""
    device = jax.config.jax_default_device or jax.default_backend()  # pyright: ignore
    platform = device if isinstance(device, str) else device.platform
    return CPU if platform == "cpu" else ACCELERATOR


def rows_in_cache(cells: int) -> int:
    """How many rows with so many numbers each make a tile for `sum_tiles`."""
    return max(16, hardware().summed_entries // max(cells, 1))


def even_tile(count: int, most: int) -> int:
    """The size of the fewest equal tiles of at most `most` that cover `count` rows."""
    return math.ceil(count / math.ceil(count / max(most, 1))) if count else 1


def size_for_planning(rows: Any) -> int:
    """The number of rows, which is taken to be large if it is a symbol of `jax.export`."""
    return 2**31 if jax.export.is_symbolic_dim(rows) else rows


def remembered(array: Array) -> Array:
    """Keep a small array of a tile for the gradient, where all else is computed again."""
    return checkpoint_name(array, "remembered")


def map_tiles(
    f: Callable[[Any, Array], Any], rows: Any, size: int, *, recompute: bool = True
) -> Any:
    """`f(tile, first_row)` on tiles of `size` rows of a pytree, with its results joined.

    With `recompute`, a gradient runs each tile again and keeps only what is `remembered`.
    """
    leaves, structure = jax.tree.flatten(rows)
    count = leaves[0].shape[0]
    if jax.export.is_symbolic_dim(count):
        return _map_any_length(f, rows, count, size)
    if count <= size:
        return f(rows, jnp.int32(0))
    starts = np.minimum(np.arange(0, count, size), count - size).astype(np.int32)
    # Slicing floats in the loop would add a cotangent of their whole size at every tile.
    gathered = [
        take(jnp.asarray(leaf), starts[:, None] + jnp.arange(size))
        if jnp.issubdtype(leaf.dtype, jnp.inexact)
        else None
        for leaf in leaves
    ]

    def run(start: Array, floats: list[Array | None]) -> Any:
        parts = (
            lax.dynamic_slice_in_dim(leaf, start, size) if part is None else part
            for leaf, part in zip(leaves, floats, strict=True)
        )
        return f(structure.unflatten(parts), start)

    traced_once = jax.jit(_recomputed(run) if recompute else run)

    def step(results: Any, inputs: tuple[Any, list[Array | None]]) -> tuple[Any, None]:
        write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=inputs[0], axis=0)
        return jax.tree.map(write, results, traced_once(*inputs)), None

    def blank(tile: jax.ShapeDtypeStruct) -> Array:
        # Made like the rows, it varies over the same devices within a user's `shard_map`.
        return jnp.zeros_like(leaves[0], tile.dtype, (count, *tile.shape[1:]))

    shapes = jax.eval_shape(traced_once, *jax.tree.map(lambda x: x[0], (starts, gathered)))
    return lax.scan(step, jax.tree.map(blank, shapes), (starts, gathered))[0]


def _map_any_length(f: Callable[[Any, Array], Any], rows: Any, count: Any, size: int) -> Any:
    """For an export whose number of rows is a symbol. The last row repeats to fill its tile."""
    starts = size * jnp.arange((count + size - 1) // size, dtype=jnp.int32)

    def run(start: Array) -> Any:
        chosen = jnp.minimum(start + jnp.arange(size), count - 1)
        return f(jax.tree.map(lambda leaf: take(leaf, chosen), rows), start)

    places = jnp.divmod(jnp.arange(count), size)
    return jax.tree.map(lambda parts: take(parts, places), lax.map(_recomputed(run), starts))


def map_batches(f: Callable[[Any], Any], rows: Any, most: int, *, recompute: bool = True) -> Any:
    """`f(rows)`, for an `f` that treats the rows apart, on at most `most` of them at a time."""
    size = even_tile(len(jax.tree.leaves(rows)[0]), most)
    return map_tiles(lambda tile, _: f(tile), rows, size, recompute=recompute)


def map_rows(f: Callable[[Any], Any], rows: Any, entries: int) -> Any:
    """`vmap(f)(rows)`, a tile at a time, where `f` holds about this many `entries`."""
    return map_batches(jax.vmap(f), rows, hardware().tile_entries // entries)


def map_singly(f: Callable[[Any], Any], rows: Any) -> Any:
    """`f` of one row at a time and without `vmap`, so that it may branch."""
    if len(jax.tree.leaves(rows)[0]) == 1:
        return jax.tree.map(lambda x: x[None], f(jax.tree.map(lambda x: x[0], rows)))
    return lax.map(jax.checkpoint(f), rows)


def sum_tiles(
    summarize: Callable[[Any, Any], tuple[Any, Array | None]], rows: Any, weights: Any, most: int
) -> tuple[Any, Any]:
    """Apply `summarize(rows, weights)` to at most `most` rows at a time.

    Its first results, or each in a list of them, are merged with `+`. Its second, an array by rows
    or None, are joined.
    """
    count = jax.tree.leaves(weights)[0].shape[0]
    if count <= most:
        return summarize(rows, weights)
    size = even_tile(count, most)
    tiles = math.ceil(count / size)

    def tile(number: Array | int) -> tuple[Any, Array | None]:
        # The last tile overlaps its neighbour, since padding would copy the data.
        start = jnp.minimum(number * size, count - size)
        fresh = start + jnp.arange(size) >= number * size
        cut = functools.partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        return summarize(
            jax.tree.map(cut, rows),
            jax.tree.map(lambda w: jnp.where(fresh, cut(w).T, 0).T, weights),
        )

    def step(total: Any, number: Array) -> tuple[Any, Array | None]:
        summary, each = traced_once(number)
        if isinstance(summary, list):
            return [old + new for old, new in zip(total, summary, strict=True)], each
        return total + summary, each

    traced_once, numbers = jax.jit(tile), jnp.arange(tiles)
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(traced_once, numbers[0])[0])
    total, each = lax.scan(step, nothing, numbers)
    if each is None:
        return total, None
    whole = each[:-1].reshape((tiles - 1) * size, *each.shape[2:])
    return total, jnp.concatenate([whole, each[-1, tiles * size - count :]])
