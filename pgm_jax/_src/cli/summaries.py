"""Posteriors and values as plain NumPy arrays and columns."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import pgm_jax as pgm
from pgm_jax._src.cli.output import as_text
from pgm_jax._src.inference.frames import row_summaries
from pgm_jax._src.model.base import Model

Named = tuple[str, Any, np.ndarray]
"""The name of a variable or of one element of a plate, the variable, and an array for it."""


def marginals(posterior: pgm.Posterior, variables: Sequence[Any]) -> list[Named]:
    """Probabilities along the last axis or, for a real variable, its mean and its variance."""
    found, named = row_summaries(posterior, variables), []
    for variable in variables:
        array = found[variable.name]
        if isinstance(variable, pgm.Real):
            array = array.reshape(*array.shape[:-2], *variable.shape, 2)
        named += _elements(variable, array, 1)
    return named


def values(model: Model, evidence: pgm.Evidence, variables: Sequence[Any]) -> list[Named]:
    """State indices or numbers."""
    discrete = [v for v in model.variables if isinstance(v, pgm.Discrete)]
    ends = np.cumsum([math.prod(v.plates.values()) for v in discrete], dtype=int)
    parts = zip(discrete, np.split(np.asarray(evidence.indices), ends, -1), strict=False)
    held = {v: x.reshape((*x.shape[:-1], *v.plates.values())) for v, x in parts}
    found = (held[v] if v in held else np.asarray(evidence[v]) for v in variables)
    return [each for v, x in zip(variables, found, strict=True) for each in _elements(v, x, 0)]


def state_column(variable: pgm.Discrete, indices: np.ndarray) -> list[str]:
    """The labels of these states, with nothing for -1."""
    return np.array([*map(as_text, variable.states), ""], dtype=object)[indices].tolist()


def number_columns(title: str, name: str, variable: Any, values: np.ndarray) -> dict[str, Any]:
    """A column for each coordinate. `title` has `{}` where the coordinate's name goes."""
    values = values.reshape(-1, *variable.shape)
    return {
        title.format(name + "".join(f"[{i}]" for i in at)): number_column(values[:, *at])
        for at in np.ndindex(variable.shape)
    }


def number_column(values: np.ndarray) -> list[Any]:
    """Numbers with no more digits than their precision has, and nothing for NaN."""
    cells = values.astype(str if values.dtype == np.float32 else object).astype(object)
    cells[np.isnan(values)] = ""
    return cells.tolist()


def _elements(variable: Any, array: np.ndarray, extra: int) -> Iterator[Named]:
    """The plates are followed by the variable's own axes, and then by `extra` more."""
    rest = [slice(None)] * (len(getattr(variable, "shape", ())) + extra)
    for at in np.ndindex(*variable.plates.values()):
        name = f"{variable.name}[{','.join(map(str, at))}]" if at else str(variable.name)
        yield name, variable, array[..., *at, *rest]
