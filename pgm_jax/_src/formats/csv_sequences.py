"""Tables whose rows are the steps of one sequence, or of several that a column tells apart."""

from collections.abc import Iterator

import numpy as np

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.headers import folded
from pgm_jax._src.formats.csv_records import Row
from pgm_jax._src.formats.csv_rows import CsvFile, TextColumn, open_csv
from pgm_jax._src.formats.csv_table import array_chunks
from pgm_jax._src.formats.source import Path
from pgm_jax._src.model.dynamic.network import DynamicNetwork
from pgm_jax._src.wording import listed

_USUAL = "(sequence)"


def read_chunks(
    path: Path,
    model: DynamicNetwork,
    size: int | None,
    encoding: str | None,
    decimal: str | None,
    sequence: str | None,
    columns: list[TextColumn] | None = None,
) -> Iterator[Evidence]:
    """One sequence, whole or `size` steps at a time, or else a padded batch of them."""
    with open_csv(path, model._schema, encoding, columns) as file:
        titles, wanted = list(map(folded, file.header.cells)), folded(sequence or _USUAL)
        if sequence is None and wanted not in titles:
            file = file._replace(rows=_unbroken(file))
            for arrays in array_chunks(file, model._schema, size, decimal):
                yield model.encode(arrays, indices=True)
            return
        if wanted not in titles:
            cause = f"There is no column {sequence!r}. The columns are {listed(file.header.cells)}."
            raise file.source.error(file.header.line, cause)
        if size is not None:
            raise ValueError(f"{file.source.name} has a sequence column, so takes no chunk_size.")
        counts: dict[str, int] = {}
        file = file._replace(rows=_counted(file, titles.index(wanted), counts))
        (arrays,) = array_chunks(file, model._schema, None, decimal)
    lengths = np.array(list(counts.values()))
    # The padding repeats the last row of the file, and `encode` blanks it.
    rows = (np.cumsum(lengths) - lengths)[:, None] + np.arange(lengths.max())
    padded = {name: array.take(rows, axis=0, mode="clip") for name, array in arrays.items()}
    yield model.encode(padded, indices=True, lengths=lengths)


def _unbroken(file: CsvFile) -> Iterator[Row]:
    """To pass over an empty row would shift all later time, if it was meant as a step."""
    for number, row in enumerate(file.rows):
        if number and row.blank:
            cause = "The row is empty. Delete it, or write ? in it if it is a step with no values."
            raise file.source.error(row.blank, cause)
        yield row


def _counted(file: CsvFile, place: int, counts: dict[str, int]) -> Iterator[Row]:
    """The rows, which are counted into `counts` by sequence as they pass."""
    last = None
    for row in file.rows:
        name = "".join(row.cells[place : place + 1]).strip()
        if not name:
            raise file.source.error(row.line, "The row does not say which sequence it is in.")
        if name != last and name in counts:
            cause = f"The sequence {name!r} starts again. Sort the rows by sequence, and then time."
            raise file.source.error(row.line, cause)
        last, counts[name] = name, counts.get(name, 0) + 1
        yield row
