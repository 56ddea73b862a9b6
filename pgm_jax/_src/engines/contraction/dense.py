"""Contracting whole tables, for the few steps that are too large for a tape."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from pgm_jax._src.engines.contraction.semirings import Semiring, needs_check
from pgm_jax._src.numerics.arrays import take
from pgm_jax._src.structure.contraction.circuit import Adjoints, Circuit

_MATRIX = 512
"""A matrix product with fewer multiplications than this is not worth a call of its own."""


class Dense(NamedTuple):
    """A whole table, flattened in the order of `scope`. `rows` is 1 if all rows share it."""

    scope: tuple[int, ...]
    values: Float[Array, "rows entries"]


Scales = dict[int, Float[Array, "rows 1"]]


def upward(
    semiring: Semiring, circuit: Circuit, boundary: dict[int, Dense]
) -> tuple[dict[int, Dense], Scales]:
    """The tables of the boundary and of the dense nodes, and the scales of those that rescale."""
    tables, scales = dict(boundary), {}
    for node in circuit.dense:
        parts = [tables[part] for part in circuit.tree.children[node]]
        if len(parts) == 1:
            peak = parts[0].values.max(1, keepdims=True)
            scales[node] = lax.stop_gradient(semiring.reciprocal(peak))
            tables[node] = _scaled(semiring, parts[0], scales[node])
        else:
            own = semiring.outer if node in circuit.maximized else semiring
            tables[node] = _contract(own, circuit, parts[0], parts[1], node)
    return tables, scales


def downward(
    semiring: Semiring,
    circuit: Circuit,
    plan: Adjoints,
    tables: dict[int, Dense],
    scales: Scales,
) -> list[Float[Array, "rows entries"]]:
    """The adjoints of the live entries of each of the plan's seeds."""
    root, sizes = tables[circuit.root].values, list(circuit.sparsity.sizes)
    seed = jnp.where(root == semiring.zero, root, semiring.reciprocal(root))
    adjoints = {circuit.root: Dense((), seed)}
    for node in reversed(circuit.dense):
        parts = circuit.tree.children[node]
        for part, other in zip(parts, parts[::-1], strict=True):
            if part not in plan.nodes:
                continue
            if part == other:
                adjoints[part] = _scaled(semiring, adjoints[node], scales[node])
            else:
                pair = adjoints[node], tables[other]
                adjoints[part] = _contract(semiring, circuit, *pair, part)

    def live_entries(node: int) -> Array:
        scope, values = adjoints[node]
        offsets = offsets_of(circuit.tree.scopes[node], strides_of(scope, sizes), sizes)
        return take(values.T, offsets[circuit.sparsity.entries(node)]).T

    return [live_entries(node) for node in plan.seeds]


def _scaled(semiring: Semiring, table: Dense, scale: Array) -> Dense:
    return Dense(table.scope, semiring.dot([(table.values, scale)]))


def _contract(semiring: Semiring, circuit: Circuit, left: Dense, right: Dense, node: int) -> Dense:
    """The product of two tables, summed down to the scope of `node` in whatever order is cheap."""
    sizes, keep = circuit.sparsity.sizes, set(circuit.tree.scopes[node])
    # Variables are shared (s), summed (k), or the left's (l) or right's (r) own.
    groups: dict[str, list[int]] = {"s": [], "l": [], "r": [], "k": []}
    for variable in sorted({*left.scope, *right.scope}, key=circuit.position.__getitem__):
        if variable in left.scope and variable in right.scope:
            groups["s" if variable in keep else "k"].append(variable)
        else:
            groups["l" if variable in left.scope else "r"].append(variable)
    size = {name: math.prod(sizes[v] for v in group) for name, group in groups.items()}

    def grouped(table: Dense, names: str) -> Array:
        values = table.values.reshape(-1, *(sizes[variable] for variable in table.scope))
        own = [[v for v in groups[name] if v in table.scope] for name in names]
        axes = [1 + table.scope.index(variable) for group in own for variable in group]
        shape = [math.prod(sizes[variable] for variable in group) for group in own]
        return values.transpose(0, *axes).reshape(-1, *shape)

    is_matrix = size["k"] > 2 and size["l"] * size["k"] * size["r"] >= _MATRIX
    is_matrix &= semiring.has_matrix_product
    if is_matrix:
        order, operands = "slr", (grouped(left, "slk"), grouped(right, "skr"))
        values = jnp.einsum("tslk,tskr->tslr", *operands, precision=lax.Precision.HIGHEST)
    else:
        # The longest axis goes last, where it is vectorised.
        order = "".join(sorted("slr", key=size.__getitem__))
        first, second = (grouped(table, "k" + order).swapaxes(0, 1) for table in (left, right))
        values = semiring.contract(first, second)
    if is_matrix or needs_check(size["k"]):
        values = semiring.checked(values, size["k"], left.values, right.values)
    scope = tuple(variable for name in order for variable in groups[name])
    return Dense(scope, values.reshape(len(values), -1))


def strides_of(scope: tuple[int, ...], sizes: list[int]) -> dict[int, int]:
    """How far a step in each variable moves in a flattened table."""
    return {v: math.prod(sizes[w] for w in scope[axis + 1 :]) for axis, v in enumerate(scope)}


def offsets_of(variables: tuple[int, ...], strides: dict[int, int], sizes: list[int]) -> np.ndarray:
    """The flat position of each assignment of `variables`, in C order."""
    offsets = np.zeros(1, np.int32)
    for variable in variables:
        steps = np.arange(sizes[variable], dtype=np.int32) * strides.get(variable, 0)
        offsets = (offsets[:, None] + steps).ravel()
    return offsets
