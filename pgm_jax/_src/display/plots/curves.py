"""Pictures of what changes: an objective over the steps of a fit, and a belief over time."""

import math
import statistics
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike

from pgm_jax._src.data.headers import coordinate_names
from pgm_jax._src.data.variables import Discrete, Real, Variable, name_of
from pgm_jax._src.display.plots.colours import INK, MUTED, SERIES
from pgm_jax._src.inference.results import Posterior
from pgm_jax._src.learning.method import Fit
from pgm_jax._src.messages import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ELLIPSES = 40
_TRUTH: dict[str, Any] = {"color": INK, "linestyle": "--", "linewidth": 1.1, "label": "truth"}
_OBSERVED: dict[str, Any] = {"color": MUTED, "s": 10, "linewidths": 0, "label": "observed"}


def learning_curve(
    fits: Fit | ArrayLike | Mapping[Any, Fit | ArrayLike], *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the objective against the step, for a `Fit`, a list of values, or several by label.

    >>> ax = pgm.plot.learning_curve({"EM": [-9.0, -4.0, -3.5], "Adam": [-9.0, -7.0, -5.0]})
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['EM', 'Adam']
    """
    from pgm_jax._src.display.plots import canvas

    named = fits if isinstance(fits, Mapping) else {"": fits}
    histories = {k: np.asarray(f.history if isinstance(f, Fit) else f) for k, f in named.items()}
    if any(not history.ndim or not history.size for history in histories.values()):
        raise ValueError("A curve needs a value for each step, and ClosedForm takes no steps.")
    ax = ax or canvas.new_axes(6.4, 3.6)
    for number, (label, history) in enumerate(histories.items(), len(ax.lines)):
        steps, colour = np.arange(1, history.shape[-1] + 1), SERIES[number % len(SERIES)]
        style = {"color": colour, "marker": "o" if len(steps) <= 30 else "", "markersize": 3}
        lines = ax.plot(steps, history.reshape(-1, len(steps)).T, **style)
        lines[0].set_label(canvas.legend_label(label))
    ax.locator_params("x", integer=True)
    canvas.finish_chart(ax, "step", "objective")
    return ax


def track(
    posterior: Posterior,
    name: str | Variable,
    *,
    coordinate: int | tuple[int, int] = 0,
    truth: ArrayLike | None = None,
    observations: ArrayLike | None = None,
    times: Any = None,
    level: float = 0.95,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the belief about one variable over one sequence, from `infer` or `filter`.

    A real variable is its mean, in a band that has the probability `level` if the belief is
    Gaussian. A discrete one is its probabilities, stacked. Call it again with `ax` to compare.

    Args:
        posterior: Of one sequence.
        name: The variable.
        coordinate: Of a vector. Two of them give the path in their plane, with ellipses.
        truth: `(time, ...)`: the variable's values, or just the coordinates that are drawn.
        observations: Likewise, drawn as dots. For a discrete variable both are state indices.
        times: What to put on the time axis in place of 0, 1, 2 and so on.
        level: The probability in the band or the ellipse.
        label: For the legend.
        ax: The default is a new figure.

    >>> x = pgm.Real("x")
    >>> walk = pgm.DynamicNetwork([pgm.LinearGaussian(x)], [pgm.LinearGaussian(x, [x.prev])])
    >>> pgm.plot.track(pgm.infer(walk, {"x": [0.0, np.nan, 2.0]}), "x").get_ylabel()
    'x'
    """
    from pgm_jax._src.display.plots import canvas

    held = {variable.name: variable for variable in posterior.belief.variables}
    if (variable := held.get(name_of(name))) is None:
        raise ValueError(f"The posterior has no {name_of(name)!r}. It has {listed(held)}.")
    if not 0 < level < 1:
        raise ValueError(f"level is a probability between 0 and 1, not {level}.")
    discrete = isinstance(variable, Discrete)
    values = np.asarray(posterior.probs(variable) if discrete else posterior.mean(variable))
    if len(leading := values.shape[: values.ndim - (1 if discrete else len(variable.shape))]) != 1:
        raise ValueError(f"A track is of one sequence, but the leading axes are {leading}.")
    times = np.arange(len(values)) if times is None else np.asarray(times)
    if times.shape != leading:
        raise ValueError(f"times needs the shape {leading}, but its shape is {times.shape}.")
    chosen = [0] if discrete else _chosen(variable, coordinate)
    true = _picked("truth", truth, variable, chosen, len(values))
    seen = _picked("observations", observations, variable, chosen, len(values))
    ax = ax or canvas.new_axes(*((6.0, 4.8) if len(chosen) == 2 else (7.6, 3.2)))
    if isinstance(variable, Discrete):
        labels = list(map(canvas.legend_label, variable.states))
        _stacked(ax, times, values, labels, {"truth": true, "observed": seen})
        canvas.finish_chart(ax, "time", f"P({variable.name})", beside=True)
        return ax
    mean, size = values.reshape(len(values), -1)[:, chosen], variable.size
    cov = np.asarray(posterior.cov(variable)).reshape(-1, size, size)[:, chosen][:, :, chosen]
    colour = SERIES[sum(line.get_gid() == "track" for line in ax.lines) % len(SERIES)]
    along = [times][len(chosen) - 1 :]
    text = canvas.legend_label(label or f"mean, {100 * level:g}%")
    ax.plot(*along, *mean.T, color=colour, linewidth=1.7, label=text, gid="track", zorder=3)
    _uncertainty(ax, times, mean, cov, level, colour)
    if true is not None:
        ax.plot(*along, *true.T, **_TRUTH)
    if seen is not None:
        ax.scatter(*along, *seen.T, **_OBSERVED)
    names = ["time", *(coordinate_names(variable)[place] for place in chosen)]
    canvas.finish_chart(ax, *names[-2:])
    return ax


def _chosen(variable: Real, coordinate: int | tuple[int, int]) -> list[int]:
    chosen = np.ravel(coordinate).tolist()
    if len(chosen) not in (1, 2) or any(place not in range(variable.size) for place in chosen):
        raise ValueError(
            f"coordinate takes one or two of 0 to {variable.size - 1}, the coordinates of "
            f"{variable.name!r}, not {coordinate!r}."
        )
    return chosen


def _picked(what: str, values: Any, variable: Variable, chosen: list[int], steps: int) -> Any:
    """`(time, chosen)`, from those coordinates alone or from enough to include them."""
    if values is None:
        return None
    array = np.asarray(values, float)
    table = array.reshape(steps, -1) if array.shape[:1] == (steps,) else np.zeros((steps, 0))
    whole = isinstance(variable, Real) and table.shape[1] == variable.size
    if table.shape[1] == len(chosen) and not whole:
        return table
    if table.shape[1] <= max(chosen):
        raise ValueError(f"{what} needs the shape {(steps, len(chosen))}, but has {array.shape}.")
    return table[:, chosen]


def _uncertainty(
    ax: "Axes", times: np.ndarray, mean: np.ndarray, cov: np.ndarray, level: float, colour: str
) -> None:
    style: dict[str, Any] = {"color": colour, "linewidth": 0}
    if mean.shape[1] == 1:
        reach = statistics.NormalDist().inv_cdf(0.5 + level / 2) * np.sqrt(cov[:, 0, 0].clip(0))
        ax.fill_between(times, mean[:, 0] - reach, mean[:, 0] + reach, alpha=0.2, **style)
        return
    angles = np.linspace(0, 2 * math.pi, 60)
    circle = math.sqrt(-2 * math.log1p(-level)) * np.array([np.cos(angles), np.sin(angles)])
    for step in range(0, len(mean), math.ceil(len(mean) / _MOST_ELLIPSES)):
        variances, axes = np.linalg.eigh(np.nan_to_num(cov[step]))
        outline = mean[step, :, None] + axes * np.sqrt(variances.clip(0)) @ circle
        ax.fill(*outline, alpha=0.14, **style)
    ax.set_aspect("equal", adjustable="datalim")


def _stacked(
    ax: "Axes", times: np.ndarray, probs: np.ndarray, labels: list[str], marks: Mapping[str, Any]
) -> None:
    """Each row of `marks` is a strip above the stack, in the colours of the states."""
    colours = [SERIES[state % len(SERIES)] for state in range(len(labels))]
    labels = labels if len(labels) <= len(SERIES) else []
    ax.stackplot(times, probs.T, labels=labels, colors=colours, step="mid", alpha=0.85, linewidth=0)
    ticks = {0.0: "0", 0.5: "0.5", 1.0: "1"}
    for title, states in marks.items():
        if states is not None:
            ticks[height := max(ticks) + 0.09] = title
            known = states[:, 0] >= 0
            shades = [colours[state] for state in states[known, 0].astype(int)]
            ax.scatter(times[known], np.full(known.sum(), height), c=shades, marker="s", s=14)
    ax.set_yticks(list(ticks), list(ticks.values()))
    ax.set_ylim(0, max(ticks) + 0.05 * (len(ticks) > 3))
    ax.margins(x=0)
