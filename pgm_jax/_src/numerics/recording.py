"""What a user's function computes at one moment, as a key for compiled code.

A function may read a global or an object that changes, and is still the same function to `jit`.
Its trace is not the same, since the trace holds every value that the function read.
"""

from collections.abc import Callable
from typing import Any, final

import jax
import numpy as np
from jax.core import eval_jaxpr

from pgm_jax._src.numerics.arrays import is_traced
from pgm_jax._src.numerics.jaxprs import digest_of
from pgm_jax._src.static import Static


@final
class Recording(Static):
    """The trace of `function(*arguments)`. Recordings are equal if they compute the same.

    `shapes` is the result, with shapes in place of arrays.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._inputs = _types_of(arguments)
        # JAX would keep the trace of a function that it had seen, so it gets a new one.
        closed, self.shapes = jax.make_jaxpr(lambda *own: function(*own), return_shape=True)(
            *arguments
        )
        self._outputs, self._program = jax.tree.structure(self.shapes), closed.jaxpr
        self._constants = [c.copy() if isinstance(c, np.ndarray) else c for c in closed.consts]
        # The values of a traced closure cannot be compared, so it is like no other.
        super().__init__(id(self) if is_traced(closed.consts) else digest_of(closed), self._outputs)

    def replay(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """What the function computed when it was recorded, even if it has changed since.

        A trace serves one precision only, so in any other the function is called as it is now.
        """
        if self._inputs == _types_of(arguments) and not is_traced(self._constants):
            examples = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
            if Recording(function, *examples) != self:
                flat = eval_jaxpr(self._program, self._constants, *jax.tree.leaves(arguments))
                return jax.tree.unflatten(self._outputs, flat)
        return function(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        """A trace cannot be pickled, so a copy keeps its digest alone and calls the function."""
        return {"digest": self.digest, "_inputs": None}


def _types_of(arguments: Any) -> list[Any]:
    return [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(arguments)]
