"""Hidden Markov models and linear dynamical systems."""

import operator
from typing import Any

import jax.numpy as jnp
import numpy as np

from pgm_jax._src.data.labelled_tables import axis_labels
from pgm_jax._src.data.variables import Discrete, Real
from pgm_jax._src.model.cpd import CPD
from pgm_jax._src.model.cpds.linear_gaussian import LinearGaussian
from pgm_jax._src.model.cpds.parametric import Parametric
from pgm_jax._src.model.cpds.table import Table
from pgm_jax._src.model.dynamic.network import DynamicNetwork
from pgm_jax._src.numerics.families.base import Family
from pgm_jax._src.numerics.leaves import numbers

_STAYING = 0.8


def hmm(transition: Any, emission: Any = None, *, initial: Any = None) -> DynamicNetwork:
    """A hidden Markov model, with the state `"z"` and the observation `"y"`.

    Data frames and series go by their labels. Those of the rows of `transition` name the states,
    and those of the columns of `emission` the symbols.

    Args:
        transition: `(states, states)`, with a row for each state left. Or the number of states,
            for a start from which to `fit`: they then tend to persist.
        emission: `(states, symbols)` probabilities, or the number of symbols for uniform ones.
            Or a value from `pgm.families` whose first batch axis is the states. With None there is
            no `"y"`, and the observations are soft evidence on `"z"`.
        initial: The distribution of the first state. The default is uniform.

    >>> counts = pgm.models.hmm([[0.9, 0.1], [0.1, 0.9]], pgm.families.Poisson([1.0, 10.0]))
    >>> pgm.mode(counts, {"y": [0, 2, 9, 12]}).assignment["z"].tolist()
    [0, 0, 1, 1]
    """
    if isinstance(transition, int | np.integer):
        count = Discrete("z", int(transition)).cardinality
        transition = _STAYING * np.eye(count) + (1 - _STAYING) / count
    z = _along(transition, "transition", "z", 0)
    step: list[CPD] = [Table(z, [z.prev], probs=transition)]
    if isinstance(emission, Family):
        y = Real("y", emission.batch_shape[1:] + emission.event_shape)
        step.append(Parametric(y, [z], emission))
    elif isinstance(emission, int | np.integer):
        step.append(Table(Discrete("y", operator.index(emission)), [z]))
    elif emission is not None:
        step.append(Table(_along(emission, "emission", "y", 1), [z], probs=emission))
    return DynamicNetwork([Table(z, probs=initial)], step)


def linear_dynamical_system(
    transition: Any,
    emission: Any,
    *,
    transition_cov: Any = 1.0,
    emission_cov: Any = 1.0,
    initial_mean: Any = 0.0,
    initial_cov: Any = 1.0,
    control: Any = None,
) -> DynamicNetwork:
    """`x = transition @ x.prev + control @ u + noise`, observed as `y = emission @ x + noise`.

    The variables are the vectors `"x"`, `"y"` and, with `control`, the input `"u"`. Where a matrix
    is given as a number, its variable is a number. A covariance may be singular, or a number that
    multiplies the identity. Both distributions also have a bias, which starts at zero.

    Args:
        transition: `(state, state)`.
        emission: `(observation, state)`.
        transition_cov: The covariance of the state's noise.
        emission_cov: The covariance of the observation's noise.
        initial_mean: The mean of the state at index 0, before its observation.
        initial_cov: Its covariance.
        control: `(state, input)`.

    >>> level = pgm.models.linear_dynamical_system(1.0, 1.0, transition_cov=0.0, initial_cov=1e8)
    >>> print(np.float64(pgm.filter(level, {"y": [1.0, 2.0, 3.0]}).mean("x")).round(3))
    [1.  1.5 2. ]
    """
    transition, x = _weights(transition, "transition", "x", 0)
    emission, y = _weights(emission, "emission", "y", 0)
    inputs = []
    if control is not None:
        control, u = _weights(control, "control", "u", 1)
        if len(control) != len(transition):
            raise ValueError(
                f"control needs {len(transition)} rows, but has shape {control.shape}."
            )
        xp = np if isinstance(transition, np.ndarray) and isinstance(control, np.ndarray) else jnp
        transition, inputs = xp.concatenate([transition, control], 1), [u]
    return DynamicNetwork(
        [LinearGaussian(x, bias=initial_mean, cov=initial_cov)],
        [
            LinearGaussian(x, [x.prev, *inputs], weights=transition, cov=transition_cov),
            LinearGaussian(y, [x], weights=emission, cov=emission_cov),
        ],
        inputs=inputs,
    )


def _matrix(value: Any, owner: str) -> Any:
    array = numbers(value, owner)
    if array.ndim != 2:
        raise ValueError(f"{owner} must be a matrix, but its shape is {array.shape}.")
    return array


def _along(value: Any, owner: str, name: str, axis: int) -> Discrete:
    """The variable along one axis of a matrix, with that axis's labels if it has any."""
    count, labels = _matrix(value, owner).shape[axis], axis_labels(value)
    return Discrete(name, (labels[axis] if len(labels) == 2 else None) or count)


def _weights(value: Any, owner: str, name: str, axis: int) -> tuple[Any, Real]:
    """A matrix, and the variable along one of its axes."""
    array = numbers(value, owner)
    if not array.ndim:
        return array.reshape(1, 1), Real(name)
    return _matrix(array, owner), Real(name, array.shape[axis])
