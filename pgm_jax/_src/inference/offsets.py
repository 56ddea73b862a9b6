"""Adding back to a result the peaks that were taken out of factors and soft evidence."""

import copy
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.inference.asking import ask
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.solver import Solver
from pgm_jax._src.model.base import Model


def ask_with_peaks(
    hook: str, solver: Solver, model: Model, evidence: Evidence | None, *rest: Any, **options: Any
) -> Any:
    """`ask`, with the peaks of the soft evidence kept from the solver and added to its score."""
    if evidence is None or evidence._soft_peaks is None:
        return ask(hook, solver, model, evidence, *rest, **options)
    centred = dataclasses.replace(evidence, _soft_peaks=None)._with_labels(evidence._labels)
    result = ask(hook, solver, model, centred, *rest, **options)
    return shift_scores(result, _total_peaks(evidence._soft_peaks, evidence))


def shift_scores(result: Any, offset: Array | float) -> Any:
    """A log-sum, a `Posterior` or a `Mode`, with `offset` added to its score. Draws have none."""
    if isinstance(result, Evidence) or (isinstance(offset, float) and not offset):
        return result
    if not isinstance(result, Posterior | Mode):
        return result + offset
    # Unlike a rebuilt pytree, a copy keeps the labels of the rows.
    shifted, score = copy.copy(result), "log_score" if isinstance(result, Mode) else "log_partition"
    object.__setattr__(shifted, score, getattr(result, score) + offset)
    return shifted


def _total_peaks(peaks: Array, evidence: Evidence) -> Float[Array, " *batch"]:
    """The sum for each row, or over the steps of each sequence."""
    lengths = evidence._lengths
    if lengths is None:
        return peaks
    if evidence._packing is None:
        return jnp.sum(peaks, -1, where=jnp.arange(peaks.shape[-1]) < lengths[..., None])
    sequence = jnp.repeat(jnp.arange(len(lengths)), lengths, total_repeat_length=len(peaks))
    return jax.ops.segment_sum(peaks, sequence, len(lengths))
