"""Refusing numbers that differ by less than float32 can tell.

The rule: rounding may move values by at most a twentieth of their spread, which adds a quarter of
a percent to their variance. It is applied to data as it is rounded, to a Gaussian as it is built,
and to the noise that a fit finds. Only concrete values can be checked.
"""

import math
from typing import Any, NoReturn

import jax
import numpy as np

TOLERANCE = 0.05
"""The largest rounding error that is let through, as a share of the spread."""

_CONSTANT = 1e-13
"""A spread below this share of the values is float64's own rounding of a constant."""

_NEARLY_DETERMINISTIC = 1e-3
"""A standard deviation this small is often written for "no noise", so is taken as it is."""

_LEAST_SPREAD = 1e-18
"""Below this standard deviation, a good share of the squares are too small for float32."""

_SAMPLED_CELLS = 2**13
_FEWEST_SAMPLED_ROWS = 32
_USE_FLOAT64 = "Work in float64, with jax.config.update('jax_enable_x64', True) or JAX_ENABLE_X64=1"


def in_float32() -> bool:
    """Whether JAX is working in single precision."""
    return jax.dtypes.canonicalize_dtype(float) == np.float32


def rounding_error(values: np.ndarray) -> np.ndarray:
    """The root mean square error of rounding numbers as large as these to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.spacing(abs(values).astype(np.float32)).astype(float) / math.sqrt(12)


def sampled_rows(rows: int, size: int) -> np.ndarray:
    """Evenly spaced rows of `size` numbers each, few enough that a check costs next to nothing."""
    count = min(rows, max(_FEWEST_SAMPLED_ROWS, _SAMPLED_CELLS // max(size, 1)))
    return np.arange(count) * rows // max(count, 1)


def check_data(values: Any, event_rank: int, owner: str) -> None:
    """Raise if float32 would round away the differences between the rows of `values`.

    The last `event_rank` axes are coordinates, each of which is judged apart.
    """
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "iuf":
        return
    leading = values.shape[: values.ndim - event_rank]
    if (rows := math.prod(leading)) < 2 or values.dtype == np.float32 or not in_float32():
        return
    size = values.size // rows
    chosen = np.unravel_index(sampled_rows(rows, size), leading)
    sample = values[chosen].reshape(len(chosen[0]), size).astype(float)
    with np.errstate(over="ignore", invalid="ignore"):
        errors = sample.astype(np.float32) - sample
        # Most data passes at a glance, since a standard deviation is at least this much.
        least_spread = (np.fmax.reduce(sample) - np.fmin.reduce(sample)) / (2 * len(sample)) ** 0.5
    if not (abs(errors) > TOLERANCE * least_spread).any():
        return
    # Gaps are left out, and so is what overflows, which is reported as infinite where it is used.
    present = np.isfinite(errors)
    count = np.maximum(present.sum(0), 1)
    sample, errors = np.where(present, sample, 0), np.where(present, errors, 0)
    # Measuring from one of the values makes the spread of a constant exactly 0.
    centre = sample[present.argmax(0), np.arange(size)]
    offsets = np.where(present, sample - centre, 0)
    spread = np.sqrt(abs((offsets**2).sum(0) / count - (offsets.sum(0) / count) ** 2))
    error = np.sqrt((errors**2).sum(0) / count)
    if (lost := (error > TOLERANCE * spread) & (spread > _CONSTANT * abs(centre))).any():
        first = lost.argmax()
        refuse(
            f"the values of {owner}, which lie near {centre[first]:.7g}",
            error[first],
            spread[first],
        )


def check_squares(values: np.ndarray, name: str) -> None:
    """Raise if the variance of these rows, which may have gaps, is out of float32's range."""
    if not in_float32() or not values.size:
        return
    # Most data passes at a glance.
    largest = float(np.fmax.reduce(abs(values), axis=None))
    if _LEAST_SPREAD / _CONSTANT < largest < 1e12:
        return
    values = values.reshape(len(values), -1).astype(float)
    present = np.isfinite(values)
    count, values = np.maximum(present.sum(0), 1), np.where(present, values, 0)
    squares = (np.where(present, values - values.sum(0) / count, 0) ** 2).sum(0)
    spread = np.sqrt(squares / count).max()
    too_small = _CONSTANT * largest < spread < _LEAST_SPREAD
    if too_small or squares.max() > float(np.finfo(np.float32).max):
        raise ValueError(
            f"float32 cannot hold the squares of {name!r}, whose standard deviation is "
            f"{spread:.2g}. {_USE_FLOAT64}, or change its units first."
        )


def check_gaussian(mean: Any, deviation: Any, owner: str) -> None:
    """Raise if float32 is too coarse near this mean for this standard deviation."""
    concrete = all(isinstance(x, np.ndarray | np.generic) for x in (mean, deviation))
    if not concrete or not in_float32():
        return
    mean, deviation = (x.ravel() for x in np.broadcast_arrays(mean, deviation))
    error = rounding_error(mean)
    if (lost := (error > TOLERANCE * deviation) & (deviation > _NEARLY_DETERMINISTIC)).any():
        first = lost.argmax()
        refuse(f"{owner}, which is centred on {mean[first]:.7g}", error[first], deviation[first])


def check_poisson(rate: np.ndarray | None) -> None:
    """Raise if rounding the logarithm of a rate would move it by too much of its own deviation."""
    if rate is None or not rate.size or not in_float32():
        return
    largest = np.maximum(rate.max(), 1.0)
    if (error := float(largest * rounding_error(np.log(largest)))) > TOLERANCE * largest**0.5:
        refuse(f"a Poisson rate of {largest:.3g}", error, largest**0.5)


def refuse(what: str, error: Any, spread: Any) -> NoReturn:
    """Raise, with the two ways out."""
    raise ValueError(
        f"float32 cannot hold {what}: rounding errors of about {error:.2g} blur a standard "
        f"deviation of {spread:.2g}. {_USE_FLOAT64}, or subtract any offset from the values first."
    )
