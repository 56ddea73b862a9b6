"""What the estimators share: precision, and rows in blocks of few shapes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from pgm_jax._src.messages import listed
from pgm_jax._src.numerics.families.normal import MultivariateNormal, Normal
from pgm_jax._src.numerics.families.outcomes import Bernoulli, Categorical, Multinomial
from pgm_jax._src.numerics.families.rates import Poisson

FAMILIES = {
    "normal": Normal,
    "multivariate_normal": MultivariateNormal,
    "bernoulli": Bernoulli,
    "multinomial": Multinomial,
    "poisson": Poisson,
    "categorical": Categorical,
}

_FLOATS = [np.float64, np.float32]
_FEWEST_ROWS = 256
_CELLS_A_BLOCK = 2**21


class Estimator(BaseEstimator):
    """Works in the precision of the training data, whatever JAX's default is."""

    model_: Any
    n_features_in_: int

    def _training_data(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        checked: Any = validate_data(self, X, y, **self._array_options(), **options)
        X = checked[0] if isinstance(checked, tuple) else checked
        self._check_values(X)
        self._dtype = X.dtype
        return checked

    def _test_data(self, X: Any) -> Any:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **self._array_options())
        self._check_values(X)
        return X

    def _array_options(self) -> dict[str, Any]:
        tags = self.__sklearn_tags__().input_tags
        return {
            "accept_sparse": "csr" if tags.sparse else False,
            "dtype": _FLOATS,
            "ensure_all_finite": "allow-nan" if tags.allow_nan else True,
        }

    def _check_values(self, X: Any) -> None:
        if self.__sklearn_tags__().input_tags.positive_only:
            values = X.data if sparse.issparse(X) else X
            check_non_negative(np.fmin.reduce(values, None, initial=0)[None], type(self).__name__)

    def _precision(self) -> Any:
        return jax.enable_x64(bool(self._dtype == np.float64))

    def _by_block(self, f: Callable[[np.ndarray], Any], X: Any) -> np.ndarray:
        """A result for each row of new data."""
        X = self._test_data(X)
        with self._precision():
            return np.concatenate([np.asarray(f(block))[:count] for count, (block,) in blocks(X)])


def family_named(name: Any, choices: Mapping[str, Any]) -> Any:
    """The class for the `family` of an estimator."""
    if not isinstance(name, str) or name not in choices:
        raise ValueError(f"family must be one of {listed(choices)}, not {name!r}.")
    return choices[name]


def sample_weights(sample_weight: Any, X: Any) -> np.ndarray:
    """One weight a row."""
    rows = X.shape[0]
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(rows, 1.0 if sample_weight is None else sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight needs shape {(rows,)}, but its shape is {weights.shape}.")
    check_non_negative(weights, "sample_weight")
    if not weights.any():
        raise ValueError("sample_weight must have at least one weight that is not zero.")
    return weights


def blocks(X: Any, *columns: np.ndarray) -> Iterator[tuple[int, list[np.ndarray]]]:
    """The number of true rows, and dense padded arrays. A sparse matrix is never dense at once."""
    rows = X.shape[0]
    if not sparse.issparse(X):
        yield rows, padded(X, *columns)
        return
    size = min(_bucket(rows), _bucket(max(1, _CELLS_A_BLOCK // X.shape[1]), fewest=1))
    for start in range(0, rows, size):
        arrays = [array[start : start + size] for array in (X, *columns)]
        yield arrays[0].shape[0], padded(*arrays, size=size)


def padded(*arrays: Any, size: int | None = None) -> list[np.ndarray]:
    """With rows of zeros up to a power of two, so that the folds of a search compile once."""
    dense = [array.toarray() if sparse.issparse(array) else array for array in arrays]
    rows = len(dense[0])
    size = size or (_bucket(rows) if dense[0].size <= _CELLS_A_BLOCK else rows)
    if size == rows:
        return dense
    return [np.pad(array, [(0, size - rows)] + [(0, 0)] * (array.ndim - 1)) for array in dense]


def _bucket(rows: int, fewest: int = _FEWEST_ROWS) -> int:
    return max(fewest, 1 << (rows - 1).bit_length())
