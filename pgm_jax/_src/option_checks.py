"""Checks on the options of solvers and methods."""

import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np


def checked_count(value: Any, name: str, least: int = 1) -> int:
    """An option that must be a whole number."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def number_within(value: Any, name: str, limit: float) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < limit:
        below = f" and less than {limit}" if limit < jnp.inf else ""
        raise ValueError(f"{name} must be a number, 0 or more{below}, not {value!r}.")
    return float(value)
