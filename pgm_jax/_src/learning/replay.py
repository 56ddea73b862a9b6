"""Recognising a checkpoint by what the fit does: the objectives that it gives when run again.

A digest of the call cannot see into a user's function, and cannot be compared between versions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_ROUNDING = 1e-5
"""As a share of the objective. Other devices or versions add up in another order."""

_DRIFT = 1e-3
"""As a share of the rise since the start. Steps carry rounding errors forward."""


class Repeatable(NamedTuple):
    """What a method says of its own history.

    Attributes:
        steps: How many first steps come out alike, whatever the rounding.
        drawn: Whether the start is random. Other versions may draw it otherwise.
        noisy: Whether the objective is an estimate, which depends on the step.
    """

    steps: int
    drawn: bool
    noisy: bool


Objectives = Callable[[Any, int], np.ndarray]
"""The first so many objectives of the runs that begin at a state. NaN once a run has ended."""


def begins_alike(objectives: Objectives, start: Any, history: np.ndarray, steps: int) -> bool:
    """Whether the first steps from `start` have the objectives in `history`, where it has any."""
    saved = history[..., : steps + 1]
    found = objectives(start, saved.shape[-1])
    first = np.where(np.isfinite(saved[..., :1]), saved[..., :1], saved)
    with np.errstate(invalid="ignore"):
        # A run may stop sooner than it did, but it must begin.
        stopped = np.isnan(found) & ~np.isnan(found[..., :1])
        return _agree(np.where(stopped, saved, found), saved, _DRIFT * abs(saved - first))


def scores_alike(objectives: Objectives, start: Any, saved: Any) -> bool:
    """Whether the parameters of the `saved` state have the objective that it says they have."""
    found = objectives(start._replace(candidate=saved.parameters), 1)[..., 0]
    return _agree(found, np.asarray(saved.objective), 0.0)


def _agree(found: np.ndarray, saved: np.ndarray, slack: np.ndarray | float) -> bool:
    with np.errstate(invalid="ignore"):
        close = abs(found - saved) <= _ROUNDING * (1 + abs(saved)) + slack
    return bool(np.all(close | ~np.isfinite(saved)))
