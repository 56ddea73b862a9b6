"""Pytrees of the user's own classes. A file has their arrays, and `like=` gives the rest."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from pgm_jax._src.formats.native.arrays import ArrayReader, ArrayWriter, Entry
from pgm_jax._src.numerics.leaves import is_log_leaf


def described(tree: Any, arrays: ArrayWriter) -> list[Entry]:
    """An entry for each array, in the order of the tree. Its path is there for people."""
    return [
        {"path": jax.tree_util.keystr(path)}
        | (arrays.add_logs(leaf) if is_log_leaf(leaf) else arrays.add(_numbers(leaf)))
        for path, leaf in jax.tree.leaves_with_path(tree, is_log_leaf)
        if _is_saved(leaf)
    ]


def filled(tree: Any, entries: list[Entry], arrays: ArrayReader, name: str) -> Any:
    """`tree`, with the file's arrays in place of its own."""
    leaves, structure = jax.tree.flatten(tree, is_log_leaf)
    places = [place for place, leaf in enumerate(leaves) if _is_saved(leaf)]
    if len(places) != len(entries):
        raise ValueError(
            f"{name!r} was saved with {len(entries)} arrays, but has {len(places)} in like=."
        )
    for place, entry in zip(places, entries, strict=True):
        own = leaves[place]
        what = f"For like=, the array {entry['path']} of {name!r}"
        if is_log_leaf(own):
            leaves[place] = arrays.take_logs(entry, what, own.shape).map(jnp.asarray)
            continue
        array = jnp.asarray(arrays.take(entry, what, _numbers(own).shape))
        is_key = _numbers(own) is not own
        leaves[place] = (
            jax.random.wrap_key_data(array, impl=jax.random.key_impl(own)) if is_key else array
        )
    return jax.tree.unflatten(structure, leaves)


def _is_saved(leaf: Any) -> bool:
    return eqx.is_array(leaf) or is_log_leaf(leaf)


def _numbers(array: Any) -> Any:
    is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(array) if is_key else array
