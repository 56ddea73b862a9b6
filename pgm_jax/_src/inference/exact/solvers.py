"""The exact solvers for networks."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any, final

import equinox as eqx
import jax.core
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.variables import Variable
from pgm_jax._src.inference.exact import discrete
from pgm_jax._src.inference.exact.messages import Messages, calibrate
from pgm_jax._src.inference.exact.options import DEFAULT_MEMORY_BUDGET, Options, checked_options
from pgm_jax._src.inference.hybrid import route as hybrid
from pgm_jax._src.inference.obstacles import Obstacle, lowering_obstacles
from pgm_jax._src.inference.plan import Plan
from pgm_jax._src.inference.plates import route as plates
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.solver import Joint, Key, Query, Solver
from pgm_jax._src.inference.unanswered import reported
from pgm_jax._src.model.base import FactorModel
from pgm_jax._src.model.plates.unrolling import elements_of, unrolled


class ExactSolver(Solver):
    """Both exact solvers run the same planned contraction."""

    _options: Options = eqx.field(static=True)

    def __init__(
        self,
        *,
        order: str | Iterable[str | Variable] = "search",
        effort: float = 1.0,
        seed: int = 0,
        memory_budget: float = DEFAULT_MEMORY_BUDGET,
        extra_work: float = 1.0,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        self._options = checked_options(order, seed, memory_budget, effort, extra_work, cache)

    def _encode(self, model: Any, evidence: Any) -> Evidence:
        encoded = model.encode(evidence)
        is_plain = isinstance(evidence, jax.core.Tracer) and evidence.dtype == np.int32
        if is_plain and self._route(model) is discrete:
            # Each tile checks its own indices, which saves a checked copy of the whole batch.
            return dataclasses.replace(encoded, _indices=evidence)
        return encoded

    def _obstacles(self, model: Any, evidence: Evidence, state: Any) -> Iterator[Obstacle]:
        if model._schema.plated:
            # Its assumptions about traced values are promises too, which a gap breaks.
            evidence = plates.settled(self._options, model, evidence)
        return super()._obstacles(model, evidence, state)

    def _log_partition(self, model: Any, evidence: Evidence, key: Key) -> Array:
        return self._route(model).log_partition(self._options, model, evidence)

    def _infer(
        self, model: Any, evidence: Evidence, query: Query, joint: Joint, key: Key
    ) -> Posterior:
        return self._route(model).infer(self._options, model, evidence, query, joint)

    def _mode(self, model: Any, evidence: Evidence, over: Query, key: Key) -> Mode:
        return self._route(model).mode(self._options, model, evidence, over)

    def _sample(
        self,
        model: Any,
        evidence: Evidence | None,
        key: PRNGKeyArray,
        shape: tuple[int, ...],
        length: int | None,
    ) -> Evidence:
        if length is not None:
            raise ValueError(f"length= is for a DynamicNetwork, not a {type(model).__name__}.")
        return self._route(model).sample(self._options, model, evidence, key, shape)

    def _plan(self, model: Any, evidence: Evidence | None, query: Query) -> Plan:
        return self._route(model).plan(self._options, model, evidence, query)

    def _route(self, model: Any) -> Any:
        """The module whose functions serve this model."""
        if not isinstance(model, FactorModel):
            raise ValueError(
                f"{type(self).__name__} cannot solve a {type(model).__name__}. Leave the solver "
                "out, or use model.unroll(length)."
            )
        if model._schema.plated:
            return plates
        if getattr(model, "_hybrid", False):
            return hybrid
        return discrete

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options._asdict().items())
        return f"{type(self).__name__}({options})"


@final
class VariableElimination(ExactSolver):
    """Exact inference by summing variables out in turn. It is the default for networks.

    Time and memory grow exponentially with the width of the order, which `plan` reports. All
    marginals come from a second, downward pass.

    Args:
        order: `"search"` tries noisy greedy orders and then regroups the products by annealing.
            `"min-degree"`, `"min-fill"` and `"weighted"` are single greedy orders. A list of
            variables is followed as it is, and any that it leaves out come last.
        effort: How long to search, as a multiple of the default of up to three seconds.
        seed: For the search. It can change the cost, and never the answer.
        memory_budget: The bytes of working memory past which `IntractableError` is raised.
        extra_work: The factor by which the operations may grow so that a plan fits the budget.
            Above 1, the solver loops over the states of a few variables instead of refusing.
        cache: A folder in which the result of each search is kept for other processes.

    >>> solver = pgm.VariableElimination(order=["asia", "xray"], memory_budget=2**20)
    >>> pgm.plan(pgm.examples.asia(), solver=solver).order[:2]
    ('asia', 'xray')
    """

    __init__ = ExactSolver.__init__


@final
class JunctionTree(ExactSolver):
    """Exact inference by two passes of messages, with the options of `VariableElimination`.

    The two passes are elimination and its derivative, so the verbs give the same answers at the
    same speed with either solver. This one also lets the messages be read.
    """

    __init__ = ExactSolver.__init__

    def messages(
        self, model: FactorModel, evidence: Any = None, *, reduce: str = "sum"
    ) -> Messages:
        """The cliques, the messages in both directions and the beliefs, as factors.

        They are differentiable, and `reduce="max"` gives max-product messages. Each is an array
        of its own for the whole batch, so compile time and memory grow with the network.

        >>> asia = pgm.examples.asia()
        >>> messages = pgm.JunctionTree().messages(asia, {"xray": "yes"})
        >>> child, parent = messages.edges[0]
        >>> set(messages.cliques[parent]) >= {v.name for v in messages[child, parent].variables}
        True
        >>> round(float(jnp.exp(messages.log_partition)), 4)
        0.1103
        """
        self._route(model)
        encoded = model.encode(evidence)
        if model._schema.plated:
            model, encoded = unrolled(model), elements_of(model._schema).evidence(encoded)
        messages = calibrate(self._options, model, encoded, reduce)
        search = functools.partial(lowering_obstacles, model)
        total = reported(messages.log_partition, encoded, None, search)
        return dataclasses.replace(messages, _log_partition=total)
