"""A model's variables, and where each one lives in packed arrays."""

import difflib
import functools
import re
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Int

from pgm_jax._src.data.selection import Selection, element_name
from pgm_jax._src.data.variables import Discrete, Real, Variable, name_of
from pgm_jax._src.messages import listed
from pgm_jax._src.static import Static

_ELEMENT = re.compile(r"(.+)\[(\d{1,10}(?:, ?\d{1,10})*)\]", re.DOTALL)
_MOST_ELEMENTS = 2**31 - 1


class Schema(Static):
    """Variables in order of first mention. The discrete ones are also numbered as columns.

    The elements of a plated variable take consecutive columns in C order, from `columns[name]`.
    `width` counts the columns, and `cardinalities` has an entry for each.
    """

    def __init__(self, variables: Iterable[Variable]) -> None:
        self.by_name: dict[str, Variable] = {}
        for variable in variables:
            first = self.by_name.setdefault(variable.name, variable)
            if first is not variable and first != variable:
                raise ValueError(
                    f"{variable.name!r} is defined in two ways: as {first} and as {variable}."
                )
        self.variables = tuple(self.by_name.values())
        self.discrete = tuple(v for v in self.variables if isinstance(v, Discrete))
        self.reals = tuple(v for v in self.variables if isinstance(v, Real))
        self.columns = {variable.name: column for column, variable in enumerate(self.discrete)}
        self.cardinalities = np.array([v.cardinality for v in self.discrete], dtype=np.int32)
        self.plated = any(variable.plate_axes for variable in self.variables)
        if self.plated:
            self._number_elements()
        self.width = len(self.cardinalities)
        # Compiled code hands back the schema that it was traced with, so models whose labels
        # differ only in type must not share it.
        typed = [(v.name, v.cell_labels) for v in self.discrete if v.cell_labels != v.states]
        super().__init__(self.variables, *typed)

    def _number_elements(self) -> None:
        if (total := sum(variable.element_count for variable in self.variables)) > _MOST_ELEMENTS:
            raise ValueError(f"The plates have {total:,} elements, over {_MOST_ELEMENTS:,}.")
        plated = {variable.name for variable in self.variables if variable.plate_axes}
        for name in self.by_name:
            if (match := _ELEMENT.fullmatch(name)) and match[1] in plated:
                raise ValueError(f"{name!r} is the name of an element of {match[1]!r}. Rename it.")
        counts = [variable.element_count for variable in self.discrete]
        self.columns = dict(zip(self.columns, np.cumsum([0, *counts]).tolist(), strict=False))
        self.cardinalities = np.repeat(self.cardinalities, counts)

    def __contains__(self, name: str) -> bool:
        return name in self.by_name or self._slice(name) is not None

    def __getitem__(self, variable: str | Variable) -> Variable:
        name = name_of(variable)
        if name in self.by_name:
            return self.by_name[name]
        if (found := self._slice(name)) is not None:
            return found
        folded = {known.casefold(): known for known in self.by_name}
        close = difflib.get_close_matches(str(name).casefold(), folded, n=1)
        hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
        raise UnknownNameError(
            f"There is no variable {name!r}.{hint} The variables are {listed(self.by_name)}."
        )

    def column(self, variable: str | Variable) -> int:
        """The column of a discrete variable, or of one element."""
        found = self.of_states(variable)
        if found.plate_axes:
            raise ValueError(f"{found.name!r} has plates, and one variable is needed here.")
        return int(self.columns_of(found)) if self.plated else self.columns[found.name]

    def columns_of(self, variable: str | Variable) -> Int[np.ndarray, "*plates"]:
        """The column of each element of a discrete variable or a slice."""
        found = self.of_states(variable)
        return np.asarray(self.columns[found.whole.name] + found.positions_in_whole)

    def of_states(self, variable: str | Variable) -> Discrete:
        """A variable that has to be discrete."""
        if not isinstance(found := self[variable], Discrete):
            raise ValueError(f"{found.name!r} is Real, and a Discrete variable is needed here.")
        return found

    def mask(self, names: Iterable[str] | None) -> Bool[np.ndarray, " columns"]:
        """The columns of these discrete variables, or of all."""
        mask = np.full(self.width, names is None)
        for name in names or ():
            mask[self.columns_of(name) if self.plated else self.column(name)] = True
        return mask

    def column_name(self, column: int) -> str:
        """The name of the variable or the element in a column."""
        number = int(np.searchsorted(self._starts, column, side="right")) - 1
        variable, position = self.discrete[number], int(column - self._starts[number])
        return element_name(variable, position) if variable.plate_axes else variable.name

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        return np.array(list(self.columns.values()))

    def _slice(self, name: str) -> Variable | None:
        """What a slice's name, or text such as `s[3,4]`, stands for."""
        if isinstance(name, Selection):
            whole, steps = self.by_name.get(name.whole.name), name.steps
            if whole is not None and whole != name.whole:
                raise ValueError(f"{name!r} is a slice of {name.whole}, not of {whole}.")
        elif self.plated and isinstance(name, str) and (match := _ELEMENT.fullmatch(name)):
            whole, steps = self.by_name.get(match[1]), [tuple(map(int, match[2].split(",")))]
        else:
            return None
        if whole is None or not whole.plate_axes:
            return None
        try:
            return functools.reduce(lambda variable, index: variable[index], steps, whole)
        except IndexError as error:
            raise UnknownNameError(f"There is no element {name!r}. {error}") from None


class UnknownNameError(KeyError, ValueError):
    """A failed look-up by name, which is a bad key in `x[name]` and a bad value elsewhere."""

    def __str__(self) -> str:
        return str(self.args[0])
