"""`pgm-jax predict`: posteriors for each row of a file, in bounded memory."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import pgm_jax as pgm
from pgm_jax._src.cli.arguments import data_chunks, model_from, query_from
from pgm_jax._src.cli.output import as_text, write_csv
from pgm_jax._src.cli.reporting import report
from pgm_jax._src.cli.solvers import key_from, solver_from
from pgm_jax._src.cli.summaries import (
    Named,
    marginals,
    number_column,
    number_columns,
    state_column,
    values,
)
from pgm_jax._src.data.sequence_column import SEQUENCE, is_sequence_title
from pgm_jax._src.formats.csv_rows import TextColumn
from pgm_jax._src.learning.dataset import without
from pgm_jax._src.model.base import Model

_Block = dict[str, list[Any]]


def run(options: argparse.Namespace) -> None:
    """Write a row for each row of the data."""
    write_csv(options, _blocks(options, model_from(options)))


def _blocks(options: argparse.Namespace, model: Model) -> Iterator[_Block]:
    asked, solver, impossible, doubtful = query_from(options, model), solver_from(options), 0, 0
    columns: list[TextColumn] = []
    for number, chunk in enumerate(data_chunks(options, model, columns)):
        given = set(chunk)
        variables = asked or [v for v in model.variables if v.name not in given] or model.variables
        query = None if tuple(variables) == model.variables else variables
        evidence, key = _without(model, chunk, asked), key_from(options, number)
        posterior = pgm.infer(model, evidence, solver, query=query, key=key)
        scores = np.asarray(posterior.log_partition)
        impossible += int((scores == -np.inf).sum())
        doubtful += int((~np.asarray(posterior.ok) & (scores != -np.inf)).sum())
        # Each sequence has a row for each of its steps.
        counts = 1 if chunk.lengths is None else np.ravel(chunk.lengths)
        block: _Block = {}
        if chunk.lengths is not None and chunk.batch_shape:
            block[SEQUENCE] = np.arange(scores.size).repeat(counts).tolist()
        lone_row = chunk.lengths is None and not chunk.batch_shape
        for name, variable, found in marginals(posterior, variables):
            block |= _columns((name, variable, found[None] if lone_row else found))
        block["(log partition)"] = number_column(scores.repeat(counts))
        yield _with_unused_columns(block, columns, asked)
    if impossible:
        report("warning", f"Rows that the model rules out have no prediction: {impossible:,}.")
    if doubtful:
        report("warning", f"Rows in which the solver has not converged or mixed: {doubtful:,}.")


def _with_unused_columns(
    block: _Block, columns: Sequence[TextColumn], asked: Sequence[pgm.Discrete | pgm.Real]
) -> _Block:
    """The predictions, after the columns of the file that were not evidence, such as its ids."""
    withheld, copied = {variable.name for variable in asked}, {}
    count = len(block["(log partition)"])
    for title, variable, cells in columns:
        # The rows of a file that lists the elements of a plate make one row of predictions.
        if (variable is None or variable in withheld) and len(cells) == count:
            if is_sequence_title(title) and SEQUENCE in block:
                block = block | {SEQUENCE: list(map(as_text, cells))}
                continue
            while title in block or title in copied:
                title = f"{title} (given)"
            copied[title] = list(map(as_text, cells))
    return copied | block


def _columns(marginal: Named) -> _Block:
    name, variable, found = marginal
    if isinstance(variable, pgm.Real):
        means = number_columns("{}", name, variable, found[..., 0])
        return means | number_columns("variance({})", name, variable, found[..., 1])
    best = np.where(np.isnan(found).any(-1), -1, found.argmax(-1))
    probs = zip(variable.states, found.T, strict=True)
    return {name: state_column(variable, best)} | {
        f"P({name}={state})": number_column(column) for state, column in probs
    }


def _without(model: Model, chunk: pgm.Evidence, hidden: Sequence[Any]) -> pgm.Evidence:
    """A variable that is asked for is predicted from the others, even if the file has it."""
    if not any(variable in chunk for variable in hidden):
        return chunk
    if chunk.lengths is not None:
        return without(chunk, tuple(variable.name for variable in hidden), promise=False)
    given = {name: x for name, _, x in values(model, chunk, list(map(model.variable, chunk)))}
    for name, _, array in values(model, chunk, [v for v in hidden if v in chunk]):
        given[name] = np.full(array.shape, np.nan)
    return model.encode(given, indices=True)
