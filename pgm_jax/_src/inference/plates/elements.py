"""Unrolling plates that do not factorise, or refusing to before the time is spent."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pgm_jax._src.data.evidence import Evidence, Keys
from pgm_jax._src.data.schema import Schema
from pgm_jax._src.data.variables import Discrete, names_of, whole_name
from pgm_jax._src.errors import IntractableError
from pgm_jax._src.inference.obstacles import values_of
from pgm_jax._src.inference.plan import Plan
from pgm_jax._src.model.base import FactorModel
from pgm_jax._src.model.lowered import FactorGraph, Lowered
from pgm_jax._src.model.plates import unrolling
from pgm_jax._src.model.plates.lowering import integrates, needed_whole
from pgm_jax._src.structure.elimination import elimination_cliques
from pgm_jax._src.structure.orders import find_order
from pgm_jax._src.wording import in_bytes

_CORNERS = (64, 1_600)
"""The elements of each variable that are probed: a few for a dense graph, and more for a grid."""

_HOPELESS = 2**44
"""No search brings a table of this many entries, from a greedy order, within reach."""


class Problem(NamedTuple):
    """A model without plates, and its evidence, over the `elements` of one with them."""

    model: Any
    evidence: Evidence
    elements: unrolling.Elements
    lacking: Bool[Array, " *batch"] | None = None
    """The rows with a gap in a Real parent that the model takes to have none."""

    def marked(self, total: Float[Array, " *batch"]) -> Float[Array, " *batch"]:
        """NaN for those rows, which have no answer but are not impossible."""
        return total if self.lacking is None else jnp.where(self.lacking, jnp.nan, total)


@final
class Columns(FactorModel):
    """A network's factors given its evidence, with a variable for each Discrete element."""

    network: FactorModel
    evidence: Evidence

    @property
    def _schema(self) -> Schema:
        return unrolling.elements_of(Schema(self.network._schema.discrete)).schema

    @property
    def _normalized(self) -> bool:
        return self.network._normalized

    @property
    def num_parameters(self) -> int:
        return self.network.num_parameters

    def _graph(self, evidence: Evidence) -> FactorGraph:
        return self.network._graph(self.evidence)

    def _lower(self, evidence: Evidence) -> Lowered:
        return self.network._lower(self.evidence)


def unrolled_problem(model: Any, evidence: Evidence, wanted: Iterable[str]) -> Problem:
    """The factors alone if no hidden Real variable is `wanted`, and otherwise a whole network."""
    schema, keys = model._schema, evidence._keys
    unrolling.check_size(model._structure)
    reals = {variable.name for variable in schema.reals}
    hidden = reals.intersection(map(whole_name, wanted))
    needed = needed_whole(model._structure, keys) if reals else []
    certain = {*keys.names(keys.observed), *names_of(getattr(model, "inputs", ()))}
    uncertain = [schema[name] for name in needed if name not in certain]
    # A gap in a Real that all the repeats share is integrated out, where that can be done.
    integrated = reals and (
        integrates(model._structure, keys) or any(not parent._plates for parent in uncertain)
    )
    if schema.discrete and not hidden and not integrated:
        elements = unrolling.elements_of(Schema(schema.discrete))
        own = Keys.of(elements.plated, set(evidence), set(keys.names(keys.observed)))
        states, lacking = Evidence(elements.keys(own), evidence._indices), None
        if uncertain:
            gaps = [jnp.isnan(values_of(evidence, parent)) for parent in uncertain]
            lacking = jnp.concatenate(gaps, -1).any(-1)
        return Problem(Columns(model, evidence), states, elements, lacking)
    unrolling.check_arrays(schema.reals, sorted(reals.difference(evidence)))
    elements = unrolling.elements_of(schema)
    return Problem(model.unroll(), elements.evidence(evidence), elements)


def check_width(model: Any, keys: Keys) -> None:
    """Refuse a network that is hopeless in one corner of its plates, such as a large grid."""
    factors = sum(frame.size for _, frame in model._structure.sites)
    if model._schema.discrete and factors > max(_CORNERS):
        for elements in _CORNERS:
            _check_corner(model, keys, elements)


def _check_corner(model: Any, keys: Keys, elements: int) -> None:
    schema = model._schema
    corners = [_corner(variable, elements).ravel() for variable in schema.discrete]
    inside = np.concatenate(corners) & ~keys.observed_columns
    scopes = []
    for scope, frame in model._structure.sites:
        columns = [
            frame.flat(i, schema.columns_of(v))
            for i, v in enumerate(scope)
            if isinstance(v, Discrete)
        ]
        table = np.stack(columns, -1) if columns else np.zeros((0, 0), int)
        rows = table[inside[table].sum(-1) > 1]
        scopes += [own[inside[own]].tolist() for own in np.unique(rows, axis=0)]
    numbers = {column: n for n, column in enumerate(np.flatnonzero(inside).tolist())}
    scopes = [[numbers[column] for column in scope] for scope in scopes]
    sizes = schema.cardinalities[inside].tolist()
    cliques = elimination_cliques(scopes, find_order(scopes, sizes, "min-degree"))
    entries = max((math.prod(sizes[v] for v in clique) for clique in cliques), default=1)
    if entries > _HOPELESS:
        width = max(map(len, cliques)) - 1
        error = IntractableError(
            f"Exact inference needs {in_bytes(4 * entries)} at width {width} for just a corner of "
            f"the plates, with {len(sizes):,} elements. {unrolling.OTHER_SOLVERS}, or promise the "
            "variables that have no gaps with model.encode(..., observed=)."
        )
        error.plan = Plan(order=(), width=width, cost=entries, bytes=4 * entries)
        raise error


def _corner(variable: Discrete, elements: int) -> np.ndarray:
    """A box of about this many elements, as square as the plates allow."""
    shape, left, sides = variable._plate_shape, elements, {}
    for done, axis in enumerate(np.argsort(shape).tolist()):
        sides[axis] = min(shape[axis], round(left ** (1 / (len(shape) - done))))
        left //= sides[axis]
    inside = np.zeros(shape, bool)
    inside[tuple(slice(sides[axis]) for axis in range(len(shape)))] = True
    return inside
