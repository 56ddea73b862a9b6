"""The names of slices of plated variables."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

Plates = tuple[tuple[str, int], ...]
Index = tuple[Any, ...]

_MOST_SPELLED = 8


class Selection(str):
    """A name such as `s[:,1:]`, which also knows the elements that it stands for.

    So a slice goes wherever a name does, and two slices are the same if their names are.

    Attributes:
        whole: The variable that was sliced.
        steps: The indices that were applied to it, one after another.
        positions: Where each element lies among those of `whole`, in C order.
    """

    whole: Any
    steps: tuple[Index, ...]
    positions: Int[np.ndarray, "*plates"]


def checked_plates(name: str, plates: Mapping[str, int] | None) -> Plates:
    """The `plates=` of a variable, as pairs."""
    if plates is None:
        return ()
    if not isinstance(plates, Mapping) or not all(isinstance(key, str) and key for key in plates):
        raise TypeError(
            f"The plates of {name!r} must map names to sizes, as in {{'row': 64}}, not {plates!r}."
        )
    for plate, size in plates.items():
        if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(
                f"The plate {plate!r} of {name!r} needs a positive whole size, not {size!r}."
            )
    return tuple((plate, int(size)) for plate, size in plates.items())


def selected(variable: Any, index: Any) -> tuple[Selection, Plates]:
    """The name and the plates of `variable[index]`, by the rules of NumPy."""
    if not variable.plate_axes:
        raise TypeError(f"{variable.name!r} has no plates, so cannot be indexed.")
    parts = index if isinstance(index, tuple) else (index,)
    index = tuple(_checked_part(variable.name, part) for part in parts)
    try:
        positions = np.asarray(variable.positions_in_whole[index])
    except (IndexError, TypeError, ValueError) as error:
        raise IndexError(f"{variable.name!r} has the plates {variable.plates}: {error}.") from None
    whole = variable.whole
    if positions.ndim:
        name = Selection(f"{variable.name}[{','.join(map(_spelled, index))}]")
    else:
        name = Selection(element_name(whole, int(positions)))
    name.whole, name.positions = whole, positions
    name.steps = (*getattr(variable.name, "steps", ()), index)
    titles = _titles([plate for plate, _ in variable.plate_axes], index, positions.ndim)
    return name, tuple(zip(titles, positions.shape, strict=True))


def element_name(whole: Any, position: int) -> str:
    """The name of one element of a plated variable, such as `s[3,4]`."""
    places = []
    for _, size in reversed(whole.plate_axes):
        position, place = divmod(position, size)
        places.append(str(place))
    return f"{whole.name}[{','.join(reversed(places))}]"


def _checked_part(name: str, part: Any) -> Any:
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    try:
        array = np.array(part)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(f"An index of {name!r} is structure, so cannot be traced.") from None
    if array.dtype.kind not in "iub" and array.size:
        raise IndexError(
            f"{name!r} is indexed by integers, slices or arrays of them, not {part!r}."
        )
    if array.dtype == bool:
        return array
    return array.astype(np.int64) if array.ndim else int(array)


def _spelled(part: Any) -> str:
    if isinstance(part, slice):
        ends = (part.start, part.stop, part.step)
        return ":".join("" if end is None else str(int(end)) for end in ends).removesuffix(":")
    if not isinstance(part, np.ndarray):
        return "..." if part is Ellipsis else str(part)
    if 0 < part.size <= _MOST_SPELLED:
        return str(part.tolist()).replace(" ", "")
    content = f"{part.dtype}{part.shape}".encode() + part.tobytes()
    return "#" + hashlib.blake2b(content, digest_size=8).hexdigest()


def _titles(plates: list[str], index: Index, rank: int) -> list[str]:
    """A plate keeps its name under a slice. An axis that an array or None makes has its number."""
    titles: list[str | None] = [None] * rank
    if not any(isinstance(part, np.ndarray) for part in index):
        titles, left = [], iter(plates)
        skipped = len(plates) - sum(isinstance(part, int | slice) for part in index)
        for part in index:
            if part is Ellipsis:
                titles += [next(left) for _ in range(skipped)]
            elif isinstance(part, int):
                next(left)
            else:
                titles.append(None if part is None else next(left))
        titles += left
    return [t if t and not t.startswith("#") else f"#{axis}" for axis, t in enumerate(titles)]
