"""Phrases that error messages share."""

from collections.abc import Iterable, Mapping

_MOST_LISTED = 12


def listed(items: Iterable[object]) -> str:
    """`'a', 'b' and 'c'`, cut short when there are many."""
    words = [repr(item) for item in items]
    if len(words) > _MOST_LISTED:
        words = [*words[:_MOST_LISTED], f"{len(words) - _MOST_LISTED:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "none"


def in_bytes(count: float) -> str:
    """A size in the largest binary unit that suits it."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} PiB"


def counted(count: int, noun: str) -> str:
    """`1 row` or `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(text: str, length: int) -> str:
    """Printable text of at most this length, cut in the middle, since names differ at the ends."""
    text, tail = printable(text), (length - 3) // 2
    return text if len(text) <= length else f"{text[: length - 3 - tail]}...{text[-tail:]}"


def with_plates(name: str, plates: Mapping[str, int]) -> str:
    """`s [row: 64, col: 64]`, or just the name."""
    sizes = ", ".join(f"{plate}: {size:,}" for plate, size in plates.items())
    return f"{name} [{sizes}]" if plates else name
