"""Giving some elements of a plated variable a distribution of their own."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from pgm_jax._src.data.plates import frame_of
from pgm_jax._src.data.variables import Variable, event_of
from pgm_jax._src.numerics.arrays import concrete

V = TypeVar("V", bound=Variable)


def without(scope: tuple[Variable, ...], taken: Variable) -> tuple[Variable, ...] | None:
    """A family without the repeats whose child is among `taken`, or None if none is left."""
    child = scope[-1]
    if child.whole.name != taken.whole.name:
        return scope
    kept = ~np.isin(child.positions_in_whole.ravel(), taken.positions_in_whole)
    if kept.all() or not kept.any():
        return scope if kept.any() else None
    positions = frame_of(scope, directed=True).table([v.positions_in_whole for v in scope])[kept]
    return tuple(
        _at(v, own) if v.plate_axes else v for v, own in zip(scope, positions.T, strict=True)
    )


def by_value(variable: V, values: Any) -> Iterator[tuple[V, Any]]:
    """Each distinct value in `(*plates, *event)`, with the slice that has it."""
    event = event_of(variable)
    if not variable.plate_axes or np.shape(values) in ((), event):
        yield variable, values
        return
    if (known := concrete(values)) is None or known.shape != variable.plate_shape + event:
        raise ValueError(
            f"do takes one value for all of {variable.name!r}, or a concrete array of shape "
            f"{variable.plate_shape + event}, not {values!r:.80}."
        )
    distinct, numbers = np.unique(known.reshape(-1, *event), axis=0, return_inverse=True)
    for number, value in enumerate(distinct):
        yield _at(variable, variable.positions_in_whole.ravel()[numbers.ravel() == number]), value


def _at(variable: V, positions: np.ndarray) -> V:
    return variable.whole[np.unravel_index(positions, variable.whole.plate_shape)]
