"""Distributions whose parameters come from a neural network."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pgm_jax._src.data.variables import Discrete, Real, Variable, event_of
from pgm_jax._src.model.cpd import family_of
from pgm_jax._src.model.cpds.family_cpd import FamilyCPD, check_discrete_child
from pgm_jax._src.numerics.arrays import as_float
from pgm_jax._src.numerics.families.base import Family, rebatched
from pgm_jax._src.numerics.families.outcomes import Categorical
from pgm_jax._src.numerics.leaves import LogLeaf, is_log_leaf
from pgm_jax._src.numerics.recording import Recording
from pgm_jax._src.static import Static


class Buffer(Static):
    """An array in a module that is no parameter, such as a mask or a permutation."""

    def __init__(self, array: Any) -> None:
        self.array = array
        is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
        super().__init__(np.asarray(jax.random.key_data(array) if is_key else array))


class Skeleton(NamedTuple):
    """A module without its parameters, which are None among the leaves."""

    structure: Any
    leaves: tuple[Any, ...]

    def filled(self, parameters: Sequence[Array]) -> Any:
        """The module with these parameters."""
        arrays = iter(parameters)
        leaves = (
            next(arrays) if x is None else x.array if isinstance(x, Buffer) else x
            for x in self.leaves
        )
        return jax.tree.unflatten(self.structure, leaves)

    def __reduce__(self) -> tuple[Any, ...]:
        """The tree structure of a module holds a sentinel of Equinox's, which a copy is not."""
        return _skeleton, (jax.tree.unflatten(self.structure, [0] * len(self.leaves)), self.leaves)


def _skeleton(module: Any, leaves: tuple[Any, ...]) -> Skeleton:
    return Skeleton(jax.tree.structure(module), leaves)


@final
class Neural(FamilyCPD):
    """The child follows a member of `family`, whose parameters `module` computes from the parents.

    The module is called on one row. A single Real parent that is an array arrives in its own
    shape. Otherwise the parents are flattened and joined into one vector, Discrete ones one-hot.

    It returns a member of the family, or unconstrained numbers: one array, or a tuple that is
    joined. For a child of size `d` they are:

    - `Bernoulli`, `Multinomial`: `d` logits. `Categorical`: a logit for each state.
    - `Normal`: `d` means, then `d` logs of standard deviations.
    - `MultivariateNormal`: `d` means, `d` log-scales, then the `d (d - 1) / 2` entries below the
      diagonal of a unit triangular matrix, whose columns those scales multiply.
    - The others: the logs of the constructor's arguments. Your own family: `η`.

    Args:
        child: Real, or Discrete with `Categorical` or `Bernoulli`.
        parents: Real and Discrete, in any order.
        module: Any Equinox module or function. Its float arrays are parameters and the rest is
            static. What a function reads from its closure or from globals is never trained, and
            is taken as it is when the CPD is built.
        family: A class from `pgm.families`.
        tie: CPDs of a network with the same `tie` share their module.

    >>> import equinox as eqx
    >>> x, label = pgm.Real("x", (2,)), pgm.Discrete("label", 3)
    >>> layer = eqx.nn.Linear(2, 3, key=jax.random.key(0))
    >>> softmax = pgm.Neural(label, [x], layer, family=pgm.families.Categorical)
    >>> classifier = pgm.BayesianNetwork([softmax], inputs=[x])
    >>> pgm.infer(classifier, {"x": np.zeros((5, 2))}).probs("label").shape
    (5, 3)
    """

    child: Variable = eqx.field(static=True)
    parents: tuple[Variable, ...] = eqx.field(static=True)
    family: type[Family] = eqx.field(static=True)
    _arrays: tuple[Array, ...]
    _rest: Skeleton = eqx.field(static=True)
    _recording: Recording = eqx.field(static=True)
    _tie: str | None = eqx.field(static=True)
    _packed: ClassVar = False

    def __init__(
        self,
        child: Variable,
        parents: Variable | Iterable[Variable],
        module: Callable[[Array], Any],
        *,
        family: type[Family],
        tie: str | None = None,
    ) -> None:
        owner, self.child, self.parents = family_of("Neural distribution", child, parents)
        if not (isinstance(family, type) and issubclass(family, Family)):
            raise TypeError(f"{owner} needs a class such as families.Normal, not {family!r}.")
        if not callable(module):
            raise TypeError(f"{owner} needs a module that can be called, not {module!r}.")
        # NumPy arrays are copied, since the caller may write to them later.
        leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in jax.tree.leaves(module)]
        self._arrays = tuple(jnp.asarray(leaf) for leaf in leaves if eqx.is_inexact_array(leaf))
        self._rest = _skeleton(module, tuple(map(_static, leaves)))
        self.family, self._tie = family, tie
        row = [jax.ShapeDtypeStruct(event_of(parent), np.int32) for parent in self.parents]
        features = jax.eval_shape(lambda *values: self._features(values), *row)
        self._recording = Recording(self._call, self._arrays, features)
        if isinstance(self.child, Discrete):
            owner = f"The family of {self.child.name!r}"
            check = functools.partial(check_discrete_child, owner, self.child)
            jax.eval_shape(check, self._recording.shapes)

    @property
    def module(self) -> Any:
        """The module, with its current parameters."""
        return self._rest.filled(self._arrays)

    @property
    def num_parameters(self) -> int:
        """The entries of the module's float arrays."""
        return sum(array.size for array in self._arrays)

    @property
    def _parts(self) -> dict[str, Any]:
        return {"module": self._arrays}

    def _features(self, values: Sequence[Array]) -> Array:
        if len(values) == 1 and event_of(self.parents[0]):
            return as_float(values[0])
        parts = [
            as_float(x).ravel() if isinstance(v, Real) else as_float(x == np.arange(v.cardinality))
            for v, x in zip(self.parents, values, strict=True)
        ]
        return jnp.concatenate([jnp.zeros(0), *parts])

    def _call(self, parameters: Sequence[Array], features: Array) -> Family:
        """The distribution for one row."""
        try:
            output = self._rest.filled(parameters)(features)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The module of {self.child.name!r} is called on one row of its parents, of "
                f"shape {features.shape}, but it failed: {error}"
            ) from error
        return self._member(output)

    def _member(self, output: Any) -> Family:
        """The distribution that the module's output for one row stands for."""
        shape, rank, name = event_of(self.child), self.family._event_rank, self.family.__name__
        owner, batch = f"The module of {self.child.name!r}", shape[: len(shape) - rank]
        if len(shape) < rank:
            raise ValueError(f"{name} is a family of vectors, but {self.child} is a number.")
        if isinstance(output, Family):
            whole = output.batch_shape + output.event_shape
            fits = whole == shape or (not rank and math.prod(whole) == math.prod(shape) == 1)
            if not (isinstance(output, self.family) and fits):
                raise ValueError(f"{owner} must give a {name} of shape {shape}, not {output!r}.")
            return output._reshaped(batch)
        flat = jnp.concatenate([as_float(part).ravel() for part in jax.tree.leaves(output)])
        size = shape[-1] if rank else 1
        if self.family is Categorical:
            discrete = isinstance(self.child, Discrete)
            size = self.child.cardinality if discrete else max(flat.size // math.prod(shape), 1)  # pyright: ignore
        with jax.ensure_compile_time_eval():
            leaves, structure = jax.tree.flatten(self.family._default(batch, size), is_log_leaf)
        ends = np.cumsum([leaf.size for leaf in leaves])
        if flat.size != ends[-1]:
            raise ValueError(
                f"{owner} gives {flat.size} numbers, but {name} needs {ends[-1]} here."
            )
        filled = [
            LogLeaf.of(part.reshape(leaf.shape)) if is_log_leaf(leaf) else part.reshape(leaf.shape)
            for part, leaf in zip(jnp.split(flat, ends[:-1]), leaves, strict=True)
        ]
        return jax.tree.unflatten(structure, filled)

    def _distribution(self, parents: Sequence[Array]) -> Family:
        events = [event_of(parent) for parent in self.parents]
        pairs = [(jnp.asarray(x), event) for x, event in zip(parents, events, strict=True)]
        leading = jnp.broadcast_shapes(*(x.shape[: x.ndim - len(event)] for x, event in pairs))
        rows = [jnp.broadcast_to(x, leading + event).reshape(-1, *event) for x, event in pairs]
        members = jax.vmap(
            lambda row: self._recording.replay(self._call, self._arrays, self._features(row)),
            axis_size=math.prod(leading),
        )(rows)
        return rebatched(members, 1, leading)


def _static(leaf: Any) -> Any:
    """None for a parameter, and otherwise a form of the leaf that can be hashed."""
    if eqx.is_inexact_array(leaf):
        return None
    return Buffer(leaf) if eqx.is_array(leaf) else leaf
