"""A table given as rows, each labelled with the states of the parents, and a default."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_jax._src.data.states import unknown_state
from pgm_jax._src.data.variables import Discrete, names_of, shape_of
from pgm_jax._src.formats.source import Source
from pgm_jax._src.messages import listed


class LabelledRow(NamedTuple):
    """`at` is its position in the source, and `labels` is None for the default."""

    at: int
    labels: Sequence[str] | None
    words: list[str]


def table_of(
    source: Source, at: int, scope: Sequence[Discrete], rows: Sequence[LabelledRow]
) -> np.ndarray:
    """The table, with the child last. The rows come in any order, and none may be left out."""
    *parents, child = scope
    shape, places = shape_of(scope), {}
    for place, row in enumerate(rows):
        number = None if row.labels is None else _number(source, row.at, row.labels, parents)
        if len(row.words) != shape[-1] or number in places:
            fault = f"has {len(row.words)} numbers for {shape[-1]} states"
            name = "default" if row.labels is None else f"({', '.join(row.labels)})"
            fault = "is given twice" if number in places else fault
            raise source.error(row.at, f"The row {name} of {child.name!r} {fault}.")
        places[number] = place
    default, count = places.pop(None, None), math.prod(shape[:-1])
    if default is None and len(places) < count:
        raise source.error(at, _left_out(scope, places, count))
    try:
        numbers = np.array([row.words for row in rows], dtype=float)
    except ValueError:
        for row in rows:
            source.numbers(row.at, row.words, f"A row of {child.name!r}")
        raise
    chosen = np.full(count, default or 0)
    chosen[list(places)] = list(places.values())
    return numbers[chosen].reshape(shape)


def _number(source: Source, at: int, labels: Sequence[str], parents: Sequence[Discrete]) -> int:
    if len(labels) != len(parents):
        wanted = listed(names_of(parents))
        raise source.error(at, f"The row ({', '.join(labels)}) needs a state for each of {wanted}.")
    number = 0
    for parent, label in zip(parents, labels, strict=True):
        position = parent.positions.get(label)
        if position is None:
            raise source.error(at, unknown_state(parent, label))
        number = number * len(parent.states) + position
    return number


def _left_out(scope: Sequence[Discrete], given: dict[int, int], count: int) -> str:
    *parents, child = scope
    if not given:
        return f"{child.name!r} has no probabilities."
    first = np.unravel_index(next(n for n in range(count) if n not in given), shape_of(parents))
    labels = ", ".join(parent.states[state] for parent, state in zip(parents, first, strict=True))
    return (
        f"The table of {child.name!r} has {len(given):,} of its {count:,} rows and no default: "
        f"the row ({labels}) is missing."
    )
