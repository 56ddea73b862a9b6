"""Putting a question to a solver: as it stands, or on each device's rows of sharded evidence."""

import dataclasses
import functools
from typing import Any

import jax

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.row_labels import NO_LABELS
from pgm_jax._src.inference.obstacles import may_be_obstructed
from pgm_jax._src.inference.ragged import ask_by_group
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.solver import Key, Solver
from pgm_jax._src.inference.unanswered import reported
from pgm_jax._src.model.base import Model
from pgm_jax._src.numerics.sharding import Split, on_shards, split_of


def ask(
    hook: str,
    solver: Solver,
    model: Model,
    evidence: Evidence | None,
    key: Key,
    rows: dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Call the solver's hook. `rows` has its other batched arguments, and `options` the static."""
    answer = functools.partial(_answer, hook, solver, model, options)
    if evidence is None:
        return answer(evidence, key, rows)
    packed, bits = evidence._packing is not None, evidence._index_bits
    evidence, labels = evidence._with_index_bits(None), evidence._labels
    result = ask_by_group(answer, evidence, key, rows) if packed else answer(evidence, key, rows)
    if (labels is NO_LABELS and bits is None) or not isinstance(result, Posterior | Mode):
        return result
    if isinstance(result, Posterior) and result.predicted is not None:
        predicted = result.predicted._with_labels(labels)._with_index_bits(bits)
        result = dataclasses.replace(result, predicted=predicted)
    return result._with_labels(labels)._with_index_bits(bits)


def _answer(
    hook: str,
    solver: Solver,
    model: Model,
    options: dict[str, Any],
    evidence: Evidence | None,
    key: Key,
    rows: dict[str, Any] | None,
) -> Any:
    rows = {"evidence": evidence, **(rows or {})}
    split = None if evidence is None else split_of(evidence, evidence.batch_shape)
    shared, static = (solver, model, key), tuple(options.items())
    if split is None:
        return _call(hook, static, shared, rows)
    return _sharded(hook, static, split, shared, rows)


def _call(hook: str, options: tuple, shared: Any, rows: Any, shard: Any = None) -> Any:
    solver, model, key = shared
    if key is not None and shard is not None:
        key = jax.random.fold_in(key, shard)
    result = getattr(solver, hook)(model, key=key, **rows, **dict(options))
    evidence = rows["evidence"]
    if evidence is None or not (solver._stochastic or may_be_obstructed(model, evidence)):
        return result
    search = functools.partial(solver._obstacles, model)
    return reported(result, evidence, rows.get("state"), search)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _sharded(hook: str, options: tuple, split: Split, shared: Any, rows: Any) -> Any:
    return on_shards(split, functools.partial(_call, hook, options), shared, rows)
