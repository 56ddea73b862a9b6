"""Functions that JAX treats as one step, with rules of their own.

`custom_jvp` and `custom_vjp` each fix one direction of derivative, and neither knows where its code
will run. An `Operation` can have its own tangent, its own transpose and its own code for the CPU.
Whatever it does not define falls back on `in_jax`, so every transformation works to any order.
"""

import abc
from collections.abc import Sequence
from typing import Any

import jax
import jax.core
import jax.extend.core
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

Arrays = Sequence[Array]


class Operation(abc.ABC):
    """A function from arrays to arrays. It is a static argument, so it must be hashable.

    An operation on *rows* treats the slices along the first axis of its arrays apart, but for the
    arguments and results that it calls shared.
    """

    @abc.abstractmethod
    def shapes(self, *arrays: Any) -> Sequence[tuple[tuple[int, ...], Any]]:
        """The shape and the dtype of each result."""

    @abc.abstractmethod
    def in_jax(self, *arrays: Array) -> Arrays:
        """The definition. It is what accelerators run, and what `jax.export` keeps."""

    @property
    @abc.abstractmethod
    def uses_kernel(self) -> bool:
        """Whether a CPU runs `on_cpu`."""

    @abc.abstractmethod
    def on_cpu(self, *arrays: Array) -> Arrays:
        """The same results, by code that JAX cannot transform."""

    @property
    @abc.abstractmethod
    def shared(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """The places of the arguments and the results that have no rows. None if none has any."""

    def jvp(self, primals: Arrays, tangents: Sequence[Array | None]) -> tuple[Arrays, Arrays]:
        """The results and their tangents. An argument that does not move has None."""
        return jvp_of(self.in_jax, primals, tangents)

    def transpose(self, cotangents: Sequence[Any], *arrays: Any) -> Sequence[Array | None]:
        """For the arguments in which it is linear, which come as `ad.UndefinedPrimal`."""
        raise NotImplementedError(f"{type(self).__name__} is not linear.")

    def __call__(self, *arrays: Any) -> Arrays:
        if any(map(_is_spread, arrays)):
            return self.in_jax(*arrays)
        return _primitive.bind(*arrays, operation=self)


def jvp_of(f: Any, primals: Arrays, tangents: Sequence[Array | None]) -> tuple[Arrays, Arrays]:
    """`jax.jvp` in the arguments whose tangent is not None."""
    moving = {place: tangent for place, tangent in enumerate(tangents) if tangent is not None}

    def of_moving(values: dict[int, Array]) -> Arrays:
        return list(f(*(values.get(place, primal) for place, primal in enumerate(primals))))

    return jax.jvp(of_moving, ({place: primals[place] for place in moving},), (moving,))


def _is_spread(array: Any) -> bool:
    """Whether its type says how it lies on several devices, which only JAX's own steps follow."""
    aval: Any = jax.typeof(array)
    mesh = aval.sharding.mesh
    return bool(aval.manual_axis_type.varying) or len(mesh.manual_axes) < len(mesh.axis_names)


def _abstract(*avals: Any, operation: Operation) -> list[Any]:
    mesh = next((a.sharding.mesh for a in avals if not a.sharding.mesh.empty), None)
    whole = None if mesh is None else jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    return [jax.core.ShapedArray(*shape, sharding=whole) for shape in operation.shapes(*avals)]


def _evaluate(*arrays: Array, operation: Operation) -> list[Array]:
    return list((operation.on_cpu if operation.uses_kernel else operation.in_jax)(*arrays))


def _lowering(context: Any, *arrays: Any, operation: Operation) -> Any:
    module = context.module_context
    # An export must run where this package is not installed.
    here = tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    f = operation.on_cpu if here and operation.uses_kernel else operation.in_jax
    return mlir.lower_fun(f, multiple_results=True)(context, *arrays)


def _jvp(primals: Arrays, tangents: Sequence[Any], *, operation: Operation) -> tuple[Any, Any]:
    return operation.jvp(primals, [None if type(t) is ad.Zero else t for t in tangents])


def _transpose(cotangents: Sequence[Any], *arrays: Any, operation: Operation) -> Any:
    return operation.transpose([None if type(c) is ad.Zero else c for c in cotangents], *arrays)


def _batch(axis: Any, arrays: Arrays, dims: Sequence[int | None], *, operation: Operation) -> Any:
    """More rows if it can be, and otherwise one call after another."""
    if all(dim is None for dim in dims):
        results = operation(*arrays)
        return results, [None] * len(results)
    size, (shared, shared_results) = axis.size, operation.shared or ((), ())
    arrays = [a if d is None else jnp.moveaxis(a, d, 0) for a, d in zip(arrays, dims, strict=True)]
    batched = {place: arrays[place] for place, dim in enumerate(dims) if dim is not None}

    def one(f: Any, own: dict[int, Array]) -> list[Array]:
        return list(f(*(own.get(place, array) for place, array in enumerate(arrays))))

    one_by_one = bool(shared_results) or not batched.keys().isdisjoint(shared)
    by_jax = operation.shared is None or any(map(_is_spread, arrays))
    if by_jax or (one_by_one and not operation.uses_kernel):
        results = jax.vmap(lambda own: one(operation.in_jax, own))(batched)
    elif one_by_one:
        results = lax.map(lambda own: one(operation, own), batched)
    else:
        rows = {
            place: array if place in batched else jnp.broadcast_to(array, (size, *array.shape))
            for place, array in enumerate(arrays)
            if place not in shared
        }
        count = next(iter(rows.values())).shape[1]
        merged = one(operation, {place: lax.collapse(a, 0, 2) for place, a in rows.items()})
        results = [result.reshape(size, count, *result.shape[1:]) for result in merged]
    return results, [0] * len(results)


_primitive = jax.extend.core.Primitive("pgm_jax")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_abstract)
mlir.register_lowering(_primitive, _lowering)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.fancy_primitive_batchers[_primitive] = _batch
