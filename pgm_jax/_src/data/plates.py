"""How the plates of the variables of one factor or distribution line up."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Array, Int

from pgm_jax._src.data.selection import Plates
from pgm_jax._src.data.variables import Variable

Values = TypeVar("Values", np.ndarray, Array)


class Frame(NamedTuple):
    """The plates over which a scope repeats. Variable `i` has its own along `axes[i]` of them."""

    plates: Plates
    axes: tuple[tuple[int, ...], ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size for _, size in self.plates)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def spread(self, number: int, values: Values, event_rank: int = 0) -> Values:
        """A variable's `(*batch, *its plates, *event)`, with axes of one for plates it lacks."""
        axes, end = self.axes[number], values.ndim - event_rank
        start = end - len(axes)
        sizes = dict(zip(axes, values.shape[start:end], strict=True))
        order = [*range(start), *(start + np.argsort(axes)).tolist(), *range(end, values.ndim)]
        middle = [sizes.get(axis, 1) for axis in range(len(self.plates))]
        return values.transpose(order).reshape(
            (*values.shape[:start], *middle, *values.shape[end:])
        )

    def full(self, number: int, values: Values, event_rank: int = 0) -> Values:
        """The same as `(*batch, *plates, *event)`, with a value for every repeat."""
        spread = self.spread(number, values, event_rank)
        end = spread.ndim - event_rank
        shape = (*spread.shape[: end - len(self.plates)], *self.shape, *spread.shape[end:])
        return spread.__array_namespace__().broadcast_to(spread, shape)

    def flat(self, number: int, values: Values, event_rank: int = 0) -> Values:
        """The same as `(*batch, repeats, *event)`."""
        full = self.full(number, values, event_rank)
        end = full.ndim - event_rank
        return full.reshape((*full.shape[: end - len(self.plates)], self.size, *full.shape[end:]))

    def table(self, numbers: Sequence[np.ndarray]) -> Int[np.ndarray, "repeats scope"]:
        """From a number for each element of each variable, those that meet in each repeat."""
        columns = [self.flat(i, np.asarray(each)) for i, each in enumerate(numbers)]
        return np.stack(columns, -1, dtype=np.int64) if columns else np.zeros((1, 0), np.int64)


def frame_of(scope: Sequence[Variable], *, directed: bool = False) -> Frame:
    """Whole variables pair by the names of their plates, and slices by position.

    If `directed`, the last variable is a child, which must span the frame.
    """
    if not any(variable.plate_axes for variable in scope):
        return Frame((), ((),) * len(scope))
    # Among equals a whole variable leads, since its plates have the names that the user gave.
    lead = scope[-1] if directed else max(scope, key=lambda v: (len(v.plate_axes), v.whole is v))
    if any(variable.plate_axes and variable.whole is not variable for variable in scope):
        frame = _by_position(scope, lead)
    else:
        frame = _by_name(scope, lead)
    if directed and frame.plates != lead.plate_axes:
        raise ValueError(
            f"Each element of {lead.name!r} takes one element of each parent, but the plates are "
            f"{_described(scope)}. Give the child those plates too, index the parent to match it, "
            "or list the parent's elements one by one."
        )
    return frame


def realigned(values: Array, plates: Plates, target: Plates, event_rank: int = 0) -> Array:
    """From `(*batch, *plates, *event)` to `(*batch, *target, *event)`, matched by name."""
    names = [name for name, _ in target]
    frame = Frame(target, (tuple(names.index(name) for name, _ in plates),))
    return frame.full(0, values, event_rank)


def check_distinct(scope: Sequence[Variable], frame: Frame, owner: str) -> None:
    """Refuse slices that put one element in the same factor twice."""
    for i, first in enumerate(scope):
        for j, second in enumerate(scope[:i]):
            if first.whole.name != second.whole.name:
                continue
            positions = frame.flat(i, first.positions_in_whole)
            if (same := positions == frame.flat(j, second.positions_in_whole)).any():
                element = first.whole._element(int(positions[same.argmax()]))
                raise ValueError(f"{owner} pairs {element.name!r} with itself.")


def _by_name(scope: Sequence[Variable], lead: Variable) -> Frame:
    sizes = {}
    for variable in scope:
        for plate, size in variable.plate_axes:
            if sizes.setdefault(plate, size) != size:
                raise ValueError(f"The plate {plate!r} differs in size: {_described(scope)}.")
    names = list(lead.plates if len(lead.plate_axes) == len(sizes) else sizes)
    axes = tuple(tuple(map(names.index, variable.plates)) for variable in scope)
    return Frame(tuple((name, sizes[name]) for name in names), axes)


def _by_position(scope: Sequence[Variable], lead: Variable) -> Frame:
    named = [v.whole is v and set(v.plate_axes) <= set(lead.plate_axes) for v in scope]
    shapes = [v.plate_shape for v, by_name in zip(scope, named, strict=True) if not by_name]
    try:
        shape = np.broadcast_shapes(lead.plate_shape, *shapes)
    except ValueError:
        raise ValueError(
            f"Slices pair by position, but these do not broadcast: {_described(scope)}."
        ) from None
    rank = len(shape)
    names = [*map(str, range(rank - len(lead.plate_axes))), *lead.plates]
    axes = tuple(
        tuple(map(names.index, v.plates) if by_name else range(rank - len(v.plate_axes), rank))
        for v, by_name in zip(scope, named, strict=True)
    )
    return Frame(tuple(zip(names, shape, strict=True)), axes)


def _described(scope: Sequence[Variable]) -> str:
    return ", ".join(f"{v.plates} for {v.name!r}" for v in scope if v.plate_axes)
