"""A reduced chain whose transitions are one matrix, which is the form that the kernel runs."""

import dataclasses
import math
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pgm_jax._src.data.variables import PREVIOUS
from pgm_jax._src.engines.chain import scaled
from pgm_jax._src.engines.chain.passes import Beliefs
from pgm_jax._src.engines.chain.slices import eliminate
from pgm_jax._src.engines.kernel import library
from pgm_jax._src.engines.kernel.sums import Summation, sums
from pgm_jax._src.lowering.sequences.chain import Chain, Term
from pgm_jax._src.numerics.arrays import masked
from pgm_jax._src.numerics.device import size_for_planning

_FEW_JOINT_STATES = 32
"""With more, several variables are quicker to move one at a time than by their joint matrix."""

_FEW_STATES, _FEW_SEQUENCES = 128, 3
"""With more of both, XLA's product of matrices beats the kernel's products with vectors."""

_BYTES = 48
"""The most that the kernel holds for one state at one step."""


def suits_kernel(states: int, steps: int, sequences: int, budget: int) -> bool:
    """Whether the kernel would be the faster, and fits the budget."""
    steps, sequences = size_for_planning(steps), size_for_planning(sequences)
    is_small = states <= _FEW_STATES or sequences <= _FEW_SEQUENCES
    return is_small and _BYTES * states * (steps + states) * sequences <= budget


def is_matrix(shape: tuple[int, ...]) -> bool:
    """Whether an interface of this shape is best moved by one matrix."""
    return len(shape) == 1 or math.prod(shape) <= _FEW_JOINT_STATES


def smoothed(chain: Chain, *, on_kernel: bool) -> tuple[Beliefs, Float[Array, " batch"]]:
    """`scaled.smoothed`, with zeros in padding."""
    total, beliefs = _sums(chain, smooths=True, on_kernel=on_kernel)
    return beliefs.reshape(*chain.active.shape[::-1], *chain.shape).swapaxes(0, 1), total


def log_partition(chain: Chain) -> Float[Array, " batch"]:
    """`scaled.log_partition`, by the kernel."""
    return _sums(chain, smooths=False, on_kernel=True)[0]


def _sums(chain: Chain, *, smooths: bool, on_kernel: bool) -> tuple[Array, Array]:
    (steps, batch), states = chain.active.shape, math.prod(chain.shape)
    moves = eliminate(chain.shared, chain.earlier + chain.interface)[0]
    moves = jnp.broadcast_to(moves, (*chain.shape, *chain.shape, 1)).ravel()
    first, later = (jnp.moveaxis(own[0].values, -1, 0) for own in (chain.first, chain.varying))
    logs = later.at[:, 0].set(first).reshape(batch, steps * states)
    lengths, dtype = chain.active.sum(0, dtype=jnp.int32), jnp.result_type(moves, logs)
    summation = _Matrix(states, steps, smooths, on_kernel)
    total, beliefs = sums(summation, moves.astype(dtype), lengths[:, None], logs.astype(dtype))
    return total, beliefs


@final
@dataclasses.dataclass(frozen=True)
class _Matrix(Summation):
    """The entries are the transitions. A row has its length, and the likelihoods of each step."""

    states: int
    steps: int
    smooths: bool
    kernel: bool

    first_task = library.OF_CHAIN
    holds_logs = False

    @property
    def on_kernel(self) -> bool:
        return self.kernel

    @property
    def width(self) -> int:
        return self.states * self.steps if self.smooths else 0

    @property
    def has_symmetric_gradient(self) -> bool:
        # With more states, reversing the passes is quicker than a forward derivative of the counts.
        return self.smooths and self.states <= 16

    def plan(self) -> np.ndarray:
        return np.array([self.states, self.steps], np.int32)

    def without_marginals(self) -> "_Matrix":
        return dataclasses.replace(self, smooths=False)

    def in_jax(self, entries: Array, indices: Array, row_values: Array) -> tuple[Array, Array]:
        chain = self._chain(entries, indices, row_values)
        if not self.smooths:
            return scaled.log_partition(chain), row_values[:, :0]
        beliefs, total = scaled.smoothed(chain)
        return total, self._by_rows(chain, beliefs, total)

    def gradient_by_symmetry(self, *arrays: Array) -> tuple[Array, Array]:
        entries, indices, row_values, _, d_total, d_beliefs = arrays

        def gradients(logs: Array) -> tuple[Array, Array]:
            chain = self._chain(entries, indices, logs)
            total, (moves,), beliefs = scaled.exact_expected(chain)
            beliefs = beliefs.reshape(*chain.active.shape, self.states)
            return moves.reshape(len(entries), total.shape[0]).T, self._by_rows(
                chain, beliefs, total
            )

        found, tangents = jax.jvp(gradients, (row_values,), (d_beliefs,))
        moves, logs = (x * d_total[:, None] + t for x, t in zip(found, tangents, strict=True))
        return moves.sum(0), logs

    def _chain(self, moves: Array, lengths: Array, logs: Array) -> Chain:
        logs = jnp.moveaxis(logs.reshape(logs.shape[0], self.steps, self.states), 0, -1)
        return Chain(
            ("state",),
            (self.states,),
            (Term(("state",), logs[0]),),
            (Term(("state" + PREVIOUS, "state"), moves.reshape(self.states, self.states, 1)),),
            (Term(("state",), logs),),
            jnp.arange(self.steps)[:, None] < lengths[:, 0],
            jnp.ones(lengths.shape[0], bool),
        )

    def _by_rows(self, chain: Chain, beliefs: Beliefs, total: Array) -> Array:
        beliefs = masked(chain.active & (total != -jnp.inf), beliefs, 0)
        return beliefs.swapaxes(0, 1).reshape(total.shape[0], self.steps * self.states)
