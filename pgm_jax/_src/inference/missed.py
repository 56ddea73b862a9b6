"""Evidence that is possible, but that no draw of a sampler happened to agree with."""

from collections.abc import Iterator

import numpy as np

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.errors import IntractableError
from pgm_jax._src.inference.obstacles import Obstacle
from pgm_jax._src.inference.solver import Solver
from pgm_jax._src.lowering.query import LOG_PARTITION
from pgm_jax._src.model.base import Model
from pgm_jax._src.numerics.arrays import concrete, is_traced

OPINION_BUDGET = 2**26
"""The bytes that an exact solver may take to give its opinion."""


def missed_evidence(
    exact: Solver, model: Model, evidence: Evidence, remedy: str
) -> Iterator[Obstacle]:
    """The rows that `exact` shows to be possible, so that an estimate of zero is a miss.

    Draws alone cannot tell rare evidence from impossible evidence. Under `jit` the second opinion
    is not taken, since it would have to be compiled with every call.
    """
    if is_traced((model, evidence)):
        return
    try:
        total = concrete(exact._solve(model, evidence, LOG_PARTITION, None).log_total)
    except IntractableError:
        return
    if total is None:
        return
    message = f"No draw agreed with the evidence{{where}}, although it is possible. {remedy}"
    yield Obstacle(total[..., None] > -np.inf, str, message, of_score=True)
