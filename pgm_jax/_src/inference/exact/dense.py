"""Contracting whole tables, for the few steps that are too large for a tape."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from pgm_jax._src.inference.exact.arithmetic import Arithmetic, Linear
from pgm_jax._src.numerics.arrays import take
from pgm_jax._src.numerics.semiring import finite_or_zero, safe_log
from pgm_jax._src.structure.contraction.circuit import Adjoints, Circuit

_UNROLLED = 8
"""Linear sums of this many terms are written out, which XLA fuses into one vectorised loop."""

_CHUNK = 2**18
"""A longer sum is taken this many terms at a time, so that they are never all in memory."""

_SMALL = 2**14

_MATRIX = 512
"""A matrix product with fewer multiplications than this is not worth a call of its own."""


class Dense(NamedTuple):
    """A whole table, flattened in the order of `scope`. `rows` is 1 if all rows share it."""

    scope: tuple[int, ...]
    values: Float[Array, "rows entries"]


Scales = dict[int, Float[Array, "rows 1"]]


def upward(
    arithmetic: Arithmetic, circuit: Circuit, boundary: dict[int, Dense]
) -> tuple[dict[int, Dense], Scales]:
    """The tables of the boundary and of the dense nodes, and the scales of those that rescale."""
    tables, scales = dict(boundary), {}
    for node in circuit.dense:
        parts = [tables[part] for part in circuit.tree.children[node]]
        if len(parts) == 1:
            peak = parts[0].values.max(1, keepdims=True)
            scales[node] = lax.stop_gradient(arithmetic.reciprocal(peak))
            tables[node] = _scaled(arithmetic, parts[0], scales[node])
        else:
            maximizes = node in circuit.maximized
            tables[node] = _contract(arithmetic, circuit, parts[0], parts[1], node, maximizes)
    return tables, scales


def downward(
    arithmetic: Arithmetic,
    circuit: Circuit,
    plan: Adjoints,
    tables: dict[int, Dense],
    scales: Scales,
) -> list[Float[Array, "rows entries"]]:
    """The adjoints of the live entries of each of the plan's seeds."""
    root, sizes = tables[circuit.root].values, list(circuit.sparsity.sizes)
    seed = jnp.where(root == arithmetic.zero, root, arithmetic.reciprocal(root))
    adjoints = {circuit.root: Dense((), seed)}
    for node in reversed(circuit.dense):
        parts = circuit.tree.children[node]
        for part, other in zip(parts, parts[::-1], strict=True):
            if part not in plan.nodes:
                continue
            if part == other:
                adjoints[part] = _scaled(arithmetic, adjoints[node], scales[node])
            else:
                pair = adjoints[node], tables[other]
                adjoints[part] = _contract(arithmetic, circuit, *pair, part, False)

    def live_entries(node: int) -> Array:
        scope, values = adjoints[node]
        offsets = offsets_of(circuit.tree.scopes[node], strides_of(scope, sizes), sizes)
        return take(values.T, offsets[circuit.sparsity.entries(node)]).T

    return [live_entries(node) for node in plan.seeds]


def _scaled(arithmetic: Arithmetic, table: Dense, scale: Array) -> Dense:
    return Dense(table.scope, arithmetic.dot([(table.values, scale)]))


def _contract(
    arithmetic: Arithmetic, circuit: Circuit, left: Dense, right: Dense, node: int, maximizes: bool
) -> Dense:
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
    if isinstance(arithmetic, Linear) and is_matrix:
        order, operands = "slr", (grouped(left, "slk"), grouped(right, "skr"))
        values = jnp.einsum("tslk,tskr->tslr", *operands, precision=lax.Precision.HIGHEST)
    else:
        # The longest axis goes last, where it is vectorised.
        order = "".join(sorted("slr", key=size.__getitem__))
        first, second = (grouped(table, "k" + order).swapaxes(0, 1) for table in (left, right))
        values = _summed(arithmetic, first, second, maximizes)
    if isinstance(arithmetic, Linear) and (is_matrix or size["k"] > _UNROLLED):
        values = arithmetic.contracted(values, size["k"], left.values, right.values)
    scope = tuple(variable for name in order for variable in groups[name])
    return Dense(scope, values.reshape(len(values), -1))


def _summed(arithmetic: Arithmetic, left: Array, right: Array, maximizes: bool) -> Array:
    """The sum over the first axis of a product that broadcasts."""
    terms, *shape = jnp.broadcast_shapes(left.shape, right.shape)
    is_linear = isinstance(arithmetic, Linear)
    if terms <= (_UNROLLED if is_linear else 1):
        return arithmetic.dot(list(zip(left, right, strict=True)), maximizes)
    # Logarithms written out term by term are slow to compile, and XLA computes them many times.
    most = min(terms, _CHUNK // math.prod(shape))
    chunk = next((size for size in range(most, _UNROLLED, -1) if terms % size == 0), 1)
    chunk = terms if terms * math.prod(shape) <= _SMALL else chunk

    def fold(term: Callable[[Array, Array], Array], add: Any, zero: float) -> Array:
        def step(total: Array, chunks: tuple[Array, Array]) -> tuple[Array, None]:
            part = term(*chunks)
            return add(total, add.reduce(part) if chunk > 1 else part[0]), None

        if chunk == terms:
            return add.reduce(term(left, right))
        chunks = tuple(x.reshape(-1, chunk, *x.shape[1:]) for x in (left, right))
        start = jnp.full_like(left[0] + right[0], zero)
        return lax.scan(jax.checkpoint(step, prevent_cse=False), start, chunks)[0]

    if is_linear:
        return fold(jnp.multiply, jnp.add, 0)
    peak = fold(lambda a, b: lax.stop_gradient(a + b), jnp.maximum, -jnp.inf)
    if maximizes:
        return peak
    peak = finite_or_zero(peak)
    return safe_log(fold(lambda a, b: jnp.exp(a + b - peak), jnp.add, 0)) + peak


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
