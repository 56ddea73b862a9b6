"""The options that the exact solvers share."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from pgm_jax._src.data.schema import Schema
from pgm_jax._src.data.variables import Discrete, Variable, names_of, repeated
from pgm_jax._src.engines.kernel import library
from pgm_jax._src.messages import listed
from pgm_jax._src.structure.orders import HEURISTICS

DEFAULT_MEMORY_BUDGET = 4 * 2**30


class Options(NamedTuple):
    """`order` is a heuristic's name or the variables' names. `memory_budget` is in bytes."""

    order: str | tuple[str, ...] = "search"
    seed: int = 0
    memory_budget: int = DEFAULT_MEMORY_BUDGET
    effort: float = 1.0
    extra_work: float = 1.0
    cache: str | None = None
    engine: str = "auto"

    def settled(self) -> "Options":
        """With the engine that `"auto"` stands for on the default device."""
        if self.engine != "auto":
            return self
        return self._replace(engine="kernel" if library.is_available() else "jax")

    def columns(self, schema: Schema) -> str | tuple[int, ...]:
        """`order`, with columns for names. Real variables have no place in it."""
        if isinstance(self.order, str):
            return self.order
        discrete = [name for name in self.order if isinstance(schema[name], Discrete)]
        columns = (column for name in discrete for column in schema.columns_of(name).flat)
        return tuple(dict.fromkeys(map(int, columns)))


def checked_options(
    order: str | Iterable[str | Variable],
    seed: int,
    memory_budget: float,
    effort: float = 1.0,
    extra_work: float = 1.0,
    cache: str | os.PathLike[str] | None = None,
    engine: str = "auto",
) -> Options:
    """Options from what a user passed."""
    if not isinstance(order, str):
        order = names_of(order)
        if twice := repeated(order):
            raise ValueError(f"The elimination order has {listed(twice)} more than once.")
    elif order not in HEURISTICS:
        raise ValueError(
            f"There is no order {order!r}. Choose from {listed(HEURISTICS)}, or list the variables."
        )
    if not 0 < memory_budget < 2**63:
        raise ValueError(f"memory_budget is a positive number of bytes, not {memory_budget!r}.")
    if not 0 <= effort <= 1e6:
        raise ValueError(f"effort is from 0 to 1e6, where 1 is the default, not {effort!r}.")
    if not extra_work >= 1:
        raise ValueError(f"extra_work is a factor of at least 1, not {extra_work!r}.")
    if engine not in ("auto", "jax"):
        raise ValueError(f"engine is 'auto' or 'jax', not {engine!r}.")
    folder = None if cache is None else os.path.abspath(os.path.expanduser(cache))
    return Options(
        order, seed, int(memory_budget), float(effort), float(extra_work), folder, engine
    )
