"""Tables for people, as text for a terminal and as HTML for a notebook."""

import functools
import html
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from pgm_jax._src.messages import printable

_BAR = 20
_CELL = "padding:2px 10px;font-variant-numeric:tabular-nums;text-align:"
_SHADE = "rgba(59,116,184,.3)"


class Share(float):
    """A probability, which is shown with a bar."""


Cell = str | float


class Sheet(NamedTuple):
    """A title over a table, and a note under it. Text goes to the left and numbers to the right."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Cell]] = ()
    note: str = ""

    def text(self) -> str:
        """Columns that line up. A last column of shares gets bars, if it is the only one."""
        rows = [list(map(_spelt, row)) for row in (self.header, *self.rows) if row]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        right, lines = self._numeric(), []
        for row in rows:
            fills = (" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
            cells = (f + c if r else c + f for c, f, r in zip(row, fills, right, strict=True))
            lines.append("  ".join(cells))
        for number, row in enumerate(self.rows, bool(self.header)):
            if isinstance(row[-1], Share) and row[-1] > 0 and sum(right) == 1:
                lines[number] += "  " + "#" * round(_BAR * row[-1])
        parts = [printable(self.title), *map(str.rstrip, lines), printable(self.note.strip())]
        return "\n".join(filter(None, parts))

    def html(self) -> str:
        """With no script and no fixed text colour, so that it suits any viewer and theme."""
        sides = ["right" if numeric else "left" for numeric in self._numeric()]
        head, *rows = (
            "<tr>" + "".join(map(functools.partial(_tagged, tag), row, sides)) + "</tr>"
            for tag, row in [("th", self.header), *(("td", row) for row in self.rows)]
        )
        table = f"<table><thead>{head}</thead><tbody>{''.join(rows)}</tbody></table>"
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{_escaped(self.title)}</b>'
            f"{table if rows else '<br>'}<small>{_escaped(self.note)}</small></div>"
        )

    def _numeric(self) -> list[bool]:
        columns = zip(*filter(None, [self.header, *self.rows]), strict=True)
        return [any(isinstance(cell, float) for cell in column) for column in columns]


class Printable:
    """`repr` stays one line, while `print`, IPython and Jupyter show a table."""

    def __str__(self) -> str:
        return _sheet_of(self).text()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        # Inside a list or a mapping, IPython's stack holds those too.
        printer.text(repr(self) if len(printer.stack) > 1 else str(self))

    def _repr_html_(self) -> str:
        return _sheet_of(self).html()


def _spelt(cell: Cell) -> str:
    if isinstance(cell, str):
        return printable(cell)
    if isinstance(cell, Share):
        return f"{cell:.2e}" if 0 < cell < 1e-4 else f"{cell:.6f}"
    return f"{cell:.6g}"


def _width(text: str) -> int:
    """In the cells of a terminal, where East Asian characters take two and accents none."""
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


def _escaped(text: str) -> str:
    """A dollar sign in an element of its own cannot open a formula."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def _tagged(tag: str, cell: Cell, side: str) -> str:
    style = _CELL + side
    if isinstance(cell, Share) and cell > 0:
        style += f";background:linear-gradient(90deg,{_SHADE} {cell:.1%},transparent {cell:.1%})"
    return f'<{tag} style="{style}">{_escaped(_spelt(cell))}</{tag}>'


def _sheet_of(value: Printable) -> Sheet:
    # The one call up the layers: models and results print themselves, and `display` knows how.
    from pgm_jax._src.display.sheets import sheet_of

    return sheet_of(value)
