"""The verb that tracks a sequence as it arrives, and the exact solver for each dynamic network."""

from typing import Any

from pgm_jax._src.inference.offsets import ask_with_peaks
from pgm_jax._src.inference.results import Posterior
from pgm_jax._src.inference.solver import Key, Solver
from pgm_jax._src.inference.temporal.discrete.solver import ForwardBackward
from pgm_jax._src.inference.temporal.gaussian.solver import Kalman
from pgm_jax._src.inference.temporal.state import state_for
from pgm_jax._src.inference.verbs import chosen, default_solver
from pgm_jax._src.model.base import Model
from pgm_jax._src.model.dynamic.gaussian import forms_of
from pgm_jax._src.model.dynamic.network import DynamicNetwork


def filter(
    model: Model, evidence: Any, solver: Solver | None = None, *, state: Any = None, key: Key = None
) -> Posterior:
    """The belief at each step given the evidence up to and including it.

    The result's `predicted` is the belief before each step's observation. Its `state`, passed back
    with the next steps, resumes the filter, whose `log_partition` is then that of the new steps
    given the old. This is one forward pass, and is differentiable in the model and the evidence.

    Args:
        model: A `DynamicNetwork`.
        evidence: One step or many. Append missing steps to forecast.
        solver: The default is exact: `ForwardBackward` or `Kalman`.
        state: From an earlier call. It may be the carry of `lax.scan`.
        key: For `ParticleFilter`: a new one for each call.

    >>> walk = pgm.models.linear_dynamical_system([[1.0]], [[1.0]])
    >>> first = pgm.filter(walk, {"y": [[1.0], [np.nan]]})
    >>> then = pgm.filter(walk, {"y": [[2.0]]}, state=first.state)
    >>> print(then.predicted.mean("x"), np.float64(then.mean("x")).round(3))
    [[0.5]] [[1.571]]
    """
    solver = chosen(model, solver)
    if not isinstance(model, DynamicNetwork):
        raise TypeError(f"filter is for a DynamicNetwork. For a {type(model).__name__}, use infer.")
    encoded = model.encode(evidence)
    if state is not None:
        state = state_for(state, model._template, encoded.batch_shape)
    return ask_with_peaks("_filter", solver, model, encoded, key, {"state": state})


@default_solver.register
def _(model: DynamicNetwork) -> Solver:
    forms = forms_of(model)
    return ForwardBackward() if forms.other or forms.nonlinear else Kalman()
