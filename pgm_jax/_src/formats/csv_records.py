"""The records of a CSV file. A record takes several lines if a quoted cell has line breaks."""

import csv
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pgm_jax._src.formats.limits import LINE_CHARACTERS
from pgm_jax._src.formats.source import Source

_BATCH = 64
"""The records that are parsed at once."""


class Row(NamedTuple):
    """A record as cells and as the text that they came from.

    It takes the lines from `line` to `last`. `blank` is the line of an empty row just before it,
    or 0.
    """

    line: int
    last: int
    cells: list[str]
    text: str
    blank: int = 0


def parse_records(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Every record, with quotes read leniently. Raises `csv.Error` at a cell over the limit.

    An empty line is added at the end. It comes out as a record of no cells, unless a quote that
    is still open takes it in.
    """
    lines, texts = itertools.tee(itertools.chain(lines, "\n"))
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    while True:
        batch, failure = [], None
        # The limit on a cell belongs to the whole process, so it is raised only while we parse.
        usual_limit = csv.field_size_limit(LINE_CHARACTERS)
        try:
            for cells in itertools.islice(reader, _BATCH):
                last = reader.line_num
                count = last + 1 - line
                text = next(texts) if count == 1 else "".join(itertools.islice(texts, count))
                batch.append(Row(line, last, cells, text))
                line = last + 1
        except csv.Error as error:
            failure = error
        finally:
            csv.field_size_limit(usual_limit)
        yield from batch
        if failure:
            raise failure
        if not batch:
            return


def checked_records(source: Source, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Every record, or an error where a stray quote has joined several into one."""
    last = 0
    try:
        for row in parse_records(lines, delimiter):
            last = row.last
            if last > row.line:
                if row.text.endswith("\n\n"):
                    raise source.error(row.line, "A quote is opened and never closed.")
                if not _well_quoted(delimiter).fullmatch(row.text):
                    raise stray_quote(source, row)
            yield row
    except csv.Error:
        cause = f"A cell is over the limit of {LINE_CHARACTERS:,} characters. Is a quote left open?"
        raise source.error(last + 1, cause) from None


def stray_quote(source: Source, row: Row) -> Exception:
    """The error for a record that has taken in the rows after it."""
    return source.error(
        row.line,
        f"A quote opened in this row runs on to line {row.last}, and takes in the rows between. "
        'Close it or delete it. Inside quotes, a quote is written "".',
    )


@functools.cache
def _well_quoted(delimiter: str) -> re.Pattern[str]:
    """A record in which each quote that spans lines is closed at the end of its cell."""
    mark = re.escape(delimiter)
    unquoted = rf'(?! *")[^{mark}\n]*+'
    on_one_line = rf' *"(?:[^"\n]++|"")*+"[^{mark}\n]*+'
    wrapped = rf' *"(?:[^"]++|"")*+"[^\S{mark}\n]*+'
    cell = rf"(?>{unquoted}|{on_one_line}|{wrapped})"
    return re.compile(rf"{cell}(?:{mark}{cell})*+\n")
