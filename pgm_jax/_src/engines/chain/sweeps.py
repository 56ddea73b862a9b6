"""The loops of the fast passes, on the probabilities of a reduced chain.

A batch is bound by memory, so its loops exponentiate as they go and smooth in place. One sequence
is bound by dispatch, and XLA makes a single kernel of a loop only if its body is tiny, so its loops
do the least that they can and have no batch axis.

A state that the filter finds less likely than the smallest float may be far likelier once the later
steps are seen. So likelihoods and filtered beliefs are held multiplied by a large `headroom`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from pgm_jax._src.engines.chain.passes import Beliefs
from pgm_jax._src.lowering.sequences.chain import Chain
from pgm_jax._src.numerics.arrays import masked

_FEW_STATES = 128
"""Up to this many, counting transitions within the loop beats a matrix product after it."""


class Forward(NamedTuple):
    """Step `t` has the likelihood `exp(logs[t] - peaks[t])` and the normaliser `scales[t]`.

    `filtered` sums to `headroom`. `least` is the smallest predicted probability. One sequence
    keeps the beliefs about `t + 1`.
    """

    filtered: Float[Array, "time *interface batch"]
    peaks: Float[Array, "time batch"]
    scales: Float[Array, "time batch"]
    least: Float[Array, ""]
    predicted: Float[Array, "time ..."] | None = None


def headroom(like: Array) -> float:
    """A power of two that is about the square root of the largest float."""
    return 2.0 ** (jnp.finfo(like.dtype).maxexp // 2)


def _likelihood(logs: Array) -> Array:
    """`exp(logs) * headroom`, which keeps its digits where `exp(logs)` would underflow."""
    return jnp.square(jnp.exp(logs / 2) * headroom(logs) ** 0.5)


def forward(chain: Chain) -> Forward:
    """The filtered beliefs. In padding they run on as predictions."""
    logs, axes, move = chain.varying[0].values, _axes(chain), _mover(chain)
    peaks = logs.max(_axes(chain, 1)).at[0].set(chain.first[0].values.max(axes))
    if chain.active.shape[1] == 1:
        return _forward_alone(chain, peaks)

    def step(carry: tuple[Array, Array], now: Any) -> tuple[Any, Any]:
        index, own, peak = now
        joint = carry[0] * _likelihood(jnp.where(index == 0, chain.first[0].values, own) - peak)
        scale = joint.sum(axes) / headroom(joint)
        predicted = move(filtered := joint / scale) / headroom(joint)
        return (predicted, jnp.minimum(carry[1], predicted)), (filtered, scale)

    steps = jnp.arange(len(logs)), logs, peaks
    (_, least), (filtered, scales) = lax.scan(step, (jnp.ones_like(logs[0]),) * 2, steps)
    return Forward(filtered, peaks, scales, least.min(initial=1))


def smoothed(chain: Chain, found: Forward) -> Beliefs:
    """The smoothed beliefs."""
    if chain.active.shape[1] == 1:
        return _backward_alone(chain, found)
    return _backward(chain, found, counting=False)[0]


def expected(chain: Chain, found: Forward) -> tuple[list[Array], Beliefs]:
    """For each sequence, the expected counts of the transitions, and the smoothed beliefs."""
    tables = _tables(chain)
    if _is_matrix(chain) and chain.shape[0] <= _FEW_STATES and chain.active.shape[1] > 1:
        beliefs, pairs = _backward(chain, found, counting=True)
        return [pairs * tables[0][..., None]], beliefs

    def counts(before: Array, after: Array) -> list[Array]:
        before, after = jnp.moveaxis(before, 0, -1), jnp.moveaxis(after, 0, -1)
        predicted, pull_back = jax.vjp(lambda tables: _moved(chain, tables, before), tables)
        (slopes,) = pull_back(after / predicted)
        return [slope * table for slope, table in zip(slopes, tables, strict=True)]

    beliefs = smoothed(chain, found)
    later = masked(chain.active, beliefs, 0)[1:]
    return jax.vmap(counts, (-1, 1), -1)(found.filtered[:-1] / headroom(later), later), beliefs


def _backward(chain: Chain, found: Forward, *, counting: bool) -> tuple[Beliefs, Array]:
    """The beliefs and, if `counting`, the transitions' expected counts over their probabilities.

    It carries the ratio of the next step's smoothed belief to its predicted one.
    """
    logs, axes, back = chain.varying[0].values, _axes(chain), _mover(chain, back=True)
    (time, batch), continues = chain.active.shape, jnp.roll(chain.active, -1, 0).at[-1].set(False)

    def step(carry: tuple[Array, Array, Array, Array], now: Any) -> tuple[Any, None]:
        (filtered, ratio, rows, pairs), (index, own, peak, scale, counts) = carry, now
        after = back(ratio)
        share = 1 / jnp.sum(filtered * after, axes)
        if counting:
            pairs += (filtered * jnp.where(counts, share, 0))[:, None] * ratio
        # Each belief overwrites its filtered one. Reading the next from the updated array orders
        # the two, without which XLA may copy the whole array at every step.
        belief = jnp.moveaxis(filtered * after * share, -1, 0).ravel()
        rows = lax.dynamic_update_index_in_dim(rows, belief, index, 0, allow_negative_indices=False)
        earlier = lax.dynamic_index_in_dim(rows, index - 1, allow_negative_indices=False)
        ratio = _likelihood(own - peak) * after * (share / scale)
        return (earlier.reshape(filtered.shape), ratio, rows, pairs), None

    pairs = jnp.zeros((*chain.shape, *logs.shape[1:]) if counting else ())
    rows = found.filtered.reshape(time, logs[0].size)
    start = rows[-1].reshape(logs.shape[1:]), jnp.ones_like(logs[0]), rows, pairs
    steps = jnp.arange(time), logs, found.peaks, found.scales, continues
    (_, _, rows, pairs), _ = lax.scan(step, start, steps, reverse=True)
    return rows.reshape(time, batch, *chain.shape), pairs


def _forward_alone(chain: Chain, peaks: Array) -> Forward:
    axes, move = _axes(chain), _mover(chain)
    logs = masked(jnp.arange(len(peaks)) > 0, chain.varying[0].values, chain.first[0].values)
    likelihoods = _likelihood(logs - jnp.expand_dims(peaks, _axes(chain, 1)))[..., 0]

    def step(predicted: Array, likelihood: Array) -> tuple[Array, Array]:
        joint = predicted * likelihood
        predicted = move(joint / joint.sum(axes))
        return predicted, predicted

    _, predicted = lax.scan(step, jnp.ones_like(likelihoods[0]), likelihoods)
    joint = jnp.roll(predicted, 1, 0).at[0].set(1) * likelihoods
    scales = joint.sum(_axes(chain, 1), keepdims=True) / headroom(joint)
    filtered = (joint / scales)[..., None]
    return Forward(filtered, peaks, scales.reshape(-1, 1), predicted.min(), predicted)


def _backward_alone(chain: Chain, found: Forward) -> Beliefs:
    axes, back = _axes(chain), _mover(chain, back=True)

    def step(later: Array, now: Any) -> tuple[Array, Array]:
        joint = now[0] * back(later / now[1])
        return (joint / joint.sum(axes),) * 2

    # Past the end nothing is observed, so the smoothed belief there is the predicted one.
    assert found.predicted is not None
    pairs = found.filtered[..., 0], found.predicted
    return lax.scan(step, found.predicted[-1], pairs, reverse=True)[1][:, None]


def _axes(chain: Chain, first: int = 0) -> tuple[int, ...]:
    return tuple(range(first, first + len(chain.shape)))


def _tables(chain: Chain) -> list[Array]:
    return [jnp.exp(term.values[..., 0]) for term in chain.shared]


def _is_matrix(chain: Chain) -> bool:
    scopes = [term.scope for term in chain.shared]
    return len(chain.shape) == 1 and scopes == [chain.earlier + chain.interface]


def _mover(chain: Chain, *, back: bool = False) -> Callable[[Array], Array]:
    tables = _tables(chain)
    if not _is_matrix(chain):
        return functools.partial(_moved, chain, tables, back=back)
    # One matrix, laid out beforehand for the product that is fastest with this many sequences.
    alone = chain.active.shape[1] == 1
    matrix = tables[0].T if back == alone else tables[0]
    return lambda x: jnp.matmul(*((x, matrix) if alone else (matrix, x)), precision="highest")


def _moved(chain: Chain, tables: Sequence[Array], belief: Array, *, back: bool = False) -> Array:
    """Apply the transitions, or their transpose, to `(*interface, ...)`, a variable at a time."""
    source, target = (chain.interface, chain.earlier) if back else (chain.earlier, chain.interface)
    labels = {name: label for label, name in enumerate(chain.earlier + chain.interface)}
    operands: list[Any] = []
    for term, table in zip(chain.shared, tables, strict=True):
        operands += [table, [labels[name] for name in term.scope]]
    named = {name for term in chain.shared for name in term.scope}
    result = [labels[name] for name in target if name in named]
    operands += [belief, [*(labels[name] for name in source), ...], [*result, ...]]
    moved = jnp.einsum(*operands, precision="highest")
    absent = [axis for axis, name in enumerate(target) if name not in named]
    return jnp.broadcast_to(jnp.expand_dims(moved, absent), belief.shape)
