"""Sums over rows that are split between devices, which each count their own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from pgm_jax._src.numerics.arrays import is_traced
from pgm_jax._src.numerics.families.log_moments import LogMoments
from pgm_jax._src.numerics.gaussian.moments import Moments
from pgm_jax._src.numerics.sharding import Axes, Split
from pgm_jax._src.numerics.tally import Tally

_COARSE = 2.0**12
"""Whole numbers cut here have two parts whose float32 sums are exact up to 2^36."""


def summed(split: Split, f: Callable[..., Any], rows: Any, shared: tuple[Any, ...]) -> Any:
    """`f(rows, *shared)` on each device's rows, merged. A flag is true if it is on any device.

    Random keys among `shared` differ from one device to the next.
    """

    def own(leaf: Array) -> Array:
        return jax.random.fold_in(leaf, lax.axis_index(split.names)) if _is_key(leaf) else leaf

    def local(rows: Any, shared: tuple[Any, ...]) -> Any:
        return jax.tree.map(
            lambda part: _merged(part, split.names),
            f(rows, *jax.tree.map(own, shared)),
            is_leaf=lambda part: isinstance(part, Tally | Moments | LogMoments),
        )

    return _mapped(split, local, rows, shared, PartitionSpec())


def taken(split: Split, rows: Any, numbers: Int[Array, " taken"]) -> Any:
    """The rows with these numbers, split evenly again. Rows of zeros make up any shortfall."""
    numbers = jnp.pad(numbers, (0, -len(numbers) % split.parts[0]), constant_values=-1)

    def local(rows: Any, numbers: Array) -> Any:
        def exchanged(array: Array) -> Array:
            places = numbers - lax.axis_index(split.names) * len(array)
            held = array.at[places].get(mode="fill", fill_value=0, wrap_negative_indices=False)
            return lax.psum_scatter(held, split.names, tiled=True)

        return jax.tree.map(
            lambda a: exchanged(a) if a.size else a.reshape(count, *a.shape[1:]), rows
        )

    count = len(numbers) // split.parts[0]
    return _mapped(split, local, rows, numbers, PartitionSpec(split.names))


def spread(split: Split, rows: Any) -> Any:
    """The same arrays, all with their first axis split. Call it under `jit`."""
    explicit = tuple(name for name in split.names if name in split.mesh.explicit_axes)
    if explicit:
        return jax.reshard(rows, NamedSharding(split.mesh, PartitionSpec(explicit)))
    return lax.with_sharding_constraint(rows, NamedSharding(split.mesh, PartitionSpec(split.names)))


def automatically(split: Split | None, f: Callable[..., Any], *arguments: Any) -> Any:
    """`f(*arguments)`, whole on every device, leaving it to the compiler how rows get there."""
    if split is None or not split.mesh.explicit_axes:
        return f(*arguments)
    with jax.sharding.use_abstract_mesh(split.mesh):
        return jax.sharding.auto_axes(f, out_sharding=PartitionSpec())(*arguments)


def held_here(array: Array, split: Split) -> np.ndarray:
    """The rows that lie on this process's devices, in order."""
    if array.is_fully_addressable:
        return np.asarray(array)
    shards = jax.jit(spread, static_argnums=0)(split, array).addressable_shards
    blocks = {shard.index[0].start or 0: shard.data for shard in shards}
    return np.concatenate([blocks[start] for start in sorted(blocks)])


def beside(rows: Any, tree: Any) -> Any:
    """`tree`, whole on each device of the mesh of `rows`, which is where a step would leave it."""
    placed = [leaf.sharding for leaf in jax.tree.leaves(rows) if isinstance(leaf, jax.Array)]
    mesh = next((own.mesh for own in placed if isinstance(own, NamedSharding)), None)
    if mesh is None:
        return tree
    whole = NamedSharding(mesh, PartitionSpec())
    return _through_host(tree, lambda array: jax.make_array_from_process_local_data(whole, array))


def unplaced(tree: Any) -> Any:
    """Results that are whole on every device, as arrays that belong to none in particular."""
    if is_traced(tree):
        return tree
    return _through_host(tree, jnp.asarray)


def plain(tree: Any) -> Any:
    """With random keys as the integers that they hold, which NumPy can read."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, tree)


def keyed(array: Array, like: Any) -> Array:
    """The inverse of `plain`, for one leaf."""
    return (
        jax.random.wrap_key_data(array, impl=jax.random.key_impl(like)) if _is_key(like) else array
    )


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _through_host(tree: Any, place: Callable[[np.ndarray], Array]) -> Any:
    return jax.tree.map(lambda leaf: keyed(place(np.asarray(plain(leaf))), leaf), tree)


def _mapped(split: Split, f: Callable[..., Any], rows: Any, shared: Any, out: PartitionSpec) -> Any:
    specs = PartitionSpec(split.names), PartitionSpec()
    with jax.sharding.use_abstract_mesh(split.mesh):
        return jax.shard_map(f, mesh=split.mesh, in_specs=specs, out_specs=out, check_vma=False)(
            spread(split, rows), shared
        )


def _merged(part: Any, axes: Axes) -> Any:
    if isinstance(part, Moments | LogMoments):
        each, nothing = lax.all_gather(part, axes), jax.tree.map(jnp.zeros_like, part)
        return lax.scan(lambda total, own: (total + own, None), nothing, each)[0]
    if isinstance(part, Tally):
        coarse = jnp.round(part.high / _COARSE) * _COARSE
        coarse, fine = lax.psum((coarse, part.high - coarse + part.low), axes)
        return Tally.of(coarse) + Tally.of(fine)
    return (
        lax.psum(part.astype(jnp.int32), axes) > 0 if part.dtype == bool else lax.psum(part, axes)
    )
