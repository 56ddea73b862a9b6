"""The tasks of a program as operations that the CPU kernel runs, with their first derivatives.

Each takes the arguments of its definition in `on_jax`, which stands in wherever the kernel cannot
run, and gives the derivatives of higher order.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad
from jaxtyping import Array

from pgm_jax._src.engines.contraction import on_jax
from pgm_jax._src.engines.contraction.kernel_plan import kernel_plan
from pgm_jax._src.engines.contraction.program import Program
from pgm_jax._src.engines.kernel import library
from pgm_jax._src.engines.kernel.library import KernelTask, Shapes
from pgm_jax._src.numerics import wide_range
from pgm_jax._src.numerics.host import library_of
from pgm_jax._src.numerics.operations import Arrays, Operation, jvp_of


@dataclasses.dataclass(frozen=True)
class _OfProgram(Operation):
    """The first arguments are the entries, the rows of indices and the rows' own values.

    Attributes:
        outputs: The leaves whose marginals are wanted.
    """

    program: Program
    outputs: tuple[int, ...] = ()

    task = KernelTask.SUMS

    @property
    def uses_kernel(self) -> bool:
        return self.program.on_kernel

    @property
    def shared(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (0,), ()

    def on_cpu(self, *arrays: Array) -> Arrays:
        plan = kernel_plan(self.program, self.outputs)
        return library.call(self.task, self.shapes(*arrays), plan, *arrays)

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        """With NumPy arrays alone the kernel runs at once, and nothing is compiled."""
        if library_of(*arrays) is not np or not self.uses_kernel:
            return super().__call__(*arrays)
        plan = kernel_plan(self.program, self.outputs)
        return library.call_on_host(self.task, self.shapes(*arrays), plan, *arrays)


@final
class Sums(_OfProgram):
    """The log of each row's sum, and its marginals."""

    def shapes(self, entries: Any, indices: Any, *_: Any) -> Shapes:
        rows, width = indices.shape[0], self.program.entries_of(self.outputs)
        return [((rows,), entries.dtype), ((rows, width), entries.dtype)]

    def in_jax(self, *arrays: Array) -> Arrays:
        return on_jax.sums(self.program, self.outputs, *arrays)

    def jvp(self, primals: Arrays, tangents: Sequence[Array | None]) -> tuple[Arrays, Arrays]:
        results, (entries, _, row_values) = self(*primals), primals
        d_entries, _, d_row_values = tangents
        d_entries = entries[:0] if d_entries is None else d_entries
        d_row_values = row_values[:, :0] if d_row_values is None else d_row_values
        tangent = _Tangents(self.program, self.outputs)
        return results, tangent(*primals, results[1], d_entries, d_row_values)


@dataclasses.dataclass(frozen=True)
class _Derivative(_OfProgram):
    """After the arguments of `Sums` come its marginals, and then two arrays in which it is linear.

    A tangent, a cotangent or a gradient that is left out has no columns.
    """

    def sums(self, held: Array, *arrays: Array) -> Arrays:
        """`Sums`, with logarithms in just the places where the marginals `held` have them."""
        total, found = on_jax.sums(self.program, self.outputs, *arrays)
        return total, jnp.where(held < 0, wide_range.to_logs(found), wide_range.to_probs(found))


@final
class _Tangents(_Derivative):
    """From the tangents of the entries and the row values, those of the results of `Sums`."""

    task = KernelTask.TANGENTS

    @property
    def shared(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (0, 4), ()

    def shapes(self, *arrays: Any) -> Shapes:
        return Sums(self.program, self.outputs).shapes(*arrays)

    def in_jax(self, *arrays: Array) -> Arrays:
        *primals, held, d_entries, d_row_values = arrays
        tangents = [d if d.shape[-1] else None for d in (d_entries, d_row_values)]
        return jvp_of(self.sums, [held, *primals], [None, tangents[0], None, tangents[1]])[1]

    def transpose(self, cotangents: Sequence[Any], *arrays: Any) -> Sequence[Array | None]:
        (d_total, d_marginals), (*primals, held) = cotangents, arrays[:4]
        wanted = [ad.is_undefined_primal(a) and a.aval.shape[-1] > 0 for a in arrays[4:]]
        d_total = jnp.zeros(held.shape[:1], held.dtype) if d_total is None else d_total
        outputs = self.outputs
        if d_marginals is None:
            outputs, held, d_marginals = (), held[:, :0], held[:, :0]
        found = _Gradient(self.program, outputs, *wanted)(*primals, held, d_total, d_marginals)
        return [None] * 4 + [g if w else None for g, w in zip(found, wanted, strict=True)]


@final
@dataclasses.dataclass(frozen=True)
class _Gradient(_Derivative):
    """From the cotangents of the results of `Sums`, those of the entries and the row values."""

    of_entries: bool = True
    of_row_values: bool = True

    task = KernelTask.GRADIENT

    @property
    def shared(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (0,), (0,) * self.of_entries

    def shapes(self, entries: Any, _: Any, row_values: Any, *__: Any) -> Shapes:
        rows, own = row_values.shape
        first = entries.shape if self.of_entries else (rows, 0)
        return [(first, entries.dtype), ((rows, own * self.of_row_values), entries.dtype)]

    def in_jax(self, *arrays: Array) -> Arrays:
        if not self.outputs or self.program.problem.looped:
            return self._by_transposing(*arrays)
        # The cotangent of a logarithm is divided by its probability, which would overflow.
        reads_logs = jnp.any((arrays[3] < 0) & (arrays[5] != 0))
        return lax.cond(reads_logs, self._by_transposing, self._by_symmetry, *arrays)

    def jvp(self, primals: Arrays, tangents: Sequence[Array | None]) -> tuple[Arrays, Arrays]:
        return jvp_of(self._by_transposing, primals, tangents)

    def transpose(self, cotangents: Sequence[Any], *arrays: Any) -> Sequence[Array | None]:
        nothing = arrays[0][:0], arrays[2][:, :0]
        pairs = zip(cotangents, nothing, (self.of_entries, self.of_row_values), strict=True)
        tangents = [c if wanted and c is not None else empty for c, empty, wanted in pairs]
        found = _Tangents(self.program, self.outputs)(*arrays[:4], *tangents)
        linear = map(ad.is_undefined_primal, arrays[4:])
        return [None] * 4 + [t if own else None for t, own in zip(found, linear, strict=True)]

    def _by_symmetry(self, *arrays: Array) -> Arrays:
        stand_in = on_jax.with_gradient_of_marginals(self.program, self.outputs, *arrays)
        return self._gradient(*stand_in)

    def _by_transposing(self, *arrays: Array) -> Arrays:
        entries, indices, row_values, held, *cotangents = arrays
        return self._gradient(
            lambda *floats: self.sums(held, floats[0], indices, floats[1]),
            (entries, row_values),
            tuple(cotangents),
        )

    def _gradient(self, f: Any, floats: tuple[Array, Array], cotangents: Any) -> Arrays:
        """That of `f(entries, row_values)`, in those of the two that are wanted."""
        wanted = self.of_entries, self.of_row_values

        def of_wanted(own: dict[int, Array]) -> Any:
            return f(own.get(0, floats[0]), own.get(1, floats[1]))

        (found,) = jax.vjp(of_wanted, {i: floats[i] for i in (0, 1) if wanted[i]})[1](cotangents)
        return [found.get(i, floats[1][:, :0]) for i in (0, 1)]


@final
class Best(_OfProgram):
    """The largest log-score of each row, and states that attain it."""

    task = KernelTask.BEST

    def shapes(self, entries: Any, indices: Any, *_: Any) -> Shapes:
        return [(indices.shape[:1], entries.dtype), (indices.shape, np.int32)]

    def in_jax(self, *arrays: Array) -> Arrays:
        return on_jax.best(self.program, *arrays)


@final
@dataclasses.dataclass(frozen=True)
class Draws(_OfProgram):
    """The log of each row's sum, and `count` draws for it, from two words of seed for each row."""

    count: int = 1

    task = KernelTask.DRAWS

    def shapes(self, entries: Any, indices: Any, *_: Any) -> Shapes:
        rows, columns = indices.shape
        return [((rows,), entries.dtype), ((rows, self.count, columns), np.int32)]

    def in_jax(self, *arrays: Array) -> Arrays:
        *inputs, seeds = arrays
        first = jnp.concatenate([seeds, jnp.zeros((1, 2), seeds.dtype)])[0]
        key = jax.random.wrap_key_data(first, impl="threefry2x32")
        return on_jax.draws(self.program, self.count, key, *inputs)
