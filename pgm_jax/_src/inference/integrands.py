"""Catching a function that compares a state's index with a label.

JAX answers `index == "yes"` with a plain False, so the mean of such a function would silently be 0.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def refusing_labels(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, which first tries its integer arguments as stand-ins that notice such a comparison."""

    def checked(*values: Array) -> Any:
        labels: list[str] = []

        class Index(np.ndarray):
            def __eq__(self, other: object) -> Any:
                if np.asarray(other).dtype.kind in "US":
                    labels.extend(np.ravel(np.asarray(other)).tolist())
                    return False
                return super().__eq__(other)

            def __ne__(self, other: object) -> Any:
                return np.logical_not(self == other)

        def stand_in(value: Array) -> Any:
            is_index = jnp.issubdtype(value.dtype, jnp.integer)
            return np.zeros(value.shape, value.dtype).view(Index) if is_index else value

        if any(jnp.issubdtype(value.dtype, jnp.integer) for value in values):
            # Whatever else goes wrong with the stand-ins is for the real call to report.
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                jax.eval_shape(lambda: f(*map(stand_in, values)))
        if labels:
            raise TypeError(
                f"f compares a discrete variable with the label {labels[0]!r}, but it is given the "
                f"index of the state. Compare with variable.states.index({labels[0]!r}), or read "
                "the probability from probs(name)."
            )
        return f(*values)

    return checked
