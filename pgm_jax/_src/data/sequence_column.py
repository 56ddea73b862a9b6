"""The column of a table that says which sequence each row is a step of."""

import itertools
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pgm_jax._src.data.columns import is_missing, tabular
from pgm_jax._src.data.headers import folded
from pgm_jax._src.data.indexed import aligned, index_of

SEQUENCE, STEP = "(sequence)", "(step)"


class Runs(NamedTuple):
    """The name and the number of rows of each sequence, in the order of the table."""

    names: np.ndarray | range
    lengths: np.ndarray


def runs_of(cells: Iterable[Any], error: Callable[[int, str], Exception]) -> Runs:
    """The sequences that a column names. `error` makes the exception for a row and a cause."""
    counts: dict[Any, int] = {}
    row = 0
    for name, run in itertools.groupby(map(_name, cells)):
        if name is None:
            raise error(row, "The row does not say which sequence it is in.")
        if name in counts:
            cause = f"The sequence {name!r} starts again. Sort the rows by sequence, and then time."
            raise error(row, cause)
        counts[name] = len(list(run))
        row += counts[name]
    return Runs(np.fromiter(counts, object, len(counts)), np.array(list(counts.values()), int))


def split_off_sequences(values: Any) -> tuple[Any, Runs | None]:
    """A frame or a mapping without its `(sequence)` column, and the runs in it if it had one."""
    if isinstance(values, Mapping):
        if (title := _title(values)) is None:
            return values, None
        column, rest = values[title], {key: v for key, v in values.items() if key != title}
        indexes = (index for index in map(index_of, rest.values()) if index is not None)
        if index_of(column) is not None and (index := next(indexes, None)) is not None:
            column = aligned(column, index, repr(title), "the values")
        series: Any = tabular(column)
        cells = np.asarray(column, object).tolist() if series is None else series.to_list()
    else:
        table: Any = tabular(values)
        if (title := _title(getattr(table, "columns", ()))) is None:
            return values, None
        cells, rest = table.get_column(title).to_list(), table.drop(title).to_native()
    return rest, runs_of(cells, lambda row, cause: ValueError(f"Row {row} of {title!r}: {cause}"))


def is_sequence_title(title: Any) -> bool:
    """Whether this is `(sequence)`, in any case, spacing or width of characters."""
    if not isinstance(title, str):
        return False
    return folded(unicodedata.normalize("NFKC", title)).replace(" ", "") == SEQUENCE


def _title(titles: Iterable[Any]) -> str | None:
    return next(filter(is_sequence_title, titles), None)


def _name(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell.strip() or None
    return None if is_missing(cell) else cell
