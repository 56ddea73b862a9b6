"""Work on concrete values in NumPy, since JAX would compile it again for every new shape.

Code that serves both takes its functions from `library_of` its arrays.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pgm_jax._src.numerics import device
from pgm_jax._src.numerics.arrays import is_eager
from pgm_jax._src.numerics.compiling import F, compiled
from pgm_jax._src.structure.hardware import CPU


def library_of(*arrays: Any) -> Any:
    """NumPy if all these are its arrays, and otherwise `jax.numpy`."""
    return np if all(isinstance(array, np.ndarray | np.generic) for array in arrays) else jnp


def constant(array: Any) -> Any:
    """`lax.stop_gradient`, which leaves a NumPy array as it is."""
    return array if library_of(array) is np else lax.stop_gradient(array)


def is_on_host(tree: Any) -> bool:
    """Whether NumPy can read these arrays for nothing, and no one has chosen a device for them."""
    if not is_eager() or device.hardware() is not CPU or not jax.sharding.get_abstract_mesh().empty:
        return False
    return not any(getattr(leaf, "committed", False) for leaf in jax.tree.leaves(tree))


def in_numpy(f: Callable[..., Any], *trees: Any) -> Any:
    """`f` of NumPy views of arrays that are on the host, with its results as JAX arrays."""
    with np.errstate(all="ignore"):
        leaves, structure = jax.tree.flatten(f(*jax.tree.map(np.asarray, trees)))
    return structure.unflatten(jax.device_put(leaves))


def without_compiling(f: Callable[..., Any], *trees: Any) -> Any:
    """`f(*trees)`, in NumPy if it can be."""
    return in_numpy(f, *trees) if is_on_host(trees) else f(*trees)


def numpy_or_compiled(*static: int) -> Callable[[F], F]:
    """`compiled`, but in NumPy for arrays on the host. The static arguments come last."""

    def decorate(f: F) -> F:
        on_device = compiled(*static)(f)

        @functools.wraps(f)
        def either(*arguments: Any) -> Any:
            count = len(arguments) - len(static)
            if not is_on_host(arguments[:count]):
                return on_device(*arguments)
            return in_numpy(lambda *arrays: f(*arrays, *arguments[count:]), *arguments[:count])

        return cast(F, either)

    return decorate


def broadcast_to(array: Any, shape: tuple[int, ...]) -> Any:
    """`jnp.broadcast_to`, without compiling."""
    if isinstance(array, jax.Array) and array.shape == tuple(shape):
        return array
    return without_compiling(lambda own: library_of(own).broadcast_to(own, shape), array)
