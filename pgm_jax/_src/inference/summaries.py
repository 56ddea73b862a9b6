"""The marginals of a posterior as NumPy arrays, for frames, printing and pictures."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pgm_jax._src.data.variables import Discrete, Real, Variable


def summaries(posterior: Any, variables: Sequence[Variable]) -> dict[str, np.ndarray]:
    """By name: `(*batch, *plates, states)`, or `(*batch, *plates, size, 2)` if it is real.

    The last axis of a real variable has the mean and the variance of each coordinate.
    """
    discrete = [variable for variable in variables if isinstance(variable, Discrete)]
    probs = _probs(posterior, discrete) if discrete else {}
    return {
        v.name: probs[v.name] if isinstance(v, Discrete) else _moments(posterior, v)
        for v in variables
    }


def row_summaries(posterior: Any, variables: Sequence[Variable]) -> dict[str, np.ndarray]:
    """The same, but sequences have one leading axis, with the steps of each in turn."""
    return posterior._belief.without_padding(
        lambda belief: summaries(dataclasses.replace(posterior, _belief=belief), variables)
    )


def _probs(posterior: Any, variables: Sequence[Discrete]) -> dict[str, np.ndarray]:
    """By one transfer where that can be, since a slice for each variable is compiled apart."""
    try:
        joined = np.asarray(posterior.probs()) if len(variables) > 2 else None
    except ValueError:  # After query= there is no joined array, and there are few variables.
        joined = None
    if joined is None:
        return {variable.name: np.asarray(posterior.probs(variable)) for variable in variables}
    held = [v for v in posterior._belief.variables if isinstance(v, Discrete)]
    shapes = {v.name: (*v._plate_shape, v.cardinality) for v in held}
    parts = np.split(joined, np.cumsum(list(map(math.prod, shapes.values())))[:-1], axis=-1)
    return {
        name: part.reshape(*joined.shape[:-1], *shape)
        for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }


def _moments(posterior: Any, variable: Real) -> np.ndarray:
    mean, size = np.asarray(posterior.mean(variable)), variable.size
    leading = mean.shape[: mean.ndim - len(variable.shape)]
    cov = np.asarray(posterior.cov(variable)).reshape(*leading, size, size)
    return np.stack([mean.reshape(*leading, size), np.diagonal(cov, 0, -2, -1)], -1)
