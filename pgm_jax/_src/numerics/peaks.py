"""Taking the peak out of logarithms that are far from zero, before they are rounded.

In float32, -1e8 and -1e8 + 1 are the same number. Their difference is what decides a posterior, so
it is taken on the host in float64. The peak is kept apart, and is added back to a log-sum last.
"""

import jax.numpy as jnp
import numpy as np

from pgm_jax._src.numerics.leaves import Numbers

_ROUNDING = 2.0**-13
"""A peak is left in while the spacing of floats near it is below this: up to 1,024 in float32."""


def split_peaks(logs: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Tables on the last `rank` axes less their peaks, and those peaks. None if all are small."""
    axes = tuple(range(-rank, 0))
    logs = logs if logs.dtype.kind == "f" else logs.astype(float)
    peaks = logs.max(axes, keepdims=True, initial=-np.inf)
    far = np.isfinite(peaks) & (abs(peaks) > _ROUNDING / jnp.finfo(jnp.result_type(float)).eps)
    if not far.any():
        return logs, None
    peaks = np.where(far, peaks, 0).astype(float)
    return np.asarray(logs - peaks), peaks.squeeze(axes)


def join_peaks(logs: Numbers, peaks: np.ndarray | None) -> Numbers:
    """The inverse of `split_peaks`, in float64 if `logs` is on the host."""
    if peaks is None:
        return logs
    return logs + np.expand_dims(peaks, tuple(range(peaks.ndim, logs.ndim)))
