"""A posterior held as tables of probabilities."""

import functools
import math
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pgm_jax._src.data.plates import check_distinct, frame_of
from pgm_jax._src.data.schema import Schema
from pgm_jax._src.data.variables import Discrete, names_of, shape_of
from pgm_jax._src.inference.results import Belief
from pgm_jax._src.numerics import wide_range
from pgm_jax._src.numerics.semiring import logsumexp
from pgm_jax._src.numerics.weights import weighted_means
from pgm_jax._src.static import Static
from pgm_jax._src.wording import listed


class Tables(Static):
    """Which tables lie side by side in one array: the marginals, and then the joints.

    `query` is None for all the discrete variables. A plated variable has a table for each
    element, and a joint with plates one for each repeat.
    """

    def __init__(
        self, schema: Schema, query: tuple[str, ...] | None, joint: tuple[tuple[str, ...], ...]
    ) -> None:
        self.schema, self.complete = schema, query is None
        singles = dict.fromkeys((name,) for name in (schema.columns if query is None else query))
        scopes = (tuple(map(schema.of_states, group)) for group in (*singles, *joint))
        self.groups = {names_of(scope): scope for scope in scopes}
        """The variables of each marginal or joint, by their names."""
        self._singles = len(singles)
        for group in list(self.groups)[self._singles :] if schema.plated else ():
            check_distinct(scope := self.groups[group], frame_of(scope), f"The joint {group}")
        sizes = [frame_of(s).size * math.prod(shape_of(s)) for s in self.groups.values()]
        ends = np.cumsum(sizes).tolist()
        self.spans = dict(zip(self.groups, map(slice, [0, *ends], ends), strict=False))
        super().__init__(schema, query, joint)

    @functools.cached_property
    def columns(self) -> Int[np.ndarray, " marginals"]:
        """The columns whose marginals come first, in order."""
        if self.complete:
            return np.arange(self.schema.width)
        singles = list(self.groups)[: self._singles]
        return np.concatenate([np.zeros(0, int), *(self._scopes(g)[:, 0] for g in singles)])

    @functools.cached_property
    def joints(self) -> tuple[Int[np.ndarray, "repeats arity"], ...]:
        """The columns of the tables that follow those."""
        return tuple(map(self._scopes, list(self.groups)[self._singles :]))

    @functools.cached_property
    def scopes(self) -> tuple[tuple[int, ...], ...]:
        """The columns of each table, one by one."""
        joints = (tuple(scope) for each in self.joints for scope in each.tolist())
        return (*((column,) for column in self.columns.tolist()), *joints)

    @functools.cached_property
    def places(self) -> dict[tuple[int, ...], slice]:
        """The entries of each of those."""
        sizes = self.schema.cardinalities.tolist()
        ends = np.cumsum([math.prod(sizes[c] for c in scope) for scope in self.scopes]).tolist()
        return dict(zip(self.scopes, map(slice, [0, *ends], ends), strict=False))

    def holding(self, names: tuple[str, ...]) -> tuple[str, ...] | None:
        """The names of a marginal or a joint that has all these, over the same plates."""
        if names in self.groups:
            return names
        plates = frame_of(list(map(self.schema.of_states, names))).plates
        wider = (group for group in self.groups if set(names) <= set(group))
        return next((g for g in wider if frame_of(self.groups[g]).plates == plates), None)

    def _scopes(self, group: tuple[str, ...]) -> np.ndarray:
        return frame_of(self.groups[group]).table(list(map(self.schema.columns_of, group)))


tables = functools.lru_cache(maxsize=256)(Tables)


@final
class Marginals(Belief):
    """Marginal and joint tables of discrete variables, each flattened in C order.

    `values` holds them as `wide_range` does, so plain probabilities serve as they are.
    """

    layout: Tables = eqx.field(static=True)
    values: Float[Array, "*batch entries"]

    @property
    def variables(self) -> tuple[Discrete, ...]:
        return tuple(scope[0] for scope in self.layout.groups.values() if len(scope) == 1)

    def probs(self, names: tuple[str, ...]) -> Array:
        return _read(self, names, wide_range.to_probs)

    def log_probs(self, names: tuple[str, ...]) -> Array:
        return _read(self, names, wide_range.to_logs)

    def table(self, names: tuple[str, ...]) -> Array:
        """The marginal of these variables, or with no name all side by side, as `values` has it."""
        schema = self.layout.schema
        if not names:
            if not self.layout.complete:
                raise ValueError("After query=, name the variable: probs(name).")
            return self.values[..., : int(schema.cardinalities.sum())]
        variables = list(map(schema.of_states, names))
        first = variables[0]
        names, batch = names_of(variables), self.values.shape[:-1]
        if len(set(names)) < len(names):
            raise ValueError(f"A joint needs distinct variables, not {listed(names)}.")
        group = self.layout.holding(names)
        if group is None and len(variables) == 1 and self.layout.holding((first._whole.name,)):
            whole = self.table((first._whole.name,))
            flat = whole.reshape(*batch, first._whole._count, first.cardinality)
            return flat[..., first._positions_in_whole, :]
        if group is None:
            remedy = f"joint=[{names}]" if len(names) > 1 else f"query=[{first.name!r}]"
            raise ValueError(f"{listed(names)} was not asked for. Pass {remedy} to infer.")
        scope = self.layout.groups[group]
        table = self.values[..., self.layout.spans[group]]
        table = table.reshape(*batch, *frame_of(scope).shape, *shape_of(scope))
        if group == names:
            return table
        wanted = [group.index(name) - len(group) for name in names]
        table = jnp.moveaxis(table, wanted, range(-len(names), 0))
        others = range(-len(group), -len(names))
        logs = logsumexp(wide_range.to_logs(table), tuple(others))
        return wide_range.from_both(wide_range.to_probs(table).sum(tuple(others)), logs)

    def mean(self, name: str) -> Array:
        return self.expectation(lambda state: state, (name,))

    def cov(self, name: str, *others: str) -> Array:
        if others:
            raise ValueError(
                f"A joint covariance is of Real variables, not {listed([name, *others])}."
            )
        probs = self.probs((name,))
        return jnp.sum(probs * (jnp.arange(probs.shape[-1]) - self.mean(name)[..., None]) ** 2, -1)

    def expectation(self, f: Callable[..., Any], names: tuple[str, ...]) -> Any:
        if not names:
            raise ValueError("Name the variables that f takes: expectation(f, 'a', 'b').")
        probs = self.probs(names)
        return table_expectation(probs, len(names), f)


def table_expectation(probs: Array, rank: int, f: Callable[..., Any]) -> Any:
    """The mean of `f` of state indices, under tables that take the last `rank` axes."""
    leading, shape = probs.shape[:-rank], probs.shape[-rank:]
    values = jax.vmap(f)(*jnp.asarray(np.indices(shape).reshape(rank, -1)))
    values = jax.tree.map(lambda value: jnp.expand_dims(value, range(len(leading))), values)
    return weighted_means(probs.reshape(*leading, math.prod(shape)), values)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _read(marginals: Marginals, names: tuple[str, ...], convert: Callable[[Array], Array]) -> Array:
    return convert(marginals.table(names))
