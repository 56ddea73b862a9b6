"""What a solver provides to the verbs."""

from collections.abc import Iterator
from typing import Any, ClassVar, NoReturn

import equinox as eqx
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.inference.obstacles import Obstacle, for_any_solver
from pgm_jax._src.inference.plan import Plan
from pgm_jax._src.inference.results import Mode, Posterior

Key = PRNGKeyArray | None
Query = tuple[str, ...] | None
Joint = tuple[tuple[str, ...], ...]


class Solver(eqx.Module):
    """An algorithm with static options. It overrides the hook of each verb that it serves.

    The verbs have already encoded the evidence and checked the names. Hooks plan on the host and
    then call cached jitted functions, so that they are fast whether or not the caller jits.
    """

    _stochastic: ClassVar[bool] = False
    """Whether its gradients are noisy, which rules out a line search."""

    _understates: ClassVar[bool] = False
    """Whether its log Z is a lower bound that a fit could exploit by subtracting it."""

    def _encode(self, model: Any, evidence: Any) -> Evidence:
        return model.encode(evidence)

    def _obstacles(self, model: Any, evidence: Evidence, state: Any) -> Iterator[Obstacle]:
        """Why a row may have no answer. The other hooks treat such a row as impossible."""
        return for_any_solver(model, evidence, state)

    def _log_partition(self, model: Any, evidence: Evidence, key: Key) -> Array:
        self._refuse("log_partition")

    def _infer(
        self, model: Any, evidence: Evidence, query: Query, joint: Joint, key: Key
    ) -> Posterior:
        self._refuse("infer")

    def _mode(self, model: Any, evidence: Evidence, over: Query, key: Key) -> Mode:
        self._refuse("mode")

    def _sample(
        self,
        model: Any,
        evidence: Evidence | None,
        key: PRNGKeyArray,
        shape: tuple[int, ...],
        length: int | None,
    ) -> Evidence:
        self._refuse("sample")

    def _filter(self, model: Any, evidence: Evidence, state: Any, key: Key) -> Posterior:
        self._refuse("filter")

    def _plan(self, model: Any, evidence: Evidence | None, query: Query) -> Plan:
        self._refuse("plan")

    def _check_result(self, model: Any, log_partition: ArrayLike) -> None:
        """Refuse what only solving could find out. Under `jit` that stays NaN, with `ok` false."""

    def _refuse(self, verb: str) -> NoReturn:
        raise ValueError(f"{type(self).__name__} cannot serve {verb}. Use another solver.")
