"""Mixtures and latent classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pgm_jax._src.data.columns import tabular
from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.variables import Discrete, Names, Real
from pgm_jax._src.learning.dataset import Dataset
from pgm_jax._src.learning.em import EM
from pgm_jax._src.learning.fit import fit
from pgm_jax._src.learning.method import Fit, Method
from pgm_jax._src.lowering.query import Key
from pgm_jax._src.model.bayesian_network import BayesianNetwork
from pgm_jax._src.model.cpds.table import Table
from pgm_jax._src.numerics.families.normal import MultivariateNormal
from pgm_jax._src.option_checks import checked_count
from pgm_jax._src.recipes.features import (
    Families,
    class_conditionals,
    feature_variables,
    smoothing_priors,
)


def mixture(
    data: Any,
    components: int | Discrete,
    method: Method | None = None,
    *,
    features: Names | None = None,
    family: Families = None,
    smoothing: float = 0.0,
    variance_smoothing: float = 1e-6,
    weights: Any = None,
    key: Key = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a mixture: a hidden class, and a distribution of the features in each of its states.

    With columns of labels this is latent class analysis. Any cell may be missing.

    Args:
        data: A frame, a mapping from names to columns, or an array, which is the column `"x"`.
        components: Their number, which makes a variable `"component"`, or the variable itself.
        method: The default is `EM()`. `EM(restarts=...)` guards against a poor local optimum.
        features: The columns to use, or their variables. The default is all.
        family: A class from `pgm.families` for every numeric feature, or such classes by name.
            Without one, labels and small whole numbers get a `Table`, and other numbers a
            Gaussian with a full covariance. `Normal` makes that diagonal.
        smoothing: Added to each count of a categorical, Bernoulli or multinomial feature.
        variance_smoothing: The share of a Gaussian feature's overall variance that is added to
            its variance in each component, which keeps one from collapsing onto a single row.
            Wide empty stretches between clusters do not count towards that variance.
        weights: One for each row.
        key: For the random start. The default is a fixed one.
        progress: As for `fit`.

    >>> fit = pgm.models.mixture(np.array([-5.5, -4.5, 4.5, 5.5]), 2, family=pgm.families.Normal)
    >>> print(np.float64(fit.model["x"].distribution.mean.sort()).round(2))
    [-5.  5.]
    """
    if not isinstance(components, Discrete):
        components = Discrete("component", checked_count(components, "components", 1))
    if not isinstance(data, Mapping | Evidence) and tabular(data) is None:
        features = [Real("x", np.shape(data)[1:])] if features is None else features
        data = {"x": data}
    variables = feature_variables(data, features, components.name, family)
    cpds = class_conditionals(components, variables, family, MultivariateNormal)
    model = BayesianNetwork([Table(components), *cpds])
    rows = Dataset.of(model, data, weights)
    prior = smoothing_priors(cpds, rows.evidence, rows.weights, smoothing, variance_smoothing)
    method = EM() if method is None else method
    return fit(
        model, rows.evidence, method, prior=prior, weights=rows.weights, key=key, progress=progress
    )
