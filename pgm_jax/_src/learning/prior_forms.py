"""What each kind of prior means for a table, and for any other distribution."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgm_jax._src.data.variables import Discrete, shape_of
from pgm_jax._src.learning.priors import AddedVariance, BDeu, Pseudocount
from pgm_jax._src.model.cpds.linear_gaussian import LinearGaussian
from pgm_jax._src.model.cpds.neural import Neural
from pgm_jax._src.model.cpds.parametric import Parametric
from pgm_jax._src.numerics.arrays import concrete
from pgm_jax._src.numerics.families.outcomes import Outcomes
from pgm_jax._src.numerics.families.proportions import Beta, Dirichlet
from pgm_jax._src.numerics.gaussian.priors import Ridge


def check_general(prior: Any, *, undirected: bool) -> Any:
    """A prior that was given for the whole model."""
    if undirected and not isinstance(prior, Ridge):
        raise TypeError(f"The prior of a Markov network is pgm.families.Ridge, not {prior!r:.80}.")
    if not isinstance(prior, Pseudocount | BDeu | Ridge):
        raise TypeError(
            "prior must be pgm.Pseudocount(...), pgm.BDeu(...), pgm.families.Ridge(...) or a "
            f"mapping from names to priors, not {prior!r:.80}."
        )
    return prior


def table_prior(
    name: str, scope: Sequence[Discrete], prior: Any, *, undirected: bool, mode: bool
) -> Any:
    """The pseudocount, concentration or penalty of each entry of one table."""
    shape = shape_of(scope)
    if undirected:
        amounts = check_general(prior, undirected=True).strength
    elif isinstance(prior, Pseudocount | BDeu):
        amounts = prior._each(math.prod(shape))
    elif isinstance(prior, Dirichlet | Beta):
        # A Beta is about state 1, as it is about the value 1 of a Bernoulli.
        amounts = prior.natural_parameters[..., :: -1 if isinstance(prior, Beta) else 1] + (
            not mode
        )
        trailing = zip(amounts.shape[-2::-1], shape[-2::-1], strict=False)
        fits = amounts.shape[-1] == shape[-1] and all(a in (1, b) for a, b in trailing)
        if not fits or amounts.ndim > len(shape):
            raise ValueError(
                f"The prior for {name!r} has concentrations of shape {amounts.shape}, but the "
                f"table has shape {shape}."
            )
    else:
        raise TypeError(
            f"The prior for the table {name!r} must be Pseudocount, BDeu, Dirichlet or Beta, "
            f"not {prior!r:.80}."
        )
    known = concrete(amounts)
    return jnp.broadcast_to(amounts, shape) if known is None else np.broadcast_to(known, shape)


def suits(template: Any, prior: Any) -> bool:
    """Whether a prior for the whole model concerns this kind of distribution."""
    if isinstance(prior, Ridge):
        return isinstance(template, LinearGaussian | Neural)
    counted = isinstance(template, Parametric) and isinstance(template.distribution, Outcomes)
    return counted and isinstance(prior, Pseudocount)


def check_named(name: str, template: Any, prior: Any) -> Any:
    """A prior that was given for one distribution that is not a table."""
    if isinstance(prior, AddedVariance) or suits(template, prior):
        return prior
    kind = type(template).__name__
    if isinstance(prior, Pseudocount | BDeu) or not template._closed_form:
        raise TypeError(f"{type(prior).__name__} is no prior for {name!r}, which is a {kind}.")
    try:
        _log_prior.eval_shape(template, prior)
    except (TypeError, ValueError) as error:
        raise type(error)(f"The prior for {name!r} does not suit it. {error}") from None
    return prior


@jax.jit
def _log_prior(cpd: Any, prior: Any) -> Any:
    """Jitted so that checking priors of one shape traces once."""
    return cpd._log_prior(prior)


def conjugate(cpd: Any, prior: Any) -> Any:
    """The prior in the form that a distribution's own methods take."""
    return cpd._smoothing_prior(prior.count) if isinstance(prior, Pseudocount) else prior


def log_density(cpd: Any, prior: Any) -> Any:
    """That of a distribution's parameters, up to a constant."""
    if cpd._closed_form:
        return cpd._log_prior(conjugate(cpd, prior))
    return -prior.strength * sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(cpd)) / 2
