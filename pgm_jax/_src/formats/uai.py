"""Models in the format of the UAI inference competitions, with dense or sparse tables."""

import math
from collections.abc import Sequence

import numpy as np

from pgm_jax._src.data.schema import Schema
from pgm_jax._src.data.variables import Discrete, repeated, shape_of
from pgm_jax._src.formats.limits import STATES, Allowance
from pgm_jax._src.formats.source import Source, excerpt
from pgm_jax._src.formats.uai_dialects import directed_network, reordered_from_agrum
from pgm_jax._src.formats.uai_words import Words
from pgm_jax._src.formats.writing import factors_of, tables_of
from pgm_jax._src.model import zeros
from pgm_jax._src.model.bayesian_network import BayesianNetwork
from pgm_jax._src.model.markov_network import MarkovNetwork, MarkovStructure, assembled
from pgm_jax._src.model.packing import PackedTable, pack

_KINDS = ("BAYES", "MARKOV", "SPARSEBAYES", "SPARSEMARKOV")

_Scope = tuple[Discrete, ...]


def read(source: Source) -> BayesianNetwork | MarkovNetwork:
    """The model in a UAI file, with variables called "0", "1" and so on.

    A `BAYES` file whose tables are not the conditional distributions of a Bayesian network is
    read as it stands, as a Markov network.
    """
    words = Words(source)
    (kind,) = words.take(1, "BAYES or MARKOV")
    if kind.upper() not in _KINDS:
        raise words.error(f"Expected BAYES or MARKOV, but found {excerpt(kind)}.")
    variables = _read_variables(words)
    allowance = Allowance()
    count = words.integer("the number of factors")
    scopes = [_read_scope(words, variables, allowance, number) for number in range(count)]
    tables = (_read_sparse if kind.upper().startswith("SPARSE") else _read_dense)(words, scopes)
    words.finish("its last table")
    tables = reordered_from_agrum(source, scopes, tables)
    is_directed = kind.upper().endswith("BAYES")
    if is_directed and (network := directed_network(source, variables, scopes, tables)):
        return network
    with np.errstate(divide="ignore"):
        leaves = [zeros.host_leaf(np.log(table), structural=True) for table in tables]
    schema = Schema(variables)
    blocks = [PackedTable(scope, *leaf, None) for scope, leaf in zip(scopes, leaves, strict=True)]
    layout, leaf = pack(schema, blocks)
    return assembled(MarkovStructure(schema, layout, [None] * count), leaf)


def write(model: object) -> str:
    """A discrete Bayesian or Markov network. The format has no place for names."""
    markov = isinstance(model, MarkovNetwork)
    tables = factors_of(model) if markov else tables_of(model)
    variables = model.schema.discrete if markov else [table.scope[-1] for table in tables]
    numbers = {variable.name: str(number) for number, variable in enumerate(variables)}
    sizes = " ".join(map(str, shape_of(variables)))
    lines = ["MARKOV" if markov else "BAYES", str(len(variables)), sizes, str(len(tables))]
    for scope, _ in tables:
        lines.append(" ".join([str(len(scope)), *(numbers[variable.name] for variable in scope)]))
    for _, rows in tables:
        lines += ["", str(len(rows) * len(rows[0])), *(" ".join(map(_plain, r)) for r in rows)]
    return "\n".join(lines) + "\n"


def _plain(number: str) -> str:
    """With no exponent, which pgmpy's reader does not take."""
    return np.format_float_positional(float(number), trim="0") if "e" in number else number


def _read_variables(words: Words) -> list[Discrete]:
    count = words.integer("the number of variables")
    if not count:
        raise words.error("The file declares no variables.")
    sizes, total = [], 0
    for number in range(count):
        sizes.append(words.integer(f"the number of states of variable {number}"))
        if not sizes[-1]:
            raise words.error(f"Variable {number} has no states.")
        if (total := total + sizes[-1]) > STATES:
            raise words.error(f"The variables have over the limit of {STATES:,} states in all.")
    return [Discrete(str(number), size) for number, size in enumerate(sizes)]


def _read_scope(
    words: Words, variables: Sequence[Discrete], allowance: Allowance, number: int
) -> _Scope:
    count = words.integer(f"the number of variables of factor {number}")
    what = f"a variable of factor {number}"
    scope = tuple(variables[words.integer(what, len(variables))] for _ in range(count))
    if len({variable.name for variable in scope}) < count:
        twice = repeated(variable.name for variable in scope)[0]
        raise words.error(f"Factor {number} has variable {twice} more than once.")
    try:
        allowance.spend(shape_of(scope), f"Factor {number}")
    except ValueError as error:
        raise words.error(str(error)) from None
    return scope


def _read_dense(words: Words, scopes: Sequence[_Scope]) -> list[np.ndarray]:
    first, places, shapes = words.taken, [], list(map(shape_of, scopes))
    for number, needed in enumerate(map(math.prod, shapes)):
        size = words.integer(f"the number of entries of factor {number}")
        if size != needed:
            raise words.error(f"Factor {number} needs {needed:,} entries, but declares {size:,}.")
        places.append(slice(words.taken - first, words.taken - first + size))
        words.take(size, f"the entries of factor {number}")
    values = words.numbers_since(first)
    return [values[place].reshape(shape) for place, shape in zip(places, shapes, strict=True)]


def _read_sparse(words: Words, scopes: Sequence[_Scope]) -> list[np.ndarray]:
    """A table is a default, a count, and then the states and the value of each other entry."""
    first, listings = words.taken, []
    for number, shape in enumerate(map(shape_of, scopes)):
        what, places = f"an entry of factor {number}", {}
        default = words.taken - first
        words.take(1, f"the default of factor {number}")
        for _ in range(words.integer(f"the number of entries of factor {number}")):
            states = tuple(words.integer(f"a state in {what}", size) for size in shape)
            if states in places:
                raise words.error(f"Factor {number} has the entry {states} twice.")
            places[states] = words.taken - first
            words.take(1, what)
        listings.append((shape, default, places))
    values, tables = words.numbers_since(first), []
    for shape, default, places in listings:
        tables.append(np.full(shape, values[default]))
        for states, place in places.items():
            tables[-1][states] = values[place]
    return tables
